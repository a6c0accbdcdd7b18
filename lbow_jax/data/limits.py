"""The reader that the bags take their function words from."""

from semiring.allowance import load_lines as load_lines
