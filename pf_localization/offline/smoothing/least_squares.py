"""Robust sparse nonlinear least squares, with estimation of the noise levels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.parameters import PARAMETERS
from pf_localization.offline.smoothing.selected_inverse import compute_marginals

Indices = NDArray[np.intp]


@dataclass
class Term:
    """n residual vectors, each a function of the variables at its column of `indices` (k, n).

    `compute_residuals` maps their values (k, n) to residuals (m, n) of unit σ. Those are Student-t
    with `degrees_of_freedom`, and their costs are multiplied by `weights` (n,). Terms with the
    same `noise_name` share a factor on their σ. Gauss-Newton steps overshoot in a variable whose
    first derivative vanishes, so those in `second_order_rows` also get the second.
    """

    indices: Indices
    compute_residuals: Callable[[Array], Array]
    degrees_of_freedom: float = math.inf
    weights: Array | float = 1.0
    noise_name: str = ""
    second_order_rows: Sequence[int] = ()

    def evaluate_loss(self, residuals: Array) -> tuple[Array, Array]:
        """Return the negative log-likelihoods (n,), and the weights (n,) of the squares."""
        squares, dof = np.square(residuals).sum(axis=0), self.degrees_of_freedom
        if math.isinf(dof):
            return self.weights * squares / 2, self.weights * np.ones_like(squares)
        factor = self.weights * (dof + len(residuals))
        return factor / 2 * np.log1p(squares / dof), factor / (dof + squares)

    def compute_jacobian(self, values: Array, residuals: Array) -> Array:
        """Return the derivatives (m, n, k) of `residuals` at `values`, by forward differences."""
        jacobian = np.empty((*residuals.shape, len(values)))
        for index, row in enumerate(values.copy()):
            values[index] += PARAMETERS.difference_step
            jacobian[..., index] = self.compute_residuals(values) - residuals
            values[index] = row
        return jacobian / PARAMETERS.difference_step

    def compute_curvatures(self, values: Array, residuals: Array, row: int) -> Array:
        """Return the residuals times their second derivatives in the variables of `row`, (n,)."""
        offsets, step = np.zeros((len(values), 1)), math.sqrt(PARAMETERS.difference_step)
        offsets[row] = step
        total = self.compute_residuals(values + offsets) + self.compute_residuals(values - offsets)
        curvatures: Array = (residuals * (total - 2 * residuals)).sum(axis=0) / step**2
        return curvatures


class LeastSquaresProblem:
    """Minimizes the cost of `terms` from the initial `values`, by reweighted Gauss-Newton steps.

    Variables are eliminated in the order of `times`, which gives each one's last use. Without
    loops in time, the cost is then linear in their number. `noise_factors` are by `noise_name`.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        values: Array,
        times: Array,
        noise_factors: Mapping[str, float] | None = None,
    ) -> None:
        self.terms, self.values = [term for term in terms if term.indices.size], values
        self.noise_factors = dict(noise_factors or {})
        self._ranks = np.argsort(np.argsort(times, kind="stable"))

    def minimize_cost(self, max_iteration_count: int = PARAMETERS.max_iteration_count) -> float:
        """Improve `values` until they converge, and return the cost."""
        cost = self.compute_cost(self.values)
        for _ in range(max_iteration_count):
            self._linearize_terms()
            step = self._factorization.solve(self._jacobian.T @ self._residuals)[self._ranks]
            previous = cost
            for fraction in (1.0, 0.5, 0.2, 0.05, 0.01):
                if (candidate := self.compute_cost(self.values - fraction * step)) < cost:
                    self.values, cost = self.values - fraction * step, candidate
                    break
            if previous - cost < PARAMETERS.cost_tolerance * len(self._residuals):
                break
        return cost

    def compute_cost(self, values: Array) -> float:
        return sum(
            float(term.evaluate_loss(self.compute_residuals(term, values))[0].sum())
            for term in self.terms
        )

    def compute_residuals(self, term: Term, values: Array) -> Array:
        """Return the residuals (m, n) of `term` at `values`, and its noise factor."""
        factor = self.noise_factors.get(term.noise_name, 1.0)
        return term.compute_residuals(values[term.indices]) / factor

    def estimate_noise_factors(self, names: Sequence[str]) -> float:
        """Take a Newton step on the log factors of the terms in `names`, and return its largest.

        This is average-information REML (Gilmour et al. 1995), with a log-normal prior. The
        gradient is a term's sum of squares less its redundancy: its row count, less its trace in
        the hat matrix. Random probes estimate that trace (Hutchinson 1989).
        """
        self._linearize_terms()
        names = [name for name in names if any(term.noise_name == name for term in self.terms)]
        jacobian, solve, probe_count = (
            self._jacobian,
            self._factorization.solve,
            PARAMETERS.probe_count,
        )
        residuals = self._residuals - jacobian @ solve(jacobian.T @ self._residuals)
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(residuals), probe_count))
        masks = np.array(
            [
                np.repeat([term.noise_name == name for term in self.terms], self._row_counts)
                for name in names
            ]
        )
        gradient = masks @ (residuals**2 - self._row_weights)
        for index, mask in enumerate(masks):
            projected = jacobian.T @ (probes * mask[:, None])
            gradient[index] += np.vdot(projected, solve(projected)) / probe_count
        parts = (masks * residuals).T
        projected = jacobian.T @ parts
        information = 2 * (parts.T @ parts - projected.T @ solve(projected))
        logarithms = np.log([self.noise_factors.get(name, 1.0) for name in names])
        precision = PARAMETERS.noise_prior_log_sigma**-2
        step = np.linalg.solve(
            information + precision * np.eye(len(names)), gradient - precision * logarithms
        ).clip(-PARAMETERS.max_noise_step, PARAMETERS.max_noise_step)
        self.noise_factors.update(zip(names, np.exp(logarithms + step).tolist(), strict=True))
        return float(np.abs(step).max())

    def compute_marginals(self, first_indices: Indices, size: int) -> Array:
        """Return the covariances (n, `size`, `size`) of runs of variables that share their time."""
        return compute_marginals(self._factorization, self._ranks[first_indices], size)

    def compute_covariance(self, indices: Indices) -> Array:
        """Return the joint covariance (n, n) of a few variables."""
        ranks, covariance = self._ranks[indices], np.empty((len(indices), len(indices)))
        for row, rank in enumerate(ranks):
            unit = np.zeros(len(self.values))
            unit[rank] = 1.0
            covariance[row] = self._factorization.solve(unit)[ranks]
        return covariance

    def _linearize_terms(self) -> None:
        """Compute the weighted residuals and Jacobian at `values`, and factorize JᵀJ."""
        blocks, weighted, row_weights, curvatures = [], [], [], np.zeros(len(self.values))
        for term in self.terms:
            values, factor = self.values[term.indices], self.noise_factors.get(term.noise_name, 1.0)
            residuals = term.compute_residuals(values)
            roots = np.sqrt(term.evaluate_loss(residuals / factor)[1]) / factor
            jacobian = term.compute_jacobian(values, residuals) * roots[:, None]
            for row in term.second_order_rows:
                terms = term.compute_curvatures(values, residuals, row) * roots**2
                curvatures += np.bincount(self._ranks[term.indices[row]], terms, len(curvatures))
            columns = np.broadcast_to(self._ranks[term.indices.T], jacobian.shape)
            pointers = np.arange(residuals.size + 1) * len(values)
            shape = residuals.size, len(self.values)
            blocks.append(sparse.csr_matrix((jacobian.ravel(), columns.flatten(), pointers), shape))
            weighted.append((residuals * roots).ravel())
            row_weights.append(np.broadcast_to(term.weights, residuals.shape).ravel())
        self._jacobian = sparse.vstack(blocks, "csr")
        self._jacobian.eliminate_zeros()
        self._residuals, self._row_weights = np.concatenate(weighted), np.concatenate(row_weights)
        self._row_counts = [len(residuals) for residuals in weighted]
        information = (self._jacobian.T @ self._jacobian).tocsc()
        # The damping exceeds the rounding error, so that every pivot is positive.
        information += sparse.diags(
            1e-14 * information.diagonal() + curvatures.clip(1e-12), format="csc"
        )
        self._factorization: SuperLU = splu(
            information, "NATURAL", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
        )
