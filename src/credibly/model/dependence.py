"""A model whose errors depend on each other, so that its likelihood is no product over rows.

A row's share of it is its density given the earlier rows of its series. A weight multiplies that,
and a row of no weight is not seen at all.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from credibly.design import MAIN, Rows
from credibly.errors import ModelError
from credibly.kernels import Tensor
from credibly.model.spec import Spec
from credibly.terms.errors import Errors, Times
from credibly.terms.names import ROW
from credibly.terms.series.filter import Timeline

type Arrays = Mapping[str, np.ndarray]


def errors_of(spec: Spec) -> Errors | None:
    return next((term for term in spec.parameters.others if isinstance(term, Errors)), None)


def times_of(spec: Spec, rows: Rows) -> Times:
    pairs = zip(spec.design.predictors[MAIN].terms, rows.matrices[MAIN].arrays, strict=True)
    return next(arrays for term, arrays in pairs if isinstance(term, Errors))


class Sequenced(NamedTuple):
    """The rows in the order of the filter."""

    errors: Errors
    order: np.ndarray
    timeline: Timeline

    @classmethod
    def of(cls, spec: Spec, rows: Rows) -> "Sequenced":
        errors, (times, places) = errors_of(spec), times_of(spec, rows).in_order()
        assert errors is not None
        if len(times.time) < len(places):
            raise ModelError(
                f"{errors.source} needs one row at each time, and some rows share one."
            )
        order = places.argsort()
        return cls(errors, order, errors.timeline(times, rows.weights[order] > 0))


def location_and_scale(spec: Spec, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """mu and sigma, from the likelihood's inputs as arrays or as tensors."""
    likelihood, sigma = spec.likelihood, inputs["sigma"]
    if "sigma" in likelihood.slots:
        numeric = isinstance(sigma, np.ndarray)
        link = likelihood.links["sigma"]
        sigma = likelihood.parameters(inputs)["sigma"] if numeric else link.inverse(sigma)
    return inputs[likelihood.slots[0]], sigma


def conditioned(spec: Spec, inputs: Arrays, mean: Any, sd: np.ndarray) -> dict[str, np.ndarray]:
    """The likelihood's inputs for errors that have this mean and sd, in units of sigma."""
    likelihood, (mu, sigma) = spec.likelihood, location_and_scale(spec, inputs)
    scale = (
        likelihood.links["sigma"].forward(sigma * sd) if "sigma" in likelihood.slots else sigma * sd
    )
    return {**inputs, likelihood.slots[0]: mu + sigma * mean, "sigma": scale}


def standardised(spec: Spec, inputs: Mapping[str, Tensor], y: Tensor) -> Tensor:
    """The errors over sigma."""
    mu, sigma = location_and_scale(spec, inputs)
    return ((np.log(y) if spec.family.log_scale else y) - mu) / sigma


def outcomes(spec: Spec, inputs: Arrays, errors: np.ndarray) -> np.ndarray:
    """The inverse of `standardised`."""
    mu, sigma = location_and_scale(spec, inputs)
    return np.asarray(np.exp(mu + sigma * errors) if spec.family.log_scale else mu + sigma * errors)


def simulate(spec: Spec, values: Arrays, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """A data set on these rows for each draw: (draws, rows)."""
    inputs = spec.row_inputs(values, rows)
    if not (errors := errors_of(spec)):
        return spec.likelihood.simulate(inputs, rng)
    drawn = _drawn(Sequenced.of(spec, rows), errors.coefficients(values), rng)
    return outcomes(spec, inputs, drawn)


def _drawn(rows: Sequenced, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    whole = rows.timeline._replace(seen=np.ones_like(rows.timeline.seen))
    series = rows.errors.filter(whole, coefficients)
    return series.coloured(rng.standard_normal(series.sds.shape))[:, rows.order.argsort()]


def observe(
    name: str, spec: Spec, rows: Rows, values: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
) -> None:
    """Add the outcome to the PyMC model in context. The rows' times become part of its graph."""
    sequenced, count = Sequenced.of(spec, rows), len(rows)
    errors, order, timeline = sequenced
    back, logged = order.argsort(), spec.family.log_scale

    def logp(y: Tensor, mu: Tensor, sigma: Tensor, weights: Tensor, coefficients: Tensor) -> Tensor:
        x = ((pt.log(y) if logged else y) - mu) / sigma
        means, sds = errors.earlier(timeline, coefficients, x[order], feedback=True)
        law = (pm.LogNormal if logged else pm.Normal).dist(
            mu + sigma * means[back], sigma * sds[back]
        )
        return (pm.logp(law, y) * weights).sum()

    def random(mu: Any, sigma: Any, _: Any, own: Any, rng: np.random.Generator, size: Any) -> Any:
        drawn = mu + sigma * _drawn(sequenced, np.reshape(own, (1, -1)), rng)[0]
        return np.exp(drawn) if logged else drawn

    given = *location_and_scale(spec, inputs), inputs["weights"]
    pm.CustomDist(
        name,
        *(pt.broadcast_to(part, (count,)) for part in given),
        errors.coefficients(values),
        logp=logp,
        random=random,
        signature="(n),(n),(n),(k)->(n)",
        observed=inputs["y"],
        dims=(ROW,),
    )
