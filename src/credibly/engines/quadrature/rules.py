"""Ever finer rules for one group's integral.

Gauss-Hermite rules need the fewest nodes where a group's posterior is near normal. Where it has a
cliff or a long tail, as when all of its outcomes are alike, even steps do better.
"""

from functools import cache

from credibly.draws.quadrature import Rule, gauss_hermite, over_normals

HERMITE = (3, 5, 7, 11)  # nodes along each effect
EVEN = ((0.7, 5.9), (1.4, 8.5), (2.5, 13), (4, 19))  # each rule's sharpness and reach
WIDE = len(HERMITE)  # the first grade that reaches far enough to show a long tail
GRADES = WIDE + len(EVEN)


@cache
def rule_of(width: int, grade: int) -> Rule:
    if grade >= WIDE:
        sharpness, reach = EVEN[grade - WIDE]
        return over_normals([sharpness] * width, reach)
    return gauss_hermite(width, HERMITE[grade])
