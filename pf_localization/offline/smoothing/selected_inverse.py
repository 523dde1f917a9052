"""Marginal covariances from a sparse factorization, without the dense inverse."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.sparse.linalg import SuperLU

from pf_localization.models.noise_estimation import Array

_CHUNK_SIZE = 48  # columns: larger dense blocks cost more than the Python calls that they save


def compute_marginals(factorization: SuperLU, first_indices: NDArray[np.intp], size: int) -> Array:
    """Return the inverse's diagonal blocks (n, `size`, `size`) that start at `first_indices` (n,).

    `factorization` is L D Lᵀ with no permutation. This is Takahashi's recursion on chunks of
    columns. It needs the inverse only on each chunk's front, the later rows that are coupled to
    any column so far. In time order the front's size is bounded, so the cost is linear.
    """
    lower, pivots = factorization.L, factorization.U.diagonal()
    count, marginals = len(pivots), np.empty((len(first_indices), size, size))
    is_boundary = np.ones(count, bool)
    is_boundary[first_indices[:, None] + np.arange(1, size)] = False
    candidates = np.flatnonzero(is_boundary)
    starts = candidates[np.unique(candidates // _CHUNK_SIZE, return_index=True)[1]].tolist()
    chunks, front = [], np.empty(0, np.intp)
    for start, end in zip(starts, [*starts[1:], count], strict=True):
        front = np.union1d(front, lower.indices[lower.indptr[start] : lower.indptr[end]])
        front = front[front >= end]
        chunks.append((start, end, front))
    rows, covariance = np.empty(0, np.intp), np.empty((0, 0))
    for start, end, front in reversed(chunks):
        positions, width = np.searchsorted(rows, front), end - start
        front_covariance = covariance[positions][:, positions]
        rows, pointers = np.r_[start:end, front], lower.indptr[start : end + 1]
        entries, dense = slice(pointers[0], pointers[-1]), np.zeros((len(rows), width))
        columns = np.repeat(np.arange(width), np.diff(pointers))
        dense[np.searchsorted(rows, lower.indices[entries]), columns] = lower.data[entries]
        inverse = solve_triangular(dense[:width], np.eye(width), lower=True, check_finite=False)
        gain = dense[width:] @ inverse
        cross = -front_covariance @ gain
        own = inverse.T / pivots[start:end] @ inverse - gain.T @ cross
        covariance = np.block([[own, cross.T], [cross, front_covariance]])
        selected = slice(*np.searchsorted(first_indices, (start, end)))
        indices = first_indices[selected, None] - start + np.arange(size)
        marginals[selected] = own[indices[:, :, None], indices[:, None, :]]
    return marginals
