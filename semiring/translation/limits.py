"""The sizes past which input is refused. docs/translation.md lists them for users."""

LINE_LENGTH = 2**20  # Characters in a line of a corpus, a grammar, an ARPA file or an input.
ORDER = 100  # Of a language model.
SIDE_LENGTH = 1_000  # Symbols on one side of a rule in a file.
INPUT_LENGTH = 5_000  # Words, or nodes of a lattice. The chart is quadratic in it.
ARCS = 1_000_000  # Of a lattice, once the runs of empty arcs have been joined to words.
PATTERNS, RULES = 1_000_000, 5_000_000  # Extracted for one input.
STEPS = 100_000_000  # Along its arcs, to list those patterns: about half a minute.
ENTRIES = 20_000_000  # Of any one table of the chart or the search: a few gigabytes in all.
SCORE = 1e30  # In magnitude, so that no sum overflows, even in float32.
