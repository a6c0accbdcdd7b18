"""Single derivations: lazy k-best lists and exact samples, found on the host in float64."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import numba
import numpy as np

from semiring import limits
from semiring.core.best_edges import best_edges, host_scores, inside_outside
from semiring.core.checks import check_size
from semiring.core.hypergraph import Hypergraph
from semiring.core.ranking import ranked_derivations
from semiring.core.topology import Topology
from semiring.files import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Derivation:
    """One tree of edges. Two derivations are equal if their edges are.

    Attributes:
      score: the sum of its edges' scores.
      edges: edge ids in pre-order: an edge, then the derivation of each of its tails in turn.
      num_edges: the number of edges in the graph that it came from.
    """

    score: float
    edges: np.ndarray
    num_edges: int = dataclasses.field(repr=False)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """(num_edges,) the uses of each edge."""
        return np.bincount(self.edges, minlength=self.num_edges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derivation) and np.array_equal(self.edges, other.edges)

    def __hash__(self) -> int:
        return hash(tuple(self.edges.tolist()))


def k_best(graph: Hypergraph, scores: Any, k: int, *, distinct: Any = None) -> list[Any]:
    """The `k` derivations of highest score, best first, in time O(edges + size * k log k).

    Fewer come back if fewer exist, and none uses an edge of score -inf. Ties come in a fixed
    order, starting with the derivation that takes the lowest edge id at every node. A union gives
    one list for each root.

    Args:
      graph: one graph or a union.
      scores: (edges,) concrete natural-log weights.
      k: how many derivations to find.
      distinct: a forest's `targets`, to keep only the best derivation of each string. Strings are
        compared by a 61-bit hash. `Forest.k_best` passes this for you.

    >>> graph = Hypergraph.from_edges([0, 0, 1], [[], [], [0, 0]])
    >>> [(d.score, d.edges.tolist()) for d in k_best(graph, [-1.0, -2.0, 0.0], 2)]
    [(-2.0, [2, 0, 0]), (-3.0, [2, 1, 0])]
    """
    scores = host_scores(graph, scores)
    templates = (np.zeros(0, np.int32),) * 3
    if distinct is True:
        raise InputError("a graph has no words; call forest.k_best(scores, k, distinct=True)")
    if distinct is not None and distinct is not False:
        distinct.check(graph)
        templates = distinct.ids, distinct.offsets, distinct.symbols
    best, k = best_edges(graph.host, scores), min(check_size(k, "k", 0), 2**62)
    totals, edges, ends, found = ranked_derivations(graph.host, scores, best, k, *templates)
    derivations = _split(graph, totals, edges, ends)
    lists = [derivations[start:end] for start, end in itertools.pairwise([0, *found])]
    return lists if graph.root.ndim else lists[0]


def sample(key: jax.Array, graph: Hypergraph, scores: Any, n: int) -> list[Any]:
    """`n` independent derivations, each drawn exactly with probability exp(score) / Z.

    A node that recurs in a derivation is drawn afresh each time. A union gives one list for each
    root. Where Z = 0 there is nothing to draw: that is an error for one graph, and an empty list
    for a root of a union. Under `jit` or `vmap`, use `sample_counts`.

    >>> graph = Hypergraph.from_edges([0, 0], [[], []])
    >>> [d.edges.tolist() for d in sample(jax.random.key(0), graph, [-np.inf, 3.0], 2)]
    [[1], [1]]
    """
    scores, n = host_scores(graph, scores), check_size(n, "n", 0)
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    cumulative, log_inside = cumulative_shares(graph.host, scores)
    if not graph.root.ndim and log_inside[graph.root] == -np.inf:
        raise InputError("there is nothing to sample: no derivation has a score above -inf")
    lists = [
        _split(graph, *_draw(graph.host, scores, cumulative, root, n, generator))
        if log_inside[root] > -np.inf
        else []
        for root in graph.host.roots.tolist()
    ]
    return lists if graph.root.ndim else lists[0]


def pre_order(graph: Hypergraph, derivation: Any) -> list[int]:
    """The edges of a `Derivation`, of `viterbi`'s result, or of an array of uses per edge.

    Counts do not say which visit to a recurring node took which edge; the lowest id goes first.
    The result is empty if all counts are zero, as they are where there is no derivation.
    """
    if isinstance(derivation, Derivation):
        if derivation.num_edges != graph.num_edges:
            _check_origin(graph, derivation.num_edges, derivation.counts)
        return derivation.edges.tolist()
    counts = np.asarray(getattr(derivation, "counts", derivation))
    if counts.ndim != 1 or (counts < 0).any() or (counts % 1).any():
        raise InputError("expected one derivation, or a whole number of uses for each edge")
    _check_origin(graph, len(counts), counts)
    if counts.sum(dtype=float) > limits.DERIVATION:
        raise InputError("the derivation has over 1e8 edges, too many to list")
    used = np.flatnonzero(counts)[::-1]
    unspent: dict[int, list[int]] = {}
    for edge in np.repeat(used, counts[used].astype(int)).tolist():
        unspent.setdefault(int(graph.host.heads[edge]), []).append(edge)
    edges, stack = [], [int(graph.host.roots[0])] if unspent else []
    while stack and unspent.get(stack[-1]):
        edges.append(unspent[stack.pop()].pop())
        stack += [tail for tail in graph.host.tails[edges[-1], ::-1].tolist() if tail >= 0]
    if stack or any(unspent.values()):
        raise InputError("these counts are not those of one derivation of this graph")
    return edges


def _check_origin(graph: Hypergraph, size: int, counts: np.ndarray) -> None:
    """Allows the unused edges that padding adds, and no other difference."""
    if size < graph.num_edges or counts[graph.num_edges :].any():
        raise InputError(
            f"the derivation is from a graph of {size} edges, but this one has {graph.num_edges}"
        )


def _split(
    graph: Hypergraph, totals: np.ndarray, edges: np.ndarray, ends: np.ndarray
) -> list[Derivation]:
    spans = itertools.pairwise([0, *ends.tolist()])
    return [
        Derivation(total, edges[start:end], graph.num_edges)
        for total, (start, end) in zip(totals.tolist(), spans, strict=True)
    ]


def cumulative_shares(host: Topology, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Running sums of each node's edges' shares, laid out like `incoming`; log inside weights."""
    log_inside, shares, _ = inside_outside(host, scores)
    return _running_sums(host, shares), log_inside


@numba.njit(cache=True)
def _running_sums(host: Topology, shares: np.ndarray) -> np.ndarray:
    cumulative = np.empty(len(host.incoming))
    for node in host.order:
        total = 0.0
        for slot in range(host.offsets[node], host.offsets[node + 1]):
            total += shares[host.incoming[slot]]
            cumulative[slot] = total
    return cumulative


@numba.njit(cache=True)
def _draw(
    host: Topology,
    scores: np.ndarray,
    cumulative: np.ndarray,
    root: int,
    n: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    totals, ends = np.zeros(n), np.empty(n, np.int64)
    edges = [np.int32(0)][:0]
    for index in range(n):
        stack, limit = [np.int32(root)], len(edges) + limits.DERIVATION
        while stack:
            node = stack.pop()
            low, high = host.offsets[node], host.offsets[node + 1] - 1
            # The threshold is above zero, so an edge of no weight is never the first to reach it.
            threshold = (1.0 - generator.random()) * cumulative[high]
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if cumulative[middle] >= threshold else (middle + 1, high)
            edge = host.incoming[low]
            edges.append(edge)
            totals[index] += scores[edge]
            if len(edges) > limit:
                raise InputError("a sample has over 1e8 edges; sample_counts() gives their counts")
            for position in range(host.tails.shape[1] - 1, -1, -1):
                if host.tails[edge, position] >= 0:
                    stack.append(host.tails[edge, position])
        ends[index] = len(edges)
    return totals, np.array(edges), ends
