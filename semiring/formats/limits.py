"""The most that a file may ask for. Each limit stops a small file from filling the memory."""

from collections.abc import Iterable, Iterator

from semiring.core.best_edges import best_edges
from semiring.files import InputError
from semiring.forests.forest import Forest

MAX_TAILS = 1000
_MAX_PADDED_TAILS = 2**27
_MAX_UNUSED_NODES = 2**16
_MAX_REPEATED = 10**6


def check_shape(num_edges: int, arity: int, num_nodes: int) -> None:
    """Refuses a graph before its arrays are made, in which each edge is as wide as the widest."""
    if arity > MAX_TAILS or num_edges * arity > _MAX_PADDED_TAILS:
        limit = min(MAX_TAILS, _MAX_PADDED_TAILS // max(num_edges, 1))
        raise InputError(
            f"an edge has {arity:,} tails, but among {num_edges:,} edges the limit is {limit:,}"
        )
    if num_nodes > num_edges * (1 + arity) + _MAX_UNUSED_NODES:
        raise InputError(
            f"{num_nodes:,} nodes for {num_edges:,} edges pass the limit of "
            f"{_MAX_UNUSED_NODES:,} nodes that no edge touches"
        )


def check_growth(forest: Forest) -> None:
    """Refuses a forest whose nodes recur so often that one derivation could not be written out."""
    if forest.graph.tails.shape[1] == 1:
        return
    sizes = forest.lengths + 1
    if best_edges(forest.graph.host, sizes)[1][forest.graph.root] > sizes.sum() + _MAX_REPEATED:
        raise InputError(
            f"nodes recur so often that a derivation passes the limit of {_MAX_REPEATED:,} more "
            "edges and words than the whole forest has"
        )


def checked(forests: Iterable[Forest]) -> Iterator[Forest]:
    """Keeps a writer from making a file that could not be read."""
    for forest in forests:
        graph = forest.graph
        check_shape(graph.num_edges, graph.tails.shape[1], graph.num_nodes)
        check_growth(forest)
        yield forest
