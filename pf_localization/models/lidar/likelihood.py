"""The likelihood field and beam models, as each particle's cost summed over the beams.

Both take a return's error to be Laplace distributed up to `max_error`, and uniform beyond it (an
unmapped obstacle). A beam's cost is that truncated error, in steps of 1 / `STEPS_PER_CELL` cells.
The x and y of `states` (rows, particles) are in metres from the global position `origin`.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.maps.distance_field import STEPS_PER_CELL, GridDistanceField
from pf_localization.smc.particles import Indices, States, Values

_HASH_TABLE_SIZE = 1 << 13
# Distinct bins get distinct keys, whose low bits also differ between adjacent bins.
_KEY_WEIGHTS = np.array([1, 2**17 + 13, 2**34 + 169], np.float64)
_CHUNK_SIZE = 40_000  # particles times beams whose temporaries fit in a core's cache


def group_particles(
    states: States, cell_size_m: float, rms_range_cells: float
) -> tuple[States, Indices]:
    """Return one pose per occupied bin (3, groups), and each particle's group index.

    A bin is one cell wide, and spans the yaw that moves an endpoint at the RMS range by one cell.
    The map cannot resolve smaller differences.
    """
    cells_per_m = 1 / cell_size_m
    bins = np.array([[cells_per_m], [cells_per_m], [rms_range_cells]], np.float32) * states[:3]
    keys = _KEY_WEIGHTS.dot(np.floor(bins, out=bins)).astype(np.int64)
    # The last particle of a hash slot represents all with its key. Others represent themselves.
    indices, slots = np.arange(len(keys)), keys & (_HASH_TABLE_SIZE - 1)
    table = np.empty(_HASH_TABLE_SIZE, np.intp)
    table[slots] = indices
    last = table.take(slots, mode="wrap")
    representatives = np.where(keys.take(last, mode="wrap") == keys, last, indices)
    unique = (representatives == indices).nonzero()[0]
    indices[unique] = np.arange(len(unique))
    return states[:3].take(unique, axis=1, mode="wrap"), indices.take(representatives, mode="wrap")


def compute_likelihood_field_costs(
    grid: GridDistanceField,
    beams: Beams,
    origin: tuple[float, float],
    states: States,
    max_error: int,
) -> Values:
    """Return the costs (particles,) with each endpoint's distance to the nearest wall as error."""
    count = beams.endpoints.shape[1]
    projection = _build_projection(grid.origin, grid.resolution, origin)
    coefficients = (beams.endpoints.T @ projection).reshape(-1, 5)
    features, costs = _build_features(states), np.empty(states.shape[1], np.float32)
    size = max(_CHUNK_SIZE // count, 16)
    sum_type = np.uint16 if count * max_error < 2**16 else np.uint32
    for start in range(0, len(costs), size):
        chunk = features[:, start : start + size]
        errors = grid.get_distances(coefficients.dot(chunk).reshape(2, -1))
        np.minimum(errors, _build_constant_array(max_error, len(errors)), out=errors)
        costs[start : start + size] = np.add.reduce(errors.reshape(count, -1), 0, sum_type)
    return costs


def compute_beam_model_costs(
    grid: GridDistanceField,
    beams: Beams,
    origin: tuple[float, float],
    states: States,
    max_error: int,
) -> Values:
    """Return the costs (particles,) with the measured minus the ray-cast range as error.

    A long return can cost more than a short one: people occlude beams, but no beam crosses a wall.
    """
    projection = _build_projection(grid.origin, grid.resolution, origin)
    sensor = np.array([*beams.sensor_position, 1], np.float32)
    vectors = beams.endpoints - sensor[:, None]
    ranges = np.hypot(vectors[0], vectors[1])
    features, costs = _build_features(states), np.empty(states.shape[1], np.float32)
    size = max(_CHUNK_SIZE // len(ranges), 16)
    for start in range(0, len(costs), size):
        chunk = features[:, start : start + size]
        origins = np.tile(sensor @ projection @ chunk, len(ranges))
        directions = ((vectors / ranges).T @ projection @ chunk).reshape(2, -1)
        measured = ranges.repeat(chunk.shape[1])
        expected = grid.cast_rays(origins, directions, measured + max_error / STEPS_PER_CELL)
        errors = (measured - expected - PARAMETERS.ray_bias_cells) * STEPS_PER_CELL
        errors = np.abs(errors.clip(-max_error, PARAMETERS.long_return_factor * max_error))
        costs[start : start + size] = errors.reshape(len(ranges), -1).sum(axis=0)
    return costs


def _build_features(states: States) -> NDArray[np.float32]:
    """Return x, y, cos yaw, sin yaw and 1 (5, particles), in which grid coordinates are linear."""
    features = np.empty((5, states.shape[1]), np.float32)
    features[:2] = states[:2]
    np.cos(states[2], out=features[2])
    np.sin(states[2], out=features[3])
    features[4] = 1
    return features


@lru_cache(maxsize=4)
def _build_projection(
    grid_origin: Pose, resolution: float, origin: tuple[float, float]
) -> NDArray[np.float32]:
    """Return P (2, 3, 5): a base-frame point p = (x, y, 1) is at p @ P @ features in the grid."""
    x, y, yaw = grid_origin.get_relative_pose(Pose(*origin))
    cos, sin = math.cos(yaw), math.sin(yaw)
    column = (
        [0, 0, cos, -sin, 0],
        [0, 0, -sin, -cos, 0],
        np.divide([cos, -sin, 0, 0, x], resolution),
    )
    row = [0, 0, sin, cos, 0], [0, 0, cos, -sin, 0], np.divide([sin, cos, 0, 0, y], resolution)
    return np.array([column, row], np.float32)


@lru_cache(maxsize=8)
def _build_constant_array(value: int, size: int) -> NDArray[np.uint8]:
    """`np.minimum` is much faster on two arrays than on an array and a scalar."""
    return np.full(size, value, np.uint8)
