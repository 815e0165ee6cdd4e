"""Penalised splines in mixed-model form (Wood 2004, JASA 99).

With β the coefficients, a spline's penalty is β'Sβ. For the positive eigenvalues Λ of S and their
vectors U, β = UΛ^(-1/2)b turns it into b'b, so b is independent normal. Those are the `curves`.
What the penalty leaves free are the `lines`. Adding a line changes no penalty, so each curve has
its least-squares line on the training rows taken off, and together their mean square is one.

Each takes X with a column for each variable.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any, Self

import numpy as np

from credibly.terms.bases import State, standard, straight_beyond

MOST_KNOTS = 300  # of a thin plate spline, unless it has over a quarter as many basis functions


@dataclass(frozen=True)
class Spline:
    state: State

    def lines(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def curves(self, X: np.ndarray, penalty: int = 0) -> np.ndarray:
        raise NotImplementedError

    @classmethod
    def line_names(cls, names: list[str]) -> list[str]:
        return names

    @classmethod
    def penalty_names(cls, names: list[str]) -> list[str]:
        """What tells the penalties apart, after the smooth's own name."""
        return [""]


class Cubic(Spline):
    """The natural cubic spline through k knots, with the penalty ∫f''²."""

    @classmethod
    def learn(cls, X: np.ndarray, k: int) -> Self:
        centre, spread = float(X.mean()), float(X.std())
        t = (X[:, 0] - centre) / spread
        knots = np.quantile(np.unique(t), np.linspace(0, 1, k))
        # f'' is piecewise linear through the rows of `bend`, so its square integrates exactly.
        bend, h = _through(knots, np.eye(k))(knots[1:-1], 2), np.diff(knots)
        gram = np.diag((h[:-1] + h[1:]) / 3) + np.diag(h[1:-1] / 6, 1) + np.diag(h[1:-1] / 6, -1)
        values = _whitened(np.linalg.cholesky(gram).T @ bend, k - 2)
        fit, size = _less_lines(_through(knots, values)(t), t[:, None])
        values = (values - fit[0] - np.outer(knots, fit[1])) / size
        units = {"centre": centre, "spread": spread}
        return cls(units | {"knots": knots.tolist(), "values": values.tolist()})

    def lines(self, X: np.ndarray) -> np.ndarray:
        return standard(X, self.state)

    def curves(self, X: np.ndarray, penalty: int = 0) -> np.ndarray:
        """They go on straight beyond the knots."""
        knots = self.state["knots"]
        return straight_beyond(_through(knots, self.state["values"]), self.lines(X)[:, 0], knots)

    def in_units(self, centre: float, spread: float) -> Self:
        """The same curves, with the line measured from this centre in these units."""
        state = self.state
        knots = (state["centre"] + state["spread"] * np.array(state["knots"]) - centre) / spread
        return type(self)(state | {"centre": centre, "spread": spread, "knots": knots.tolist()})


class Cyclic(Spline):
    """A cubic spline that repeats. Its k knots are evenly spaced, and the last is the first."""

    @classmethod
    def learn(cls, X: np.ndarray, k: int, ends: tuple[float, float]) -> Self:
        state: State = {"start": ends[0], "period": ends[1] - ends[0]}
        closed, knots = np.eye(k - 1)[np.arange(k) % (k - 1)], np.linspace(0, 1, k)
        bend = _through(knots, closed, "periodic")(knots[:-1], 2)
        neighbours = np.roll(np.eye(k - 1), 1, axis=1)
        gram = 4 * np.eye(k - 1) + neighbours + neighbours.T
        values = closed @ _whitened(np.linalg.cholesky(gram).T @ bend, k - 2)
        fit, size = _less_lines(cls(state | {"values": values}).curves(X), X[:, :0])
        return cls(state | {"values": ((values - fit[0]) / size).tolist()})

    @classmethod
    def line_names(cls, names: list[str]) -> list[str]:
        return []

    def lines(self, X: np.ndarray) -> np.ndarray:
        return X[:, :0]

    def curves(self, X: np.ndarray, penalty: int = 0) -> np.ndarray:
        values, phase = self.state["values"], (X[:, 0] - self.state["start"]) / self.state["period"]
        return np.asarray(_through(np.linspace(0, 1, len(values)), values, "periodic")(phase))


class ThinPlate(Spline):
    """The thin plate regression spline (Wood 2003), in two or three standardised variables.

    It is Σ δ_j η(|x - knot_j|) with the penalty δ'Eδ, where E is η among the knots and δ is
    orthogonal to every plane. δ is kept to E's k leading eigenvectors.
    """

    @classmethod
    def learn(cls, X: np.ndarray, k: int) -> Self:
        from scipy.linalg import null_space

        state: State = {"means": X.mean(axis=0).tolist(), "sds": X.std(axis=0).tolist()}
        t, places = cls(state).lines(X), np.unique(X, axis=0)
        chosen = np.random.default_rng(0).permutation(len(places))[: max(MOST_KNOTS, 4 * k)]
        knots = cls(state).lines(places[chosen])
        among = _radial(knots, knots)
        sizes, vectors = np.linalg.eigh(among)
        leading = vectors[:, np.argsort(-np.abs(sizes))[:k]]
        allowed = leading @ null_space(_with_constant(knots).T @ leading)
        sizes, turn = np.linalg.eigh(allowed.T @ among @ allowed)
        weights = _signed(allowed @ turn / np.sqrt(sizes))
        fit, size = _less_lines(_radial(t, knots, weights), t)
        numbers = {"knots": knots, "weights": weights / size, "planes": fit / size}
        return cls(state | {name: array.tolist() for name, array in numbers.items()})

    def lines(self, X: np.ndarray) -> np.ndarray:
        return (X - np.array(self.state["means"])) / np.array(self.state["sds"])

    def curves(self, X: np.ndarray, penalty: int = 0) -> np.ndarray:
        knots, weights, planes = (np.array(self.state[k]) for k in ("knots", "weights", "planes"))
        t = self.lines(X)
        return _radial(t, knots, weights) - _with_constant(t) @ planes


class Tensor(Spline):
    """Products of cubic splines, one in each variable (Wood, Scheipl and Faraway 2013).

    There is a penalty for each set of variables in which the products are curved.
    """

    @classmethod
    def learn(cls, X: np.ndarray, ks: list[int]) -> Self:
        margins = [Cubic.learn(x[:, None], k).state for x, k in zip(X.T, ks, strict=True)]
        raw = cls({"margins": margins})
        parts = [raw._products(X, curved) for curved in _subsets(len(ks))]
        means = [part.mean(axis=0).tolist() for part in parts]
        sizes = [float(np.sqrt(part.var(axis=0).sum())) for part in parts]
        return cls(raw.state | {"means": means, "sizes": sizes})

    @classmethod
    def line_names(cls, names: list[str]) -> list[str]:
        return [":".join(np.compress(chosen, names)) for chosen in _subsets(len(names))[1:]]

    @classmethod
    def penalty_names(cls, names: list[str]) -> list[str]:
        return [f":{name}" for name in cls.line_names(names)]

    def _products(self, X: np.ndarray, curved: tuple[bool, ...]) -> np.ndarray:
        margins = zip(map(Cubic, self.state["margins"]), X.T[..., None], curved, strict=True)
        factors = [m.curves(x) if bent else _with_constant(m.lines(x)) for m, x, bent in margins]
        return reduce(_row_products, factors)

    def lines(self, X: np.ndarray) -> np.ndarray:
        return (self._products(X, _subsets(X.shape[1])[0]) - self.state["means"][0])[:, 1:]

    def curves(self, X: np.ndarray, penalty: int = 0) -> np.ndarray:
        part, state = penalty + 1, self.state
        products = self._products(X, _subsets(X.shape[1])[part])
        return (products - state["means"][part]) / float(state["sizes"][part])


def _subsets(count: int) -> list[tuple[bool, ...]]:
    """From none to all, with the first variable changing fastest."""
    return [chosen[::-1] for chosen in product([False, True], repeat=count)]


def _row_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (second[:, :, None] * first[:, None]).reshape(-1, first.shape[1] * second.shape[1])


def _with_constant(columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns)), columns])


def _radial(t: np.ndarray, knots: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """η, which is r² log r in a plane and -r in space, times any weights."""
    from scipy.spatial.distance import cdist

    def some(rows: np.ndarray) -> np.ndarray:
        squares = cdist(rows, knots, "sqeuclidean")
        eta = squares * np.log(squares + 1e-300) if t.shape[1] == 2 else -np.sqrt(squares)
        return eta if weights is None else eta @ weights

    return np.vstack([some(rows) for rows in np.array_split(t, len(t) // 500 + 1)])


def _whitened(root: np.ndarray, rank: int) -> np.ndarray:
    """UΛ^(-1/2), smoothest first, for S = R'R. Decomposing R keeps S's small eigenvalues."""
    _, sizes, vectors = np.linalg.svd(root, full_matrices=False)
    return _signed((vectors[:rank].T / sizes[:rank])[:, ::-1])


def _signed(vectors: np.ndarray) -> np.ndarray:
    return vectors * np.where(vectors[0] < 0, -1, 1)


def _less_lines(curves: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, float]:
    """The curves' regression on a constant and the lines, and the root mean square that is left."""
    known = _with_constant(lines)
    fit = np.linalg.lstsq(known, curves)[0]
    left = curves - known @ fit
    return fit, float(np.sqrt(np.vdot(left, left) / len(left)))


def _through(knots: Any, values: Any, ends: str = "natural") -> Any:
    from scipy.interpolate import CubicSpline

    return CubicSpline(knots, values, bc_type=ends)
