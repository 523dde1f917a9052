"""From a collected drive to the surveyed points, in the frame of the result."""

import cmath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pf_localization.models.geometry import Covariance, Pose, Transform3D, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.motion import calibration
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.graph import FactorGraph
from pf_localization.offline.smoothing.recording import Recording
from pf_localization.offline.smoothing.smoother import smooth_recording
from pf_localization.offline.survey.collection import Sighting
from pf_localization.offline.survey.mapping import PointMapper
from pf_localization.offline.survey.parameters import PARAMETERS
from pf_localization.offline.survey.point_fit import PointFit
from pf_localization.offline.survey.tag_poses import estimate_height, estimate_orientation

UNMEASURED = "it was not measured on a tracked part of the drive; drive within its range"
UNCONSTRAINED = (
    "too few measurements, or all from nearly one direction; drive closer to it and past it"
)
MIRRORED = "its mirror image fits too; turn by 90° within its range, and drive several metres on"
INCONSISTENT = (
    "its measurements fit no fixed position; check that it is mounted, that its id is unique and "
    "that it is in line of sight"
)


class SurveyedPoint(NamedTuple):
    landmark: Landmark
    sigmas: Vector  # m


class SurveyResult(NamedTuple):
    """The surveyed `points`, and the reason and remedy for each of the `failures`, by name.

    `is_aligned` means that the frame is the rough file's.
    """

    points: dict[str, SurveyedPoint]
    failures: dict[str, str]
    is_aligned: bool = False


def solve_survey(
    recording: Recording,
    sightings: Mapping[str, Sequence[Sighting]],
    rough: Mapping[str, Landmark],
    *,
    is_global: bool,
) -> SurveyResult:
    """Survey the points of `recording`. With `is_global`, other sensors have fixed its frame.

    The `rough` positions give the frame otherwise, choose between mirror images, and are the prior
    of beacons' heights. They do not affect x and y beyond that.
    """
    mapper = PointMapper(recording, {name: point.position[2] for name, point in rough.items()})
    if is_global:
        smooth_recording(recording)
    else:
        mapper.initialize_from_odometry()
    graph = mapper.solve_drive() if mapper.active_names else None
    for index in range(PARAMETERS.review_count):
        alignment = Pose() if is_global else _align_points(mapper, rough)
        failures, has_changed = _review_points(mapper, rough, alignment)
        if not mapper.active_names:
            return SurveyResult({}, failures)
        if index and not has_changed:  # The first solution has only approximate NLOS weights.
            break
        graph = mapper.solve_drive()
    assert graph is not None
    alignment = None if is_global else _align_points(mapper, rough)
    points = _describe_points(mapper, graph, sightings, alignment or Pose(), is_global=is_global)
    return SurveyResult(points, failures, alignment is not None)


def _review_points(
    mapper: PointMapper, rough: Mapping[str, Landmark], alignment: Pose | None
) -> tuple[dict[str, str], bool]:
    """Refit each point to the whole trajectory. Return the failures, and if any point changed."""
    fits = {name: mapper.fit_point(name) for name in mapper.names}
    typical = float(np.median([fit.noise_factor for fit in fits.values() if fit.noise_factor] or 0))
    absolute, relative = PARAMETERS.max_noise_factors
    max_factor = min(max(absolute, relative * typical), PARAMETERS.max_noise_factor)
    failures, has_changed = {}, False
    for name, fit in fits.items():
        solutions, is_active = fit.solutions, name in mapper.active_names
        if name in rough and alignment is not None:
            solutions = _select_solutions(
                fit, alignment.get_relative_pose(Pose(*rough[name].position[:2]))
            )
        if fit.noise_factor > max_factor or len(solutions) != 1:
            reason = MIRRORED if len(solutions) else UNCONSTRAINED
            failures[name] = INCONSISTENT if fit.noise_factor > max_factor else reason
            mapper.deactivate_point(name)
            has_changed |= is_active
        elif not is_active or (
            np.linalg.norm(solutions[0] - mapper.get_position(name)[:2]) > fit.separation_m
        ):
            mapper.activate_point(name, solutions[0])
            has_changed = True
    return failures, has_changed


def _select_solutions(fit: PointFit, rough: Pose) -> Array:
    """Drop the solutions that are clearly farther from the `rough` position than another."""
    distances = np.linalg.norm(fit.solutions - rough[:2], axis=1)
    limit = PARAMETERS.rough_distance_ratio * distances.min(initial=np.inf)
    solutions: Array = fit.solutions[distances <= limit]
    return solutions


def _align_points(mapper: PointMapper, rough: Mapping[str, Landmark]) -> Pose | None:
    """Return the rigid motion that takes the active points to `rough`; None for fewer than two.

    It minimizes the sum of the distances, so that one wrong entry does not move the frame.
    """
    if len(names := [name for name in rough if name in mapper.active_names]) < 2:
        return None
    sources = np.array([complex(*mapper.get_position(name)[:2]) for name in names])
    targets = np.array([complex(*rough[name].position[:2]) for name in names])
    weights = np.ones(len(names))
    for _ in range(PARAMETERS.iteration_count):
        source, target = (np.average(points, weights=weights) for points in (sources, targets))
        yaw = cmath.phase(np.vdot(sources - source, weights * (targets - target)))
        translation = complex(target - source * cmath.exp(1j * yaw))
        distances = np.abs(sources * cmath.exp(1j * yaw) + translation - targets)
        weights = 1 / np.maximum(distances, np.median(distances) + 1e-6)
    return Pose(translation.real, translation.imag, yaw)


def _describe_points(
    mapper: PointMapper,
    graph: FactorGraph,
    sightings: Mapping[str, Sequence[Sighting]],
    alignment: Pose,
    *,
    is_global: bool,
) -> dict[str, SurveyedPoint]:
    names = [name for name in mapper.names if name in mapper.active_names]
    positions, transform = (
        [mapper.get_position(name) for name in names],
        Transform3D.from_pose(alignment),
    )
    covariance, poses = mapper.compute_covariance(graph, names), mapper.recording.nodes.poses
    planar = covariance[:, :2, :, :2].reshape(2 * len(names), -1)
    if not is_global:
        planar = _compute_layout_covariance(planar, np.array(positions)[:, :2])
    points = {}
    for index, (name, position) in enumerate(zip(names, positions, strict=True)):
        orientation = None
        if len(position) > 2:
            z, z_sigma = position.item(2), covariance.item(index, 2, index, 2) ** 0.5
        else:
            z, z_sigma = estimate_height(sightings[name], poses, position)
            orientation = estimate_orientation(sightings[name], poses)
        (xx, xy), (_, yy) = planar[2 * index : 2 * index + 2, 2 * index : 2 * index + 2].tolist()
        rotated = Covariance(xx, xy, yy=yy).rotate(alignment.yaw)
        local = Transform3D(
            (position.item(0), position.item(1), z), orientation or Pose().quaternion
        )
        translation, rotation = transform.compose(local)
        sigmas = abs(rotated.xx) ** 0.5, abs(rotated.yy) ** 0.5, z_sigma
        points[name] = SurveyedPoint(Landmark(translation, orientation and rotation), sigmas)
    return points


def _compute_layout_covariance(covariance: Array, points: Array) -> Array:
    """Return the covariance (2n, 2n) of `points` (n, 2) after their best rigid alignment.

    The error of the odometry's scale, which the solution holds constant, is added.
    """
    if len(points) < 3:  # An alignment would absorb most of the error.
        return covariance
    offsets, (_, scale_sigma, _) = points - points.mean(axis=0), calibration.PARAMETERS.rows[0]
    covariance = covariance + scale_sigma**2 * np.outer(offsets, offsets)
    motions = np.column_stack(
        [np.tile(np.eye(2), (len(points), 1)), (offsets[:, ::-1] * [-1, 1]).ravel()]
    )
    projection = np.eye(len(covariance)) - motions @ np.linalg.pinv(motions)
    result: Array = projection @ covariance @ projection
    return result
