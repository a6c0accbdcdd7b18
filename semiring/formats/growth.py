"""Finds the small forest whose derivations are too large to write out."""

from semiring.core.best_edges import best_edges
from semiring.files import InputError
from semiring.forests.forest import Forest
from semiring.formats.limits import REPEATED


def check_growth(forest: Forest) -> None:
    if forest.graph.tails.shape[1] == 1:
        return
    sizes = forest.lengths + 1
    if best_edges(forest.graph.host, sizes)[1][forest.graph.root] > sizes.sum() + REPEATED:
        raise InputError(
            f"nodes recur so often that a derivation passes the limit of {REPEATED:,} more "
            "edges and words than the whole forest has"
        )
