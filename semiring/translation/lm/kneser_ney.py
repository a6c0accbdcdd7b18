"""Estimates a language model with interpolated modified Kneser-Ney smoothing."""

import itertools
import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from semiring.files import InputError
from semiring.forests.targets import Names
from semiring.forests.yields import Sentence
from semiring.translation.alignment.corpus import Text
from semiring.translation.lm.automaton import (
    END,
    LOG_ZERO,
    SPECIAL_WORDS,
    START,
    Ngrams,
    build_table,
    check_order,
)
from semiring.translation.lm.language_model import LanguageModel

_FALLBACK_DISCOUNTS = np.array([0.0, 0.5, 1.0, 1.5])

_logger = logging.getLogger(__name__)


class _Counts(NamedTuple):
    """The distinct n-grams of one order. `contexts` and `suffixes` index the order below."""

    words: np.ndarray
    counts: np.ndarray
    contexts: np.ndarray
    suffixes: np.ndarray


def estimate_language_model(sentences: Iterable[Sentence] | Text, order: int = 3) -> LanguageModel:
    """Estimates an interpolated modified Kneser-Ney model (Chen and Goodman 1998), unpruned.

    p(w | h) = (a(hw) - D(a(hw))) / a(h·) + b(h) p(w | h[1:]), where b(h) is the discounted mass.
    The count a is the number of distinct words seen before the n-gram; at the highest order, and
    after `<s>`, it is the plain count. Unigrams back off to a uniform distribution that includes
    `<unk>`. Each order has discounts for a = 1, 2 and more. Where the text is too small to
    estimate them, they are 0.5, 1 and 1.5. Empty sentences are left out.

    >>> lm = estimate_language_model(["a cat", "a dog", "the cat"], order=2)
    >>> lm.score("a cat") > lm.score("the dog") > lm.score("cat a")
    True
    """
    text = sentences if isinstance(sentences, Text) else Text.from_sentences(sentences)
    return estimate_from_texts([text], order)


def estimate_from_texts(texts: list[Text], order: int) -> LanguageModel:
    """`estimate_language_model` on several texts together."""
    check_order(order)
    words = Names(dict.fromkeys(itertools.chain(SPECIAL_WORDS, *(text.words for text in texts))))
    tokens = np.concatenate([_marked(text, words) for text in texts])
    if not tokens.size:
        raise InputError(f"{texts[0].name} has no words to estimate a language model from")
    counted = _count(tokens, len(words), order)
    levels: list[Ngrams] = []
    lower = np.array([1 / (len(words) - 1)])  # Any word but <s>.
    for level, longer in itertools.zip_longest(counted, counted[1:]):
        counts = level.counts
        if longer:
            predecessors = np.bincount(longer.suffixes, minlength=len(counts))
            counts = np.where(level.words[:, 0] == START, counts, predecessors)
        counts = np.where(level.words[:, -1] == START, 0, counts)
        discounts = _discounts(counts, level.words.shape[1])[np.minimum(counts, 3)]
        totals = np.bincount(level.contexts, counts, len(lower))
        reserved = np.bincount(level.contexts, discounts, len(lower))
        backoffs = np.divide(reserved, totals, out=np.ones(len(lower)), where=totals > 0)
        own = (counts - discounts) / totals[level.contexts]
        lower = own + backoffs[level.contexts] * lower[level.suffixes]
        if levels:
            levels[-1].backoffs[:] = np.log10(backoffs)
        levels.append(Ngrams(level.words, np.log10(lower), np.zeros(len(lower))))
    levels[0].scores[START] = LOG_ZERO
    return LanguageModel(words, build_table(words, levels), order)


def _marked(text: Text, words: Names) -> np.ndarray:
    """The tokens as ids into `words`, with each sentence between `<s>` and `</s>`."""
    text.check_unmarked()
    text = text.select(text.lengths > 0)
    ids = np.array([words.ids[word] for word in text.words], np.int32)
    marked = np.full(len(text.tokens) + 2 * len(text), END, np.int32)
    marked[text.offsets[:-1] + 2 * np.arange(len(text))] = START
    marked[np.arange(len(text.tokens)) + 2 * text.owners + 1] = ids[text.tokens]
    return marked


def _count(tokens: np.ndarray, size: int, order: int) -> list[_Counts]:
    unigrams, root = np.arange(size, dtype=np.int32)[:, None], np.zeros(size, np.int64)
    levels = [_Counts(unigrams, np.bincount(tokens, minlength=size), root, root)]
    starts = np.arange(len(tokens))
    ngram_at = tokens.astype(np.int64)
    for length in range(1, order):
        starts = starts[tokens[starts + length - 1] != END]
        keys, inverse, counts = np.unique(
            ngram_at[starts] * size + tokens[starts + length],
            return_inverse=True,
            return_counts=True,
        )
        contexts, last = np.divmod(keys, size)
        suffixes = np.empty(len(keys), np.int64)
        suffixes[inverse] = ngram_at[starts + 1]
        ngrams = np.column_stack([levels[-1].words[contexts], last.astype(np.int32)])
        levels.append(_Counts(ngrams, counts, contexts, suffixes))
        ngram_at[starts] = inverse
    return levels


def _discounts(counts: np.ndarray, order: int) -> np.ndarray:
    """For counts of 0, 1, 2 and more: D(k) = k - (k + 1) Y n[k + 1] / n[k]."""
    n = np.bincount(np.minimum(counts, 5), minlength=6)
    if n[1:5].all():
        k = np.arange(1, 4)
        discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if (discounts > 0).all():
            return np.append(0.0, discounts)
    _logger.info("too little or too repetitive text for %d-gram discounts: using fixed ones", order)
    return _FALLBACK_DISCOUNTS
