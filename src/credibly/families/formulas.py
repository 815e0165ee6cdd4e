"""What a family asks of a model's formulas."""

from credibly.design import Design
from credibly.errors import ModelError, listing, warn
from credibly.families.family import DEC, DISC, Family
from credibly.formula.formulas import MAIN
from credibly.formula.left_side import TOTAL
from credibly.formula.specific import SPECIFIC


def check_formulas(design: Design, family: Family) -> None:
    """Refuse formulas that the family cannot fit."""
    _check_choice(design, family)
    if family.parts and design.response.additions.keys() - {TOTAL, "weights"}:
        raise ModelError("An outcome in several parts takes only trials() and weights().")
    if SPECIFIC in family.optional and SPECIFIC in design.predictors:
        _check_specific(design)
    if DISC in family.optional and DISC in design.predictors:
        _check_discrimination(design)


def _check_choice(design: Design, family: Family) -> None:
    name, added = design.response.name, design.response.additions
    if DEC in added and not family.chooses:
        raise ModelError(f"The {family.name} family takes no dec(). Use family='wiener'.")
    if family.chooses and DEC not in added:
        raise ModelError(
            f"The {family.name} family needs each row's choice. Write '{name} | dec(choice) ~ ...'."
        )
    if family.chooses and added.keys() & {"cens", "lb", "ub"}:
        raise ModelError("A time with a choice cannot be censored or truncated.")


def _check_specific(design: Design) -> None:
    common, specific = (
        {term.factors: term.name for term in design.predictors[key].fixed}
        for key in (MAIN, SPECIFIC)
    )
    if frozenset() not in specific:
        raise ModelError("The thresholds are the intercepts of cs(): remove its '0 +'.")
    if both := [name for factors, name in specific.items() if factors and factors in common]:
        raise ModelError(
            f"{listing(both)} is both inside cs() and outside it, so the data cannot tell the two "
            "apart. Keep one: cs() already holds an effect that is common to all thresholds."
        )


def _check_discrimination(design: Design) -> None:
    """Multiplying disc by any number, and dividing the rest by it, changes no probability."""
    for term in design.predictors[DISC].fixed:
        if not term.factors or (term.levels and not term.numeric):
            column = f'as.numeric({term.name} == "{term.levels[-1]}")' if term.levels else "x"
            warn(
                "The data cannot tell the overall level of disc from the size of the thresholds "
                "and slopes, so the priors decide all three. Leave disc at one in some rows, as "
                f"'disc ~ 0 + {column}' does."
            )
            return
