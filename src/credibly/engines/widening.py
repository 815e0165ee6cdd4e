"""Widen any default prior that would overrule the data.

A default expects a typical change in a column to move the outcome by a typical amount. That fails
for a skewed dose under a link that saturates, and for near copies whose difference is what counts.
"""

from dataclasses import replace

import numpy as np

from credibly.design import Rows
from credibly.engines import starts
from credibly.engines.problem import Problem
from credibly.errors import ModelError
from credibly.priors import univariate
from credibly.spec import Spec
from credibly.work import one_blas_thread

SCREEN = 2000  # rows that show whether all of them need a look
REACH = 2  # a widened prior's sd, in distances from its centre to the estimate


def widened(spec: Spec, rows: Rows) -> Spec:
    """The specification, with defaults that cover the estimates which the rows make clear."""
    linears, plain = spec.parameters.linears, replace(spec, given={}) if spec.given else spec
    if not any(prior and prior.default for linear in linears for prior in linear.priors):
        return spec
    try:
        with np.errstate(all="ignore"), one_blas_thread():
            gaps = _gaps(plain, rows)
    except ModelError:  # a fit will say why
        return spec
    if not gaps.any():
        return spec
    predictors = dict(spec.defaults.predictors)
    for linear, span in zip(plain.parameters.linears, plain.parameters.spans, strict=True):
        texts = list(predictors[linear.key].coefficients)
        for column, gap in zip(linear.free, gaps[span], strict=True):
            mean, sd = univariate(texts[column]).values
            if REACH * gap > sd:
                texts[column] = f"normal({mean:.15g}, {REACH * gap:.6g})"
        predictors[linear.key] = replace(predictors[linear.key], coefficients=tuple(texts))
    return replace(spec, defaults=replace(spec.defaults, predictors=predictors))


def _gaps(spec: Spec, rows: Rows) -> np.ndarray:
    """If any default overrules the rows, how far each clear estimate lies outside its own."""
    count = spec.parameters.spans[-1].stop
    means, tightness = np.array([p.normal or (0, 0) for p in spec.parameters.top[:count]]).T

    def apart(some: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The estimates' distances and errors, in the priors' sds, and which have no limit."""
        values, errors, _, unbounded = starts.pool(Problem.of(spec, some))
        return (
            abs(values[:count] - means) * tightness,
            errors[:count] * tightness,
            unbounded[:count],
        )

    if (step := len(rows) // max(SCREEN, 10 * count)) > 1:
        gaps, errors, unbounded = apart(rows.take(slice(0, None, step)))
        if not (unbounded | (gaps + errors > 1.5)).any():
            return np.zeros(count)
    gaps, errors, unbounded = apart(rows)
    # The more coefficients there are, the further chance takes some estimate.
    bar, gaps = max(2, 0.5 + np.sqrt(2 * np.log(count))), gaps * ~unbounded
    overruled = (gaps > bar * np.hypot(1, errors)).any()
    return np.where(overruled & (gaps > 1) & (gaps > 2 * errors), gaps / tightness, 0)
