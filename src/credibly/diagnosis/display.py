"""The table of `diagnose`, shown with its sentences whole."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

WIDTH = 100
COLUMNS = ["verdict", "finding", "formula", "family"]


class Diagnosis(pd.DataFrame):
    """A DataFrame that pandas does not cut short. What is taken from it is a plain one."""

    def __repr__(self) -> str:
        return "\n".join(lines(self)) if list(self) == COLUMNS else super().__repr__()

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None):
            return self.fillna("")._repr_html_()


def _in_python(formula: str | list[str], family: Any) -> str:
    return f"{formula!r}, family={family!r}"


def lines(table: pd.DataFrame, spell: Callable[[Any, Any], str] = _in_python) -> Iterator[str]:
    """Each finding, and under a failure the formula and family to fit, as `spell` writes them."""
    if table.index.nlevels > 1:
        for outcome in table.index.unique(0):
            yield f"{outcome}:"
            yield from lines(table.loc[outcome], spell)
        return
    for name, row in table.iterrows():
        lead = f"{name:<13}{row['verdict']:<13}"
        indent = " " * len(lead)
        yield textwrap.fill(row["finding"], WIDTH, initial_indent=lead, subsequent_indent=indent)
        if row["verdict"] == "fail":
            yield f"{indent}Fit: {spell(row['formula'], row['family'])}"
