"""A weighted particle set."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

States = NDArray[np.float32]  # (dimensions, particles): each dimension is one contiguous row
Values = NDArray[np.float32]  # (particles,)
Indices = NDArray[np.intp]
Float64Array = NDArray[np.float64]


class Particles:
    """`states` and their `weights`, which sum to 1. `effective_size` is 1 / Σ weights².

    Weights are accumulated as logarithms, so that a weight that underflows can recover.

    The filter also stores the results of its last step here: `log_evidence`, and
    `likelihood_terms`, the intermediate values of a likelihood that has `evaluate_terms`.
    """

    log_evidence = 0.0
    likelihood_terms: Any = None

    _log_weights: Values | None  # unnormalized, with a maximum of 0; None while uniform
    _weights: Values | None
    _weight_sum: float  # Σ exp(_log_weights)

    def __init__(self, states: States) -> None:
        self._reset_states(np.ascontiguousarray(states, np.float32))

    def __len__(self) -> int:
        return int(self.states.shape[1])

    @property
    def weights(self) -> Values:
        if self._weights is None:
            self._weights = np.full(len(self), 1 / len(self), np.float32)
        return self._weights

    def reweight(self, log_likelihoods: Values) -> float:
        """Multiply the weights by the likelihoods. Return the log of the weighted mean likelihood.

        If that is not finite (every likelihood is zero, or one is NaN or infinite), the weights
        are unchanged.
        """
        log_weights = (
            log_likelihoods if self._log_weights is None else log_likelihoods + self._log_weights
        )
        # argmax selects a NaN first. A zero-dimensional view is a faster operand than a scalar.
        maximum = log_weights[log_weights.argmax(), ...]
        if not math.isfinite(max_log_weight := maximum.item()):
            return float(max_log_weight)
        output = np.empty_like(log_weights) if log_weights is log_likelihoods else log_weights
        self._log_weights = np.subtract(log_weights, maximum, output)
        weights = self._weights = np.exp(self._log_weights)
        weight_sum = float(np.add.reduce(weights, dtype=np.float64))
        weights *= 1 / weight_sum
        self.effective_size = 1 / float(weights.dot(weights))
        log_evidence = max_log_weight + math.log(weight_sum / self._weight_sum)
        self._weight_sum = weight_sum
        return log_evidence

    def copy(self) -> "Particles":
        """Return a snapshot for rollback. It shares the weight arrays, which are never mutated."""
        snapshot = object.__new__(Particles)
        vars(snapshot).update(vars(self), states=self.states.copy())
        return snapshot

    def clip_weights(self, cap: float) -> None:
        """Clip the weights at `cap` times their mean, and renormalize them."""
        max_weight = cap * self._weight_sum / len(self)
        if self._log_weights is not None and max_weight < 1:
            self.reweight(np.minimum(math.log(max_weight) - self._log_weights, 0))

    def select_ancestors(self, ancestors: Indices) -> None:
        """Replace the set with equally weighted copies of the particles at indices `ancestors`."""
        self._reset_states(self.states.take(ancestors, axis=1, mode="wrap"))  # the fastest mode

    def _reset_states(self, states: States) -> None:
        self.states = states
        self.effective_size = self._weight_sum = float(states.shape[1])
        self._log_weights = self._weights = None
