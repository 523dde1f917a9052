"""Sequential Monte Carlo in any number of dimensions, independent of robots. Requires only numpy.

docs/python-api.md shows how to use it with custom models.
"""

from pf_localization.smc.api import Filter
from pf_localization.smc.estimates import Mode
from pf_localization.smc.gaussian_models import GaussianMotion, GaussianSensor
from pf_localization.smc.priors import gaussian, mixture, uniform
from pf_localization.smc.protocols import (
    Likelihood,
    ReparameterizedTransition,
    ResidualLikelihood,
    Transition,
)

__all__ = [
    "Filter",
    "GaussianMotion",
    "GaussianSensor",
    "Likelihood",
    "Mode",
    "ReparameterizedTransition",
    "ResidualLikelihood",
    "Transition",
    "gaussian",
    "mixture",
    "uniform",
]
