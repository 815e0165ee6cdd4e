"""A joint model's specification: an ordinary one for each outcome, and the links among them."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Any, NoReturn, Self

import numpy as np

from credibly.errors import ModelError, listing, meant, unknown
from credibly.model import Spec, Variable
from credibly.model.joint import prior_keys
from credibly.model.joint.links import Link, SharedGroups, shared_groups
from credibly.model.joint.parameters import JointParameters
from credibly.model.joint.parts import Part, PartRows
from credibly.model.spec import FORMAT
from credibly.priors import Lkj, parse

_ALL = slice(None)


@dataclass(frozen=True)
class JointRows:
    """The same rows for each part, by its name."""

    parts: Mapping[str, PartRows]

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())).seen)

    def __getitem__(self, name: str) -> PartRows:
        return self.parts[name]

    def _one_outcome_only(self) -> NoReturn:
        raise ModelError("This needs a model of one outcome, without mi() or me().")

    y = data = matrices = weights = property(_one_outcome_only)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)({name: own.take(rows) for name, own in self.parts.items()})

    def seeing(self, seen: Mapping[str, np.ndarray]) -> Self:
        """With other rows of these outcomes counted as observed."""
        changed = {name: self[name]._replace(seen=own) for name, own in seen.items()}
        return type(self)({**self.parts, **changed})


@dataclass(frozen=True, eq=False)
class Joint:
    formulas: tuple[str, ...]  # as typed
    parts: Mapping[str, Part]  # by name
    correlated: tuple[tuple[str, ...], ...] = ()  # the sets of parts whose residuals are
    given: Mapping[str, str] = field(default_factory=dict)  # the user's priors on the links
    unknown: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # rows' labels, by part
    dropped: int = 0

    def __reduce__(self) -> tuple:
        return type(self), tuple(getattr(self, own.name) for own in fields(self))

    @property
    def outcomes(self) -> list[str]:
        return [name for name, part in self.parts.items() if not part.implied]

    @cached_property
    def read(self) -> frozenset[str]:
        """The parts whose true values are predictors."""
        return frozenset(name for part in self.parts.values() for name in part.reads)

    @property
    def main_outcomes(self) -> list[str]:
        """Those that are not there to supply a predictor."""
        return [name for name in self.parts if name not in self.read]

    def outcome(self, typed: object) -> str:
        """The outcome that the user meant. With none typed, there must be one main outcome."""
        if typed is None and len(main := self.main_outcomes) == 1:
            return main[0]
        if typed is None:
            raise ModelError(
                f"This model has several outcomes. Say which: outcome= takes "
                f"{listing(self.outcomes)}."
            )
        if isinstance(typed, str) and (name := meant(typed, self.outcomes)):
            return name
        raise unknown("outcome", typed, self.outcomes)

    def scored(self, outcome: object) -> list[str]:
        """The outcomes whose density a score is of: the one typed, or else all the main ones."""
        return self.main_outcomes if outcome is None else [self.outcome(outcome)]

    def _one_outcome_only(self) -> NoReturn:
        raise ModelError(
            "This needs a model of one outcome, without mi() or me(), but the model is "
            f"{listing(self.formulas)}. Give the outcome a model of its own."
        )

    design = family = likelihood = defaults = property(_one_outcome_only)

    # How the parts depend on each other.

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The parts, each after those that it reads."""
        reads = {name: part.reads for name, part in self.parts.items()}
        try:
            return tuple(TopologicalSorter(reads).static_order())
        except CycleError as error:
            raise ModelError(
                f"The formulas go round in a circle: {' → '.join(error.args[1])}. Take one mi() "
                "out, as in 'y | mi() ~ mi(x)' with 'x | mi() ~ 1'."
            ) from None

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The parts that these read, directly or not."""
        direct = {read for name in names for read in self.parts[name].reads}
        return direct | self.ancestors(direct) if direct else direct

    @cached_property
    def _links(self) -> tuple[tuple[SharedGroups, ...], tuple[Link, ...], list[str]]:
        """The links of each kind, and every key that could have set their priors."""
        seen: list[str] = []

        def choose(keys: list[str], default: str = "lkj(2)") -> Lkj:
            seen.extend(keys)
            return self._prior(keys, default)

        residuals = []
        for outcomes in self.correlated:
            implied = self.parts[outcomes[0]].implied
            form, key = (
                ("cor(me({}),me({}))", "cor(me)") if implied else ("rescor({},{})", "rescor")
            )
            names = tuple(form.format(*pair) for pair in combinations(outcomes, 2))
            residuals.append(Link(outcomes, names, choose([*names, key], "lkj(1)")))
        return tuple(shared_groups(self.parts.values(), choose)), tuple(residuals), seen

    @property
    def shared(self) -> tuple[SharedGroups, ...]:
        return self._links[0]

    @property
    def residuals(self) -> tuple[Link, ...]:
        return self._links[1]

    @property
    def links(self) -> tuple[Link, ...]:
        return *self.shared, *self.residuals

    def _prior(self, keys: list[str], default: str) -> Lkj:
        key = next((key for key in keys if key in self.given), None)
        prior = parse(self.given[key]) if key else replace(parse(default), default=True)
        if not isinstance(prior, Lkj):
            raise ModelError(f"The prior for {key} cannot be {prior}. Write 'lkj(eta)'.")
        return prior

    def is_tied(self, name: str) -> bool:
        """Whether a part's values enter the likelihood of another."""
        return name in self.read or any(name in own for own in self.correlated)

    def only(self, names: Iterable[str]) -> Self:
        """These parts, which must include all that they read."""
        kept = set(names)
        sets = (tuple(name for name in own if name in kept) for own in self.correlated)
        return replace(
            self,
            parts={name: part for name, part in self.parts.items() if name in kept},
            correlated=tuple(own for own in sets if len(own) > 1),
            unknown={name: labels for name, labels in self.unknown.items() if name in kept},
        )

    @cached_property
    def pieces(self) -> tuple[Self, ...]:
        """The sets of parts whose posteriors are independent."""
        sets = [{name, *part.reads} for name, part in self.parts.items()]
        for tie in [*sets, *({*link.outcomes} for link in self.links)]:
            met = [own for own in sets if own & tie]
            sets = [own for own in sets if own not in met] + [set().union(*met)]
        ordered = sorted(sets, key=lambda own: min(map(list(self.parts).index, own)))
        return (self,) if len(sets) == 1 else tuple(map(self.only, ordered))

    # Values that are parameters.

    def unknown_rows(self, name: str, rows: JointRows) -> np.ndarray:
        """The rows on which a part's true value is a parameter."""
        return np.flatnonzero(~rows[name].seen | self.parts[name].measured)

    def on(self, rows: JointRows, labels: np.ndarray | None = None) -> Self:
        """With a parameter for each value that these rows leave unknown."""
        labels = np.arange(len(rows)) if labels is None else labels
        found = {name: labels[self.unknown_rows(name, rows)] for name in self.parts}
        return replace(self, unknown={k: tuple(map(str, v)) for k, v in found.items() if len(v)})

    @cached_property
    def latents(self) -> dict[str, Variable]:
        """Those parameters, by part."""
        words = {name: "true" if self.parts[name].measured else "imputed" for name in self.unknown}
        return {
            name: Variable(f"{words[name]}({name})", labels, varying=True)
            for name, labels in self.unknown.items()
        }

    def true_values(
        self,
        values: Mapping[str, np.ndarray],
        rows: JointRows,
        names: Iterable[str],
        at: np.ndarray | slice = _ALL,
    ) -> dict[str, np.ndarray]:
        """Some parts' true values on some rows: (draws, rows), or (1, rows) if all are known."""
        found = {name: rows[name].y[None, at] for name in names}
        for name in found.keys() & self.latents:
            codes = np.full(len(rows), -1)
            codes[self.unknown_rows(name, rows)] = np.arange(len(self.unknown[name]))
            drawn = values[self.latents[name].name][:, codes[at]]
            found[name] = np.where(codes[at] >= 0, drawn, found[name])
        return found

    def unknown_values(self, true: Mapping[str, np.ndarray], rows: JointRows) -> dict:
        """Those parameters' draws by name, from the parts' true values on every row."""
        return {v.name: true[k][:, self.unknown_rows(k, rows)] for k, v in self.latents.items()}

    # Names and priors.

    @cached_property
    def _common(self) -> dict[str, dict[str, str]]:
        """By part, the parameters that it has in common with others, and their joint names."""
        found: dict[str, dict[str, str]] = {name: {} for name in self.parts}
        for name, part in self.parts.items():
            for link in self.shared:
                found[name] |= link.renamed.get(name, {})
            if part.noise == "student_t" and any(name in own for own in self.correlated):
                found[name]["nu"] = "nu"
        return found

    def name_of(self, part: Part, own: str) -> str:
        return self._common[part.name].get(own) or part.joint_name(own)

    def variable_of(self, part: Part, own: Variable) -> Variable:
        return replace(own, name=self.name_of(part, own.name))

    @cached_property
    def _names(self) -> dict[str, dict[str, str]]:
        return {
            name: {own.name: self.name_of(part, own.name) for own in part.spec.parameters.variables}
            for name, part in self.parts.items()
        }

    def own_values[T](self, part: Part, values: Mapping[str, T]) -> dict[str, T]:
        """A part's variables, under the names of its own specification."""
        names = self._names[part.name].items()
        return {own: values[name] for own, name in names if name in values}

    def joint_values[T](self, part: Part, values: Mapping[str, T]) -> dict[str, T]:
        return {self.name_of(part, own): value for own, value in values.items()}

    @cached_property
    def parameters(self) -> JointParameters:
        return JointParameters(self)

    def check_names(self) -> None:
        counts = Counter(
            name
            for part, names in self._names.items()
            for own, name in names.items()
            if own not in self._common[part]
        )
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ModelError(f"Two parameters would be named {twice[0]!r}. Rename a column.")

    def own_priors(self, priors: Mapping[str, object] | None) -> tuple[Self, dict[str, dict]]:
        """The model with the links' priors laid over its own, and the other priors by part."""
        given, by_part = prior_keys.sorted_out(self, priors, self._links[2])
        return replace(self, given={**self.given, **given}), by_part

    def with_specs(self, specs: Mapping[str, Spec]) -> Self:
        changed = {name: replace(self.parts[name], spec=spec) for name, spec in specs.items()}
        return replace(self, parts={**self.parts, **changed})

    def with_priors(self, priors: Mapping[str, object] | None) -> Self:
        joint, own = self.own_priors(priors)
        return joint.with_specs({k: v.spec.with_priors(own[k]) for k, v in self.parts.items()})

    # Saving.

    @cached_property
    def json(self) -> str:
        outcomes = [
            json.loads(part.spec.json) | {"role": {key: getattr(part, key) for key in _ROLE}}
            for part in self.parts.values()
        ]
        own = {key: getattr(self, key) for key in ("formulas", "correlated", "unknown", "dropped")}
        return json.dumps({"format": FORMAT, "outcomes": outcomes, "priors": self.given, **own})

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        try:
            parts = [
                Part(Spec.from_json(json.dumps(own)), **own["role"]) for own in saved["outcomes"]
            ]
            joint = cls(
                tuple(saved["formulas"]),
                {part.name: part for part in parts},
                tuple(map(tuple, saved["correlated"])),
                dict(saved["priors"]),
                {name: tuple(labels) for name, labels in saved["unknown"].items()},
                int(saved["dropped"]),
            )
            joint.parameters.variables, joint.pieces  # noqa: B018  (read everything now)
        except ModelError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"This fit's specification is damaged: {error!r}.") from None
        return joint


_ROLE = [own.name for own in fields(Part) if own.name != "spec"]


def over_parts[T](links: T) -> Callable[[Callable[[Spec], dict[str, T]]], Callable]:
    """Let a function that says something of each row of a summary take a joint specification.

    `links` is what it says of the correlations between outcomes.
    """

    def decorate(function: Callable[[Spec], dict[str, T]]) -> Callable:
        @wraps(function)
        def wrapped(spec: Spec | Joint) -> dict[str, T]:
            if not isinstance(spec, Joint):
                return function(spec)
            found = {name: links for link in spec.links for name in link.names}
            for part in spec.parts.values():
                found |= spec.joint_values(part, function(part.spec))
            return {label: found[label] for label in spec.parameters.labels}

        return wrapped

    return decorate
