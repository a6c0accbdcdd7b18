import itertools

import numpy as np
import pytest
import sacrebleu

from lbow_jax.evaluation.systems import score_system
from semiring.files import InputError

SOURCES = ["how do i get to Oslo by train", "it is not 5 km from here", "what is the best book"]
OUTPUTS = ["how can i get to Oslo by rail", "it is 5 km from here", "What is the best book?"]
REFERENCES = [
    ["how can i get to Oslo by train", "which train goes to Oslo"],
    ["it is not 5 km away from here"],
    ["which is the best book"],
]


class Cosines:
    def __init__(self, values):
        self.values = values

    def similarity(self, sources, outputs):
        return np.array([self.values.get(output, 0.0) for output in outputs])


def bleu(outputs, *references):
    return sacrebleu.corpus_bleu(outputs, references, lowercase=True).score


def test_scores_with_references_are_sacrebleus():
    scores = score_system(SOURCES, OUTPUTS, REFERENCES).scores
    assert scores["bleu4"] == pytest.approx(bleu(OUTPUTS, *itertools.zip_longest(*REFERENCES)))
    assert scores["self_bleu"] == pytest.approx(bleu(OUTPUTS, SOURCES))


def test_measures_count_every_output_and_an_empty_line_keeps_nothing():
    outputs = [[OUTPUTS[0], "how do i get there", SOURCES[0].upper()], OUTPUTS[1], ""]
    meaning = Cosines({OUTPUTS[0]: 0.9, OUTPUTS[1]: 0.6, "how do i get there": -0.2})
    scores = score_system(SOURCES, outputs, meaning=meaning).scores
    del scores["diversity"]
    self_bleu = bleu([*OUTPUTS[:2], ""], SOURCES)
    assert scores == pytest.approx(
        {"self_bleu": self_bleu, "meaning": 30, "kept": 20, "unchanged": 20, "empty": 20}
    )


def test_diversity_is_what_pairwise_bleu_leaves():
    texts = [SOURCES[0], OUTPUTS[0], *REFERENCES[0]]
    expected = 100 - bleu(*zip(*itertools.permutations(texts, 2), strict=True))

    def diversity(outputs):
        return score_system(SOURCES[:2], [outputs, "alone"]).scores["diversity"]

    assert diversity(texts) == pytest.approx(expected)
    assert diversity(["go now", "Go now"]) == pytest.approx(0)
    assert diversity(["go now", "leave"]) == 100
    assert diversity(["go now"]) is None


def test_intervals_are_paired():
    """One system wins 20 of 100 lines and ties the rest, so the gain is binomial."""
    sources = ["it is not so"] * 100
    worse = score_system(sources, ["it is so"] * 50 + sources[50:], sources)
    better = score_system(sources, ["it is so"] * 30 + sources[30:], sources)
    found = better.versus(worse)
    assert found["kept"][:3] == pytest.approx((20, 12, 28), abs=1)
    for name, comparison in found.items():
        assert comparison.difference == pytest.approx(better.scores[name] - worse.scores[name])
    assert set(found) == {"bleu4", "self_bleu", "ibleu", "kept", "unchanged", "empty"}
    with pytest.raises(InputError, match="same sources"):
        better.versus(score_system(SOURCES, OUTPUTS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "one or more sources"),
        ((SOURCES, OUTPUTS[:2]), "outputs for each of the 3"),
        ((SOURCES, OUTPUTS, ["a", " ", "c"]), "source 2 has no reference"),
    ],
)
def test_what_does_not_line_up_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        score_system(*arguments)
