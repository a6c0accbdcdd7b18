"""The most that a file may ask for. Each limit stops a small file from filling the memory."""

from semiring.files import InputError

CHARACTERS = 2**28  # Of one forest. As JSON they may all be on one line.
LINES = 5_000_000
LINE = 2**24  # In the other formats, where a character costs far more time and memory.
SHORT_LINE = 2**20  # Of what people type: weights, references and symbols.
IDLE_LINES, IDLE_FOR_A_LINE = 100_000, 10  # Blank or comments; and more for each other line.
WEIGHTS_LINES, WEIGHTS_CHARACTERS = 2**24, 2**30
RECORD = 2**30  # The bytes of one binary forest.
NAMES = 2**26  # The bytes of one forest's rules, words and names, which become Python objects.
REPEATED = 10**6  # The edges and words that a derivation may have beyond its forest's.
TAILS = 1000
_MAX_PADDED_TAILS = 2**27
_MAX_UNUSED_NODES = 2**16


def check_shape(num_edges: int, arity: int, num_nodes: int) -> None:
    """Refuses a graph before its arrays are made, in which each edge is as wide as the widest."""
    if arity > TAILS or num_edges * arity > _MAX_PADDED_TAILS:
        limit = min(TAILS, _MAX_PADDED_TAILS // max(num_edges, 1))
        raise InputError(
            f"an edge has {arity:,} tails, but among {num_edges:,} edges the limit is {limit:,}"
        )
    if num_nodes > num_edges * (1 + arity) + _MAX_UNUSED_NODES:
        raise InputError(
            f"{num_nodes:,} nodes for {num_edges:,} edges pass the limit of "
            f"{_MAX_UNUSED_NODES:,} nodes that no edge touches"
        )


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(f"{what} passes the limit of {limit:,} bytes")
