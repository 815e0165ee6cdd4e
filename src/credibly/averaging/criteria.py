"""BIC and AIC."""

from dataclasses import replace

import numpy as np

from credibly.design import Rows
from credibly.errors import ModelError
from credibly.inference.likelihood.maximum import maximum
from credibly.regression import Model

CRITERIA = ("bic", "aic")


def bic(model: Model) -> float:
    """The Bayesian information criterion, -2 log L + k log n. It ignores the priors.

    L is the maximum likelihood of the formula's left side as written, with group effects
    integrated out. k counts coefficients, family parameters, sds and correlations. n counts rows,
    each times its weight and its trials.

    Examples
    --------
    >>> cr.averaging.bic(cr.Model("kid_score ~ mom_iq", kids))
    """
    if not isinstance(model, Model):
        raise ModelError(
            f"bic takes a Model, not a {type(model).__name__}. For a fit, pass "
            "cr.Model.from_fit(idata)."
        )
    return -2 * log_evidence(model, "bic")


def log_evidence(model: Model, criterion: str) -> float:
    """Minus half of BIC or AIC."""
    check_maximum(model, highest := maximum(model.spec, model.rows))
    return highest - penalty(criterion, observations(model.rows)) * parameter_count(model)


def observations(rows: Rows) -> float:
    """BIC's n. A row counts once for each of its trials, times its weight."""
    return float(np.sum(rows.weights * rows.data.get("trials", 1)))


def parameter_count(model: Model) -> int:
    """Coefficients, family parameters, sds and correlations, whatever their priors."""
    parameters = replace(model.spec, given={}).parameters
    return len(parameters.top_level) + sum(len(term.ranges) for term in parameters.others)


def penalty(criterion: str, n: float) -> float:
    """What one parameter takes from the log evidence."""
    return float(np.log(n) / 2) if criterion == "bic" else 1.0


def maximum_or_nan(model: Model) -> float:
    """For a table of models that were weighed in another way, which need not have a maximum."""
    try:
        return maximum(model.spec, model.rows)
    except ModelError:
        return np.nan


def check_maximum(model: Model, log_likelihood: float) -> None:
    if not np.isfinite(log_likelihood):
        raise ModelError(
            f"These rows give {model.spec.design.formulas[0]!r} no maximum likelihood inside its "
            "parameters' range, so it has no BIC or AIC. "
            "Weigh it by its marginal likelihood, or by LOO."
        )


def fit_statistics(
    maxima: np.ndarray, counts: np.ndarray, null: np.ndarray | float, n: float
) -> dict[str, np.ndarray]:
    """BIC, and Cox and Snell's R², which for least squares is the usual one."""
    maxima = np.where(np.isfinite(maxima), maxima, np.nan)
    return {"bic": counts * np.log(n) - 2 * maxima, "r2": 0 - np.expm1(2 * (null - maxima) / n)}
