"""The protocol of the authors' release, for comparison with their tables and nothing else.

Text is cut to the length limit and mapped to the data set's vocabulary, references included, and
an unknown word matches any other unknown word. BLEU equals NLTK's, averaged over batches of 100.
ROUGE is stemmed F1, pooled over the references.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from nltk.stem.porter import PorterStemmer
from nltk.util import ngrams

from lbow_jax.data.vocabulary import SPECIALS, UNKNOWN, Vocabulary
from lbow_jax.evaluation.scores import Scores, ibleu
from semiring import bleu

Tokens = Sequence[str]

MIN_COUNT = 5
_BATCH = 100
_WEIGHTS = [(1.0,), (0.5, 0.5), (0.33, 0.33, 0.34), (0.25, 0.25, 0.25, 0.25)]
_stem = functools.lru_cache(maxsize=2**16)(PorterStemmer(PorterStemmer.ORIGINAL_ALGORITHM).stem)


@dataclass(frozen=True)
class PaperProtocol:
    """The vocabulary and length limit are the data set's: a smaller vocabulary raises the score."""

    vocabulary: Vocabulary
    max_length: int

    @classmethod
    def from_training(cls, sentences: Iterable[Tokens], max_length: int) -> "PaperProtocol":
        return cls(Vocabulary.build(sentences, min_count=MIN_COUNT), max_length)

    @property
    def signature(self) -> str:
        return f"paper|case:lc|vocabulary:{len(self.vocabulary)}|max_length:{self.max_length}"

    def score(
        self, outputs: Sequence[Tokens], groups: Sequence[Sequence[Tokens]], *, rouge: bool = True
    ) -> Scores:
        """Each group is a source and then its references, all in lower case."""
        outputs, mapped = self.map_outputs(outputs), self.map_groups(groups)
        references = [group[1:] for group in mapped]
        scores = bleu_scores(outputs, references, [group[0] for group in mapped])
        return scores | rouge_scores(outputs, references) if rouge else scores

    def map_outputs(self, outputs: Sequence[Tokens]) -> list[list[str]]:
        # An output has one more position than a sentence, since it need not end.
        return [self._map(output[: self.max_length]) for output in outputs]

    def map_groups(self, groups: Sequence[Sequence[Tokens]]) -> list[list[list[str]]]:
        return [[self._map(tokens[: self.max_length - 1]) for tokens in group] for group in groups]

    def _map(self, tokens: Tokens) -> list[str]:
        return [token if token in self.vocabulary else SPECIALS[UNKNOWN] for token in tokens]


def bleu_scores(
    outputs: Sequence[Tokens], references: Sequence[Sequence[Tokens]], sources: Sequence[Tokens]
) -> Scores:
    """BLEU-1 to 4 by batch; self-BLEU and iBLEU over the whole corpus."""
    rows = bleu.bleu_statistics(outputs, references)
    # The last batch is filled from the start.
    batches = np.resize(
        rows, (math.ceil(len(rows) / _BATCH), min(_BATCH, len(rows)), rows.shape[1])
    )
    scores = {f"bleu{len(w)}": fmean(_unsmoothed(batch, w) for batch in batches) for w in _WEIGHTS}
    self_bleu = _unsmoothed(bleu.bleu_statistics(outputs, [[source] for source in sources]))
    return scores | {"self_bleu": self_bleu, "ibleu": ibleu(_unsmoothed(rows), self_bleu)}


def _unsmoothed(rows: np.ndarray, weights: Sequence[float] = _WEIGHTS[-1]) -> float:
    """As in NLTK, a sentence counts at least one n-gram of each order, however short it is."""
    sums, order = rows.sum(axis=0), len(weights)
    precisions = sums[bleu.MATCHES] / np.maximum(rows[:, bleu.TOTALS], 1).sum(axis=0)
    weighted = precisions[:order] ** (order * np.array(weights))
    return 100 * float(bleu.of_precisions(weighted, sums[bleu.LENGTH], sums[bleu.REFERENCE_LENGTH]))


def rouge_scores(outputs: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> Scores:
    """Mean F1 of ROUGE-1, 2 and L, with matches and lengths summed over the references."""
    values: dict[str, list[float]] = {"rouge1": [], "rouge2": [], "rougeL": []}
    for output, group in zip(outputs, references, strict=True):
        ours, theirs = _stems(output), [_stems(reference) for reference in group]
        for n in (1, 2):
            own, others = Counter(ngrams(ours, n)), [Counter(ngrams(r, n)) for r in theirs]
            matches = sum((own & other).total() for other in others)
            units = sum(own.total() + other.total() for other in others)
            values[f"rouge{n}"].append(2 * matches / max(units, 1))
        matches = sum(_longest_common_subsequence(ours, other) for other in theirs)
        values["rougeL"].append(2 * matches / max(sum(len(ours) + len(r) for r in theirs), 1))
    return {name: 100 * fmean(scores) for name, scores in values.items()}


def _stems(tokens: Tokens) -> list[str]:
    words = re.findall("[a-z0-9]+", " ".join(tokens).lower())
    return [_stem(word) if len(word) > 3 else word for word in words]


def _longest_common_subsequence(left: Tokens, right: Tokens) -> int:
    row = [0] * (len(right) + 1)
    for word in left:
        above, row = row, [0]
        for column, other in enumerate(right):
            row.append(above[column] + 1 if word == other else max(above[column + 1], row[-1]))
    return row[-1]
