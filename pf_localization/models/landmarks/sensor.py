"""The sensor model for tags, reflectors and poles at known positions."""

import math
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.calibration import (
    COURSE_INDEX,
    SCALE_INDEX,
    LandmarkCalibration,
    NoiseEstimator,
)
from pf_localization.models.landmarks.detections import (
    UNKNOWN,
    Detections,
    Source,
    calibrate_detections,
    look_up_ids,
    select_detections,
)
from pf_localization.models.landmarks.integrity import IdentifiedMonitor
from pf_localization.models.landmarks.observation import LandmarkObservation
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.landmarks.search import Alignment
from pf_localization.models.landmarks.search_scheduler import SearchScheduler
from pf_localization.models.maps.landmark_map import Indices, LandmarkMap
from pf_localization.models.records import LandmarkDetections
from pf_localization.models.sensor import Observation, Sensor
from pf_localization.smc.random import Random

_NOISE_NAMES = [
    f"{channel}_noise{suffix}"
    for channel in ("range", "lateral", "yaw")
    for suffix in ("", "_per_meter")
]


class LandmarkSensor(Sensor[LandmarkDetections]):
    """It has no `GlobalLocalizer`: it seeds the particles once one pose excludes all others.

    So its observations also gate a lidar's hypotheses, and work without odometry.
    """

    measurement_type = LandmarkDetections
    requires_heading = True
    resolution = 0.2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.calibration, self.monitor = LandmarkCalibration(), IdentifiedMonitor()
        self._landmarks = LandmarkMap(context.maps.landmarks) if context.maps.landmarks else None
        self._sources: dict[tuple[str, str], Source] = {}  # by topic and frame
        self._unknown_count, self._time_s = 0, -math.inf
        self._persistent_variance = 0.0  # m², of the position
        self._influence = 0.0  # on the position, from 0 to 1: other sensors' updates reduce it
        self._is_verified = True  # the track was not seeded, or has since become precise
        self._refuted: tuple[Pose, Pose] | None = None  # the last refuted pose, and its odometry
        self._seed: Alignment | None = None  # of the particles that are about to be adopted
        self._search: SearchScheduler | None = None  # while the association is unknown

    def configure(self, context: Context) -> None:
        previous, landmarks = self.context.maps.landmarks, context.maps.landmarks
        if landmarks is not previous:
            self._landmarks = LandmarkMap(landmarks) if landmarks else None
            for name, landmark in previous.items():
                if landmarks.get(name) != landmark:
                    self.monitor.forget_landmark(name)
            self._search = None
        super().configure(context)

    def observe(self, measurement: LandmarkDetections, update: UpdateContext) -> Observation | None:
        if not measurement.ids:
            return None
        if (landmarks := self._landmarks) is None:
            raise UnusableError("unknown landmark", "set landmarks_file, or pass --landmarks")
        indices = look_up_ids(measurement, landmarks)
        self._unknown_count += int((indices == UNKNOWN).sum())
        rows = select_detections(measurement, indices)
        source, calibration = self._get_source(measurement, rows, update), self.calibration
        detections = calibrate_detections(
            measurement,
            rows,
            indices[rows],
            landmarks,
            update,
            calibration.mean[source.columns],
            source.noise.coefficients,
        )
        if self.monitor.isolated:
            detections.is_enabled[:] = [
                measurement.ids[i] not in self.monitor.isolated for i in rows
            ]
        time_s, self.resolution = detections.time_s, type(self).resolution
        if time_s < self._time_s - PARAMETERS.conflict_timeout_s:  # The clock has jumped back.
            self.monitor.reset_tracking()
            self._search = None
        elapsed = abs(time_s - self._time_s) / PARAMETERS.calibration_time_constant_s
        calibration.restore_uncertainty(-math.expm1(-elapsed))
        fraction = error_model.compute_information_fraction(abs(time_s - source.time_s))
        self._time_s = source.time_s = time_s
        if update.predicted:
            calibration.predict_sensitivity(update.predicted.pose)
        else:
            calibration.reset_tracking()
        observation = LandmarkObservation(self, source, detections, update, fraction)
        if update.predicted and not observation.is_association_ambiguous:
            self._search = None
            return observation
        search = self._search = self._search or SearchScheduler(self.context.executor)
        jacobian = error_model.compute_error_jacobian(detections.rays)
        covariance = calibration.covariance[source.columns, source.columns]
        variances = detections.variances + error_model.project_covariance(covariance, jacobian)
        search.constellation.add_detections(detections, variances, update, fraction)
        if update.predicted:
            # Particles would settle on any one of several modes, so the search selects it.
            if not (alignment := search.find_alignment(detections, (), update)):
                return None
            observation.fix_association(alignment.transform_pose(update.odometry))
        return observation

    def reset_tracking(self) -> None:
        seed, self._seed = self._seed, None
        if seed and self._refuted:
            pose, odometry = self._refuted
            offset = pose.get_relative_pose(seed.transform_pose(odometry))
            if math.hypot(*offset) < PARAMETERS.max_restored_offset:
                self.monitor.isolate_suspects()
        self._is_verified, self._refuted = seed is None, None
        self.monitor.reset_tracking()
        self.calibration.reset_tracking()
        for source in self._sources.values():
            source.monitor.evidence = 0.0
        self._search = None

    def record_correction(self, prior: PoseEstimate, posterior: PoseEstimate) -> None:
        self._influence *= self.calibration.record_correction(prior, posterior)

    def record_persistent_variance(self, variance: float) -> None:
        """Receive the position variance (m²) of one message, part of which never averages out."""
        self._influence = 1.0
        self._persistent_variance = (
            PARAMETERS.survey_sigma_m**2 + PARAMETERS.persistent_fraction**2 * variance
        )

    def record_fault(self, pose: Pose, odometry: Pose, refuting_count: int) -> None:
        """Receive a refuted `pose` with its `odometry`, and the number of ids that refute it."""
        self._refuted = pose, odometry
        if refuting_count > 1:  # Even a lidar that matches cannot overrule them: aisles repeat.
            self.resolution = 0.0

    def verify_track(self, covariance: Covariance) -> bool:
        """Return whether the track, whose particles have `covariance`, may be confirmed."""
        if not self._is_verified:
            total = covariance.add(self.calibration.compute_pose_covariance())
            sigma_m, sigma_rad = PARAMETERS.max_unverified_sigmas
            self._is_verified = total.major_axis_sigma < sigma_m or covariance.aa < sigma_rad**2
        return self._is_verified

    def sample_poses(
        self, detections: Detections, update: UpdateContext, count: int, random: Random
    ) -> NDArray[np.float64] | None:
        """Search if it is due, and draw global poses (3, count) if the result is unique."""
        # With a single landmark, nothing else could ever give the pose.
        suspects = self.monitor.suspects if len(detections.landmarks.names) > 1 else {}
        seed = self._search.find_alignment(detections, suspects, update) if self._search else None
        self._seed = seed
        return seed.sample_poses(update.odometry, count, random) if seed else None

    def get_covariance_margins(self, stamp: int) -> list[Covariance]:
        variance = self._influence * self._persistent_variance
        return [self.calibration.compute_pose_covariance(), Covariance(xx=variance, yy=variance)]

    def get_odometry_lead(self) -> float:
        """The latency puts the particles on the odometry's time base, unless others correct it."""
        if not self._influence:
            return 0.0
        latencies = self.calibration.get_sensor_errors()[:, error_model.LATENCY_INDEX].tolist()
        return PARAMETERS.odometry_lead_fraction * self._influence * float(fmean(latencies))

    def learned(self) -> dict[str, float]:
        values = {
            "landmark_unknown_ids": float(self._unknown_count),
            "odometry_course_offset": self.calibration.mean.item(COURSE_INDEX),
            "landmark_odometry_scale_error": self.calibration.mean.item(SCALE_INDEX),
        }
        for (topic, frame), source in self._sources.items():
            suffix = f" ({topic}, {frame})" if len(self._sources) > 1 else ""
            estimates = np.r_[
                self.calibration.mean[source.columns], np.sqrt(source.noise.coefficients)
            ]
            names = *error_model.ERROR_NAMES, *_NOISE_NAMES
            for name, value in zip(names, estimates.tolist(), strict=True):
                values[f"landmark_{name}{suffix}"] = value
        return values

    def warnings(self) -> list[str]:
        return self.monitor.get_warnings()

    def _get_source(
        self, measurement: LandmarkDetections, rows: Indices, update: UpdateContext
    ) -> Source:
        """A new source is a range finder if its `rows` have no ids, or span too wide a view."""
        key = measurement.topic, measurement.sensor_frame
        if key not in self._sources:
            if len(self._sources) >= PARAMETERS.max_source_count:
                raise UnusableError(
                    "too many detectors",
                    f"use at most {PARAMETERS.max_source_count} landmark topics and frames",
                )
            rays = error_model.project_detections(measurement.positions[rows], update.mount, Pose())
            is_camera = any(measurement.ids) and (
                rays.is_in_camera_view or measurement.orientations is not None
            )
            self._sources[key] = Source(
                self.calibration.add_sensor(is_camera=is_camera),
                NoiseEstimator(is_camera=is_camera),
            )
        return self._sources[key]
