"""`(x | g)`: effects for each group, drawn from one normal population."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from credibly.errors import warn
from credibly.formula import limits
from credibly.formula.bars import Bar
from credibly.formula.expressions import Expression, bare, variables
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, Lkj, Prior, Written, univariate
from credibly.terms import groupings
from credibly.terms.block import Block, Covariance, Groups
from credibly.terms.correlation import Correlation
from credibly.terms.declaring import Graph
from credibly.terms.fixed import Fixed, column_labels, learn_fixed, matrix
from credibly.terms.latents import Levelled
from credibly.terms.laws import Law, Related, Student
from credibly.terms.membership import Members
from credibly.terms.names import Variable, dimension_of, escape
from credibly.terms.scaling import ALLOWANCE, column_scale, effect_scale
from credibly.terms.scope import Scope
from credibly.terms.term import Arrays, Draws, Parameter, Term, Typical, weak_prior


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTerm(Levelled):
    """Its hyperparameters are an sd for each effect, then any partial correlations and df."""

    bar: Bar
    group: str  # `g`, `a:b`, `mm(a, b)`, `g:f[a]`
    levels: tuple[str, ...]
    coefficients: list[Fixed]  # the columns that its effects multiply
    means: tuple[float, ...] = ()  # of those columns, if any lies far from zero
    dimension: str = ""
    unfitted: int = 0  # how many of the last levels are only a matrix's
    stratum: str = ""  # the level of `by` whose groups these are

    @classmethod
    def each(cls, bar: Bar, scope: Scope) -> list[Self]:
        """The term for a bar, or one for each level of its `by`."""
        return [cls.of(bar, scope, stratum) for stratum in groupings.strata(bar, scope)]

    @classmethod
    def of(cls, bar: Bar, scope: Scope, stratum: str = "") -> Self:
        coefficients = learn_fixed(bar.effects, scope, intercept="1")
        if scope.memory.learning:
            group, width = bar.grouping_source, len(column_labels(coefficients))
            advice = f"For a factor f with many levels, write (1 | {group}) + (1 | {group}:f)."
            limits.within(width, limits.EFFECTS, f"effects in {bar.source:.200}", advice)
        levels = groupings.levels(bar, scope, stratum)
        term = cls(
            source=bar.source,
            columns=frozenset(variables(bar.expressions())),
            bar=bar,
            group=groupings.name(bar, stratum),
            levels=levels,
            coefficients=coefficients,
            unfitted=len(levels) - len(groupings.fitted(bar, scope, stratum)),
            stratum=stratum,
            relation=groupings.relation(bar, scope, levels),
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
        return not (self.relation or self.bar.multiple or self.bar.student)

    @property
    def heavy_tailed(self) -> bool:
        return self.bar.student

    @property
    def separable(self) -> np.ndarray | bool:
        return not (self.bar.multiple or self.bar.student) and super().separable

    @property
    def key(self) -> str:
        """Of its levels in the memory."""
        return groupings.key(self.bar, self.stratum)

    @property
    def variety(self) -> tuple:
        """What tells it from another term with the same effect and grouping."""
        return self.bar.multiple, self.bar.matrix, self.bar.by, self.stratum

    @property
    def grouping_name(self) -> str:
        """`group`, without any stratum."""
        return groupings.name(self.bar)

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
        return groupings.codes(self.bar, scope, self.stratum)

    def read(self, scope: Scope) -> Groups | Members:
        Z, codes = matrix(self.coefficients, scope), self.codes(scope)[0]
        if self.bar.by:
            Z *= groupings.in_stratum(self.bar, scope, self.stratum)[:, None]
        return Members.of(self.bar, scope, Z, codes) if self.bar.multiple else Groups(Z, codes)

    def memberships(self, arrays: Arrays) -> list[tuple[Tensor, Tensor | None]]:
        if not isinstance(arrays, Members):
            return super().memberships(arrays)
        return [(arrays.members[:, k], arrays.weights[:, k]) for k in range(len(self.bar.group))]

    def regrouped(self, new: Arrays, old: Arrays) -> Arrays:
        """Rows as they are after a change, but with their old groups in place of unfitted ones."""
        known = new.codes < len(self.levels)
        moved = new._replace(codes=np.where(known, new.codes, old.codes))
        if self.bar.by:  # a group from another stratum has no effect in this one
            return moved._replace(Z=new.Z * (known | old.Z.any(axis=1))[:, None])
        if isinstance(new, Members):
            return moved._replace(members=np.where(known[:, None], new.members, old.members))
        return moved

    def operator(self, arrays: Groups) -> Groups:
        moved = super().operator(arrays)
        if self.bar.by:  # the other strata's rows stay at zero
            return moved._replace(Z=moved.Z * arrays.Z.any(axis=1, keepdims=True))
        return moved

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        sds = [
            Parameter(f"sd({label}|{self.group})", bounds=POSITIVE, keys=self._keys("sd", label))
            for label in self.labels
        ]
        df = Parameter(self._df, None, (1, np.inf), self._keys("df"), default="gamma(2, 0.1)")
        effects = [
            Parameter(f"r({label}|{self.group})", self.levels, sd=sd.name, dimension=self.dimension)
            for label, sd in zip(self.labels, sds, strict=True)
        ]
        return *sds, *self._correlations, *[df] * self.bar.student, *effects

    @property
    def _df(self) -> str:
        return f"df({self.group})"

    @property
    def _correlations(self) -> list[Parameter]:
        pairs = combinations(self.labels if self.bar.correlated else (), 2)
        names = [f"cor({a},{b}|{self.group})" for a, b in pairs]
        keys = (*names, *self._keys("cor"))  # the matrix has one prior, which any name sets
        return [Parameter(name, None, (-1, 1), keys, Lkj, "lkj(2)") for name in names]

    def _keys(self, kind: str, label: str = "") -> tuple[str, ...]:
        """A key without the stratum sets a prior in them all."""
        plain = self.grouping_name
        alike = [f"{kind}({label}|{plain})"] * bool(label and self.stratum)
        return tuple(dict.fromkeys([*alike, f"{kind}({self.group})", f"{kind}({plain})", kind]))

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        """The intercepts also have to offset what slopes predict at other groups' predictors."""
        own = arrays.Z.any(axis=1) if self.bar.by else slice(None)
        sizes = [
            typical.between if label == "1" else 1 / effect_scale(z, arrays.codes[own])
            for label, z in zip(self.labels, arrays.Z[own].T, strict=True)
        ]
        return tuple(weak_prior(typical.reach * size / self.unit) for size in sizes)

    @property
    def unit(self) -> float:
        """The sd of a typical group's effect, where the term's own sd is one."""
        return float(np.sqrt(self.relation.variance)) if self.relation else 1.0

    def bound(self, prefix: str, priors: Mapping[str, Written], taken: frozenset[str]) -> Term:
        clash = self.group in taken
        dimension = dimension_of(f"{self.group}_group") if clash else escape(self.group)
        if self.bar.matrix and self.unfitted:
            dimension = dimension_of(f"{self.group} in {self.bar.matrix.name}")
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        own["dimension"] = dimension
        # The user's priors on the slopes' sds mean the same wherever the intercepts are.
        given = list(priors.values())
        centred = self.means and given[0].default and given[len(self.labels)].default
        kind = CentredGroupTerm if centred else type(self)
        return Term.bound(kind(**own), prefix, priors, taken)

    @property
    def addends(self) -> list[str]:
        pairs = zip(self.effects, self.labels, strict=True)
        return [effect.name + ("" if label == "1" else f"·{label}") for effect, label in pairs]

    @property
    def populations(self) -> list[tuple[str, str]]:
        names, kind = ", ".join(v.name for v in self.effects), "multi_" * bool(self.correlation)
        scales, among = [*self.priors], self.bar.matrix
        if among:
            scales.append(f"{'prec' if self.bar.inverse else 'cov'}={among.source}")
        if self.bar.student:
            return [(names, f"{kind}student_t({scales.pop()}, 0, {', '.join(scales)})")]
        return [(names, f"{kind}normal(0, {', '.join(scales)})")]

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
        own, count = [prior for _, prior in self._with_priors()], len(self.sd_names)
        return *own[:count], *(self.correlation.priors if self.correlation else ()), *own[count:]

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        sds = [Block.first_hyper(self, z, noise)[0] / self.unit for z in Z.T]
        return np.array([*sds, *[0.5] * len(self._correlations), *[10.0] * self.bar.student])

    def root(self, hyper: np.ndarray) -> np.ndarray:
        if not self.correlation:
            return super().root(hyper)
        return self.scales(hyper)[..., None] * self.correlation.root(self._partials(hyper))

    def _partials(self, hyper: np.ndarray) -> np.ndarray:
        return hyper[:, self.shape[1] : hyper.shape[1] - self.bar.student]

    def reported_root(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        root = np.eye(self.shape[1])
        if self.correlation:  # the jitter admits a correlation that has been rounded to one
            root = np.linalg.cholesky(self.correlation.matrix(values) + 1e-12 * root)
        return np.column_stack([values[name] for name in self.sd_names])[:, :, None] * root

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        return self._hyper_by_name(hyper) | self._effects_by_name(effects)

    def _hyper_by_name(self, hyper: np.ndarray) -> Draws:
        values = dict(zip(self.sd_names, hyper.T, strict=False))
        values |= {self.prefix + self._df: hyper[:, -1]} if self.bar.student else {}
        return values | (self.correlation.report(self._partials(hyper)) if self.correlation else {})

    def _effects_by_name(self, effects: np.ndarray) -> Draws:
        return {variable.name: effects[..., k] for k, variable in enumerate(self.effects)}

    def declare_effects(self, graph: Graph) -> None:
        if self.correlation:
            root = self.correlation.declare(graph)
        elif self.exchangeable:
            return super().declare_effects(graph)
        else:
            root = [[*[0.0] * k, 1.0] for k in range(self.shape[1])]
        rows = zip(self.sd_names, root, strict=True)
        return self._declare_given(graph, [[graph.values[sd] * x for x in row] for sd, row in rows])

    def _declare_given(self, graph: Graph, root: list[list[Tensor]]) -> None:
        """r = root @ z, so each effect is normal given those before it, or else t (Ding 2016)."""
        z: list[Tensor] = []
        law: Prior | Law = univariate("normal(0, 1)")
        if self.relation:
            law = Related(self.relation.root)
        for effect, (*before, last) in zip(self.effects, root, strict=True):
            location = sum(entry * own for entry, own in zip(before, z, strict=True))
            scale = last
            if self.bar.student:
                df = graph.values[self.prefix + self._df]
                law = Student(df + len(z), len(self.levels))
                scale = last * pt.sqrt((df + sum(own**2 for own in z)) / (df + len(z)))
            drawn = graph.declare(effect, law, location, scale)
            z.append((drawn - location) / last)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        values = self._hyper_by_name(np.column_stack([p.draw(size, rng) for p in self.hyperpriors]))
        return values | self.draw_effects(values, rng)

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        root = self.reported_root(values)
        scores = rng.standard_normal((len(root), *self.shape))
        if self.relation:
            related = self.relation.colour(scores.swapaxes(0, 1).reshape(len(self.levels), -1))
            scores = related.reshape(len(self.levels), len(root), -1).swapaxes(0, 1)
        if self.bar.student:
            scores *= self.tails(values, len(self.levels), rng)[..., None]
        return self._effects_by_name(scores @ root.mT)

    def tails(
        self, values: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        df = values[self.prefix + self._df][:, None]
        return np.sqrt(df / rng.chisquare(df, (len(df), count)))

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
        ][: self.shape[1]]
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
