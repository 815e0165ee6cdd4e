"""From formulas and a table to a joint model. All its outcomes have the same rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from credibly.data.columns import is_text
from credibly.data.frames import plain
from credibly.data.intake import warn_of_gaps
from credibly.design import Rows
from credibly.errors import ModelError, ModelWarning, unknown, warn
from credibly.formula import imputing
from credibly.formula.tokens import quote, tokenise
from credibly.model import Spec
from credibly.model.joint import refusals
from credibly.model.joint.parts import Part
from credibly.model.joint.spec import Joint, JointRows
from credibly.model.joint.splitting import Written, measurement, names_in
from credibly.model.review import reviewed

type Frames = Mapping[str, pd.DataFrame]  # by part, with stand-ins in the gaps


class _Learnt(NamedTuple):
    spec: Spec
    frame: pd.DataFrame  # on the rows' positions in the table
    rows: Rows


def learn(
    formulas: Sequence[str],
    outcomes: list[Written],
    data: pd.DataFrame,
    priors: Mapping[str, object] | None,
    rescor: bool | None,
    nonlinear: bool,
    learn_spec: Callable[..., tuple[Spec, pd.DataFrame, Rows]],
) -> tuple[Joint, Frames, JointRows]:
    """`learn_spec` is `Spec.learn`, with the options that all the outcomes share."""

    def learn_one(own: Written, table: pd.DataFrame) -> tuple[Spec, pd.DataFrame, Rows]:
        return learn_spec(own.texts, table, own.family, nonlinear=bool(nonlinear) and own.has_curve)

    every = outcomes + _implied(outcomes, data)
    _share_weights(every)
    gaps = {name: plain(data, name).isna().to_numpy() for name in _imputed_columns(every, data)}
    learnt, kept = _on_common_rows(every, data, gaps, learn_one)
    index, dropped = data.index[kept], _tell_of_dropped(formulas, data, kept, learnt, gaps)
    parts, frames, seen, rows = {}, {}, {}, {}
    for place, (own, (spec, frame, numbers)) in enumerate(zip(every, learnt, strict=True)):
        name, implied = spec.design.response.name, place >= len(outcomes)
        if name in parts:
            raise ModelError(f"There are two formulas for the outcome {name}. Join them into one.")
        reads = {column: call.value for column, call in own.reads.items()}
        prefix = "" if implied or len(outcomes) == 1 else f"{name}_"
        parts[name] = Part(spec, prefix, reads, own.imputed, own.error is not None, implied)
        frames[name], rows[name] = frame.set_axis(index), numbers
        seen[name] = ~gaps[names_in(own.y)[0]][kept] if own.imputed else np.ones(len(kept), bool)
    correlated = _correlated(outcomes, list(parts.values()), rescor)
    joint = Joint(tuple(formulas), parts, correlated, dropped=dropped)
    refusals.check(joint)
    joint, by_part = _uncentred(joint).own_priors(priors)
    for name, part in parts.items():
        with naming(part):
            spec, rows[name] = reviewed(
                part.spec.with_priors(by_part[name]), frames[name], rows[name]
            )
        joint = joint.with_specs({name: spec})
    found = JointRows({k: v.rows_of(frames[k], seen[k], rows[k]) for k, v in joint.parts.items()})
    _ = joint.parameters.priors  # which raises any fault in them now
    joint.check_names()
    return joint.on(found, _labels(index)), frames, found


def _uncentred(joint: Joint) -> Joint:
    """A shared term's priors apply at zero, as they do once its correlation has a given prior."""
    specs = {}
    for name in {name for link in joint.shared for name in link.outcomes}:
        part = joint.parts[name]
        moved = (key for own in part.linears for t in own.groups if t.bar.id for key in t.centred)
        specs[name] = part.spec.with_priors({key: "lkj(2)" for key in moved if "cor(" in key})
    return joint.with_specs(specs)


def _labels(index: pd.Index) -> np.ndarray | None:
    """The rows' own labels, if they tell them apart."""
    text = index.to_flat_index().map(str)
    return text.to_numpy() if text.is_unique else None


@contextmanager
def naming(part: Part) -> Iterator[None]:
    """Say which outcome an error or a warning is about, since it uses that outcome's own names."""
    with _caught() as messages:
        try:
            yield
        except ModelError as error:
            raise ModelError(f"{part.preamble}{error}") from None
    for message in messages:
        warn(part.preamble + message)


@contextmanager
def _caught() -> Iterator[list[str]]:
    """A list that gets the text of each `ModelWarning`, when the block ends."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=ModelWarning) as caught:
        yield messages
    for one in caught or ():
        if issubclass(one.category, ModelWarning):
            messages.append(str(one.message))
        else:
            warnings.warn(one.message, stacklevel=3)


def _implied(outcomes: list[Written], data: pd.DataFrame) -> list[Written]:
    """The populations behind the `me` terms, once every uncertain predictor is seen to have one."""
    modelled, calls = {own.column: own for own in outcomes}, dict[str, Any]()
    for column, call in (pair for own in outcomes for pair in own.reads.items()):
        values, name = plain(data, column), quote(column)
        if is_text(values) or values.dtype.kind not in "if" or values.nunique() == 2:
            raise ModelError(
                f"{call.source} needs a column of continuous numbers, and {column!r} is not. "
                + refusals.INSTEAD * (call.value == "mi")
            )
        if call.value == "mi" and not (column in modelled and modelled[column].imputed):
            raise ModelError(
                f"{call.source} needs a model of {column!r}. Add the formula '{name} | mi() ~ 1' "
                "to the list, with any columns that predict it on its right."
            )
        if call.value == "me" and (column in modelled or calls.setdefault(column, call) != call):
            raise ModelError(
                f"{column!r} has two models of its true values. Write mi({name}) wherever it is a "
                f"predictor, and add one formula '{name} | mi(se) ~ 1'."
            )
    return [measurement(call) for call in calls.values()]


def _share_weights(every: list[Written]) -> None:
    """A weight is of the whole row, so the models of an outcome's predictors take its weights."""
    models = {own.column: own for own in every}
    for reader in every * len(every):
        for model in (models[name] for name in reader.reads):
            model.additions += [] if model.weights else reader.weights


def _imputed_columns(every: list[Written], data: pd.DataFrame) -> Iterator[str]:
    for own in (own for own in every if own.imputed):
        if len(names := names_in(own.y)) != 1:
            raise ModelError(f"mi() needs an outcome of one column, not {own.y.source}.")
        if names[0] not in data:
            raise unknown("column", names[0], data.columns)
        yield names[0]


def _on_common_rows(
    every: list[Written], data: pd.DataFrame, gaps: Mapping[str, np.ndarray], learn_one: Callable
) -> tuple[list[_Learnt], np.ndarray]:
    """Each part on the rows that all can use, and those rows' positions."""
    table = data.reset_index(drop=True)
    kept = np.arange(len(table))
    while True:
        with _caught() as messages:
            tables = (_table_for(own, every, table.iloc[kept], gaps) for own in every)
            learnt = [_Learnt(*learn_one(*pair)) for pair in zip(every, tables, strict=True)]
        if all(len(own.frame) == len(kept) for own in learnt):
            break
        for own in learnt:
            kept = np.intersect1d(kept, own.frame.index)
        if not len(kept):
            raise ModelError(
                "No row has all that the formulas need. Write y | mi() for an outcome."
            )
    for message in dict.fromkeys(messages):
        warn(message)
    return learnt, kept


def _table_for(
    own: Written, every: list[Written], table: pd.DataFrame, gaps: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """The table with stand-ins where a part's gaps are parameters. `.` leaves out the others'."""
    named = {token.text for text in own.texts for token in tokenise(text)}
    others = {
        n for one in every for node in filter(None, (one.y, one.error)) for n in names_in(node)
    }
    table = table.drop(columns=[name for name in others - named if name in table])
    filled = [name for name in (*names_in(own.y)[: own.imputed], *own.reads) if name in gaps]
    for name in named & gaps.keys() - {*filled}:
        if gaps[name][table.index].any():
            raise ModelError(
                f"{name!r} has gaps, and a formula that imputes them. Write mi({quote(name)}) "
                "where it is a predictor."
            )
    changed = {name: with_stand_ins(plain(table, name), name) for name in filled}
    if own.imputed and (missing := gaps[filled[0]][table.index]).any():
        if any(text.startswith("trials(") for text in own.additions):
            changed[filled[0]] = changed[filled[0]].mask(missing, 0)
        for name in (name for name in (names_in(own.error) if own.error else ()) if name in table):
            changed[name] = plain(table, name).mask(missing, 1)
    return table.assign(**changed)


def with_stand_ins(values: pd.Series, name: str) -> pd.Series:
    """Evenly spaced observed values in the gaps, so that defaults see the observed distribution."""
    missing = values.isna().to_numpy()
    if not missing.any():
        return values
    if missing.all():
        raise ModelError(f"{name!r} is missing in every row, so nothing can be learnt of it.")
    ranked = values[~missing].sort_values()
    picks = (np.arange(missing.sum()) + 0.5) * len(ranked) // missing.sum()
    filled = values.copy()
    filled[missing] = ranked.to_numpy()[np.random.default_rng(0).permutation(picks.astype(int))]
    return filled


def _tell_of_dropped(
    formulas: Sequence[str],
    data: pd.DataFrame,
    kept: np.ndarray,
    learnt: list[_Learnt],
    imputed: Mapping[str, np.ndarray],
) -> int:
    if len(kept) == len(data):
        return 0
    lost = np.ones(len(data), dtype=bool)
    lost[kept] = False
    names = dict.fromkeys(name for own in learnt for name in own.frame if name not in imputed)
    columns = {name: plain(data, name) for name in names}
    gaps = {name: lost & values.isna().to_numpy() for name, values in columns.items()}
    gaps["blank text"] = lost & ~np.any([lost & False, *gaps.values()], axis=0)
    trees = [own.spec.design.trees for own in learnt]
    plan = partial(imputing.plan, trees, columns, gaps, formulas, imputed)
    return warn_of_gaps(data, gaps, lambda: imputing.advice(plan(), gaps))


def mi_formulas(spec: Spec | Joint, data: pd.DataFrame) -> list[str]:
    """The formulas that would keep those of a table's rows which this model drops."""
    parts = [*spec.parts.values()] if isinstance(spec, Joint) else [Part(spec, "")]
    trees = [part.spec.design.trees for part in parts]
    imputed = [k for part in parts if part.imputed for k in part.spec.design.response.variables]
    names = [name for own in trees for name in own.variables() if name not in imputed]
    if absent := [name for name in names if name not in data]:
        raise unknown("column", absent[0], data.columns)
    columns = {name: plain(data, name) for name in names}
    gaps = {name: values.isna().to_numpy() for name, values in columns.items()}
    texts = spec.formulas if isinstance(spec, Joint) else ()
    return imputing.plan(trees, columns, gaps, texts, imputed).formulas


def _correlated(
    outcomes: list[Written], parts: list[Part], rescor: bool | None
) -> tuple[tuple[str, ...], ...]:
    """The outcomes of each `mvbind`, or with `rescor` all; and the populations behind `me`."""
    sets: dict[Any, list[Part]] = {}
    for own, part in zip(outcomes, parts, strict=False):
        if rescor or (rescor is None and own.bound is not None):
            sets.setdefault(rescor or own.bound, []).append(part)
    if not rescor:  # other families have no residuals to correlate
        kinds = {"normal", "student_t"}
        sets = {k: v for k, v in sets.items() if {part.spec.family.name for part in v} <= kinds}
    for members in sets.values():
        refusals.check_residuals(members)
    every = [*sets.values(), [part for part in parts if part.implied]]
    return tuple(tuple(part.name for part in members) for members in every if len(members) > 1)
