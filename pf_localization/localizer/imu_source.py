"""The IMU's part in the motion: the gyro's yaw in place of the odometry's, and the base's tilt."""

import math
from dataclasses import dataclass

from pf_localization.errors import UnusableError
from pf_localization.localizer.robot_frames import RobotFrames
from pf_localization.models.geometry import Pose, Transform3D, Vector
from pf_localization.models.imu import gyro_calibration
from pf_localization.models.imu.gyro_calibration import GyroCalibration
from pf_localization.models.imu.integration import ImuIntegrator
from pf_localization.models.records import SECOND, Imu


@dataclass(frozen=True)
class ImuSourceParameters:
    window_s: float = 0.5  # of the calibration: long against both sensors' latencies
    # An unverified gyro is followed where it agrees with the odometry. This is their difference
    # on a straight line, and that from zero at standstill.
    rate_tolerance: float = 0.03  # rad/s
    # The interval of the tracked yaw, the largest σ of its ends, and the σ that timing adds.
    tracked_interval_ns: int = 2 * SECOND
    max_tracked_sigma_rad: float = 0.05
    timing_sigma_rad: float = 0.01
    min_tilt_rad: float = math.radians(2)  # less is within the error of an IMU's mounting
    max_tilt_rad: float = math.radians(45)  # more is a wrong transform
    # A transform that has never shown the base within this angle of level may be wrong.
    max_level_tilt_rad: float = math.radians(3)
    max_lead_ns: int = SECOND // 4  # of the IMU's stamps over the odometry's; more is another clock
    warning_delay_ns: int = 3 * SECOND  # for TF and the odometry to start


PARAMETERS = ImuSourceParameters()


class ImuSource:
    """One IMU. Each result is None or unchanged where its readings do not cover the stamp."""

    def __init__(self, frames: RobotFrames) -> None:
        self._frames, self._integrator, self._calibration = (
            frames,
            ImuIntegrator(),
            GyroCalibration(),
        )
        self._gyro: tuple[str, str] | None = None  # its topic and frame
        self._end: tuple[int, float] | None = None  # the last increment's stamp and gyro angle
        self._window = 0.0, 0.0, 0.0, 0.0  # gyro (rad), duration (s), odometry (rad), path (m)
        self._recent_rotations = 0.0, 0.0  # rad, of the gyro and the odometry: leaky sums
        self._tracked: tuple[int, float, float] | None = None  # stamp, yaw and its variance
        self._mount_fault, self._mount_fault_stamp = "", 0
        self._has_been_level = self._is_ahead = False
        self._synchronous_stamp = 0  # of the last odometry within `max_lead_ns` of the IMU

    @property
    def is_active(self) -> bool:
        return bool(self._integrator.stamps)

    def add_reading(self, reading: Imu) -> None:
        """Another gyro replaces the first once that is silent. Raises `UnusableError`."""
        if reading.angular_velocity is not None:
            gyro = reading.topic, reading.sensor_frame
            if self._gyro is not None and gyro != self._gyro:
                if self.is_active and reading.stamp - self._integrator.stamps[-1] < SECOND:
                    detail = "{} with frame_id {!r} is in use".format(*self._gyro)
                    raise UnusableError("second gyro", f"{detail}; give imu_topic a single IMU")
                self._integrator, self._calibration = ImuIntegrator(), GyroCalibration()
                self._end, self._has_been_level = None, False
            self._gyro = gyro
        self._integrator.add_reading(reading, is_unit_known=self._calibration.is_verified)
        if len(self._integrator.stamps) == 1:  # The angle has restarted from zero.
            self._end = None

    def get_rotation(self, start: int, end: int) -> float | None:
        """Return the calibrated rotation (rad) between two stamps."""
        angle = self._get_angle_change(start, end)
        if angle is None or self._is_faulty:
            return None
        return self._calibration.correct_rotation(angle, (end - start) / SECOND)

    def fuse_increment(self, start: int, end: int, increment: Pose) -> Pose:
        """Return the odometry's `increment` between two stamps, with the gyro's rotation."""
        # Odometry that arrives in bursts is synchronous at the end of each.
        if self._integrator.stamps[-1] - end <= PARAMETERS.max_lead_ns:
            self._synchronous_stamp = end
        self._is_ahead = abs(end - self._synchronous_stamp) > PARAMETERS.warning_delay_ns
        if self._is_ahead or (angle := self.record_increment(start, end, increment)) is None:
            return increment
        calibration, duration_s = self._calibration, (end - start) / SECOND
        rotation, (x, y, yaw) = calibration.correct_rotation(angle, duration_s), increment
        is_slow = abs(rotation) < PARAMETERS.rate_tolerance * duration_s
        if calibration.is_at_rest and is_slow and math.hypot(x, y, yaw) < 1e-9:
            return increment
        if not calibration.is_verified or self._integrator.is_repeating or self._is_faulty:
            is_plausible = self._check_agreement(rotation, yaw, duration_s)
            if self._is_faulty or not is_plausible:
                return increment
        x, y, _ = Pose(yaw=(rotation - yaw) / 2).compose(increment)  # the chord turns half as much
        return Pose(x, y, rotation)

    def record_increment(self, start: int, end: int, increment: Pose) -> float | None:
        """Calibrate by a measured `increment`, and return the gyro's raw rotation over it."""
        integrator, previous = self._integrator, self._end
        start_angle, end_angle = integrator.get_angle(start), integrator.get_angle(end)
        self._end = None if end_angle is None else (end, end_angle)
        if start_angle is None or end_angle is None:
            return None
        # The last increment may have extrapolated, and this one makes up for the error.
        angle = end_angle - (previous[1] if previous and previous[0] == start else start_angle)
        gyro_rad, duration_s, yaw_rad, path_m = self._window
        duration_s += (end - start) / SECOND
        self._window = gyro_rad + angle, duration_s, yaw_rad + increment.yaw, path_m + increment.x
        if duration_s >= PARAMETERS.window_s:
            self._close_window(end)
        return angle

    def record_tracked_yaw(self, stamp: int, yaw: float, variance: float) -> None:
        """Calibrate by the global `yaw` (rad) that a measurement at `stamp` has confirmed."""
        start = self._tracked
        is_due = start is None or not 0 <= stamp - start[0] < PARAMETERS.tracked_interval_ns
        if not is_due or variance > PARAMETERS.max_tracked_sigma_rad**2:
            return
        self._tracked = stamp, yaw, variance
        if start and stamp > start[0] and (angle := self._get_angle_change(start[0], stamp)):
            variance += start[2] + PARAMETERS.timing_sigma_rad**2
            duration_s = (stamp - start[0]) / SECOND
            self._calibration.add_tracked_rotation(angle, duration_s, yaw - start[1], variance)

    def level_mount(self, mount: Transform3D, stamp: int) -> Transform3D:
        """Return a sensor's `mount` in the base frame as that would lie without roll and pitch."""
        if self._is_ahead or (vertical := self._get_base_vertical(stamp)) is None:
            return mount
        x, y, z = vertical
        if not self._has_been_level:
            return mount
        if not math.cos(PARAMETERS.max_tilt_rad) < z < math.cos(PARAMETERS.min_tilt_rad):
            return mount
        norm = math.hypot(x, y, 1 + z)
        return Transform3D(rotation=(y / norm, -x / norm, 0.0, (1 + z) / norm)).compose(mount)

    def get_warnings(self, motion_stamp: int) -> list[str]:
        """Return the faults, as of the motion source's latest stamp."""
        if self._gyro is None:
            return []
        (topic, _), integrator, stamps = self._gyro, self._integrator, self._integrator.stamps
        faults = [f"{field} {fault}" for field, fault in integrator.faults.items()]
        if (ratio := self._calibration.failed_ratio) is not None:
            faults.append(
                f"angular_velocity turns {ratio:.2g} times as much as the odometry, and is not "
                "used; check its sign, its axes and the IMU's transform"
            )
        if (rate := self._calibration.rest_rate) is not None:
            faults.append(
                f"angular_velocity is {rate:.2g} rad/s at standstill, and is not used; "
                "calibrate the gyro's bias"
            )
        if integrator.is_frozen and abs(self._recent_rotations[1]) > PARAMETERS.timing_sigma_rad:
            faults.append(
                "angular_velocity is constant while the odometry turns; restart its driver"
            )
        if stamps and motion_stamp:
            faults += self._check_mount(stamps[-1])
            if self._is_ahead or stamps[0] - PARAMETERS.warning_delay_ns >= motion_stamp:
                faults.append("header.stamp is ahead of the odometry's; use one clock for both")
            elif motion_stamp - stamps[-1] > PARAMETERS.warning_delay_ns:
                faults.append("header.stamp is behind the odometry's; check the driver and clock")
        return [f"{topic}: {fault}" for fault in faults]

    def learned(self) -> dict[str, float]:
        calibration = self._calibration
        values = {"gyro_bias": calibration.bias, "gyro_scale_error": calibration.scale_error}
        return values if self._gyro else {}

    @property
    def _is_faulty(self) -> bool:
        calibration = self._calibration
        has_failed = calibration.failed_ratio is not None or calibration.rest_rate is not None
        return has_failed or self._integrator.is_frozen

    def _get_angle_change(self, start: int, end: int) -> float | None:
        first, last = self._integrator.get_angle(start), self._integrator.get_angle(end)
        return None if first is None or last is None else last - first

    def _check_agreement(self, gyro_rad: float, yaw_rad: float, duration_s: float) -> bool:
        """Add an increment, and return whether the gyro's recent rotation fits the odometry's."""
        window_s, (gyro_sum, yaw_sum) = PARAMETERS.window_s, self._recent_rotations
        decay = math.exp(-duration_s / window_s)
        gyro_sum, yaw_sum = gyro_sum * decay + gyro_rad, yaw_sum * decay + yaw_rad
        self._recent_rotations, tolerance = (
            (gyro_sum, yaw_sum),
            PARAMETERS.rate_tolerance * window_s,
        )
        lower, upper = sorted(yaw_sum * ratio for ratio in gyro_calibration.PARAMETERS.valid_ratios)
        return lower - tolerance <= gyro_sum <= upper + tolerance

    def _close_window(self, stamp: int) -> None:
        (_, duration_s, _, path_m), integrator = self._window, self._integrator
        if not integrator.is_repeating or not self._calibration.is_verified:
            self._calibration.add_window(*self._window)
        self._window, integrator.is_at_rest = (0.0, 0.0, 0.0, 0.0), self._calibration.is_at_rest
        if mount := self._lookup_mount(stamp):
            integrator.set_base_motion(mount, path_m / duration_s)
        ratio, valid = self._calibration.failed_ratio, gyro_calibration.PARAMETERS.valid_ratios
        if ratio and integrator.rate_unit == 1 and valid[0] < math.radians(ratio) < valid[1]:
            integrator.convert_from_degrees(f"turns {ratio:.0f} times as much as the odometry")
            self._calibration, self._end = GyroCalibration(), None

    def _lookup_mount(self, stamp: int | None) -> Transform3D | None:
        base, (_, frame) = self._frames.base_frame, self._gyro or ("", "")
        if frame in ("", base):
            return Transform3D()
        return self._frames.transforms.lookup_transform(base, frame, stamp)

    def _get_base_vertical(self, stamp: int) -> Vector | None:
        """Return the upward unit vector in the base frame, and record whether that is level."""
        vertical = self._integrator.get_vertical(stamp)
        mount = self._lookup_mount(stamp) if vertical else None
        if not (mount and vertical):
            return None
        vertical = mount.rotate_vector(vertical)
        self._has_been_level |= vertical[2] > math.cos(PARAMETERS.max_level_tilt_rad)
        return vertical

    def _check_mount(self, stamp: int) -> list[str]:
        """Describe a transform that has been missing or wrong for `warning_delay_ns`."""
        base, (_, frame) = self._frames.base_frame, self._gyro or ("", "")
        vertical, fault = self._get_base_vertical(stamp), ""
        if self._lookup_mount(None) is None:
            fault = f"header.frame_id {frame!r} has no transform"
        elif vertical and vertical[2] < math.cos(PARAMETERS.max_tilt_rad):
            fault = f"gravity in {frame!r} is over 45° from the vertical of {base!r}"
        elif vertical and not self._has_been_level:
            fault = f"gravity in {frame!r} has never been within 3° of the vertical of {base!r}"
        if fault != self._mount_fault:
            self._mount_fault, self._mount_fault_stamp = fault, stamp
        if not fault or abs(stamp - self._mount_fault_stamp) < PARAMETERS.warning_delay_ns:
            return []
        effect = "gravity gives the gyro's axis and scans are not levelled"
        return [f"{fault}, so {effect}; publish the IMU's mounting as TF from {base!r}"]
