"""Tables of word pairs, and the lexical weights of rules."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from semiring.translation.alignment.corpus import ParallelCorpus
from semiring.translation.compiling import helper, kernel

# What a word costs if it was never linked to a word of the other side, nor left unlinked.
_IMPOSSIBLE = 99.0


@helper
def find_pair(offsets: np.ndarray, partners: np.ndarray, word: int, partner: int) -> int:
    """Where `partner` is in the sorted `partners[offsets[word]:offsets[word + 1]]`, or -1."""
    low, size = offsets[word], offsets[word + 1] - offsets[word]
    while size > 1:  # In this form the loop compiles without an unpredictable branch.
        half = size >> 1
        low += half * (partners[np.uint64(low + half)] <= partner)
        size -= half
    return low if size and partners[low] == partner else -1


class Lexicon(NamedTuple):
    """-log10 of the links' relative frequencies. An unlinked word counts as linked to NULL.

    Attributes:
      offsets, partners: each source word's target words, for `find_pair`.
      costs: (pairs, 2) the cost of the source word given the target word, and the converse.
      source_alone, target_alone: each word's cost given NULL.
    """

    offsets: np.ndarray
    partners: np.ndarray
    costs: np.ndarray
    source_alone: np.ndarray
    target_alone: np.ndarray

    @classmethod
    def estimate(cls, corpus: ParallelCorpus) -> Self:
        sides, links = (corpus.source, corpus.target), corpus.required_links()
        linked, totals, alone = [], [], []
        for side, positions in zip(sides, links.T, strict=True):
            linked.append(side.tokens[positions])
            unlinked = np.bincount(np.delete(side.tokens, positions), minlength=len(side.words))
            totals.append(unlinked + np.bincount(linked[-1], minlength=len(side.words)))
            alone.append(_costs(unlinked, max(unlinked.sum(), 1)))
        shape = [len(side.words) for side in sides]
        counts = scipy.sparse.csr_array((np.ones(len(links)), tuple(linked)), shape)
        counts.sum_duplicates()
        given = totals[1][counts.indices], np.repeat(totals[0], np.diff(counts.indptr))
        costs = np.stack([_costs(counts.data, total) for total in given], 1)
        return cls(counts.indptr.astype(np.int64), counts.indices.astype(np.int32), costs, *alone)


def _costs(counts: np.ndarray, totals: np.ndarray | int) -> np.ndarray:
    costs = np.log10(totals / np.maximum(counts, 1))
    return np.where(counts > 0, costs, _IMPOSSIBLE).astype(np.float32)


def lexical_costs(lexicon: Lexicon, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(rules, 2): the cost of the source side given the target side, and the converse.

    A side costs the sum of its words' least costs given a word of the other side or NULL.
    `sources` and `targets` have a row for each rule, in which negative symbols are no words.
    """
    totals = np.zeros((len(sources), 2))
    _add_costs(lexicon, sources, targets, np.empty(sources.shape[1]), totals)
    return totals


@kernel
def _add_costs(
    lexicon: Lexicon,
    sources: np.ndarray,
    targets: np.ndarray,
    least: np.ndarray,
    totals: np.ndarray,
) -> None:
    offsets, partners, costs, source_alone, target_alone = lexicon
    for rule in range(len(sources)):
        for i in range(sources.shape[1]):
            least[i] = source_alone[sources[rule, i]] if sources[rule, i] >= 0 else 0.0
        for j in range(targets.shape[1]):
            partner = targets[rule, j]
            if partner < 0:
                continue
            cost = target_alone[partner]
            for i in range(sources.shape[1]):
                word = sources[rule, i]
                pair = find_pair(offsets, partners, word, partner) if word >= 0 else -1
                if pair >= 0:
                    least[i], cost = min(least[i], costs[pair, 0]), min(cost, costs[pair, 1])
            totals[rule, 1] += cost
        for i in range(len(least)):
            totals[rule, 0] += least[i]
