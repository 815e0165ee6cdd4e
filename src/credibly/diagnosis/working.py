"""The linear mixed model that a fit is close to, in which a missing term is quick to try.

With u a row's score and w its information, `eta + u / w` has the variance 1 / w about the linear
predictor (Breslow and Clayton 1993). Scaled by the root of w, that is a linear model with unit
noise, flat priors on the columns X, and standard normal effects for the columns Z. Tests in it
allow for all that the fit has already learnt from the same rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

SIMULATED = 400_000  # numbers in the null's simulations, within these many sets
FEWEST_SETS, MOST_SETS = 64, 300
TOGETHER = 2**19  # numbers in the columns that are projected at once


class Test(NamedTuple):
    p: float
    chi2: float
    df: float

    @property
    def excess(self) -> float:
        """What the chi-square has beyond chance."""
        return max(self.chi2 - self.df, 0.0)


NOTHING = Test(1.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Effects:
    """Columns with standard normal coefficients."""

    Z: sparse.csr_array

    @cached_property
    def _factor(self) -> Any:
        precision = (self.Z.T @ self.Z + sparse.eye_array(self.Z.shape[1])).tocsc()
        return splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """(I + ZZ')⁻¹ v, by Woodbury's identity."""
        return v - self.Z @ self._factor.solve(self.Z.T @ v) if self.Z.shape[1] else v


@dataclass(frozen=True, eq=False)
class Working:
    """`lift` takes a column on the linear predictor's scale to the working rows."""

    response: np.ndarray
    lift: sparse.csr_array
    X: np.ndarray
    effects: Effects
    noise: np.ndarray  # each row's sd, which only unequal sampling weights take from one
    seed: int
    dispersion: float = 1.0  # by which the variance has been divided

    @classmethod
    def plain(cls, response: np.ndarray, columns: list[np.ndarray], seed: int) -> Self:
        """A regression on an intercept and these columns."""
        rows = len(response)
        X, none = np.column_stack([np.ones(rows), *columns]), Effects(sparse.csr_array((rows, 0)))
        return cls(response, sparse.eye_array(rows, format="csr"), X, none, np.ones(rows), seed)

    def __len__(self) -> int:
        return len(self.response)

    @cached_property
    def _fixed(self) -> tuple[np.ndarray, np.ndarray]:
        """V⁻¹XM and M, where MM' is the coefficients' covariance."""
        whitened = self.effects.whiten(self.X)
        root = inverse_root(self.X.T @ whitened, np.square(self.X).sum(axis=0))
        return whitened @ root, root

    def project(self, v: np.ndarray) -> np.ndarray:
        """What is left of v once the model has been fitted to it."""
        basis = self._fixed[0]
        return self.effects.whiten(v) - basis @ (basis.T @ v)

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.project(self.response)

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Their estimates and standard errors."""
        basis, root = self._fixed
        return root @ (basis.T @ self.response), np.linalg.norm(root, axis=1)

    def _simulated(self, noise: np.ndarray, sets: int) -> tuple[np.ndarray, np.ndarray]:
        rng, Z = np.random.default_rng(self.seed), self.effects.Z
        errors = noise[:, None] * (2.0 * rng.integers(2, size=(len(self), sets), dtype=np.int8) - 1)
        return errors, errors + Z @ rng.standard_normal((Z.shape[1], sets))

    @cached_property
    def leverage(self) -> np.ndarray:
        """The share of each row's noise that the fit takes up. The effects' part is simulated."""
        basis, kept = self._fixed[0], np.ones(len(self))
        if self.effects.Z.shape[1]:
            errors, responses = self._simulated(np.ones(len(self)), FEWEST_SETS // 2)
            left = self.effects.whiten(responses)
            kept, taken = (np.square(own).mean(axis=1) for own in (left, errors - left))
            kept = kept / (kept + taken)
        return (1 - kept + np.square(basis).sum(axis=1)).clip(0, 0.999)

    @cached_property
    def freedom(self) -> float:
        """The residuals' degrees of freedom."""
        return max(float((1 - self.leverage).sum()), 1.0)

    def simulate(self, sizes: np.ndarray) -> np.ndarray:
        """(rows, sets): residuals under the model, from errors of these sizes and either sign."""
        sets = int(np.clip(SIMULATED // len(self), FEWEST_SETS, MOST_SETS))
        return self.project(self._simulated(sizes, sets)[1])

    @cached_property
    def even_null(self) -> np.ndarray:
        return self.simulate(self.noise)

    @cached_property
    def null(self) -> np.ndarray:
        """Simulated residuals, from errors as large as each row's own.

        That is the wild bootstrap (Wu 1986), so uneven scatter and heavy tails raise no alarm.
        """
        return self.simulate(self.error_sizes())

    def error_sizes(self, variance: float = 1.0) -> np.ndarray:
        """Each row's residual over the noise's sd, with the share that the fit took put back."""
        return np.sqrt(self.residuals**2 / variance + self.leverage * self.noise**2)

    @property
    def variance(self) -> float:
        """The noise's, as the residuals estimate it."""
        variance = np.square(self.residuals).sum() / (self.freedom * np.mean(self.noise**2))
        return max(float(variance), 1e-12)

    def test(self, columns: np.ndarray, alarm: float = 0.0) -> Test:
        """Would these columns, added to the linear predictor, explain any of the residuals?

        Where p is below `alarm`, it must also hold with a sandwich variance (HC3), so that neither
        uneven scatter nor one row can pass for a trend.
        """
        return self.tests([columns], alarm)[0]

    def tests(self, candidates: Iterable[np.ndarray], alarm: float = 0.0) -> list[Test]:
        """`test` of each set of columns. One pass over the model's own columns serves many sets."""
        found = []
        for batch in _batches(candidates):
            lifted = self.lift @ np.hstack(batch)
            ends = np.cumsum([own.shape[1] for own in batch[:-1]], dtype=int)
            pairs = zip(np.hsplit(lifted, ends), np.hsplit(self.project(lifted), ends), strict=True)
            found += [self._score_test(own, left, alarm) for own, left in pairs]
        return found

    def _score_test(self, lifted: np.ndarray, left: np.ndarray, alarm: float) -> Test:
        left = left @ inverse_root(lifted.T @ left, np.square(lifted).sum(axis=0))
        if not (df := left.shape[1]) or (spare := self.freedom - df) < 3:
            return NOTHING
        score = left.T @ self.response
        variance = np.eye(df) + left.T @ (left * (self.noise**2 - 1)[:, None])
        chi2 = score @ np.linalg.solve(variance, score)
        after = self.residuals - left @ score
        scatter = max(after @ after / (spare * np.mean(self.noise**2)), 1e-12)
        ratio = chi2 / df / (scatter if self.dispersion != 1 else 1)
        if special.fdtrc(df, spare, ratio) < alarm:
            kept = (1 - self.leverage - np.square(left).sum(axis=1)).clip(0.02)
            extra = (after / kept) ** 2 * (1 - self.leverage) - scatter
            variance = scatter * np.eye(df) + left.T @ (left * extra[:, None])
            ratio = min(ratio, score @ np.linalg.lstsq(variance, score)[0] / df)
        return Test(float(special.fdtrc(df, spare, max(ratio, 0))), float(chi2), df)

    def with_columns(self, lifted: np.ndarray) -> Self:
        return replace(self, X=np.column_stack([self.X, lifted]))

    def with_effects(self, Z: sparse.sparray) -> Self:
        joined = sparse.hstack([self.effects.Z, self.lift @ Z], format="csr")
        return replace(self, effects=Effects(joined))

    def transformed(self, by: sparse.sparray) -> Self:
        """With the rows reweighted or whitened."""
        lift, Z = (sparse.csr_array(by @ own) for own in (self.lift, self.effects.Z))
        return replace(
            self, response=by @ self.response, lift=lift, X=by @ self.X, effects=Effects(Z)
        )

    def standardised(self) -> Self:
        """With the noise's variance estimated from the residuals, and divided out."""
        scaled = self.transformed(sparse.eye_array(len(self)) / np.sqrt(self.variance))
        return replace(scaled, dispersion=self.dispersion * self.variance)


def _batches(matrices: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    batch, numbers = [], 0
    for own in matrices:
        batch.append(own)
        if (numbers := numbers + own.size) >= TOGETHER:
            yield batch
            batch, numbers = [], 0
    if batch:
        yield batch


def inverse_root(information: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """M with M'AM = I, less the directions that keep almost none of their sums of `squares`."""
    scales = 1 / np.sqrt(np.where(squares > 0, squares, 1))
    sizes, axes = np.linalg.eigh(information * np.outer(scales, scales))
    kept = sizes > 1e-9
    return scales[:, None] * axes[:, kept] / np.sqrt(sizes[kept])


def indicators(codes: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """A column for each group and each column of `values`, zero outside that group."""
    rows, width = values.shape
    places = codes[:, None] * width + np.arange(width)
    entries = (values.ravel(), places.ravel(), np.arange(rows + 1) * width)
    return sparse.csr_array(entries, shape=(rows, (int(codes.max()) + 1) * width))
