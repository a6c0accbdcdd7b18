"""Two names from `semiring`, for the bags and for `paraphrase`."""

from semiring.allowance import load_lines
from semiring.limits import LINE as MAX_LINE_LENGTH

__all__ = ["MAX_LINE_LENGTH", "load_lines"]
