"""What every paraphrase keeps, judged by plain string operations on sentences of known make."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from lbow_jax import Cause, Controls, InputError, Paraphraser, Selection
from lbow_jax.data import demo
from lbow_jax.search.settings import Strategy

FORMAT_1 = Path(__file__).parents[2] / "compatibility/format1/paraphraser"
CAPTIONS = [group[0] for group in demo.generate(40, seed=3)]
SPANS = {
    "number": ["$89.99", "-3 °C", "2.5 mg", "20€", "1,200"],
    "name": ["Oslo", "Priya", "New York"],
    "slot": ["{user_name}", "{day}"],
    "address": ["https://example.org/a?b=1&c=2"],
    "markup": ["[Rome](city)"],
    "script": ["你好"],
}
KINDS = {text: kind for kind, texts in SPANS.items() for text in texts}


@pytest.fixture(scope="module")
def models(demo_run):
    return {"pointer": Paraphraser.load(FORMAT_1), "plain": Paraphraser.load(demo_run())}


@st.composite
def lines(draw):
    """One or two captions with spans and perhaps a negation between their words."""
    spans = iter(draw(st.lists(st.sampled_from(sorted(KINDS)), unique=True, max_size=3)))
    sentences = []
    for caption in draw(st.lists(st.sampled_from(CAPTIONS), min_size=1, max_size=2, unique=True)):
        words = caption.split()
        places = draw(st.sets(st.sampled_from(range(2, len(words), 2)), max_size=2))
        for place, span in zip(sorted(places, reverse=True), spans, strict=False):
            words.insert(place, span)
        negation = draw(st.sampled_from(["", "", " not", " never"]))
        sentences.append(" ".join([words[0] + negation, *words[1:]]).rstrip(".") + ".")
    return " ".join(sentences)


def facts(text):
    found = re.findall("|".join(map(re.escape, KINDS)), text)
    negations = re.findall(r"(?i)\b(?:not|never|no)\b|n't", text)
    return (
        sorted(found, key=KINDS.get),
        len(negations),
        sorted(re.findall(r"\d", text)),
        text.count(". "),
    )


def pairs(text):
    return Counter(pairwise(re.findall(r"\w+", text.lower())))


@pytest.mark.parametrize(
    ("name", "decoder"), [*(("pointer", decoder) for decoder in Strategy), ("plain", "beam")]
)
def test_generated_lines_keep_spans_negations_and_sentences_and_never_stutter(
    models, name, decoder
):
    answered = []

    @settings(
        max_examples=6,
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(lines(), min_size=8, max_size=8, unique=True))
    def check(sources):
        for source, found in zip(
            sources, models[name].paraphrase(sources, decoder=decoder), strict=True
        ):
            answered.append(bool(found))
            for text in found:
                assert text != source
                assert facts(text) == facts(source)
                assert all(
                    count <= max(1, pairs(source)[pair]) for pair, count in pairs(text).items()
                )
                assert not re.search(r" [.,]|  ", text)

    check()
    assert sum(answered) > 0.7 * len(answered)


@pytest.mark.parametrize("name", ["pointer", "plain"])
def test_other_controls_do_not_switch_protection_off(models, name):
    sentence = "A man rides a motorcycle from Oslo to Rome."
    for controls in ({"require": "dog"}, {"forbid": "man"}, {"bag": "+dog"}):
        [[text]] = models[name].paraphrase([sentence], **controls)
        assert re.search("Oslo.*Rome", text)
    [[text]] = models[name].paraphrase([sentence], protect=r"rides a \w+")
    assert "rides a motorcycle" in text


def test_there_is_no_limit_of_six_spans(models):
    sentence = "A man {b} {c} {d} {e} {f} {g} {h} rides a motorcycle."
    [[text]] = models["pointer"].paraphrase([sentence])
    assert re.findall(r"\{.\}", text) == re.findall(r"\{.\}", sentence)


def test_what_cannot_be_paraphrased_stays_and_is_counted_by_cause(models, caplog):
    long = " and ".join(caption.lower().rstrip(".") for caption in CAPTIONS[:3]).capitalize() + "."
    sources = [long, "???", "我怎样才能学好英语？", " ", f"{long}  {CAPTIONS[4]}"]
    *stuck, mixed = models["plain"].stream(sources)
    assert [own.cause for own in stuck] == [Cause.TOO_LONG, Cause.NO_WORDS, Cause.UNKNOWN, None]
    assert not any(own.paraphrases for own in stuck)
    assert mixed.shortened
    assert mixed.paraphrases == [f"{long}  {models['plain'].paraphrase(CAPTIONS[4:5])[0][0]}"]
    assert "3 input(s) got no paraphrase: 1 too long for the model, 1 without words" in caplog.text


def test_a_required_word_is_added_to_a_line_once(models):
    [[text]] = models["plain"].paraphrase(
        ["A man rides a bike. A lady holds a cup."], require="dog"
    )
    assert (text.count("dog"), text.count(". ")) == (1, 1)


def test_scores_filters_and_rerankers(models):
    paraphraser, sentence = models["plain"], "A man rides a motorcycle down the road."
    [result] = paraphraser.stream([sentence])
    tokens = len(paraphraser.model.tokenizer.split(result.paraphrases[0])) + 1
    assert result.scores == pytest.approx(
        paraphraser.log_prob([sentence], result.paraphrases) / tokens, abs=1e-4
    )
    [pool] = paraphraser.paraphrase([sentence], n=5)
    longest = paraphraser.paraphrase([sentence], rerank=lambda _, texts: list(map(len, texts)))
    assert longest == [[max(pool, key=len)]]
    assert paraphraser.paraphrase([sentence], keep=lambda _, text: text != pool[0]) == [pool[1:2]]
    [none] = paraphraser.stream([sentence], selection=Selection(keep=lambda *_: False))
    assert (none.paraphrases, none.cause) == ([], Cause.FILTERED)
    with pytest.raises(InputError, match="is a cosine"):
        Selection(min_similarity=80)
    with pytest.raises(InputError, match="no regular expression"):
        paraphraser.stream([], controls=Controls(protect="("))


def test_the_least_similarity_filters_by_the_measure_of_meaning(models, monkeypatch):
    class Lengths:
        def similarity(self, sources, outputs):
            return np.array([len(text) % 2 for text in outputs])

    monkeypatch.setattr("lbow_jax.paraphrasing.selection._meaning", lambda _: Lengths())
    pools = models["plain"].paraphrase(CAPTIONS[:4], n=5)
    expected = [[text for text in pool if len(text) % 2][:1] for pool in pools]
    assert models["plain"].paraphrase(CAPTIONS[:4], min_similarity=0.5) == expected
