"""The particle filter's recursion: adaptive resampling, prediction and weight update."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.errors import InputError
from pf_localization.settings import setting
from pf_localization.smc.kld_sampling import (
    bound_occupied_bins,
    compute_kld_sample_size,
    count_occupied_bins,
)
from pf_localization.smc.memory import retain_heap_pages
from pf_localization.smc.particles import Indices, Particles, States, Values
from pf_localization.smc.proposals import (
    LINEARIZATIONS,
    PriorAugmentedTransition,
    build_proposal,
    get_additive_noise_levels,
)
from pf_localization.smc.protocols import (
    Likelihood,
    ReparameterizedTransition,
    ResidualLikelihood,
    Transition,
    find_missing_capability,
)
from pf_localization.smc.random import Random
from pf_localization.smc.resampling import RESAMPLERS

__all__ = ["MAX_PARTICLES", "PROPOSALS", "FilterSettings", "ParticleFilter", "Transition"]

logger = logging.getLogger("pf_localization")

MAX_PARTICLES = 5_000_000
PROPOSALS = "bootstrap", "auxiliary", "adapted", "hybrid"
# The hybrid proposal rejects a bootstrap step that retains less of the effective sample size (ESS).
_HYBRID_MIN_ESS_RATIO = 0.5
# After 3 consecutive rejections, it attempts the bootstrap only on every 10th step.
_HYBRID_MAX_REJECTIONS, _HYBRID_RETRY_INTERVAL = 3, 10
_TEMPORARY_BYTES_PER_PARTICLE = 128  # an upper estimate of what one step allocates and frees


@dataclass(frozen=True)
class FilterSettings:
    """Particles"""

    min_particles: int = setting(500, "Minimum particle count.", bounds=(1, MAX_PARTICLES))
    max_particles: int = setting(2000, "Maximum particle count.", bounds=(1, MAX_PARTICLES))
    pf_err: float = setting(
        0.05, "KLD sampling: the bound on the Kullback-Leibler divergence.", bounds=(1e-4, 1)
    )
    pf_z: float = setting(
        0.99, "KLD sampling: the standard normal quantile of that bound.", bounds=(0, 10)
    )
    resample_threshold: float = setting(
        0.5,
        "Resample when the effective sample size is below this fraction of the particle count.",
        bounds=(0, 1),
    )
    resample_interval: int = setting(
        1, "Minimum number of updates between resampling steps.", bounds=(1, 1000)
    )
    resampler: str = setting("systematic", "Resampling algorithm.", choices=RESAMPLERS)
    proposal: str = setting(
        "bootstrap",
        "Proposal distribution. `auxiliary` resamples by predictive likelihood, `adapted` also "
        "conditions the motion noise on the measurement, and `hybrid` uses `adapted` only when a "
        "`bootstrap` step would halve the effective sample size.",
        choices=PROPOSALS,
    )
    predictive_likelihood: str = setting(
        "linearized",
        "How those proposals approximate the predictive likelihood: one `gaussian` covariance for "
        "all particles, or a `linearized` or `unscented` one per particle.",
        choices=LINEARIZATIONS,
    )
    jitter: float = setting(
        0.0,
        "Noise added after resampling, as a fraction of the particle set's standard deviation.",
        bounds=(0, 1),
    )
    weight_cap: float = setting(
        0.0,
        "Clip weights at this multiple of their mean. 0 disables clipping.",
        bounds=(0, MAX_PARTICLES),
    )

    def __post_init__(self) -> None:
        if self.min_particles > self.max_particles:
            raise InputError(
                f"min_particles ({self.min_particles}) exceeds max_particles "
                f"({self.max_particles}); set both"
            )
        if 0 < self.weight_cap < 1:
            raise InputError(
                f"weight_cap must be 0 (disabled) or at least 1, got {self.weight_cap:g}"
            )


class ParticleFilter:
    """A particle filter that defers resampling to the next step, so estimates use the weighted set.

    With `bin_sizes`, one per leading dimension, KLD sampling adapts the particle count, and jitter
    applies only to those dimensions. Filters that share `logged_warnings` log each warning once.
    """

    def __init__(
        self,
        states: States,
        settings: FilterSettings,
        random: Random,
        bin_sizes: Sequence[float] = (),
        logged_warnings: set[str] | None = None,
    ) -> None:
        retain_heap_pages(_TEMPORARY_BYTES_PER_PARTICLE * settings.max_particles)
        self.particles = Particles(states)
        self.settings = settings
        self.random = random
        self.kernel: Transition | None = None  # regularization, applied after resampling
        # The Gaussian (mean, covariance) of the leading rows, valid until the first prediction.
        self.prior: tuple[ArrayLike, ArrayLike] | None = None
        self._bin_sizes = np.array(bin_sizes, np.float32)[:, None]
        self._updates_since_resampling = settings.resample_interval  # no delay before the first
        self._is_regularization_pending = False  # after an auxiliary step's resampling
        self._steps_since_bootstrap = 0  # of the hybrid proposal
        self._logged_warnings = set() if logged_warnings is None else logged_warnings

    def predict(self, transition: Transition) -> None:
        """Propagate the particles through `transition`, without a measurement."""
        self._resample_if_due(None)
        transition.move(self.particles.states, self.random)
        self.prior = None

    def step(
        self, transition: Transition, likelihood: Likelihood, particle_count: int | None = None
    ) -> float:
        """Predict and update. Return the log evidence, -inf if every particle has zero likelihood.

        `particle_count` overrides KLD sampling, and forces resampling if the set is smaller.
        """
        settings, self.particles.likelihood_terms = self.settings, None
        if settings.proposal == "bootstrap" or not self._supports_proposal(transition, likelihood):
            self._resample_if_due(particle_count)
            log_evidence = self._run_bootstrap_step(transition, likelihood)
        else:
            run_step = (
                self._run_hybrid_step if settings.proposal == "hybrid" else self._run_auxiliary_step
            )
            log_evidence = run_step(
                cast(ReparameterizedTransition, transition),
                cast(ResidualLikelihood, likelihood),
                particle_count,
            )
        self._updates_since_resampling += 1
        self.prior, self.particles.log_evidence = None, log_evidence
        if settings.weight_cap:
            self.particles.clip_weights(settings.weight_cap)
        return log_evidence

    def _run_bootstrap_step(self, transition: Transition, likelihood: Likelihood) -> float:
        transition.move(self.particles.states, self.random)
        return self.particles.reweight(self._evaluate_likelihood(likelihood))

    def _evaluate_likelihood(self, likelihood: Likelihood) -> Values:
        """Return the particles' log-likelihoods, and store the terms of an optional method.

        `evaluate_terms(states)` returns the log-likelihoods and any per-particle intermediate
        values. Storing those with the particles keeps the likelihood free of side effects.
        """
        particles = self.particles
        if (evaluate_terms := getattr(likelihood, "evaluate_terms", None)) is None:
            return likelihood.log_likelihood(particles.states)
        log_likelihoods, particles.likelihood_terms = evaluate_terms(particles.states)
        return cast(Values, log_likelihoods)

    def _run_hybrid_step(
        self,
        transition: ReparameterizedTransition,
        likelihood: ResidualLikelihood,
        particle_count: int | None,
    ) -> float:
        """Run a bootstrap step. If the weights degenerate, roll it back and run an adapted one."""
        self._steps_since_bootstrap += 1
        if (
            self._steps_since_bootstrap <= _HYBRID_MAX_REJECTIONS
            or self._steps_since_bootstrap % _HYBRID_RETRY_INTERVAL == 0
        ):
            self._resample_if_due(particle_count)
            snapshot = self.particles.copy()
            log_evidence = self._run_bootstrap_step(transition, likelihood)
            ess_ratio = self.particles.effective_size / snapshot.effective_size
            if ess_ratio >= _HYBRID_MIN_ESS_RATIO and math.isfinite(log_evidence):
                self._steps_since_bootstrap = 0
                return log_evidence
            self.particles = snapshot
        return self._run_auxiliary_step(transition, likelihood, particle_count)

    def _run_auxiliary_step(
        self,
        transition: ReparameterizedTransition,
        likelihood: ResidualLikelihood,
        particle_count: int | None,
    ) -> float:
        """Run an auxiliary particle filter step (Pitt and Shephard 1999), optionally adapted.

        The first stage weights by the predictive likelihood and resamples. The second stage
        propagates, and weights by the true likelihood over the proposal's approximation of it.
        """
        settings = self.settings
        if self._is_regularization_pending:
            self._resample_if_due(particle_count)
        snapshot, particles = self.particles.copy(), self.particles
        if prepare := getattr(transition, "prepare", None):
            prepare(particles.states, self.random)
        is_adapted = settings.proposal != "auxiliary"
        if is_adapted and self.prior and get_additive_noise_levels(transition, likelihood):
            transition = PriorAugmentedTransition(*self.prior, transition)
        proposal = build_proposal(particles, transition, likelihood, settings.predictive_likelihood)
        log_evidence = particles.reweight(proposal.log_predictive)
        if math.isfinite(log_evidence):
            if self._is_resampling_due(particle_count):
                proposal.select_ancestors(self._resample_particles(particle_count))
                # Regularizing here would invalidate the states that the proposal was fitted to.
                self._is_regularization_pending = bool(self.kernel or settings.jitter)
            if is_adapted:
                noise, log_approximation = proposal.sample_noise(self.random)
            else:
                noise = self.random.draw_antithetic_normals(transition.noise_size, len(particles))
                log_approximation = proposal.log_predictive
            proposal.apply_noise(particles.states, noise)
            if log_approximation is not None:
                log_ratios = self._evaluate_likelihood(likelihood) - log_approximation
                log_evidence += particles.reweight(log_ratios)
            if math.isfinite(log_evidence):
                return log_evidence
        # A measurement with zero likelihood must not leave the first stage's effects behind.
        self.particles = snapshot
        return self._run_bootstrap_step(transition, likelihood)

    def _supports_proposal(self, transition: Transition, likelihood: Likelihood) -> bool:
        """Return True if the models can be linearized. Otherwise log the reason once."""
        reason = find_missing_capability(transition, likelihood)
        if reason and reason not in self._logged_warnings:
            self._logged_warnings.add(reason)
            logger.warning(
                "proposal %s falls back to bootstrap where %s", self.settings.proposal, reason
            )
        return not reason

    def _is_resampling_due(self, particle_count: int | None) -> bool:
        particles, settings = self.particles, self.settings
        current_count = particles.states.shape[1]
        return (particle_count or 0) > current_count or (
            particles.effective_size < settings.resample_threshold * current_count
            and self._updates_since_resampling >= settings.resample_interval
        )

    def _resample_if_due(self, particle_count: int | None) -> None:
        if self._is_regularization_pending or self._is_resampling_due(particle_count):
            self._resample_particles(particle_count)
            self._is_regularization_pending = False
            if self.kernel is not None:
                self.kernel.move(self.particles.states, self.random)
            if self.settings.jitter:
                rows = self.particles.states[: len(self._bin_sizes) or None]
                jitter_sigmas = self.settings.jitter * rows.std(axis=1, keepdims=True)
                rows += jitter_sigmas * self.random.draw_normals(*rows.shape)

    def _resample_particles(self, particle_count: int | None) -> Indices:
        ancestors = RESAMPLERS[self.settings.resampler](
            self.particles.weights, particle_count or self._compute_particle_count(), self.random
        )
        self.particles.select_ancestors(ancestors)
        self._updates_since_resampling = 0
        return ancestors

    def _compute_particle_count(self) -> int:
        settings, states = self.settings, self.particles.states
        count = states.shape[1]
        if settings.min_particles != settings.max_particles and self._bin_sizes.size:
            tolerances = settings.pf_err, settings.pf_z
            # A set at the minimum usually stays there, which a bound proves at half the cost.
            if count == settings.min_particles and count >= compute_kld_sample_size(
                bound_occupied_bins(states, self._bin_sizes), *tolerances
            ):
                return settings.min_particles
            bin_count = count_occupied_bins(states, self._bin_sizes)
            count = compute_kld_sample_size(bin_count, *tolerances)
        return min(max(count, settings.min_particles), settings.max_particles)
