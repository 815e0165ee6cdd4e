"""Subsets of a normal model without groups, all from one QR decomposition of its rows."""

from collections.abc import Iterator

import numpy as np

from credibly.averaging.candidates import Candidates, spread
from credibly.averaging.criteria import observations
from credibly.averaging.g_priors import LEAST_RSS, g_prior_of
from credibly.averaging.scoring import Moments, Scorer, Scores, distinct
from credibly.averaging.submodels import Draws, by_name
from credibly.errors import ModelError
from credibly.inference.algebra.qr import invert_triangle, triangle
from credibly.inference.likelihood.ascent import Threshold
from credibly.inference.likelihood.identification import factored, independent, unit_columns
from credibly.inference.likelihood.maximum import flattened
from credibly.inference.modes import starts
from credibly.inference.problem import Problem
from credibly.resources import slices


class LeastSquares(Scorer):
    """`root` is R for the forced slopes, the free ones and last the outcome.

    The constant is taken out of those columns, and they have length one. With slopes b on that
    scale, the reported coefficients are `origin + loadings @ b + sigma * jitter @ normal`.
    """

    listed, batch = 2**20, 2**11

    def __init__(
        self, candidates: Candidates, rng: np.random.Generator, evidence: str, g: float | None
    ) -> None:
        super().__init__(candidates, rng)
        self.spec, n = flattened(candidates.model.spec), observations(candidates.model.rows)
        linear = self.spec.parameters.linears[0]
        fit = starts.least_squares(Problem.of(self.spec, candidates.model.rows))
        owners = candidates.owners(linear.labels)
        owners[self.spec.defaults.predictors[linear.key].centring.constant] = -2
        order, flat = np.argsort(owners, kind="stable"), int((owners == -2).sum())
        whole = triangle(fit.root[:, [*order, -1]])
        if n - flat < 1 or not independent(unit_columns(whole[:flat, :flat])[0]):
            raise ModelError("There are too few rows to estimate sigma in any of the models.")
        self.owners, self.g_prior = owners[order[flat:]], g_prior_of(evidence, n, n - flat, g)
        self.root, lengths = unit_columns(whole[flat:, flat:])
        self.unit, reporting = lengths[-1], linear.uncentring[:, order]
        self.jitter = reporting[:, :flat] @ invert_triangle(whole[:flat, :flat])
        self.origin = self.jitter @ whole[:flat, -1]
        self.loadings = reporting[:, flat:] - self.jitter @ whole[:flat, flat:-1]
        self.loadings *= self.unit / lengths[:-1]
        self.null = fit.rows.constant - n / 2 * (1 + np.log(self.unit**2 / n))

    def null_maximum(self) -> float:
        return self.null

    def _solved(self, masks: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """For identified models: rows, columns, slopes, the root of their covariance, and rss."""
        included = spread(masks, np.append(self.owners, -1))
        for rows, columns, roots in factored(self.root, included):
            kept = independent(roots[:, :-1, :-1]) & (columns.shape[1] <= self.g_prior.spare)
            inverses, rss = np.linalg.inv(roots[kept, :-1, :-1]), roots[kept, -1, -1] ** 2
            slopes = np.matvec(inverses, roots[kept, :-1, -1])
            yield rows[kept], columns[kept, :-1], slopes, inverses, np.maximum(rss, LEAST_RSS)

    def score(self, masks: np.ndarray, threshold: Threshold = -np.inf) -> Scores:
        evidence, likelihood = np.full((2, len(masks)), -np.inf)
        mean, square = np.zeros((2, len(masks), len(self.origin) + 1))
        for rows, columns, slopes, inverses, rss in self._solved(masks):
            own = self.g_prior.posterior(rss, np.full(len(rows), columns.shape[1]))
            evidence[rows] = own.log_evidence
            likelihood[rows] = self.null - self.g_prior.n / 2 * np.log(rss)
            loadings = self.loadings.T[columns].mT
            shift, noise = np.matvec(loadings, slopes), np.square(loadings @ inverses).sum(axis=2)
            second = own.t_square[:, None] * shift**2 + own.noise[:, None] * noise
            mean[rows], square[rows] = self.moments(own.t[:, None] * shift, second, own.of_sigma)
        return Scores(evidence, likelihood, Moments(mean, square))

    def moments(self, first: np.ndarray, second: np.ndarray, scale: Moments) -> Moments:
        """The reported moments, from those of `loadings @ b` and of sigma."""
        sigma, variance = self.unit * scale.mean, self.unit**2 * scale.square
        square = second + self.origin * (self.origin + 2 * first)
        square += variance * np.square(self.jitter).sum(axis=1)
        return Moments(np.hstack([self.origin + first, sigma]), np.hstack([square, variance]))

    def draw(self, masks: np.ndarray) -> Draws:
        models, index = distinct(masks)
        drawn, sigma = np.zeros((len(masks), len(self.owners))), np.empty(len(masks))
        for rows, columns, slopes, inverses, rss in self._solved(models):
            places, size = np.flatnonzero(np.isin(index, rows)), columns.shape[1]
            for part in slices(len(places), size**2, 2**20):
                at, own = places[part], np.searchsorted(rows, index[places[part]])
                t, sigma[at] = self.g_prior.draw(rss[own], np.full(len(at), size), self.rng)
                noise = np.matvec(inverses[own], self.rng.standard_normal((len(at), size)))
                noise *= (np.sqrt(t) * sigma[at])[:, None]
                drawn[at[:, None], columns[own]] = t[:, None] * slopes[own] + noise
        sigma *= self.unit
        jitter = self.rng.standard_normal((len(masks), self.jitter.shape[1])) @ self.jitter.T
        coefficients = self.origin + drawn @ self.loadings.T + sigma[:, None] * jitter
        return by_name(self.spec, np.column_stack([coefficients, sigma]))
