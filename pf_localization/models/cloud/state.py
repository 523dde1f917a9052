"""The state of the point-cloud model between clouds."""

from dataclasses import dataclass, field

from pf_localization.models.cloud import parameters as cloud_parameters
from pf_localization.models.cloud.track import CloudTrack
from pf_localization.models.geometry import Vector
from pf_localization.models.lidar.degeneracy import DegeneracyCompensator
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.state import UpdateSchedule
from pf_localization.models.motion.slip import SlipModel
from pf_localization.smc.random import Random


@dataclass
class CloudSourceState(UpdateSchedule):
    """One 3D lidar's state."""

    rms_range_m: float = 0.0  # of its last cloud that fitted
    _mean_cost: float = 0.0
    _cost_count: int = 0

    def check_typical_cost(self, cost: float) -> bool:
        """Add a match's `cost`, and return False if a typical match would displace its pose."""
        margin, factor = cloud_parameters.PARAMETERS.typical_cost_limit
        if self._cost_count and cost > margin + factor * self._mean_cost:
            return False
        self._cost_count = min(self._cost_count + 1, PARAMETERS.smoothing_lengths[1])
        self._mean_cost += (cost - self._mean_cost) / self._cost_count
        return True


@dataclass
class CloudState:
    """The state that all lidars share. `track` is None until a cloud has fitted at the pose.

    `height_m` is the last known or the initial height, and `variances` those of the elevation.
    """

    random: Random
    height_m: float = 0.0
    track: CloudTrack | None = None
    variances: Vector = (0.0, 0.0, 0.0)
    slip_model: SlipModel = field(default_factory=SlipModel)
    compensator: DegeneracyCompensator = field(default_factory=DegeneracyCompensator)
