"""Likelihoods: `Family`, and the built-in ones. Call one to change its link or fix a parameter."""

# ruff: noqa: F403  (so that a new family needs no line here, and editors still see it)
from credibly.families.builtin import BUILT_IN
from credibly.families.categories import *
from credibly.families.compositions import *
from credibly.families.compound import *
from credibly.families.continuous import *
from credibly.families.counts import *
from credibly.families.diffusion import *
from credibly.families.family import Family, Scale
from credibly.families.hazards import *
from credibly.families.positive import *
from credibly.families.proportions import *
from credibly.families.registry import mixture

__all__ = ["Family", "Scale", "mixture", *BUILT_IN]


def __dir__() -> list[str]:
    return __all__
