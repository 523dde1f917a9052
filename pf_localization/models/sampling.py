"""Draws poses from a Gaussian estimate."""

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import PoseEstimate
from pf_localization.smc.random import Random


def sample_gaussian_poses(prior: PoseEstimate, count: int, random: Random) -> NDArray[np.float64]:
    """Draw global poses (3, count) from `prior`."""
    variances, axes = np.linalg.eigh(prior.covariance.matrix)
    noise: NDArray[np.float64] = axes * np.sqrt(variances.clip(0)) @ random.draw_normals(3, count)
    return noise + np.array(prior.pose)[:, None]
