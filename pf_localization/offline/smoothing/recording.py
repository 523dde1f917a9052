"""A drive as arrays: the nodes at which the pose is estimated, and the factors on them."""

from array import array
from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.factors import Factor, ResidualFunction
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.least_squares import Indices


class StepModel(IntEnum):
    """What connects a node to the previous one."""

    NONE = 0  # the node starts a track
    ODOMETRY = 1
    PLANAR = 2
    CONSTANT_VELOCITY = 3


@dataclass
class Nodes:
    """The last axis of each array has one element per node.

    Attributes:
        times_s: Increasing, also across tracks and clock jumps.
        models: The `StepModel` of the step to each node.
        odometry: (3, n), the base in a frame that never jumps.
        sigmas: (3, n), of the step: forward, left (m) and yaw (rad).
        coefficients: (3, 8, n), the step's Jacobian in the odometry's six systematic errors and
            in its course offset, and the step itself, in the frame halfway through its rotation.
        moving_s: The step's motion duration, which is the time of those errors.
        poses: (3, n), the current estimates.
        heights: The filter's z (m), or NaN without a 3D map.
        margins: The position's variance (m² per axis) that the factors omit.
    """

    times_s: Array
    models: Indices
    odometry: Array
    sigmas: Array
    coefficients: Array
    moving_s: Array
    poses: Array
    heights: Array
    margins: Array


class ErrorColumn(NamedTuple):
    """One `ErrorProcess` of each of n factors. `sources` index `Recording.sources`."""

    sources: Array
    means: Array
    sigmas: Array
    correlation_times_s: Array
    variance_rates: Array
    knot_intervals_s: Array
    values: Array  # the current estimates, less `means`


@dataclass
class FactorGroup:
    """n factors of one function. `errors` is (e, 7, n), with the rows of `ErrorColumn`."""

    compute_residuals: ResidualFunction
    error_names: tuple[str, ...]
    degrees_of_freedom: float
    nodes: Indices
    weights: Array
    mounts: Array  # (3, n)
    constants: Array  # (c, n)
    errors: Array

    def get_error(self, name: str) -> ErrorColumn:
        """Return views of the rows of the error `name`."""
        return ErrorColumn(*self.errors[self.error_names.index(name)])

    def get_slow_errors(self) -> Array:
        """Return the errors (e, n) with their means. Those that change at each factor are 0."""
        _, means, *_, knot_intervals_s, values = self.errors.swapaxes(0, 1)
        errors: Array = means + values * (knot_intervals_s > 0)
        return errors

    def select_factors(self, mask: NDArray[np.bool_] | Indices | slice) -> "FactorGroup":
        """Return the factors in `mask` (n,): views for a slice, and otherwise copies."""
        names = "nodes", "weights", "mounts", "constants", "errors"
        return replace(self, **{name: getattr(self, name)[..., mask] for name in names})


@dataclass
class Recording:
    nodes: Nodes
    groups: list[FactorGroup]
    sources: list[Hashable]


class FactorBuffer:
    """Stores factors as plain numbers, at 8 bytes each."""

    def __init__(self) -> None:
        self._rows: dict[tuple[ResidualFunction, tuple[str, ...], float, int], array[float]] = {}
        self._sources: dict[Hashable, int] = {}

    def add_factor(self, node_index: int, factor: Factor) -> None:
        function, mount, constants, errors, dof, weight = factor
        key = function, tuple([error.name for error in errors]), dof, len(constants)
        if (rows := self._rows.get(key)) is None:
            rows = self._rows[key] = array("d")
        rows.extend((node_index, weight, *mount, *constants))
        for error in errors:
            rows.append(self._sources.setdefault(error.source, len(self._sources)))
            rows.extend(error[2:])

    def create_recording(self, nodes: Nodes) -> Recording:
        groups, error_size = [], len(ErrorColumn._fields)
        for (function, names, dof, constant_count), rows in self._rows.items():
            end = 5 + constant_count
            table = np.frombuffer(rows).reshape(-1, end + len(names) * error_size).T.copy()
            errors = table[end:].reshape(len(names), error_size, table.shape[1])
            columns = table[0].astype(np.intp), table[1], table[2:5], table[5:end], errors
            groups.append(FactorGroup(function, names, dof, *columns))
        return Recording(nodes, groups, list(self._sources))


def select_nodes(recording: Recording, mask: NDArray[np.bool_]) -> Recording:
    """Return a copy with the nodes in `mask` (n,) and their factors. A gap starts a new track."""
    nodes = Nodes(**{name: values[..., mask] for name, values in vars(recording.nodes).items()})
    nodes.models[~np.r_[False, mask[:-1]][mask]] = StepModel.NONE
    groups = [group.select_factors(mask[group.nodes]) for group in recording.groups]
    indices = np.cumsum(mask) - 1
    for group in groups:
        group.nodes = indices[group.nodes]
    return Recording(nodes, groups, recording.sources)


def slice_nodes(recording: Recording, start: int, end: int) -> Recording:
    """Return the nodes from `start` to before `end` and their factors. Estimates are views."""
    nodes = Nodes(
        **{name: values[..., start:end] for name, values in vars(recording.nodes).items()}
    )
    nodes.models = np.r_[StepModel.NONE, nodes.models[1:]]
    groups = [
        group.select_factors(slice(*np.searchsorted(group.nodes, (start, end))))
        for group in recording.groups
    ]
    for group in groups:
        group.nodes = group.nodes - start
    return Recording(nodes, groups, recording.sources)
