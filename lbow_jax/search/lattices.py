"""Packs weighted sentences into a lattice.

A state is a position and the last `history` words, or with a history of 0 the whole prefix. An
edge's probability is the mass of the sentences that take it, over the mass of those that reach its
first state. So the lattice is a Markov chain whose paths' probabilities sum to 1.

Without merging, a sentence's probability is its share of the mass, summed over its copies. With
merging, the chain is the closest one in KL divergence that has these states. It keeps the expected
count of every n-gram of up to `history + 1` words, and gives mass to new sentences.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from semiring.core.hypergraph import Hypergraph
from semiring.forests.forest import Forest
from semiring.forests.targets import Names, Targets

FEATURE = "log_probability"


class Routes(NamedTuple):
    """Which sentences take each edge, and which reach its first state: (edges, sentences).

    `places` counts the edges before each one on a path.
    """

    take: Any
    reach: Any
    places: Any = None

    def scores(self, log_masses: Any) -> Any:
        """The edges' log probabilities, from NumPy or JAX masses that broadcast to `take`."""
        xp = log_masses.__array_namespace__()

        def log_total(members: Any) -> Any:
            own = xp.where(members, log_masses, -xp.inf)
            peak = own.max(axis=1, keepdims=True)
            return peak[:, 0] + xp.log(xp.exp(own - peak).sum(axis=1))

        return log_total(self.take) - log_total(self.reach)


def pack(
    sentences: Sequence[Sequence[str]], log_masses: np.ndarray, history: int
) -> tuple[Forest, Routes]:
    """The lattice, whose one feature is each edge's log probability. Masses need not sum to 1.

    A sentence with a log mass of -inf is left out.

    >>> sentences = [["a", "cat", "sat"], ["the", "cat", "ran"]]
    >>> forest, _ = pack(sentences, np.log([3.0, 1.0]), history=1)
    >>> for path in forest.k_best(forest.scores(), 4)[::3]:
    ...     print(*forest.words(path), f"{np.exp(path.score):.4f}")
    a cat sat 0.5625
    the cat ran 0.0625
    """
    start, end = 0, 1
    nodes: dict[Any, int] = {"start": start, "end": end}
    edges: dict[tuple[int, int, str | None], int] = {(-1, start, None): 0}
    taken: list[tuple[int, int, int]] = []
    for index in np.flatnonzero(log_masses > -np.inf).tolist():
        words, tail = tuple(sentences[index]), start
        taken.append((0, index, 0))
        for length, word in enumerate(words, 1):
            state = length, words[max(length - history, 0) if history else 0 : length]
            head = nodes.setdefault(state, len(nodes))
            taken.append((edges.setdefault((tail, head, word), len(edges)), index, length))
            tail = head
        taken.append((edges.setdefault((tail, end, None), len(edges)), index, len(words) + 1))
    if not taken:
        everyone = np.ones((1, len(sentences)), bool)
        return Forest.empty([FEATURE]), Routes(everyone, everyone, np.zeros(1, int))

    tails, heads, labels = zip(*edges, strict=True)
    takers, owners, places = np.array(taken).T
    first_states = np.array(tails)
    take = np.zeros((len(edges), len(sentences)), bool)
    reach = np.zeros((len(nodes) + 1, len(sentences)), bool)
    take[takers, owners] = reach[first_states[takers], owners] = True
    routes = Routes(take, reach[first_states], places[np.unique(takers, return_index=True)[1]])

    # The first edge has no tail, and those into the end have no word.
    kinds = {label: kind for kind, label in enumerate(dict.fromkeys(labels), 1)}
    templates = [[], *([0] if label is None else [0, label] for label in kinds)]
    targets = Targets.from_templates(templates, [0, *map(kinds.__getitem__, labels[1:])])
    graph = Hypergraph.from_edges(np.array(heads), first_states[:, None], end)
    scores = routes.scores(np.asarray(log_masses, np.float64)[None])
    return Forest(graph, targets, scipy.sparse.csr_array(scores[:, None]), Names([FEATURE])), routes
