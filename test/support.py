"""Feed a simulated drive to a Localizer, and compare its estimates with the ground truth.

drive = Drive(Route.around(OFFICE_LAP, 60), Wheels(), Laser(office()))
run = localize(drive)
assert run.rmse < 0.05 and run.get_state_fraction("tracking") == 1
"""

from dataclasses import dataclass

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.models.records import InitialPose
from pf_localization.simulation.sensors import stamp_to_time

CHI2_95 = 5.991


@dataclass
class Run:
    """One row per odometry stamp, from the first estimate on. Times are seconds into the drive."""

    localizer: Localizer
    times: np.ndarray  # (n,)
    poses: np.ndarray  # (n, 3)
    truth: np.ndarray  # (n, 3)
    covariances: np.ndarray  # (n, 3, 3)
    states: np.ndarray  # (n,)

    def slice_time(self, start_s, end_s=np.inf):
        rows = (self.times >= start_s) & (self.times <= end_s)
        assert rows.any(), f"no estimate from {start_s} to {end_s} s"
        columns = self.times, self.poses, self.truth, self.covariances, self.states
        return Run(self.localizer, *(column[rows] for column in columns))

    @property
    def offsets(self):
        return (self.poses - self.truth)[:, :2]

    @property
    def errors(self):
        return np.hypot(*self.offsets.T)

    @property
    def yaw_errors(self):
        return np.abs(np.angle(np.exp(1j * (self.poses - self.truth)[:, 2])))

    @property
    def rmse(self):
        return float(np.sqrt(np.mean(self.errors**2)))

    @property
    def major_axis_sigmas(self):
        """The reported standard deviation of the position along its ellipse's major axis."""
        return np.sqrt(np.linalg.eigvalsh(self.covariances[:, :2, :2])[:, 1])

    @property
    def squared_mahalanobis_distances(self):
        inverse = np.linalg.inv(self.covariances[:, :2, :2])
        return np.einsum("ni,nij,nj->n", self.offsets, inverse, self.offsets)

    @property
    def inside_95(self):
        """The fraction of true positions within the reported 95% ellipse."""
        return np.mean(self.squared_mahalanobis_distances < CHI2_95)

    @property
    def sigma_inflation(self):
        """The factor by which the reported σ exceeds the actual error: 1 if they agree.

        It is sqrt(2 / NEES). `inside_95` saturates at 1, so only this can bound it from above.
        """
        return float(np.sqrt(2 / np.mean(self.squared_mahalanobis_distances)))

    def assert_covariance_consistent(self, min_inside_95, max_sigma_inflation=2.0):
        """The covariance is neither overconfident nor inflated."""
        assert self.inside_95 > min_inside_95, self.inside_95
        assert self.sigma_inflation < max_sigma_inflation, self.sigma_inflation

    def get_state_fraction(self, state):
        return float(np.mean(self.states == state))


def localize(
    drive,
    settings=None,
    *,
    start=True,
    map=None,  # noqa: A002
    beacons=None,
    landmarks=None,
    records=None,
):
    """Feed a drive to a new Localizer, with seed 1 unless `settings` has another.

    `start` is True for the true start, a Pose, or None for no initial pose. `map`, `beacons` and
    `landmarks` replace the true ones. `records` replaces the drive's own, to corrupt, delay or
    extend them.
    """
    overrides = {"random_seed": 1, **(settings or {})}
    localizer = Localizer(
        overrides,
        beacons=drive.beacons if beacons is None else beacons,
        landmarks=drive.landmarks if landmarks is None else landmarks,
    )
    if world := map or drive.map:
        localizer.feed(world)
    if start:
        localizer.feed(InitialPose(0, drive.route.start if start is True else start))
    estimates = []

    def record_estimate():
        is_recorded = estimates and estimates[-1].stamp == localizer.odometry_stamp
        if not is_recorded and (estimate := localizer.estimate()):
            assert estimate.state == localizer.state
            estimates.append(estimate)

    for record in drive if records is None else records:
        stamp = localizer.odometry_stamp
        if stamp is not None and getattr(record, "stamp", stamp) > stamp:
            record_estimate()
        localizer.feed(record)
    record_estimate()
    assert estimates, f"no estimate; waiting for {localizer.get_diagnostics().missing_inputs}"
    return create_run(drive, localizer, estimates)


def create_run(drive, localizer, estimates):
    times = np.array([stamp_to_time(estimate.stamp) for estimate in estimates])
    return Run(
        localizer,
        times,
        np.array([estimate.pose for estimate in estimates]),
        drive.route.get_poses(times).T,
        np.array([estimate.covariance.matrix for estimate in estimates]),
        np.array([estimate.state for estimate in estimates]),
    )
