"""Samples derivations under a score that is no sum over edges, and decodes from the samples."""

import bisect
import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from semiring.core.best_edges import host_scores
from semiring.core.derivations import Derivation, cumulative_shares, sample
from semiring.core.hypergraph import Hypergraph
from semiring.decoding.similarity import pairwise_bleu
from semiring.files import InputError
from semiring.forests.forest import Forest
from semiring.forests.yields import Words, yields
from semiring.graphical.chains import MAX_R_HAT, check_run, r_hat

_FRESH = 0.1  # The share of proposals that keep nothing, so that no derivation is out of reach.

_Choices = dict[tuple[int, int], int]  # The edge taken at the nth visit to a node, in pre-order.


class DerivationSamples(NamedTuple):
    """The result of `sample_derivations`.

    Attributes:
      derivations: the samples of one chain after another. Each `.score` is the sum over edges.
      acceptance: the share of proposals for a different derivation that were accepted.
      r_hat: the largest split R-hat among the uses of each edge.
      converged: whether there are two chains or more, and that is at most 1.05.
    """

    derivations: list[Derivation]
    acceptance: float
    r_hat: float
    converged: bool


def sample_derivations(
    key: jax.Array,
    graph: Hypergraph,
    scores: Any,
    non_local: Callable[[Derivation], float],
    *,
    chains: int = 4,
    steps: int = 1000,
    burn_in: int = 200,
) -> DerivationSamples:
    """Samples derivations under a score that is no sum over edges, by Metropolis-Hastings.

    P(d) ∝ exp(Σ_e n_e(d) scores[e] + non_local(d)). It runs on the host.
    A step chooses again at one node of the derivation, by inside weights. Nodes that the old
    derivation had keep their edges, and new ones are drawn. `non_local` may return -inf to forbid a
    derivation; it is an error if a chain has found no other by the end of the burn-in.

    >>> coin = Hypergraph.from_edges([0, 0], [[], []])
    >>> only_tails = lambda d: 0.0 if d.edges[0] == 1 else -np.inf
    >>> samples = sample_derivations(jax.random.key(0), coin, [0.0, 0.0], only_tails, steps=4)
    >>> {int(d.edges[0]) for d in samples.derivations}
    {1}
    """
    check_run(chains, steps, burn_in, "steps")
    scores, host = host_scores(graph, scores), graph.host
    if graph.root.ndim:
        raise InputError("sample_derivations takes one graph, not a union")
    sample(key, graph, scores, 0)  # Refuses a graph with no derivation.
    cumulative = cumulative_shares(host, scores)[0]
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))

    def complete(kept: _Choices) -> _Choices:
        choices, visits, stack = {}, collections.Counter[int](), [int(host.roots[0])]
        while stack:
            node = stack.pop()
            visits[node] += 1
            if (edge := kept.get((node, visits[node]))) is None:
                low, high = host.offsets[node : node + 2].tolist()
                threshold = (1 - generator.random()) * cumulative[high - 1]
                edge = int(host.incoming[bisect.bisect_left(cumulative, threshold, low, high)])
            choices[node, visits[node]] = edge
            stack += [tail for tail in host.tails[edge, ::-1].tolist() if tail >= 0]
        return choices

    def scored(choices: _Choices) -> tuple[Derivation, float]:
        edges = np.array(list(choices.values()), np.int32)
        derivation = Derivation(float(scores[edges].sum()), edges, graph.num_edges)
        if not (value := float(non_local(derivation))) < math.inf:
            raise InputError(f"non_local returned {value}, but must be finite or -inf")
        return derivation, value

    kept, accepted, proposed = [], 0, 0
    for _ in range(chains):
        derivation, value = scored(choices := complete({}))
        for step in range(-burn_in, steps):
            if value == -math.inf or generator.random() < _FRESH:
                proposal, odds = complete({}), 1.0
            else:
                visit = list(choices)[generator.integers(len(choices))]
                proposal = complete({at: edge for at, edge in choices.items() if at != visit})
                # The edges' own weights cancel; only the chances of picking that visit are left.
                odds = len(choices) / len(proposal)
            if proposal != choices:
                candidate, new_value = scored(proposal)
                accept = new_value + math.log(odds) + generator.exponential() > value
                if accept:
                    choices, derivation, value = proposal, candidate, new_value
                accepted, proposed = accepted + accept, proposed + 1
            if step >= 0:
                if value == -math.inf:
                    raise InputError(
                        "non_local forbids all the derivations that a chain tried; "
                        "raise burn_in, or forbid edges by their scores"
                    )
                kept.append(derivation)
    worst = _worst_r_hat(kept, steps)
    acceptance = accepted / proposed if proposed else 1.0
    return DerivationSamples(kept, acceptance, worst, chains > 1 and worst <= MAX_R_HAT)


def sampled_map(forest: Forest, derivations: Sequence[Derivation]) -> list[str]:
    """The most frequent string among sampled derivations; on a tie, the one sampled first."""
    return list(_strings(forest, derivations).most_common(1)[0][0])


def sampled_mbr(
    forest: Forest,
    derivations: Sequence[Derivation],
    similarity: Callable[[Sequence[Words]], np.ndarray] = pairwise_bleu,
) -> list[str]:
    """The sampled string of highest mean gain against all the samples; on a tie, the first.

    `similarity(strings)[i, j]` is the gain of distinct string `i` if `j` is right.
    """
    counts = _strings(forest, derivations)
    strings = list(counts)
    return list(strings[np.argmax(similarity(strings) @ np.array(list(counts.values())))])


def _strings(forest: Forest, derivations: Sequence[Derivation]) -> collections.Counter[Words]:
    if not derivations or isinstance(derivations, DerivationSamples):
        raise InputError("expected a list of one derivation or more, such as samples.derivations")
    return collections.Counter(yields(forest.graph, forest.targets, derivations))


def _worst_r_hat(derivations: list[Derivation], steps: int) -> float:
    half, used = steps // 2, np.unique(np.concatenate([each.edges for each in derivations]))
    starts = [first + offset for first in range(0, len(derivations), steps) for offset in (0, half)]
    sums = np.zeros((2, len(starts), len(used)))
    for row, start in enumerate(starts):
        for derivation, repeats in collections.Counter(derivations[start : start + half]).items():
            edges, uses = np.unique(derivation.edges, return_counts=True)
            sums[:, row, np.searchsorted(used, edges)] += repeats * np.stack([uses, uses**2])
    means, squares = sums / half
    return float(r_hat(means.var(axis=0, ddof=1), (squares - means**2).mean(axis=0), half).max())
