"""The public particle filter, for user-defined models in any number of dimensions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pf_localization.errors import InputError
from pf_localization.settings import Settings
from pf_localization.smc.estimates import Mode, compute_moments, find_modes, unwrap_angles
from pf_localization.smc.filter import FilterSettings, ParticleFilter
from pf_localization.smc.particles import Float64Array, States, Values
from pf_localization.smc.priors import Prior
from pf_localization.smc.protocols import Likelihood, Transition
from pf_localization.smc.random import Random
from pf_localization.smc.validation import ValidatedModel, make_read_only, validate_result


class Filter:
    """A particle filter that validates every result of its models.

    `particles` fixes the particle count. With `bin_sizes`, one per leading dimension, KLD sampling
    adapts the count between `min_particles` and `max_particles` instead. `angles` are the indices
    of dimensions that wrap at 2π. `settings` are the fields of `FilterSettings`.
    """

    def __init__(
        self,
        prior: Prior,
        particles: int | None = None,
        *,
        seed: int | None = None,
        angles: Sequence[int] = (),
        bin_sizes: Sequence[float] = (),
        **settings: object,
    ) -> None:
        if particles is not None:
            settings = {"min_particles": particles, "max_particles": particles, **settings}
        filter_settings = Settings([FilterSettings], settings).of(FilterSettings)
        count, random = filter_settings.max_particles, Random(seed)
        states = validate_result(prior(count, random), (None, count), "the prior").copy()
        state_size = len(states)
        if len(bin_sizes) > state_size or not all(0 < size < math.inf for size in bin_sizes):
            raise InputError(
                f"bin_sizes must be at most {state_size} positive numbers, got {bin_sizes!r}"
            )
        if not all(0 <= row < state_size for row in angles):
            raise InputError(f"angles must be indices from 0 to {state_size - 1}, got {angles!r}")
        self._core = ParticleFilter(states, filter_settings, random, bin_sizes)
        self._angle_rows = tuple(angles)
        self._unwrap_angles()

    def predict(self, transition: Transition) -> None:
        """Propagate the particles through `transition`, without a measurement."""
        self._core.predict(ValidatedModel(transition, "move"))
        self._unwrap_angles()

    def update(self, likelihood: Likelihood) -> float:
        """Run `step` without motion, for example for a second sensor with the same timestamp."""
        return self.step(_IdentityTransition(), likelihood)

    def step(self, transition: Transition, likelihood: Likelihood) -> float:
        """Predict and update. Return the log evidence, normalized as `log_likelihood` is.

        If every particle has zero likelihood, apply only the prediction and return -inf.
        """
        log_evidence = self._core.step(
            ValidatedModel(transition, "move"), ValidatedModel(likelihood, "log_likelihood")
        )
        self._unwrap_angles()
        return log_evidence

    @property
    def states(self) -> States:
        """A read-only array (dimensions, particles)."""
        return make_read_only(self._core.particles.states)

    @property
    def weights(self) -> Values:
        """A read-only array (particles,) that sums to 1."""
        return make_read_only(self._core.particles.weights)

    @property
    def effective_size(self) -> float:
        """The effective sample size, 1 / Σ weights²."""
        return self._core.particles.effective_size

    @property
    def mean(self) -> Float64Array:
        """The minimum mean squared error estimate. It may lie between modes."""
        return self._wrap_angles(np.asarray(self.expectation(lambda states: states)))

    @property
    def covariance(self) -> Float64Array:
        return compute_moments(self.states, self.weights).covariance.astype(np.float64)

    @property
    def heaviest(self) -> Float64Array:
        """The state of the particle with the largest weight."""
        return self._wrap_angles(self.states[:, self.weights.argmax()])

    def modes(self, resolution: float = 1e-6) -> list[Mode]:
        """Return the posterior's modes by descending mass.

        Directions with a standard deviation below `resolution` are not split.
        """
        states, weights = self.states, self.weights
        return [
            mode._replace(mean=self._wrap_angles(mode.mean).astype(np.float32))
            for mode in find_modes(states, weights, compute_moments(states, weights), resolution)
        ]

    def expectation(self, function: Callable[[States], ArrayLike]) -> Float64Array | float:
        """Return the weighted mean of `function(states)`, whose last axis indexes the particles."""
        result, weights = function(self.states), self.weights.astype(np.float64)
        shape = *np.shape(result)[:-1], len(weights)
        values = validate_result(result, shape, getattr(function, "__name__", "the function"))
        mean: Float64Array | float = values @ weights / weights.sum()
        return mean

    def probability(self, region: Callable[[States], ArrayLike]) -> float:
        """Return the posterior mass where the mask `region(states)` (particles,) is true."""
        mask = validate_result(region(self.states), self.weights.shape, "the region")
        return min(float(self.expectation(lambda _: mask != 0)), 1.0)

    def _unwrap_angles(self) -> None:
        particles = self._core.particles
        for row in self._angle_rows:
            unwrap_angles(particles.states[row], particles.weights)

    def _wrap_angles(self, state: NDArray[np.floating]) -> Float64Array:
        wrapped = state.astype(np.float64)
        for row in self._angle_rows:
            wrapped[row] = math.remainder(wrapped[row], math.tau)
        return wrapped


class _IdentityTransition:
    """A reparameterized transition that leaves states unchanged, so every proposal supports it."""

    noise_size = 1

    def apply(self, states: States, noise: States) -> None:
        pass

    def move(self, states: States, random: Random) -> None:
        pass
