"""Priors: reading them from text, and what they mean."""

from credibly.priors.dirichlet import Dirichlet
from credibly.priors.parse import parse, univariate
from credibly.priors.prior import POSITIVE, REAL, UNIT, Bounds, Horseshoe, Lkj, Prior, Written

__all__ = [
    "POSITIVE",
    "REAL",
    "UNIT",
    "Bounds",
    "Dirichlet",
    "Horseshoe",
    "Lkj",
    "Prior",
    "Written",
    "parse",
    "univariate",
]
