"""Finds the small file whose graph or derivations would be too large to hold."""

from semiring import limits
from semiring.core.best_edges import best_edges
from semiring.files import InputError
from semiring.forests.forest import Forest


def check_shape(num_edges: int, arity: int, num_nodes: int) -> None:
    """Refuses a graph before its arrays are made, in which each edge is as wide as the widest."""
    if arity > limits.TAILS or num_edges * arity > limits.PADDED_TAILS:
        limit = min(limits.TAILS, limits.PADDED_TAILS // max(num_edges, 1))
        raise InputError(
            f"an edge has {arity:,} tails, but among {num_edges:,} edges the limit is {limit:,}"
        )
    if num_nodes > num_edges * (1 + arity) + limits.UNUSED_NODES:
        raise InputError(
            f"{num_nodes:,} nodes for {num_edges:,} edges pass the limit of "
            f"{limits.UNUSED_NODES:,} nodes that no edge touches"
        )


def check_growth(forest: Forest) -> None:
    if forest.graph.tails.shape[1] == 1:
        return
    sizes = forest.lengths + 1
    if best_edges(forest.graph.host, sizes)[1][forest.graph.root] > sizes.sum() + limits.REPEATED:
        raise InputError(
            f"nodes recur so often that a derivation passes the limit of {limits.REPEATED:,} more "
            "edges and words than the whole forest has"
        )
