"""Poses, covariances and rigid transforms, in metres and radians (REP 103).

They hold plain floats, because numpy is ten times slower on three numbers.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]  # x, y, z, w

# Builds a named tuple from a plain one, in a third of the time of its constructor.
make_tuple = tuple.__new__


def wrap_angle(angle: float) -> float:
    """Return the equivalent angle within [-π, π]."""
    return math.remainder(angle, math.tau)


class Pose(NamedTuple):
    """A frame's position and yaw in the plane of its parent frame: an element of SE(2)."""

    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    def __str__(self) -> str:
        return "({:.2f}, {:.2f}, {:.2f})".format(*self)

    def compose(self, step: "Pose") -> "Pose":
        """Return self · step: the pose `step`, given in this frame, in the parent frame."""
        x, y, yaw = self
        cos, sin = math.cos(yaw), math.sin(yaw)
        forward, left, rotation = step
        x, y = x + cos * forward - sin * left, y + sin * forward + cos * left
        return make_tuple(Pose, (x, y, math.remainder(yaw + rotation, math.tau)))

    def get_relative_pose(self, other: "Pose") -> "Pose":
        """Return self⁻¹ · other: the pose `other`, given in the parent frame, in this frame."""
        x, y, yaw = self
        cos, sin = math.cos(yaw), math.sin(yaw)
        dx, dy, rotation = other[0] - x, other[1] - y, math.remainder(other[2] - yaw, math.tau)
        return make_tuple(Pose, (cos * dx + sin * dy, cos * dy - sin * dx, rotation))

    def integrate_twist(self, duration_s: float) -> "Pose":
        """Treat this as a twist (m/s, rad/s), and return its arc over `duration_s`."""
        half_turn = Pose(yaw=self.yaw * duration_s / 2)
        return half_turn.compose(Pose(self.x * duration_s, self.y * duration_s, half_turn.yaw))

    def inverse(self) -> "Pose":
        return self.get_relative_pose(Pose())

    def interpolate(self, other: "Pose", fraction: float) -> "Pose":
        """Interpolate linearly: `self` at `fraction` 0, and `other` at 1."""
        x, y, yaw = self
        yaw = wrap_angle(yaw + fraction * wrap_angle(other.yaw - yaw))
        return Pose(x + fraction * (other.x - x), y + fraction * (other.y - y), yaw)

    @property
    def quaternion(self) -> Quaternion:
        return 0.0, 0.0, math.sin(self.yaw / 2), math.cos(self.yaw / 2)


class FloorPose(Pose):
    """A planar pose on the floor at the global height `z` (m). Operations return a plain `Pose`."""

    z = math.nan

    @classmethod
    def from_pose(cls, pose: Pose, z: float) -> "FloorPose":
        result = cls(*pose)
        result.z = z
        return result


def get_floor_height(pose: Pose) -> float:
    """Return the `z` of a `FloorPose`, and otherwise NaN."""
    return pose.z if isinstance(pose, FloorPose) else math.nan


def compose_poses(poses: NDArray[np.float64], step: Pose) -> NDArray[np.float64]:
    """Apply `Pose.compose` to each column of `poses` (3, n). Yaw is not wrapped."""
    x, y, yaw = poses
    cos, sin = np.cos(yaw), np.sin(yaw)
    dx, dy, rotation = step
    return np.array([x + cos * dx - sin * dy, y + sin * dx + cos * dy, yaw + rotation])


class Covariance(NamedTuple):
    """The upper triangle of a pose's covariance matrix; `a` is the yaw angle."""

    xx: float = 0.0
    xy: float = 0.0
    xa: float = 0.0
    yy: float = 0.0
    ya: float = 0.0
    aa: float = 0.0

    @classmethod
    def from_matrix(cls, matrix: NDArray[np.floating]) -> "Covariance":
        (xx, xy, xa), (_, yy, ya), (_, _, aa) = matrix.tolist()
        return make_tuple(cls, (xx, xy, xa, yy, ya, aa))

    @classmethod
    def from_standard_deviations(cls, position_m: float, yaw_rad: float) -> "Covariance":
        """Return the covariance of independent errors in x, y and yaw."""
        return make_tuple(cls, (position_m**2, 0.0, 0.0, position_m**2, 0.0, yaw_rad**2))

    @property
    def matrix(self) -> NDArray[np.float64]:
        xx, xy, xa, yy, ya, aa = self
        return np.array([[xx, xy, xa], [xy, yy, ya], [xa, ya, aa]])

    @property
    def major_axis_sigma(self) -> float:
        """The standard deviation of the position along the ellipse's major axis, in metres."""
        return math.sqrt((self.xx + self.yy) / 2 + math.hypot((self.xx - self.yy) / 2, self.xy))

    def make_positive_definite(self) -> "Covariance":
        """Inflate the diagonal by more than the float32 rounding error."""
        xx, xy, xa, yy, ya, aa = self
        xx, yy, aa = xx * 1.0001 + 1e-10, yy * 1.0001 + 1e-10, aa * 1.0001 + 1e-10
        return make_tuple(Covariance, (xx, xy, xa, yy, ya, aa))

    def get_second_moment(self, mean: Pose, center: Pose) -> "Covariance":
        """Return P + d dᵀ with d = `mean` − `center`: the second moment about `center`."""
        x, y, a = mean.x - center.x, mean.y - center.y, wrap_angle(mean.yaw - center.yaw)
        return self.add(Covariance(x * x, x * y, x * a, y * y, y * a, a * a))

    def add(self, other: "Covariance") -> "Covariance":
        (xx, xy, xa, yy, ya, aa), (a, b, c, d, e, f) = self, other
        return make_tuple(Covariance, (xx + a, xy + b, xa + c, yy + d, ya + e, aa + f))

    def propagate_translation(self, dx: float, dy: float) -> "Covariance":
        """Return J P Jᵀ for a translation by (dx, dy), which couples yaw error into position."""
        xx, xy, xa, yy, ya, aa = self
        new_xa, new_ya = xa - dy * aa, ya + dx * aa
        xx, xy, yy = xx - dy * (xa + new_xa), xy + dx * xa - dy * new_ya, yy + dx * (ya + new_ya)
        return make_tuple(Covariance, (xx, xy, new_xa, yy, new_ya, aa))

    def rotate(self, yaw: float) -> "Covariance":
        """Return R P Rᵀ: from the axes of a frame with this `yaw` to those of its parent."""
        xx, xy, xa, yy, ya, aa = self
        cos, sin = math.cos(yaw), math.sin(yaw)
        cc, cs, ss = cos * cos, cos * sin, sin * sin
        xx, xy, yy = (
            cc * xx - 2 * cs * xy + ss * yy,
            cs * (xx - yy) + (cc - ss) * xy,
            ss * xx + 2 * cs * xy + cc * yy,
        )
        return make_tuple(Covariance, (xx, xy, cos * xa - sin * ya, yy, sin * xa + cos * ya, aa))


class PoseEstimate(NamedTuple):
    """A pose in the global frame, and its covariance."""

    pose: Pose
    covariance: Covariance


def yaw_of(rotation: Quaternion) -> float:
    """Return the heading of a rotation's x axis. The quaternion need not have unit norm."""
    x, y, z, w = rotation
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


class Transform3D(NamedTuple):
    """A frame's translation and rotation in its parent frame: an element of SE(3)."""

    translation: Vector = (0.0, 0.0, 0.0)
    rotation: Quaternion = (0.0, 0.0, 0.0, 1.0)

    @classmethod
    def from_pose(cls, pose: Pose) -> "Transform3D":
        return cls((pose.x, pose.y, 0.0), pose.quaternion)

    @property
    def pose(self) -> Pose:
        """The projection onto the parent's xy plane."""
        return Pose(self.translation[0], self.translation[1], yaw_of(self.rotation))

    def rotate_vector(self, vector: Vector) -> Vector:
        x, y, z, w = self.rotation
        a, b, c = vector
        p, q, r = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
        return a + w * p + y * r - z * q, b + w * q + z * p - x * r, c + w * r + x * q - y * p

    def compose(self, child: "Transform3D") -> "Transform3D":
        """Return self · child: the transform `child`, given in this frame, in the parent frame."""
        (a, b, c), (da, db, dc) = self.translation, self.rotate_vector(child.translation)
        (x, y, z, w), (i, j, k, r) = self.rotation, child.rotation
        rotation = (
            w * i + x * r + y * k - z * j,
            w * j - x * k + y * r + z * i,
            w * k + x * j - y * i + z * r,
            w * r - x * i - y * j - z * k,
        )
        return Transform3D((a + da, b + db, c + dc), rotation)

    def inverse(self) -> "Transform3D":
        (a, b, c), (x, y, z, w) = self
        conjugate = Transform3D(rotation=(-x, -y, -z, w))
        return Transform3D(conjugate.rotate_vector((-a, -b, -c)), conjugate.rotation)

    def interpolate(self, other: "Transform3D", fraction: float) -> "Transform3D":
        """Interpolate, with slerp: `self` at `fraction` 0, and `other` at 1."""
        pairs = list(zip(self.rotation, other.rotation, strict=True))
        cosine = sum(start * end for start, end in pairs)
        angle = max(math.acos(min(abs(cosine), 1.0)), 1e-9)
        start_weight = math.sin((1 - fraction) * angle) / math.sin(angle)
        end_weight = math.sin(fraction * angle) / math.copysign(math.sin(angle), cosine)
        x, y, z, w = (start_weight * start + end_weight * end for start, end in pairs)
        (a, b, c), (d, e, f) = self.translation, other.translation
        translation = a + fraction * (d - a), b + fraction * (e - b), c + fraction * (f - c)
        return Transform3D(translation, (x, y, z, w))


# Before a cloud has been matched: σ is 10 m, and 0.2 rad for the slope.
UNKNOWN_ELEVATION_VARIANCES = 100.0, 0.04, 0.04


class Elevation(NamedTuple):
    """The rest of a 6-DoF pose: `z` (m), `roll` and `pitch` (rad), and their `variances`.

    The rotation is yaw, then pitch, then roll about the rotated axes (REP 103).
    """

    z: float = 0.0
    roll: float = 0.0
    pitch: float = 0.0
    variances: Vector = (0.0, 0.0, 0.0)

    @classmethod
    def from_transform(cls, transform: Transform3D, variances: Vector) -> "Elevation":
        x, y, z, w = transform.rotation
        roll = math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
        pitch = math.asin(max(-1.0, min(2 * (w * y - z * x), 1.0)))
        return cls(transform.translation[2], roll, pitch, variances)

    def lift_pose(self, pose: Pose) -> Transform3D:
        """Return the 6-DoF pose whose projection is `pose`."""
        cos_roll, sin_roll = math.cos(self.roll / 2), math.sin(self.roll / 2)
        cos, sin = math.cos(self.pitch / 2), math.sin(self.pitch / 2)
        tilt = sin_roll * cos, cos_roll * sin, -sin_roll * sin, cos_roll * cos
        return Transform3D.from_pose(pose).compose(Transform3D((0.0, 0.0, self.z), tilt))
