"""A correlation matrix under the LKJ prior, by its canonical partial correlations.

Moved to (0, 1), those are independent and beta distributed (Lewandowski and others 2009, section
2.4), so each has a prior of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pytensor.tensor as pt
from scipy.special import betaln

from credibly.kernels import Tensor
from credibly.priors import Prior, univariate
from credibly.terms.declaring import Graph
from credibly.terms.names import Variable


@dataclass(frozen=True)
class Correlation:
    names: tuple[str, ...]  # of each pair's correlation
    width: int
    eta: float

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.width), 2))

    @property
    def _beta_shapes(self) -> list[float]:
        return [self.eta + (self.width - 2 - first) / 2 for first, _ in self.pairs]

    @cached_property
    def priors(self) -> tuple[Prior, ...]:
        """Of the partial correlations."""
        return tuple(univariate(f"beta({b}, {b})") for b in self._beta_shapes)

    def root(self, partials: np.ndarray) -> np.ndarray:
        """The lower Cholesky factor: (draws, width, width)."""
        root = np.zeros((len(partials), self.width, self.width))
        left = np.ones((len(partials), self.width))  # the length of the rest of each row
        for (first, second), unit in zip(self.pairs, partials.T, strict=True):
            root[:, second, first] = (2 * unit - 1) * left[:, second]
            left[:, second] *= 2 * np.sqrt(unit * (1 - unit))
        root[:, range(self.width), range(self.width)] = left
        return root

    def partials(self, root: np.ndarray) -> np.ndarray:
        """The inverse of `root`. Its rows may have any lengths."""
        left = np.sqrt(np.square(root[..., ::-1]).cumsum(axis=-1))[..., ::-1]
        first, second = np.transpose(self.pairs)
        return (1 + root[..., second, first] / left[..., second, first]) / 2

    def report(self, partials: np.ndarray) -> dict[str, np.ndarray]:
        root = self.root(partials)
        pairs = zip(self.names, self.pairs, strict=True)
        return {name: np.vecdot(root[:, a], root[:, b]) for name, (a, b) in pairs}

    def matrix(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Of each reported draw: (draws, width, width)."""
        matrix = np.tile(np.eye(self.width), (len(values[self.names[0]]), 1, 1))
        for name, (a, b) in zip(self.names, self.pairs, strict=True):
            matrix[:, a, b] = matrix[:, b, a] = values[name]
        return matrix

    def log_prior(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The correlations share their matrix's log density equally."""
        constant = sum((2 * b - 1) * np.log(2) + betaln(b, b) for b in self._beta_shapes)
        whole = (self.eta - 1) * np.linalg.slogdet(self.matrix(values))[1] - constant
        return dict.fromkeys(self.names, whole / len(self.pairs))

    def declare(self, graph: Graph) -> list[list[Tensor]]:
        """Add the correlations to the PyMC model, and give their Cholesky factor's rows.

        Given the correlations before it, each is linear in its partial correlation.
        """
        rows: list[list[Tensor]] = [[] for _ in range(self.width)]
        left: list[Tensor] = [np.float64(1)] * self.width
        for name, (a, b), prior in zip(self.names, self.pairs, self.priors, strict=True):
            implied = sum(x * y for x, y in zip(rows[a], rows[b], strict=True))
            reach = left[a] * left[b]
            correlation = graph.declare(Variable(name), prior, implied - reach, 2 * reach)
            partial = (correlation - implied) / reach
            rows[b].append(partial * left[b])
            left[b] = left[b] * pt.sqrt(1 - partial**2)
        return [[*row, last] for row, last in zip(rows, left, strict=True)]
