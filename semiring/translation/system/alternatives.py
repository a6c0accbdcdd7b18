"""Pools several forests of one input."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from semiring.core.hypergraph import Hypergraph, union
from semiring.forests.forest import Forest, share_features
from semiring.forests.targets import Names, Targets


def alternatives(forests: Sequence[Forest]) -> Forest:
    """The forest that has the derivations of all of these, under one root."""
    if len(forests) == 1:
        return forests[0]
    forests = share_features(forests)
    graph = union([forest.graph for forest in forests])
    heads = np.where(np.isin(graph.heads, graph.root), graph.root[0], graph.heads)
    # The other roots are left with no edges, so the nodes after them close up.
    numbers = np.append(np.cumsum(np.bincount(heads, minlength=graph.num_nodes) > 0) - 1, -1)
    words: dict[str, int] = {}
    symbols, sizes, ids, templates = [], [], [], 0
    for targets in (forest.targets for forest in forests):
        moved = [words.setdefault(word, len(words)) for word in targets.vocabulary]
        symbols.append(targets.symbols.copy())
        symbols[-1][targets.symbols >= 0] = np.take(moved, targets.symbols[targets.symbols >= 0])
        sizes.append(np.diff(targets.offsets))
        ids.append(targets.ids + templates)
        templates += len(sizes[-1])
    offsets = np.append(0, np.concatenate(sizes).cumsum())
    return Forest(
        Hypergraph.from_edges(numbers[heads], numbers[graph.tails], int(numbers[graph.root[0]])),
        Targets(Names(words), np.concatenate(symbols), offsets, np.concatenate(ids)),
        scipy.sparse.vstack([forest.features for forest in forests], "csr"),
        forests[0].feature_names,
        forests[0].scales,
    )
