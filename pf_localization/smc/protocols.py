"""Model interfaces. The bootstrap proposal requires only `Transition` and `Likelihood`."""

from typing import Protocol

from pf_localization.smc.particles import States, Values
from pf_localization.smc.random import Random


class Transition(Protocol):
    """One step of a motion model, with its control input bound."""

    def move(self, states: States, random: Random) -> None:
        """Sample each particle's next state, in place."""


class Likelihood(Protocol):
    """A sensor model, with one measurement bound."""

    def log_likelihood(self, states: States) -> Values:
        """Return log p(measurement | state) for each particle."""


class ReparameterizedTransition(Transition, Protocol):
    """A transition with explicit noise: `move` equals `apply` with standard normal samples.

    Optional members:
    - `prepare(states, random)` applies any other randomness, before `apply`.
    - `additive_noise` is the noise's standard deviation, if it is only added to the leading rows.
    """

    @property
    def noise_size(self) -> int: ...

    def apply(self, states: States, noise: States) -> None:
        """Propagate `states` in place. May overwrite `noise` (noise_size, particles)."""


class ResidualLikelihood(Likelihood, Protocol):
    """A likelihood that is approximately Gaussian near its maximum, with arbitrary tails.

    Optional members:
    - `is_gaussian` is true if the log-likelihood is exactly -|residuals|² / 2.
    - `direct_noise` is the standard deviation of a Gaussian likelihood that directly measures the
      rows that the transition's `additive_noise` is added to.
    """

    def residuals(self, states: States) -> States:
        """Return (predicted - measured) / standard deviation, as (measured values, particles)."""


def find_missing_capability(transition: Transition, likelihood: Likelihood) -> str:
    """Return the reason why these models cannot be linearized, or "" if they can."""
    if not hasattr(likelihood, "residuals"):
        return f"{get_model_name(likelihood)} has no residuals method"
    if not hasattr(transition, "apply"):
        return f"{get_model_name(transition)} has no apply method"
    return ""


def get_model_name(model: object) -> str:
    """Return `model.name`, or the class name if that is missing or empty."""
    return str(getattr(model, "name", "") or type(model).__name__.lstrip("_"))
