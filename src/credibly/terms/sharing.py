"""`(x | p | g)`: bar terms in several formulas whose effects are correlated."""

from collections.abc import Callable, Mapping

from credibly.priors import Lkj
from credibly.terms.term import Term


def arranged(
    terms: Mapping[str, tuple[Term, ...]], choose: Callable[[list[str]], Lkj], normal_rows: int
) -> dict[str, tuple[Term, ...]]:
    """A model's bound terms by slot, once each has met the others.

    `choose` gives the prior that some keys set. `normal_rows` counts the rows of a normal outcome
    with one sigma, and is zero for any other.
    """
    return dict(terms)
