"""The clean protocol: ordinary text against whole references, by sacrebleu and rouge-score."""

import itertools
from collections.abc import Sequence
from importlib.metadata import version
from statistics import fmean

import numpy as np
import regex
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import BLEU

from lbow_jax.data.groups import Group
from lbow_jax.data.tokenizer import detokenize
from lbow_jax.data.vocabulary import SPECIALS, UNKNOWN
from lbow_jax.evaluation.scores import Scores, ibleu

_UNMATCHED = "xxunknownxx"  # An unknown word is one token that matches nothing.
_ROUGES = ("rouge1", "rouge2", "rougeL")
_HAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


class _UnicodeWords:
    """rouge-score's own tokens on ASCII text; its default would discard all other scripts."""

    def tokenize(self, text: str) -> list[str]:
        return regex.findall(r"[\p{L}\p{N}\p{M}]+", _HAN.sub(r" \g<0> ", text.lower()))


def written(output: Sequence[str]) -> str:
    """A model's tokens as the text that is scored."""
    return detokenize([_UNMATCHED if word == SPECIALS[UNKNOWN] else word for word in output])


def _metric(groups: Sequence[Group]) -> BLEU:
    unspaced = sum(bool(_HAN.search(group[0])) for group in groups) > len(groups) / 2
    return BLEU(lowercase=True, force=True, tokenize="char" if unspaced else "13a")


def statistics(outputs: Sequence[str], groups: Sequence[Group]) -> np.ndarray:
    """For each sentence, what `CORPUS_SCORES` needs. A bootstrap resamples these rows."""
    metric = _metric(groups)

    def against(output: str, references: Sequence[str]) -> list[int]:
        found = metric.corpus_score([output], [[reference] for reference in references])
        return [*found.counts, *found.totals, found.sys_len, found.ref_len]

    pairs = zip(outputs, groups, strict=True)
    return np.array([against(text, group[1:]) + against(text, group[:1]) for text, group in pairs])


def score(outputs: Sequence[str], groups: Sequence[Group]) -> tuple[Scores, str]:
    """Scores and their signature. Each group is a source and then its references."""
    sources, *references = itertools.zip_longest(*groups)
    metric = _metric(groups)
    self_bleu = metric.corpus_score(outputs, [sources]).score
    counts = metric.corpus_score(outputs, references)
    scores = {
        f"bleu{n}": BLEU.compute_bleu(
            counts.counts, counts.totals, counts.sys_len, counts.ref_len, "exp", max_ngram_order=n
        ).score
        for n in range(1, 5)
    }
    scorer = RougeScorer(_ROUGES, tokenizer=_UnicodeWords())
    rouges = [scorer.score_multi(g[1:], output) for output, g in zip(outputs, groups, strict=True)]
    scores |= {name: 100 * fmean(rouge[name].fmeasure for rouge in rouges) for name in _ROUGES}
    scores |= {"self_bleu": self_bleu, "ibleu": ibleu(scores["bleu4"], self_bleu)}
    rouge_signature = f"rouge-score:{version('rouge-score')}|f1|stem:no|references:best"
    return scores, f"sacrebleu {metric.get_signature()}; {rouge_signature}"
