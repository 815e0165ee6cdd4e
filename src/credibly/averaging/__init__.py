"""Average over the subsets of a model's terms, or over fits."""

from credibly.averaging.averages import average
from credibly.averaging.choices import best_model, top_models
from credibly.averaging.criteria import bic
from credibly.averaging.sensitivity import evidence_sensitivity

__all__ = ["average", "best_model", "bic", "evidence_sensitivity", "top_models"]
