"""How large a formula and its matrices may be."""

from credibly.errors import ModelError

CHARACTERS = 50_000  # in one formula or hypothesis
NESTING = 100  # brackets and operations within one another
TERMS = 5_000  # after `*`, `^` and `.` are expanded
PRODUCTS = 60_000  # terms formed on the way, repeats included
INTERACTION = 12  # variables in one term
BASIS = 200  # columns of one `poly`, `bs`, `ns` or `s`
EFFECTS = 200  # in one varying term, whose correlations grow as their square
RELATIVES = 5_000  # levels of a dense covariance or precision
AREAS = 50_000  # in one map
TIMES = 100_000  # of a random walk, in all its groups
STEPS = 10_000  # of one second-order walk, whose precision's condition grows as their fourth power
COLUMNS = 5_000  # in one linear predictor
CELLS = 1_000_000_000  # rows × columns of one linear predictor: 8 GB


def within(size: int, limit: int, what: str, advice: str) -> None:
    """Refuse a size above its limit."""
    if size > limit:
        raise ModelError(f"Too many {what}: {size:,}, where the limit is {limit:,}. {advice}")
