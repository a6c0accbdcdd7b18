"""What weights and decoders are tuned for: a score of statistics that add up over sentences."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from semiring import bleu
from semiring.files import InputError
from semiring.forests.yields import Sentence, Words, as_words


class Metric(NamedTuple):
    """A measure of a corpus, from statistics that add up over its sentences.

    `BLEU` and `WORD_ERROR_RATE` are ready made. Any other, such as iBLEU, needs only these fields.

    Attributes:
      name: for reports.
      scorer: takes one sentence's references, and returns a function from words to statistics.
      score: maps summed statistics of shape (..., statistics) to scores of shape (...).
      sign: 1 if higher scores are better, else -1.
    """

    name: str
    scorer: Callable[[Any], Callable[[Words], np.ndarray]]
    score: Callable[[np.ndarray], Any]
    sign: int = 1

    def statistics(self, outputs: Sequence[Sentence], references: Sequence[Any]) -> np.ndarray:
        """(sentences, statistics), where `references[i]` are those of `outputs[i]`."""
        if len(outputs) != len(references) or not outputs:
            raise InputError(
                f"there are {len(outputs):,} outputs, and references for {len(references):,}"
            )
        pairs = zip(outputs, references, strict=True)
        return np.array([self.scorer(group)(as_words(words)) for words, group in pairs])

    def evaluate(self, outputs: Sequence[Sentence], references: Sequence[Any]) -> float:
        """The corpus's score.

        >>> WORD_ERROR_RATE.evaluate(["a cat sat", "yes"], [["the cat sat down"], ["yes", "no"]])
        40.0
        """
        return float(self.score(self.statistics(outputs, references).sum(axis=0)))


def _checked(references: Sequence[Sentence]) -> list[Words]:
    if isinstance(references, str) or not len(references):
        raise InputError(f"each sentence needs a list of references, not {references!r}")
    return [as_words(reference) for reference in references]


def _bleu_scorer(references: Sequence[Sentence]) -> Callable[[Words], np.ndarray]:
    return bleu.SentenceScorer(_checked(references)).statistics


def _error_scorer(references: Sequence[Sentence]) -> Callable[[Words], np.ndarray]:
    return functools.partial(_errors, _checked(references))


def _errors(references: list[Words], words: Words) -> np.ndarray:
    """The edits to the closest reference, and its length."""
    ids = {word: index for index, word in enumerate(words)}
    own, *others = (
        np.array([ids.get(word, -1) for word in each], np.int64) for each in (words, *references)
    )
    return np.array(min((_edit_distance(own, other), len(other)) for other in others))


@numba.njit(cache=True)
def _edit_distance(one: np.ndarray, other: np.ndarray) -> int:
    row = np.arange(len(other) + 1)
    for i in range(len(one)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(other)):
            replaced = diagonal + (one[i] != other[j])
            diagonal, row[j + 1] = row[j + 1], min(replaced, row[j] + 1, row[j + 1] + 1)
    return row[-1]


def _error_rate(totals: np.ndarray) -> np.ndarray:
    return 100 * totals[..., 0] / np.maximum(totals[..., 1], 1)


BLEU = Metric("BLEU", _bleu_scorer, bleu.bleu_score)
WORD_ERROR_RATE = Metric("WER", _error_scorer, _error_rate, sign=-1)
