"""Sizes past which a model is refused before any work is done on it."""

from itertools import accumulate

from stanglm.errors import StanglmError

FORMULA_LENGTH = 20_000
FORMULA_NESTING = 30
OPERATORS_IN_A_ROW = 200
TERMS = 2_000
FIXED_COLUMNS = 2_000
GROUP_COLUMNS = 30
OTHER_COLUMNS = 200
CATEGORIES = 101
REPEATED_ROWS = 10_000_000
DESIGN_CELLS = 500_000_000
GRID_CELLS = 100_000_000
CONTRASTS = 125_000
DRAW_CELLS = 1_000_000_000
#: Where the draws are nearly all of group effects, which a tuned program can keep in a file.
SPILLED_DRAW_CELLS, MANY_EFFECTS = 5_000_000_000, 100_000


def check(what: str, size: int, limit: int, advice: str = "") -> None:
    if size > limit:
        raise StanglmError(f"Too many {what}: {size:,}, where the limit is {limit:,}. {advice}".strip())


def check_formula(text: str) -> None:
    check("characters in the formula", len(text), FORMULA_LENGTH)
    depth = max(accumulate((character == "(") - (character == ")") for character in text), default=0)
    check("nested brackets in the formula", depth, FORMULA_NESTING)
    check("uses of *, :, / and ^ in the formula", sum(map(text.count, "*:/^%")), OPERATORS_IN_A_ROW)
