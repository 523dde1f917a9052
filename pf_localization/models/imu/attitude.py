"""The direction of the vertical in an IMU's frame: a Mahony filter reduced to roll and pitch."""

import math
from dataclasses import dataclass

from pf_localization.models.geometry import Quaternion, Vector


@dataclass(frozen=True)
class AttitudeParameters:
    # A start to 1 m/s tilts the accelerometer's average over this time by 1.2°, and a gyro bias of
    # 0.2°/s by 1° until it is learned.
    time_constant_s: float = 5.0
    rest_time_constant_s: float = 0.3  # at standstill, where it measures only gravity
    # The bias follows the remaining error with this time constant: critical damping.
    bias_time_constant_s: float = 20.0
    settling_time_s: float = 1.0  # of averaging, before the tilt is used


PARAMETERS = AttitudeParameters()


def compute_vertical(orientation: Quaternion, sign: int) -> Vector:
    """Return `sign` times the level frame's z axis, in the frame that has `orientation`."""
    x, y, z, w = orientation
    scale = 2 * sign / (x * x + y * y + z * z + w * w)
    return scale * (x * z - w * y), scale * (y * z + w * x), sign - scale * (x * x + y * y)


class VerticalEstimator:
    """`vertical` is the upward unit vector, or None until a reading has shown it."""

    vertical: Vector | None

    def __init__(self) -> None:
        self.reset_vertical()
        self._bias: Vector = 0.0, 0.0, 0.0  # rad/s, of the roll and pitch rates

    @property
    def is_settled(self) -> bool:
        return self._age_s >= PARAMETERS.settling_time_s

    def reset_vertical(self) -> None:
        """Forget the vertical, since a rotation may have been missed."""
        self.vertical, self._age_s = None, 0.0

    def set_vertical(self, vertical: Vector) -> None:
        """Adopt the result of the IMU's own filter."""
        self.vertical = vertical
        self._age_s = math.inf

    def update(self, rate: Vector, force: Vector, duration_s: float, *, is_at_rest: bool) -> None:
        """Rotate by `rate` (rad/s) for `duration_s`, and correct by the specific `force` (in g)."""
        fx, fy, fz = force
        x, y, z = self.vertical or force
        bx, by, bz = self._bias
        p, q, r = (
            (rate[0] - bx) * duration_s,
            (rate[1] - by) * duration_s,
            (rate[2] - bz) * duration_s,
        )
        x, y, z = x + y * r - z * q, y + z * p - x * r, z + x * q - y * p
        self._age_s += duration_s
        time_constant_s = (
            PARAMETERS.rest_time_constant_s if is_at_rest else PARAMETERS.time_constant_s
        )
        if self._age_s > time_constant_s:
            scale = duration_s / time_constant_s / PARAMETERS.bias_time_constant_s
            self._bias = (
                bx + scale * (y * fz - z * fy),
                by + scale * (z * fx - x * fz),
                bz + scale * (x * fy - y * fx),
            )
        # A running mean at first. The force is not normalized, so that vibration averages out.
        gain = min(duration_s / min(self._age_s + 1e-9, time_constant_s), 1.0)
        x, y, z = x + gain * (fx - x), y + gain * (fy - y), z + gain * (fz - z)
        norm = math.hypot(x, y, z) or 1.0
        self.vertical = x / norm, y / norm, z / norm
