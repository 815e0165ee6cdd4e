"""The language of formulas, priors and hypotheses: text to trees, which are never run."""
