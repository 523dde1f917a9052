"""An IMU's validated readings, as a history of the rotation about the vertical and of the tilt."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Transform3D, Vector
from pf_localization.models.imu.attitude import VerticalEstimator, compute_vertical
from pf_localization.models.records import SECOND, Imu

GRAVITY = 9.80665  # m/s²
_INVALID_FORCE = "linear_acceleration is"


@dataclass(frozen=True)
class IntegrationParameters:
    max_gap_ns: int = SECOND // 4  # that is interpolated or extrapolated
    history_ns: int = 12 * SECOND  # exceeds the largest max_delay
    max_history_length: int = 20_000  # for stamps that advance too slowly
    max_rate: float = 35.0  # rad/s: 2,000°/s, the widest range of common gyros
    max_force: float = 320.0  # m/s²: 32 g, likewise
    degree_reading_count: int = 5  # beyond `max_rate` that show the unit; fewer are glitches
    min_noisy_reading_count: int = 10
    force_window_s: float = 2.0  # of the mean acceleration, which shows its unit
    gravity_tolerance: float = 0.3  # relative, of that mean
    quaternion_tolerance: float = 0.015  # on the norm: components rounded to two decimals pass
    min_orientation_cosine: float = 0.8  # between the IMU's own vertical and that mean


PARAMETERS = IntegrationParameters()


class ImuIntegrator:
    """The readings since the last gap. Vectors are in the IMU's frame.

    Attributes:
        faults: Descriptions by their first words, of values that are converted or ignored.
        is_repeating: The angular velocity has been exactly constant for `max_gap_ns`.
        is_at_rest: Set by the caller: the base stands still.
    """

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.faults: dict[str, str] = {}
        self.is_repeating = self.is_at_rest = False
        self.rate_unit = 1.0  # rad/s
        self._angles: list[float] = []  # rad
        self._verticals: list[Vector | None] = []
        self._attitude, self._yaw_rate = VerticalEstimator(), 0.0
        self._rate: Vector = 0.0, 0.0, 0.0  # as given, since...
        self._rate_stamp = 0  # ...this stamp
        self._noisy_count = 0  # readings that differ from the last about both x and y
        self._force: Vector | None = None
        self._mean_force, self._force_age_s, self._excess_count = (0.0, 0.0, 0.0), 0.0, 0
        self._base_axes: tuple[Vector, Vector] = (0.0, 0.0, 0.0), (0.0, 0.0, 1.0)  # forward, up
        self._speed = self._applied_speed = 0.0  # m/s

    @property
    def is_frozen(self) -> bool:
        """Whether a gyro with noise repeats itself. An ideal one does so in any steady turn."""
        return self.is_repeating and self._noisy_count > PARAMETERS.min_noisy_reading_count

    def set_base_motion(self, mount: Transform3D, speed: float) -> None:
        """Set the IMU's `mount`, and the forward `speed` (m/s), whose acceleration is no tilt."""
        rotate = mount.inverse().rotate_vector
        self._base_axes, self._speed = (rotate((1, 0, 0)), rotate((0, 0, 1))), speed

    def convert_from_degrees(self, evidence: str) -> None:
        """Take the angular velocity to be in deg/s from now on, and discard what it has given."""
        self.rate_unit, self._attitude = math.radians(1), VerticalEstimator()
        self.stamps, self._angles, self._verticals = [], [], []
        self.faults["angular_velocity"] = (
            f"{evidence}, so it is taken to be in deg/s; publish it in rad/s"
        )

    def add_reading(self, reading: Imu, *, is_unit_known: bool) -> None:
        """Integrate a reading, which may hold only an acceleration. Raises `UnusableError`."""
        stamp, stamps, force = reading.stamp, self.stamps, reading.linear_acceleration
        if force is not None:
            self._force = force if math.hypot(*force) < PARAMETERS.max_force else None
            if self._force is None:
                self.faults.setdefault(_INVALID_FORCE, f"{force}, and ignored; check the driver")
        if (raw_rate := reading.angular_velocity) is None:
            return
        unit = self.rate_unit
        rate = (
            raw_rate if unit == 1 else (raw_rate[0] * unit, raw_rate[1] * unit, raw_rate[2] * unit)
        )
        if not (magnitude := math.hypot(*rate)) < PARAMETERS.max_rate:
            raise self._reject_rate(raw_rate, magnitude, is_unit_known=is_unit_known or unit != 1)
        elapsed_ns = stamp - stamps[-1] if stamps else 0
        if abs(elapsed_ns) > PARAMETERS.max_gap_ns:
            self._record_gap(elapsed_ns)
            elapsed_ns = 0
        elif stamps and elapsed_ns <= 0:
            raise UnusableError("repeated stamp" if elapsed_ns == 0 else "out of order")
        if raw_rate != self._rate:
            self._noisy_count += raw_rate[0] != self._rate[0] and raw_rate[1] != self._rate[1]
            self._rate, self._rate_stamp = raw_rate, stamp
        self.is_repeating = stamp - self._rate_stamp > PARAMETERS.max_gap_ns
        duration_s = elapsed_ns / SECOND
        vertical = self._update_vertical(reading, rate, duration_s)
        x, y, z = vertical or self._base_axes[1]
        previous, self._yaw_rate = self._yaw_rate, rate[0] * x + rate[1] * y + rate[2] * z
        angles = self._angles
        angles.append(angles[-1] + (previous + self._yaw_rate) / 2 * duration_s if angles else 0.0)
        stamps.append(stamp)
        self._verticals.append(vertical if self._attitude.is_settled else None)
        if not len(stamps) % 256:
            self._trim_history()

    def get_angle(self, stamp: int) -> float | None:
        """Return the rotation (rad) from the last gap to `stamp`, or None if it is not covered."""
        stamps, angles = self.stamps, self._angles
        if not stamps or not stamps[0] <= stamp <= stamps[-1] + PARAMETERS.max_gap_ns:
            return None
        if stamp >= stamps[-1]:
            return angles[-1] + self._yaw_rate * (stamp - stamps[-1]) / SECOND
        index = bisect_right(stamps, stamp)
        fraction = (stamps[index] - stamp) / (stamps[index] - stamps[index - 1])
        return angles[index] - fraction * (angles[index] - angles[index - 1])

    def get_vertical(self, stamp: int) -> Vector | None:
        """Return the upward unit vector at `stamp`, if it is known."""
        index = bisect_right(self.stamps, stamp) - 1
        is_covered = index >= 0 and stamp - self.stamps[index] <= PARAMETERS.max_gap_ns
        return self._verticals[index] if is_covered else None

    def _trim_history(self) -> None:
        stamps = self.stamps
        expired = bisect_left(stamps, stamps[-1] - PARAMETERS.history_ns)
        if expired := max(expired, len(stamps) - PARAMETERS.max_history_length):
            del stamps[:expired], self._angles[:expired], self._verticals[:expired]
            for transient in "header.stamp", _INVALID_FORCE:
                self.faults.pop(transient, None)

    def _reject_rate(
        self, raw_rate: Vector, magnitude: float, *, is_unit_known: bool
    ) -> UnusableError:
        description = "({:.4g}, {:.4g}, {:.4g})".format(*raw_rate)
        if not math.isfinite(magnitude):
            return UnusableError(
                "not finite", f"angular_velocity is {description}; check the driver"
            )
        self._excess_count += 1
        if not is_unit_known and self._excess_count >= PARAMETERS.degree_reading_count:
            self.convert_from_degrees(f"reaches {description}")
        return UnusableError(
            "implausible rate",
            f"angular_velocity is {description}, beyond {PARAMETERS.max_rate:g} rad/s; "
            "publish it in rad/s",
        )

    def _record_gap(self, elapsed_ns: int) -> None:
        del self.stamps[:], self._angles[:], self._verticals[:]
        self._attitude.reset_vertical()
        self.faults.setdefault(
            "header.stamp",
            f"stepped by {elapsed_ns / SECOND:.2f} s, and no gap over "
            f"{PARAMETERS.max_gap_ns / SECOND:g} s is bridged; publish at 10 Hz or more",
        )

    def _update_vertical(self, reading: Imu, rate: Vector, duration_s: float) -> Vector | None:
        """Take the vertical from the IMU's own orientation, or else from the acceleration."""
        gravity = self._measure_gravity(duration_s)
        orientation, attitude = reading.orientation, self._attitude
        # Drivers without a filter leave the identity or zeros, and do not always mark that.
        if orientation is not None and orientation != (0, 0, 0, 1):
            if abs(math.hypot(*orientation) - 1) < PARAMETERS.quaternion_tolerance:
                sign = -1 if reading.sensor_frame.endswith("_ned") else 1
                x, y, z = vertical = compute_vertical(orientation, sign)
                a, b, c = self._mean_force
                if (
                    not gravity
                    or x * a + y * b + z * c > PARAMETERS.min_orientation_cosine * gravity
                ):
                    attitude.set_vertical(vertical)
                    return vertical
            elif "orientation" not in self.faults:
                self.faults["orientation"] = (
                    f"is {orientation}, and ignored; set orientation_covariance[0] to -1"
                )
        if not gravity or self._force is None:
            attitude.reset_vertical()
            return None
        # Subtract dv/dt + ω × v of the forward velocity.
        (a, b, c), (x, y, z), speed = self._force, self._base_axes[0], self._speed / GRAVITY
        p, q, r = rate
        change = (speed - self._applied_speed) / duration_s if duration_s else 0.0
        self._applied_speed = speed
        force = (
            a / gravity - change * x - speed * (q * z - r * y),
            b / gravity - change * y - speed * (r * x - p * z),
            c / gravity - change * z - speed * (p * y - q * x),
        )
        attitude.update(rate, force, duration_s, is_at_rest=self.is_at_rest)
        return attitude.vertical

    def _measure_gravity(self, duration_s: float) -> float:
        """Return 1 g in the acceleration's unit, or 0 if that has no gravity in it."""
        if (force := self._force) is None:
            return 0.0
        self._force_age_s += duration_s
        window_s = min(self._force_age_s, PARAMETERS.force_window_s)
        (x, y, z), gain = self._mean_force, duration_s / window_s if window_s else 1.0
        x, y, z = x + gain * (force[0] - x), y + gain * (force[1] - y), z + gain * (force[2] - z)
        self._mean_force, magnitude = (x, y, z), math.hypot(x, y, z)
        if abs(magnitude / GRAVITY - 1) < PARAMETERS.gravity_tolerance:
            return GRAVITY
        if abs(magnitude - 1) > PARAMETERS.gravity_tolerance:
            return 0.0
        if window_s == PARAMETERS.force_window_s and "linear_acceleration" not in self.faults:
            self.faults["linear_acceleration"] = (
                f"averages {magnitude:.2f}, so it is taken to be in g; publish it in m/s²"
            )
        return 1.0
