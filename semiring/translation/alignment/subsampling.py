"""Keeps only the training pairs whose n-grams matter to a given input."""

from collections.abc import Iterable

import numpy as np

from semiring.files import InputError
from semiring.forests.yields import Sentence
from semiring.translation.alignment.corpus import ParallelCorpus, Text


def subsample(
    corpus: ParallelCorpus,
    inputs: Iterable[Sentence] | Text,
    *,
    examples: int = 20,
    order: int = 12,
) -> ParallelCorpus:
    """Keeps only the pairs of a corpus whose n-grams matter to `inputs`.

    For each n-gram of `inputs` up to `order`, those are the first `examples` pairs that have it.
    Pairs keep their order and their links. One with an empty side is no example.

    >>> corpus = ParallelCorpus.from_sentences(["a", "a c", "a b", "c"], ["1", "2", "3", "4"])
    >>> list(subsample(corpus, ["a b"], examples=1).target)
    [['1'], ['3']]
    """
    if examples < 1 or order < 1:
        raise InputError(f"examples and order must be at least 1, not {examples} and {order}")
    inputs = inputs if isinstance(inputs, Text) else Text.from_sentences(inputs, "the input")
    source, size = corpus.source, len(corpus.source.words)
    # The input follows the corpus as more sentences, so that one pass numbers both's n-grams.
    ids = np.array([source.words.ids.get(word, -1) for word in inputs.words], np.int32)
    tokens = np.concatenate([source.tokens, ids[inputs.tokens], [-1]])
    owners = np.concatenate([source.owners, len(source) + inputs.owners, [-1]])
    usable = np.append(corpus.target.lengths > 0, np.ones(len(inputs), bool))
    starts = np.flatnonzero(usable[owners[:-1]])
    ngrams = np.zeros(len(starts), np.int64)
    keep = np.zeros(len(corpus), bool)
    for length in range(order):
        fits = (owners[starts + length] == owners[starts]) & (tokens[starts + length] >= 0)
        starts, keys = starts[fits], ngrams[fits] * size + tokens[starts[fits] + length]
        wanted = np.unique(keys[starts >= len(source.tokens)])
        found = np.isin(keys, wanted)
        starts, ngrams = starts[found], np.searchsorted(wanted, keys[found])
        trained = starts < len(source.tokens)
        if not trained.any():
            break
        ngram, pair = np.divmod(np.unique(ngrams[trained] << 32 | owners[starts[trained]]), 1 << 32)
        keep[pair[np.arange(len(ngram)) - np.searchsorted(ngram, ngram) < examples]] = True
    return corpus.select(keep)
