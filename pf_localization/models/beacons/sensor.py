"""The sensor model for ranges to beacons (anchors) at known positions."""

import math
from dataclasses import dataclass

import numpy as np

from pf_localization.errors import UnusableError
from pf_localization.models import consistency
from pf_localization.models.beacons.batch_fit import RangeSample
from pf_localization.models.beacons.calibration import RangeCalibration
from pf_localization.models.beacons.fault_isolation import FaultIsolator
from pf_localization.models.beacons.integrity import (
    DirectionCoverage,
    OdometryStallDetector,
    compute_calibration_evidence,
)
from pf_localization.models.beacons.multilateration import Multilateration
from pf_localization.models.beacons.observation import MAX_INPUT, RangeObservation
from pf_localization.models.beacons.outlier_runs import OutlierRunMonitor
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.beacons.pose_verification import PoseVerifier
from pf_localization.models.beacons.range_only import RangeOnlyModel, RangeOnlyObservation
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.noise_estimation import (
    MultipleModelNoiseEstimator,
    build_candidate_grid,
)
from pf_localization.models.records import SECOND, BeaconRange
from pf_localization.models.sensor import Observation, Sensor
from pf_localization.settings import setting


@dataclass(frozen=True)
class RangeSettings:
    """Beacon ranges"""

    range_noise: float = setting(
        0.15, "First guess at a range's error, which is then learned.", unit="m", bounds=(1e-4, 1e3)
    )


class RangeSensor(Sensor[BeaconRange]):
    measurement_type, settings_type = BeaconRange, RangeSettings
    resolution = 0.3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.noise_estimator = _create_noise_estimator(context.settings.of(RangeSettings))
        self.calibration, self.multilateration = RangeCalibration(context), Multilateration()
        self.outlier_runs, self.isolator = OutlierRunMonitor(), FaultIsolator(context.maps.beacons)
        self.coverage, self.stall_detector = DirectionCoverage(), OdometryStallDetector()
        self.reported_evidence: dict[str, float] = {}  # the sum of the ratios, by topic
        self.verifier: PoseVerifier | None = None  # while a pose from multilateration is unverified
        self._has_range_origin = False  # the track began with multilateration
        self.last_poses: tuple[Pose, Pose] | None = None  # the base's: global, and in odometry
        self.mean_distance_m, self.noise_m = 0.0, context.settings.of(RangeSettings).range_noise
        self._range_only: RangeOnlyModel | None = None  # while nothing measures the motion
        self._unmeasured_s = 0.0  # `UpdateContext.unmeasured_s` at the last range

    def configure(self, context: Context) -> None:
        """A new `range_noise` restarts the noise estimation from that value."""
        settings = context.settings.of(RangeSettings)
        if settings != self.context.settings.of(RangeSettings):
            self.noise_estimator, self.noise_m = (
                _create_noise_estimator(settings),
                settings.range_noise,
            )
            for beacon in self.calibration.beacons.values():
                beacon.bias_track = None
            if self._range_only:
                self._range_only.reset_noise(settings.range_noise)
        if context.maps.beacons != self.isolator.listed:
            self._replace_beacons(context)
        super().configure(context)

    def observe(self, measurement: BeaconRange, update: UpdateContext) -> Observation:
        name = measurement.beacon
        if name not in self.context.maps.beacons:
            raise UnusableError("unknown beacon", f"add {name!r} to the beacon file")
        if not 0 < measurement.distance < MAX_INPUT:
            raise UnusableError(
                "not a distance",
                f"range must be between 0 and {MAX_INPUT:g} m, got {measurement.distance:g}",
            )
        if update.unmeasured_s > self._unmeasured_s:
            self._discard_odometry_evidence()
            self._unmeasured_s = update.unmeasured_s
        if self.verifier and update.is_motion_measured:
            pose, height = update.odometry.compose(update.mount.pose), update.mount.translation[2]
            time_s = measurement.stamp / SECOND
            self.verifier.record_range(
                RangeSample(name, time_s, measurement.distance, pose, height)
            )
        if name in self.isolator.excluded:
            self._test_excluded_beacon(measurement, update)
            raise UnusableError(
                "moved beacon", f"correct the position of {name!r} in the beacon file"
            )
        if not update.is_motion_measured:
            return self._observe_without_odometry(measurement, update)
        self._range_only = None
        observation = RangeObservation(self, measurement, update)
        self.multilateration.add_constraint(observation.constraint)
        return observation

    def reset_tracking(self) -> None:
        if self._range_only:
            self._range_only.reset_tracking()
        is_seeded = self.multilateration.has_sampled or self.isolator.has_corrected_pose
        if self.multilateration.has_sampled:
            if self.verifier is None or self.stall_detector.is_stalled:
                # A swap can mirror a straight trajectory exactly, until the pose is lost at a turn.
                self.verifier = PoseVerifier(suspects_swap=self._has_range_origin)
            self._has_range_origin = True
            self.verifier.reset()
        else:
            self.verifier = None
        if not is_seeded:  # The pose is independent of the beacons, so it retests their faults.
            self.isolator = FaultIsolator(self.isolator.listed)
            self.stall_detector.is_stalled = self._has_range_origin = False
        if self.compute_calibration_evidence() > consistency.PARAMETERS.cusum_threshold:
            self.reset_calibration([0.0, 0.0])
        self.coverage = DirectionCoverage()
        self.coverage.is_complete = is_seeded  # The particles cover what is not observed.
        self.reported_evidence, self.isolator.evidence = {}, 0.0
        self.isolator.has_corrected_pose = False
        for component in (
            self.calibration,
            self.outlier_runs,
            self.multilateration,
            self.stall_detector,
        ):
            component.reset()

    def reset_calibration(self, scale_and_bias: list[float]) -> None:
        """Discard the calibration and the noise levels, which a fault has corrupted."""
        self.calibration.shared_means[1:] = scale_and_bias
        self.calibration.reset()
        self.noise_estimator.reset()

    def compute_calibration_evidence(self) -> float:
        _, scale, bias = self.calibration.shared_means
        markov = self.noise_estimator.get_expected_variances((1.0, 0.0)).bias
        markov *= self.noise_estimator.measurement_count > PARAMETERS.noise_warmup_count
        return compute_calibration_evidence(scale, bias, math.sqrt(markov) / self.noise_m)

    def learned(self) -> dict[str, float]:
        if self._range_only:
            return self._range_only.get_estimates()
        if self.last_poses is None:
            return {}
        white, bias = self.noise_estimator.get_expected_variances((1.0, self.mean_distance_m**2))
        sigmas = {"range_noise": math.sqrt(white), "range_wander": math.sqrt(bias)}
        return sigmas | self.calibration.get_estimates()

    def warnings(self) -> list[str]:
        if self._range_only and (warnings := self._range_only.geometry.get_warnings()):
            return warnings
        if self.last_poses is None:
            return []
        position, beacons = self.last_poses[0][:2], self.isolator.beacons
        distances = {name: math.dist(position, beacons[name][:2]) for name in beacons}
        faults = self.outlier_runs.get_warnings(distances) | self.isolator.get_warnings()
        warnings = [f"beacon {name!r} {fault}" for name, fault in faults.items()]
        if self.verifier:  # Residuals at an unverified pose can name a healthy beacon.
            warnings = self.verifier.get_warnings() or warnings
        return self.stall_detector.get_warnings() + warnings

    def _replace_beacons(self, context: Context) -> None:
        """Discard the state of each beacon that has changed, and retest the pose."""
        previous, beacons = self.isolator, context.maps.beacons
        self.isolator = previous.copy_unchanged(beacons)
        for name, position in previous.beacons.items():
            if (position, name in previous.excluded) != (
                self.isolator.beacons.get(name),
                name in self.isolator.excluded,
            ):
                self.calibration.forget_beacon(name)
                self.outlier_runs.forget_beacon(name)
                if self._range_only:
                    self._range_only.forget_beacon(name)
        self.calibration.allocate_slots(context)
        self.multilateration.clear_constraints()
        self.coverage = DirectionCoverage()
        self.stall_detector.suspend(PARAMETERS.max_constraint_age_s)
        self.verifier = self.verifier and PoseVerifier(suspects_swap=False)

    def _observe_without_odometry(
        self, measurement: BeaconRange, update: UpdateContext
    ) -> Observation:
        if self._range_only is None:
            self._range_only = RangeOnlyModel(self.noise_m, *self.calibration.shared_means[1:])
            self.verifier, self.stall_detector = None, OdometryStallDetector()
        if update.predicted is not None:
            self.last_poses = update.predicted.pose, update.odometry
        return RangeOnlyObservation(
            self._range_only, self.outlier_runs, self.isolator.beacons, measurement, update
        )

    def _discard_odometry_evidence(self) -> None:
        """Restart the tests that combine ranges by the odometry, which has a gap."""
        self.isolator.bank, self.isolator.evidence = None, 0.0
        self.multilateration.clear_constraints()
        if self.verifier:
            self.verifier.clear_history()

    def _test_excluded_beacon(self, measurement: BeaconRange, update: UpdateContext) -> None:
        """Use the range for the beacon's position estimate, and for its readmission."""
        if update.predicted is not None:
            _, scale, bias = self.calibration.shared_means
            x, y, _ = update.predicted.pose.compose(update.mount.pose)
            distance = (measurement.distance - bias) / (1 + scale)
            sigma = math.sqrt(sum(self.noise_estimator.get_expected_variances((1.0, distance**2))))
            beacon = self.isolator.excluded[measurement.beacon]
            beacon.record_range((x, y, update.mount.translation[2]), distance, sigma)
            if beacon.is_restored:
                del self.isolator.excluded[measurement.beacon]


def _create_noise_estimator(settings: RangeSettings) -> MultipleModelNoiseEstimator:
    factors, slopes, ratios = build_candidate_grid(
        np.geomspace(*PARAMETERS.noise_factor_range),
        PARAMETERS.noise_slopes,
        PARAMETERS.bias_ratios,
    )
    log_deviations = np.log([factors, ratios / PARAMETERS.median_bias_ratio])
    return MultipleModelNoiseEstimator(
        np.array([settings.range_noise * factors, slopes]) ** 2,
        ratios**2,
        PARAMETERS.correlation_time_s,
        -0.5 * np.square(log_deviations / PARAMETERS.noise_prior_log_sigma).sum(axis=0),
    )
