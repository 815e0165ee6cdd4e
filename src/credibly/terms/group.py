"""`(x | g)`: effects for each group, drawn from one normal population."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from credibly.data.factors import Factor, cross
from credibly.errors import warn
from credibly.formula import limits
from credibly.formula.algebra import Bar
from credibly.formula.expressions import Expression, bare, variables
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, Lkj, Prior, Written, univariate
from credibly.terms.block import Block, Covariance, Groups
from credibly.terms.correlation import Correlation
from credibly.terms.declaring import Graph
from credibly.terms.fixed import Fixed, column_labels, learn_fixed, matrix
from credibly.terms.names import Variable, dimension_of, escape
from credibly.terms.scaling import ALLOWANCE, column_scale, effect_scale
from credibly.terms.scope import Scope
from credibly.terms.term import Draws, Parameter, Term, Typical, weak_prior


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTerm(Block):
    """Its hyperparameters are an sd for each effect, then any partial correlations."""

    bar: Bar
    group: str  # `g`, `a:b`
    levels: tuple[str, ...]
    coefficients: list[Fixed]  # the columns that its effects multiply
    means: tuple[float, ...] = ()  # of those columns, if any lies far from zero
    dimension: str = ""

    @classmethod
    def of(cls, bar: Bar, scope: Scope) -> Self:
        coefficients = learn_fixed(bar.effects, scope, intercept="1")
        if scope.memory.learning:
            group, width = bar.grouping_source, len(column_labels(coefficients))
            advice = f"For a factor f with many levels, write (1 | {group}) + (1 | {group}:f)."
            limits.within(width, limits.EFFECTS, f"effects in {bar.source:.200}", advice)
        levels = scope.memory.recall(_key(bar), lambda: _grouping(bar, scope).present())
        nodes = map(bare, bar.group)
        term = cls(
            source=bar.source,
            columns=frozenset(variables(n for p in (*bar.effects, bar.group) for n in p)),
            bar=bar,
            group=":".join(node.source if ":" in node.name else node.name for node in nodes),
            levels=tuple(levels),
            coefficients=coefficients,
        )
        key = f"means {bar.source}"
        if scope.memory.learning and (means := term._far_means(scope)):
            scope.memory.recall(key, lambda: means)
        return replace(term, means=tuple(scope.memory.values.get(key, ())))

    def _far_means(self, scope: Scope) -> list[float]:
        if not (self.bar.correlated and self.labels[0] == "1" and self.labels[1:] and len(scope)):
            return []
        slopes = matrix(self.coefficients, scope).T[1:]
        far = any(
            abs(z.mean()) > ALLOWANCE * column_scale(z - z.mean()) for z in slopes if np.ptp(z)
        )
        return [0.0, *slopes.mean(axis=1).tolist()] if far else []

    @property
    def exchangeable(self) -> bool:
        """Whether each row has one group, and groups are independent and normal."""
        return True

    @property
    def key(self) -> str:
        """Of its levels in the memory."""
        return _key(self.bar)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Of one group's effects: `1`, `x`, `f[b]`."""
        return column_labels(self.coefficients)

    @property
    def grouping(self) -> tuple[str, ...]:
        """The data columns behind the bar, such as `a` and `b` of `a:b`."""
        return tuple(node.value for node in map(bare, self.bar.group) if node.op == "column")

    def codes(self, scope: Scope) -> tuple[np.ndarray, list[str]]:
        """Each row's group, and the labels of the groups that are new."""
        return _grouping(self.bar, scope).recode(scope.memory.positions(self.key))

    def read(self, scope: Scope) -> Groups:
        return Groups(matrix(self.coefficients, scope), self.codes(scope)[0])

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        group, pairs = self.group, combinations(self.labels if self.bar.correlated else (), 2)
        sds = [
            Parameter(f"sd({label}|{group})", bounds=POSITIVE, keys=(f"sd({group})", "sd"))
            for label in self.labels
        ]
        names = [f"cor({a},{b}|{group})" for a, b in pairs]
        keys = (*names, f"cor({group})", "cor")  # the matrix has one prior, which any name sets
        cors = [Parameter(name, None, (-1, 1), keys, Lkj, "lkj(2)") for name in names]
        effects = [
            Parameter(f"r({label}|{group})", self.levels, sd=sd.name, dimension=self.dimension)
            for label, sd in zip(self.labels, sds, strict=True)
        ]
        return *sds, *cors, *effects

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        """The intercepts also have to offset what slopes predict at other groups' predictors."""
        sizes = [
            typical.between if label == "1" else 1 / effect_scale(z, arrays.codes)
            for label, z in zip(self.labels, arrays.Z.T, strict=True)
        ]
        return tuple(weak_prior(typical.reach * size) for size in sizes)

    def contribution(self, values: Mapping[str, Tensor], arrays: Groups) -> Tensor:
        pairs = zip(self.effects, self.multipliers(values, arrays), strict=True)
        first, *rest = (values[effect.name][..., arrays.codes] * z for effect, z in pairs)
        return sum(rest, first)

    def multipliers(self, values: Mapping[str, Tensor], groups: Groups) -> list[Tensor]:
        """What each effect is multiplied by: (rows,), or (draws, rows) if that is uncertain."""
        return [groups.Z[:, k] for k in range(self.shape[1])]

    def bound(self, prefix: str, priors: Mapping[str, Written], taken: frozenset[str]) -> Term:
        clash = self.group in taken
        dimension = dimension_of(f"{self.group}_group") if clash else escape(self.group)
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        own["dimension"] = dimension
        # The user's priors on the slopes' sds mean the same wherever the intercepts are.
        given = list(priors.values())
        centred = self.means and given[0].default and given[-1].default
        kind = CentredGroupTerm if centred else type(self)
        return Term.bound(kind(**own), prefix, priors, taken)

    @property
    def addends(self) -> list[str]:
        pairs = zip(self.effects, self.labels, strict=True)
        return [effect.name + ("" if label == "1" else f"·{label}") for effect, label in pairs]

    @property
    def populations(self) -> list[tuple[str, str]]:
        names, kind = ", ".join(v.name for v in self.effects), "multi_" * bool(self.correlation)
        return [(names, f"{kind}normal(0, {', '.join(self.priors)})")]

    @property
    def coded(self) -> tuple[Expression, ...]:
        return tuple(node for effect in self.bar.effects for node in effect)

    # The covariance of one group's effects.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.levels), len(self.labels)

    @property
    def covariance(self) -> Covariance:
        return "correlated" if self.correlation else "diagonal"

    @cached_property
    def correlation(self) -> Correlation | None:
        own = {name: prior for name, prior in self.priors.items() if isinstance(prior, Lkj)}
        return Correlation((*own,), len(self.labels), own[next(iter(own))].eta) if own else None

    @cached_property
    def hyperpriors(self) -> tuple[Prior, ...]:
        sds = (prior for _, prior in self._with_priors())
        return *sds, *(self.correlation.priors if self.correlation else ())

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        sds = [Block.first_hyper(self, z, noise)[0] for z in Z.T]
        return np.append(sds, np.full(len(self.hyperpriors) - len(sds), 0.5))

    def root(self, hyper: np.ndarray) -> np.ndarray:
        if not self.correlation:
            return super().root(hyper)
        return self.scales(hyper)[..., None] * self.correlation.root(hyper[:, self.shape[1] :])

    def reported_root(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """`root`, for each reported draw."""
        root = np.eye(self.shape[1])
        if self.correlation:  # the jitter admits a correlation that has been rounded to one
            root = np.linalg.cholesky(self.correlation.matrix(values) + 1e-12 * root)
        return np.column_stack([values[name] for name in self.sd_names])[:, :, None] * root

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        return self._hyper_by_name(hyper) | self._effects_by_name(effects)

    def _hyper_by_name(self, hyper: np.ndarray) -> Draws:
        values = dict(zip(self.sd_names, hyper.T, strict=False))
        return values | (
            self.correlation.report(hyper[:, len(values) :]) if self.correlation else {}
        )

    def _effects_by_name(self, effects: np.ndarray) -> Draws:
        return {variable.name: effects[..., k] for k, variable in enumerate(self.effects)}

    def declare_effects(self, graph: Graph) -> None:
        if not self.correlation:
            return super().declare_effects(graph)
        rows = zip(self.sd_names, self.correlation.declare(graph), strict=True)
        return self._declare_given(graph, [[graph.values[sd] * x for x in row] for sd, row in rows])

    def _declare_given(self, graph: Graph, root: list[list[Tensor]]) -> None:
        """r = root @ z, so each effect is normal given those before it."""
        z: list[Tensor] = []
        for effect, (*before, last) in zip(self.effects, root, strict=True):
            location = sum(entry * own for entry, own in zip(before, z, strict=True))
            drawn = graph.declare(effect, univariate("normal(0, 1)"), location, last)
            z.append((drawn - location) / last)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        values = self._hyper_by_name(np.column_stack([p.draw(size, rng) for p in self.hyperpriors]))
        return values | self.draw_effects(values, rng)

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        root = self.reported_root(values)
        return self._effects_by_name(rng.standard_normal((len(root), *self.shape)) @ root.mT)

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        correlations = self.correlation.log_prior(values) if self.correlation else {}
        return super().log_prior(values) | correlations


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredGroupTerm(GroupTerm):
    """The same under default priors, where zero lies far from a slope's column.

    With x a year, intercepts at zero are almost a multiple of the slopes. A prior that kept their
    correlation from -1 would hold the slopes' sd at zero. So the defaults apply where x is at its
    mean, and engines work there. The intercepts at zero are derived.
    """

    @property
    def origin(self) -> np.ndarray:
        return np.array(self.means)

    @cached_property
    def centred(self) -> dict[str, str]:
        assert self.correlation is not None
        moved = self.sd_names[0], *self.correlation.names[: self.shape[1] - 1]
        return {name: f"{name}_centered" for name in moved}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        unlisted = (Variable(name, varying=True) for name in self.centred.values())
        return *GroupTerm.variables.func(self), *unlisted  # type: ignore[attr-defined]

    @property
    def _uncentring(self) -> np.ndarray:
        matrix = np.eye(self.shape[1])
        matrix[0] -= self.origin
        return matrix

    def _at_zero(self, covariance: Tensor) -> dict[str, Any]:
        """The intercepts' sd and correlations, from the effects' covariance at zero."""
        sds = [covariance[..., k, k] ** 0.5 for k in range(self.shape[1])]
        correlations = (covariance[..., 0, k] / (sds[0] * sds[k]) for k in range(1, len(sds)))
        return dict(zip(self.centred, [sds[0], *correlations], strict=True))

    def _hyper_by_name(self, hyper: np.ndarray) -> Draws:
        values, root = super()._hyper_by_name(hyper), self._uncentring @ self.root(hyper)
        centred = {new: values[name] for name, new in self.centred.items()}
        return values | centred | self._at_zero(root @ root.mT)

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        return super().report(hyper, effects @ self._uncentring.T)

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        return super().log_prior({**values, **{k: values[new] for k, new in self.centred.items()}})

    def declare(self, graph: Graph) -> None:
        assert self.correlation is not None
        sds = [
            graph.declare(Variable(self.centred.get(variable.name, variable.name)), prior)
            for variable, prior in self._with_priors()
        ]
        names = tuple(self.centred.get(name, name) for name in self.correlation.names)
        rows = replace(self.correlation, names=names).declare(graph)
        padded = pt.stack([pt.stack([*row, *[0.0] * (len(rows) - len(row))]) for row in rows])
        root = graph.hold(self._uncentring) @ (pt.stack(sds)[:, None] * padded)
        for name, value in self._at_zero(root @ root.T).items():
            graph.values[name] = pm.Deterministic(Variable(name).stored, value)
        root = pt.linalg.cholesky(root @ root.T)
        self._declare_given(graph, [[root[k, c] for c in range(k + 1)] for k in range(len(rows))])


def warn_of_origins(terms: Sequence[GroupTerm], scope: Scope) -> None:
    """Warn where zero is further from a varying slope's column than that column's range is wide."""
    with_intercept = {term.key for term in terms if "1" in term.labels}
    for term in terms if len(scope) else ():
        for slope in term.coefficients if term.key in with_intercept else ():
            if len(slope.tree) != 1 or slope.levels:
                continue
            x = scope.column(slope.tree[0])
            if max(x.min(), -x.max()) > np.ptp(x) > 0:
                warn(
                    f"In {term.source}, the groups' intercepts are those at {slope.source} = 0, "
                    f"far outside its range of {x.min():g} to {x.max():g}, and so are their sd "
                    f"and correlation. Write center({slope.source}) in its place."
                )


def _key(bar: Bar) -> str:
    return f"groups {bar.grouping_source}"


def _grouping(bar: Bar, scope: Scope) -> Factor:
    return cross([scope.factor(node) for node in bar.group])
