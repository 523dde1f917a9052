"""Models with additive Gaussian noise. They support every proposal and every baseline filter."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.errors import InputError
from pf_localization.smc.particles import States, Values
from pf_localization.smc.priors import compute_covariance_root
from pf_localization.smc.random import Random
from pf_localization.smc.validation import validate_result


class GaussianMotion:
    """next state = `function(states, *controls)` + noise. `motion(*controls)` is a transition.

    `covariance` is the noise covariance matrix or its diagonal, with one row per state dimension.
    """

    def __init__(self, function: Callable[..., ArrayLike], covariance: ArrayLike) -> None:
        self.function, self.name = function, _get_function_name(function, "the motion")
        root = compute_covariance_root(covariance, len(np.atleast_1d(covariance)))
        self.covariance_root = root.astype(np.float32)

    def __call__(self, *controls: object) -> "_GaussianTransition":
        return _GaussianTransition(self, controls, self.name, len(self.covariance_root))


class GaussianSensor:
    """measurement = `function(states, *arguments)` + noise.

    `sensor(measurement, *arguments)` is a likelihood. `arguments` are specific to that measurement,
    such as the position of the observed landmark.

    `covariance` is the noise covariance matrix or its diagonal, with one row per measured value.
    `angles` are the indices of the measured values that wrap at 2π.
    """

    def __init__(
        self,
        function: Callable[..., ArrayLike],
        covariance: ArrayLike,
        angles: Sequence[int] = (),
    ) -> None:
        self.function, self.angles = function, list(angles)
        self.name = _get_function_name(function, "the sensor")
        root = compute_covariance_root(covariance, len(np.atleast_1d(covariance)))
        if np.linalg.matrix_rank(root) < len(root):
            raise InputError(
                f"the covariance of {self.name} is singular; it must be positive definite, "
                f"got {covariance!r}"
            )
        self.whitening_matrix = np.linalg.inv(root).astype(np.float32)

    def __call__(self, measurement: ArrayLike, *arguments: object) -> "_GaussianLikelihood":
        measured = np.asarray(measurement, np.float32).reshape(-1, 1)
        if len(measured) != len(self.whitening_matrix) or not np.isfinite(measured).all():
            raise InputError(
                f"the measurement for {self.name} must be {len(self.whitening_matrix)} finite "
                f"numbers, got {measurement!r}"
            )
        return _GaussianLikelihood(self, measured, arguments, self.name)


class _GaussianTransition(NamedTuple):
    model: GaussianMotion
    controls: tuple[object, ...]
    name: str
    noise_size: int

    def move(self, states: States, random: Random) -> None:
        self.apply(states, random.draw_normals(self.noise_size, states.shape[1]))

    def apply(self, states: States, noise: States) -> None:
        if len(states) != self.noise_size:
            raise InputError(
                f"the covariance of {self.name} has {self.noise_size} dimensions but the state has "
                f"{len(states)}; specify one variance per state dimension"
            )
        predicted = validate_result(
            self.model.function(states, *self.controls), states.shape, self.name
        )
        np.add(predicted, self.model.covariance_root.dot(noise), out=states)


class _GaussianLikelihood(NamedTuple):
    model: GaussianSensor
    measured: States
    arguments: tuple[object, ...]
    name: str
    is_gaussian: bool = True

    def residuals(self, states: States) -> States:
        shape = len(self.measured), states.shape[1]
        predicted = self.model.function(states, *self.arguments)
        errors = validate_result(predicted, shape, self.name) - self.measured
        if angles := self.model.angles:
            errors[angles] -= 2 * np.pi * np.rint(errors[angles] / (2 * np.pi))
        whitened: States = self.model.whitening_matrix.dot(errors)
        return whitened

    def log_likelihood(self, states: States) -> Values:
        log_likelihoods: Values = -0.5 * np.square(self.residuals(states)).sum(axis=0)
        return log_likelihoods


def _get_function_name(function: object, role: str) -> str:
    """Return a name for `function` in error messages. A lambda is named by its `role`."""
    name = str(getattr(function, "__name__", type(function).__name__))
    return f"{role}'s function" if name == "<lambda>" else name
