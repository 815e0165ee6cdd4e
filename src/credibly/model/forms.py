"""What a non-linear formula and a mixture ask of the rest of a model."""

from credibly.design import MAIN, Design
from credibly.errors import ModelError, listing
from credibly.families import Family
from credibly.families.likelihood import likelihood_of
from credibly.families.mixtures import Mixture, shares_of

# A likelihood's inputs have these names, and so do the keys of priors for whole classes.
_TAKEN = ("y", "se", "lb", "ub", "cens", "cens_upper", "weights", "slopes", "sd", "cor", "simo")


def check_curve(design: Design, family: Family) -> None:
    if not (curve := design.trees.curve):
        return
    levels = len(design.response.levels or ()) * family.categories
    if likelihood_of(family, levels=levels).slots != (family.main,):
        raise ModelError(
            f"A non-linear formula gives one number for each row, but the {family.name} family "
            "needs one for each of its categories."
        )
    taken = {*_TAKEN, *family.arguments, *design.response.additions, "Intercept"}
    if names := [name for name in curve.parameters if name in taken]:
        raise ModelError(
            f"{listing(names)} already has a meaning in this model. Give the non-linear parameter "
            "another name."
        )


def check_mixture(design: Design, family: Family) -> None:
    if not isinstance(family, Mixture):
        return
    given = [name for name in shares_of(family) if name in design.predictors]
    if given and len(given) != len(shares_of(family)) - 1:
        raise ModelError(
            f"The shares add to one, so all of {listing(shares_of(family))} but one need "
            "formulas, or else none. Each is for the log of a share's ratio to the one without."
        )
    for name in family.in_order:
        terms = design.predictors[MAIN if name == family.main else name].fixed
        if all(term.factors for term in terms):
            raise ModelError(
                f"The order of their intercepts tells a mixture's components apart, but {name} has "
                "none. Remove the '0 +', or write mixture(..., order=FALSE)."
            )
