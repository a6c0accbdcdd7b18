"""The scores that every protocol reports, on a scale of 0 to 100."""

from typing import Any

import numpy as np

from semiring.bleu import NUM_STATISTICS, bleu_score

Scores = dict[str, float]

TITLES = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "self_bleu": "self-BLEU",
    "ibleu": "iBLEU",
}


def ibleu(bleu4: float, self_bleu: float) -> float:
    """Likeness to the references, less likeness to the source."""
    return 0.8 * bleu4 - 0.2 * self_bleu


def _bleu4(statistics: np.ndarray) -> Any:
    return bleu_score(statistics[..., :NUM_STATISTICS])


def _self_bleu(statistics: np.ndarray) -> Any:
    return bleu_score(statistics[..., NUM_STATISTICS:])


# Functions of summed BLEU statistics: those against the references, then those against the source.
CORPUS_SCORES = {
    "bleu4": _bleu4,
    "self_bleu": _self_bleu,
    "ibleu": lambda statistics: ibleu(_bleu4(statistics), _self_bleu(statistics)),
}
