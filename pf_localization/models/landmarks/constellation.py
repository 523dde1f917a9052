"""The landmarks that were detected recently, joined by the odometry, for global localization."""

import math
from dataclasses import dataclass

import numpy as np

from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.detections import Detections
from pf_localization.models.landmarks.error_model import LATERAL, YAW
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.noise_estimation import Array

YAW_BINS = np.linspace(-math.pi, math.pi, PARAMETERS.yaw_bin_count, endpoint=False)


@dataclass(slots=True)
class Track:
    """The last detection of one landmark, in the odometry frame.

    Attributes:
        index: Its index in the map, or `ANONYMOUS`.
        point: Its position (m).
        ray_origin: Only for a bearing, whose `point` is anywhere on the ray: the sensor's position.
        noise_m: The σ of `point` when it was detected.
        drift_m: The σ that the odometry has added since.
        count: The number of its detections.
        yaw_log_likelihoods: Of the odometry frame's global yaw at `YAW_BINS`, from all detections
            of a tag's orientation. `yaw_sigma` (rad) is the last one's noise.
    """

    index: int
    point: complex
    ray_origin: complex | None
    noise_m: float
    time_s: float
    drift_m: float = 0.0
    count: int = 1
    yaw_log_likelihoods: Array | None = None
    yaw_sigma: float = 0.0

    @property
    def sigma_m(self) -> float:
        return math.hypot(self.noise_m, self.drift_m)

    def find_yaw(self) -> float | None:
        """Return the odometry frame's global yaw, if the tag's flipped solution is excluded."""
        if (values := self.yaw_log_likelihoods) is None:
            return None
        yaw = float(YAW_BINS[values.argmax()])
        is_distant = np.cos(YAW_BINS - yaw) < math.cos(min(3 * self.yaw_sigma, math.pi / 2))
        log_odds = values.max() - values[is_distant].max()
        return yaw if log_odds > PARAMETERS.min_flip_log_odds else None


class Constellation:
    """The `tracks`, newest first. One expires when the odometry no longer relates it precisely."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._odometry, self._unmeasured_s = Pose(), 0.0

    def add_detections(
        self, detections: Detections, variances: Array, update: UpdateContext, weight: float
    ) -> None:
        """Add `detections` with total `variances` (3, n), and an information fraction `weight`."""
        # Another viewpoint has other errors, however soon it follows.
        weight = max(
            weight,
            math.dist(self._odometry[:2], update.odometry[:2]) / PARAMETERS.viewpoint_spacing_m,
        )
        weight = min(weight, 1.0)
        self._age_tracks(update.odometry, detections.time_s)
        odometry, added = update.odometry, []
        position, rotation = complex(*odometry[:2]), complex(np.exp(1j * odometry.yaw))
        origin = position + rotation * complex(*update.mount.translation[:2])
        is_bearing = detections.lengths is not None
        sigmas = np.sqrt(variances[LATERAL] if is_bearing else variances[:YAW].max(axis=0))
        for row in np.flatnonzero(detections.is_enabled):
            point = position + rotation * complex(detections.points[row])
            track = Track(
                int(detections.indices[row]),
                point,
                origin if is_bearing else None,
                float(sigmas[row]),
                detections.time_s,
            )
            if previous := self._pop_track(track):
                track.count += previous.count
                track.yaw_log_likelihoods = previous.yaw_log_likelihoods
            if detections.tag_yaws is not None and detections.has_channel[YAW, row]:
                yaws, probabilities = detections.tag_yaws[:, :, row : row + 1]
                likelihoods = error_model.compute_yaw_likelihood(
                    YAW_BINS + odometry.yaw, yaws, probabilities, variances[YAW, row : row + 1]
                )
                values = np.log(likelihoods[0])
                if track.yaw_log_likelihoods is not None:
                    # The memory is finite, so that noise cannot accumulate to a decision.
                    decay = 1 - weight / PARAMETERS.yaw_memory_count
                    values = weight * values + decay * track.yaw_log_likelihoods
                track.yaw_log_likelihoods, track.yaw_sigma = values, math.sqrt(variances[YAW, row])
            added.append(track)
        if update.unmeasured_s != self._unmeasured_s or not update.is_motion_measured:
            self._unmeasured_s, self.tracks = update.unmeasured_s, []
        # An anonymous detection that the next message does not repeat is probably clutter.
        older = [track for track in self.tracks if track.index >= 0 or track.count > 1]
        self.tracks = (added + older)[: 2 * PARAMETERS.max_used_count]

    def _age_tracks(self, odometry: Pose, time_s: float) -> None:
        x, y, yaw = self._odometry.get_relative_pose(odometry)
        distance, (scale, curvature) = math.hypot(x, y), PARAMETERS.drift_per_meter
        rotation = curvature * distance + PARAMETERS.drift_per_radian * abs(yaw)
        self._odometry, position = odometry, complex(*odometry[:2])
        for track in self.tracks:
            track.drift_m += math.hypot(scale * distance, rotation * abs(track.point - position))
        self.tracks = [
            track
            for track in self.tracks
            if track.drift_m < PARAMETERS.max_track_sigmas_m[track.index >= 0]
            and 0 <= time_s - track.time_s < PARAMETERS.track_timeout_s
        ]

    def _pop_track(self, new: Track) -> Track | None:
        """Remove and return the earlier track of the same landmark, if there is one."""
        matches = [
            track
            for track in self.tracks
            if track.index == new.index
            and (
                new.index >= 0
                or abs(track.point - new.point) < 3 * math.hypot(track.sigma_m, new.noise_m)
            )
        ]
        if not matches:
            return None
        nearest = min(matches, key=lambda track: abs(track.point - new.point))
        self.tracks = [track for track in self.tracks if track is not nearest]
        return nearest
