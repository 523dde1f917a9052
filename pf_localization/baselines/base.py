"""The base class of the baselines: deterministic filters with the interface of `smc.Filter`."""

from abc import ABC, abstractmethod
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError
from pf_localization.smc.protocols import (
    Likelihood,
    ReparameterizedTransition,
    Transition,
    get_model_name,
)
from pf_localization.smc.validation import ValidatedModel

Numbers = NDArray[np.float64]


class UnsupportedModelError(InputError):
    """The filter does not support the model. The failed prediction or update has no effect."""


class Baseline(ABC):
    """A filter whose posterior has a `mean` (dimensions,) and a `covariance`."""

    mean: Numbers
    covariance: Numbers

    def step(self, transition: Transition, likelihood: Likelihood) -> float:
        """Predict and update. Return the log evidence, normalized as `log_likelihood` is."""
        self.predict(transition)
        return self.update(likelihood)

    def predict(self, transition: object) -> None:
        """Propagate the posterior through `transition.apply`, without a measurement."""
        if not hasattr(transition, "apply"):
            raise UnsupportedModelError(f"{get_model_name(transition)} has no Gaussian noise")
        self._apply_transition(cast(ReparameterizedTransition, ValidatedModel(transition, "apply")))

    def translate(self, offset: Numbers) -> None:
        """Shift the posterior by `offset` (dimensions,), without noise."""
        self.mean = self.mean + offset

    @abstractmethod
    def update(self, likelihood: Likelihood) -> float:
        """Apply a measurement update without motion. Return the log evidence."""

    @abstractmethod
    def _apply_transition(self, transition: ReparameterizedTransition) -> None: ...
