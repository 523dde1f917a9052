"""The height and the orientation of a landmark, which the planar solution omits."""

from collections.abc import Sequence

import numpy as np

from pf_localization.models.geometry import Pose, Quaternion, Transform3D
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.survey.collection import Sighting
from pf_localization.offline.survey.parameters import PARAMETERS

_MEDIAN_DEVIATION = 0.6745  # of a standard normal


def estimate_height(
    sightings: Sequence[Sighting], poses: Array, point: Array
) -> tuple[float, float]:
    """Return the z (m) of the landmark at `point` (x, y), and its σ. `poses` are the nodes'.

    The σ is that of one detection, since an error in the mount's tilt does not average out.
    """
    heights = []
    for sighting in _select_sightings(sightings):
        sensor = _locate_sensor(sighting, poses)
        x, y, z = sensor.rotate_vector(sighting.tag.translation)
        if not sighting.has_range:
            z *= np.linalg.norm(point[:2] - sensor.translation[:2]) / max(np.hypot(x, y), 1e-3)
        heights.append(sensor.translation[2] + z)
    median = float(np.median(heights))
    return median, float(np.median(np.abs(np.subtract(heights, median)))) / _MEDIAN_DEVIATION


def estimate_orientation(sightings: Sequence[Sighting], poses: Array) -> Quaternion | None:
    """Return the mean of the largest cluster of orientations, or None if too few are in it.

    A flipped solution depends on the viewpoint, so flips form no common cluster.
    """
    oriented = _select_sightings([sighting for sighting in sightings if sighting.has_orientation])
    if len(oriented) < PARAMETERS.min_sample_count:
        return None
    rotations = np.array(
        [_locate_sensor(item, poses).compose(item.tag).rotation for item in oriented]
    )
    rotations /= np.linalg.norm(rotations, axis=1)[:, None]
    cosines = rotations @ rotations.T
    agrees = np.abs(cosines) > np.cos(PARAMETERS.orientation_tolerance_rad / 2)
    best = agrees.sum(axis=1).argmax()
    if agrees[best].mean() < PARAMETERS.min_orientation_fraction:
        return None
    total = (agrees[best] * np.sign(cosines[best])) @ rotations
    x, y, z, w = (total / np.linalg.norm(total)).tolist()
    return x, y, z, w


def _select_sightings(sightings: Sequence[Sighting]) -> Sequence[Sighting]:
    return sightings[:: len(sightings) // PARAMETERS.max_sample_count + 1]


def _locate_sensor(sighting: Sighting, poses: Array) -> Transform3D:
    return Transform3D.from_pose(Pose(*poses[:, sighting.node_index].tolist())).compose(
        sighting.mount
    )
