"""What a term declares if it makes a normal model's errors depend on each other.

Rows fall into series, which are independent. Within one, errors are `sigma * L @ z`, where z is
standard normal and L is lower triangular in the order of time.
"""

from dataclasses import dataclass

from credibly.terms.term import Term


@dataclass(frozen=True, eq=False, kw_only=True)
class Errors(Term):
    """It adds nothing to the linear predictor. A model has at most one."""
