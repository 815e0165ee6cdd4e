"""Rows of linked normal outcomes whose residuals have the same precision.

A residual here is a part's recorded value less its linear predictor at the others' recorded values,
with any stand-in in a gap. With the slopes of uncertain predictors in A, the recorded values lie
(I - A)^-1 @ residuals from their means, and only those that were observed count.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from credibly.inference.algebra import batched
from credibly.inference.joint.top_level import TopLevel
from credibly.model.joint.normal_rows import location_and_scale
from credibly.model.joint.spec import Joint, JointRows


def pattern_codes(joint: Joint, rows: JointRows) -> np.ndarray:
    """A code that rows with the same gaps, errors, sigmas and slopes share."""
    codes, columns = np.zeros(len(rows), np.int64), []
    for name, part in joint.parts.items():
        own = rows[name]
        columns += [own.seen, own.rows.data.get("se", own.seen)]
        for matrices in (own.rows.matrices[linear.key] for linear in part.linears[1:]):
            columns += [*matrices.X.T, matrices.offset]
        # A slope matters only where its predictor is unknown.
        unknown = np.any([~rows[k].seen | joint.parts[k].measured for k in part.reads], axis=0)
        columns += [column * unknown for cells in own.cells.values() for column in cells.others.T]
    for column in columns:
        own_codes, values = pd.factorize(column)
        codes = pd.factorize(codes * len(values) + own_codes)[0]
    return codes


class Patterns:
    def __init__(self, top: TopLevel, rows: JointRows) -> None:
        self.top, self.names, joint = top, top.joint.order, top.joint
        self.codes, self.weights = pattern_codes(joint, rows), rows[self.names[0]].rows.weights
        self.counts = np.bincount(self.codes, self.weights)
        firsts = np.unique(self.codes, return_index=True)[1]
        self.rows = JointRows({name: rows[name].take(firsts) for name in self.names})
        self.seen = np.column_stack([self.rows[name].seen for name in self.names])
        # Where the first formulas' coefficients lie, and those among them of uncertain predictors.
        self.coefficients, self.slopes = dict[str, list[int]](), set[int]()
        for name, part in joint.parts.items():
            main = part.linears[0]
            self.coefficients[name] = places = top.population[name][: len(main.free)]
            for product in part.uncertain[main].products if part.uncertain else ():
                uses = main.uncentring[main.predictor.columns[product.name], main.free].any(axis=0)
                self.slopes |= {places[at] for at in np.flatnonzero(uses)}

    def products(self, first: sparse.csr_array, second: sparse.csr_array) -> tuple[np.ndarray, ...]:
        """The entries of first'second on each pattern's rows: its code, their places and values."""
        width, each = first.shape[1], np.diff(first.indptr)
        keys, places = np.unique(
            self.codes.repeat(each) * width + first.indices, return_inverse=True
        )
        apart = sparse.csr_array((first.data * self.weights.repeat(each), places, first.indptr))
        found = (apart.T @ second).tocoo()
        return *np.divmod(keys[found.row], width), found.col.astype(np.int64), found.data

    def precisions(self, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(points, pairs of parts × patterns), and each point's log normaliser of all the rows."""
        joint, count = self.top.joint, len(self.names)
        # The matrix axes vary slowest in memory, so each step of the small algebra is contiguous.
        shape = count, count, len(top), len(self.counts)
        reach, scales, errors = np.zeros(shape), np.empty(shape[1:]), np.zeros(shape[::3])
        for k, name in enumerate(self.names):
            part, own = joint.parts[name], self.rows[name]
            values, inputs = self._values(name, top), {"y": np.zeros(()), **own.rows.data}
            inputs |= {slot: values[slot][:, None] for slot in part.spec.parameters.scalars}
            inputs |= {
                x.slot: x.evaluate(values, own.rows.matrices[x.key]) for x in part.linears[1:]
            }
            inputs |= {part.linears[0].slot: np.zeros(shape[2:])}
            scales[k], reach[k, k] = location_and_scale(part, inputs)[1], 1
            errors[k] = own.rows.data["se"] if part.measured else 0
            for linear, term in part.uncertain.items():
                for read, slope in term.linear_slopes(values, own.cells[linear.key]):
                    reach[k] += slope * reach[self.names.index(read)]
        spread = np.einsum("kmnp,mjn->kjnp", reach * scales, self._correlations_root(top))
        seen, diagonal = self.seen.T[:, None, None], range(count)
        spread, reach = spread * seen, reach * seen
        covariance = np.einsum("kjnp,mjnp->kmnp", spread, spread)
        covariance[diagonal, diagonal] += np.where(self.seen.T, errors**2, 1)[:, None]
        root = batched.inverse(batched.cholesky(covariance.transpose(2, 3, 0, 1)))
        whitening = np.einsum("npkj,jmnp->kmnp", root, reach)
        precision = np.einsum("jknp,jmnp->nkmp", whitening, whitening)[:, *np.triu_indices(count)]
        logs = batched.log_determinant(root) - self.seen.sum(axis=1) * np.log(2 * np.pi) / 2
        return precision.reshape(len(top), -1), logs @ self.counts

    def _values(self, name: str, top: np.ndarray) -> dict[str, np.ndarray]:
        parameters = self.top.joint.parts[name].spec.parameters
        blank = dict.fromkeys((own.name for own in parameters.variables), top[:, 0])
        return parameters.with_population(blank, top[:, self.top.population[name]], {})

    def _correlations_root(self, top: np.ndarray) -> np.ndarray:
        root = np.tile(np.eye(len(self.names))[..., None], len(top))
        for link, places in zip(self.top.joint.residuals, self.top.partials, strict=True):
            at = [*map(self.names.index, link.outcomes)]
            root[np.ix_(at, at)] = link.correlation.root(top[:, places]).transpose(1, 2, 0)
        return root
