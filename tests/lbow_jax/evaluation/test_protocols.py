import math

import numpy as np
import pytest
import sacrebleu
from nltk.translate.bleu_score import corpus_bleu
from rouge_score.rouge_scorer import RougeScorer

from lbow_jax.data import demo
from lbow_jax.data.datasets import load_dataset
from lbow_jax.data.settings import DataConfig
from lbow_jax.data.vocabulary import Vocabulary
from lbow_jax.evaluation import clean, paper
from lbow_jax.evaluation.scores import CORPUS_SCORES
from semiring.files import read_lines

# BLEU-1 to 4, ROUGE-1 and 2, self-BLEU and iBLEU of the outputs that the authors released.
PUBLISHED = {
    "src": (61.6, 47.5, 37.5, 30.3, 62.7, 37.7, 100, 4.5),
    "lbow": (54.0, 39.6, 29.9, 23.2, 57.4, 32.1, 36.5, 11.3),
    "s2s": (51.6, 36.9, 27.4, 21.0, 53.9, 29.1, 29.9, 10.9),
}


@pytest.mark.parametrize("system", PUBLISHED)
def test_the_paper_protocol_reproduces_the_authors_scores(real_data, system):
    columns = {"src": [], "lbow": [], "s2s": [], "ref": []}
    for line in read_lines(real_data("quora/paper_split/published_outputs.txt.xz")):
        name, _, text = line.partition(":")
        if name in columns:
            columns[name].append([word for word in text.split() if word not in ("_GOO", "_EOS")])
    references = [words if len(words) == 18 else [*words, "?"] for words in columns["ref"]]
    known = {word for column in columns.values() for words in column for word in words}
    protocol = paper.PaperProtocol(Vocabulary(known - {"_UNK"}), max_length=20)
    scores = protocol.score(columns[system], list(zip(columns["src"], references, strict=True)))
    names = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge1", "rouge2", "self_bleu", "ibleu")
    assert [scores[name] for name in names] == pytest.approx(PUBLISHED[system], abs=0.3)


def test_copying_mscoco_scores_its_known_value(real_data):
    dataset = load_dataset(DataConfig("mscoco", str(real_data("mscoco").parent)))
    sentences = (tokens for group in dataset.train_tokens for tokens in group)
    protocol = paper.PaperProtocol.from_training(sentences, dataset.max_length)
    groups = [[dataset.tokenizer.tokenize(text) for text in group] for group in dataset.test]
    scores = protocol.score([group[0][:15] for group in groups], groups, rouge=False)
    assert scores["bleu4"] == pytest.approx(19.8, abs=0.2)


def test_the_paper_protocol_cuts_references_and_lets_unknowns_match():
    protocol = paper.PaperProtocol.from_training([list("abc")] * 5 + [["x"]] * 4, max_length=5)
    scores = protocol.score([list("abcx")], [[list("ccc"), list("abcyaaaa")]])
    assert [scores["bleu4"], scores["rougeL"]] == pytest.approx([100, 100])
    assert scores["ibleu"] == pytest.approx(80)


def test_the_paper_protocol_averages_bleu_over_batches():
    right, wrong = list("abcd"), list("wxyz")
    outputs = [right] * 100 + [wrong * 3] * 100
    scores = paper.bleu_scores(outputs, [[right]] * 200, [right] * 200)
    assert scores["bleu1"] == pytest.approx(50)  # Over the whole corpus it would be 25.


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("size", [3, 130])
def test_the_paper_protocols_bleu_is_nltks(size):
    rng = np.random.default_rng(size)
    outputs, sources, *columns = (
        [rng.choice(list("abc"), rng.integers(9)).tolist() for _ in range(size)] for _ in range(4)
    )
    references = list(zip(*columns, strict=True))
    batches = [range(size)] if size < 100 else [range(100), [*range(100, size), *range(70)]]
    weights = [(1,), (0.5, 0.5), (0.33, 0.33, 0.34), (0.25,) * 4]
    rows = [
        corpus_bleu([references[i] for i in batch], [outputs[i] for i in batch], weights)
        for batch in batches
    ]
    own = corpus_bleu([[source] for source in sources], outputs)
    expected = [*np.mean(rows, axis=0), own, 0.8 * corpus_bleu(references, outputs) - 0.2 * own]
    scores = paper.bleu_scores(outputs, references, sources)
    assert list(scores.values()) == pytest.approx(100 * np.array(expected), abs=1e-9)


def test_the_paper_protocol_pools_stemmed_rouge_over_references():
    scores = paper.rouge_scores([["dogs", "running", "!"]], [[["runs", "dog"], list("abcdef")]])
    precision, recall = 2 / (2 * 2), 2 / 8
    assert scores["rouge1"] == pytest.approx(200 * precision * recall / (precision + recall))
    assert scores["rougeL"] == pytest.approx(scores["rouge1"] / 2)
    assert scores["rouge2"] == 0


def test_the_clean_protocol_is_sacrebleu_and_rouge_score():
    groups = demo.generate(40)
    outputs = [group[0].upper().replace("A ", "") for group in groups]
    scores, signature = clean.score(outputs, groups)
    sources, *references = zip(*groups, strict=True)
    for n in range(1, 5):
        metric = sacrebleu.BLEU(lowercase=True, max_ngram_order=n)
        assert scores[f"bleu{n}"] == pytest.approx(metric.corpus_score(outputs, references).score)
    assert str(metric.get_signature()) in signature
    assert scores["self_bleu"] == pytest.approx(metric.corpus_score(outputs, [sources]).score)
    scorer = RougeScorer(["rougeL"])
    best = [
        scorer.score_multi(g[1:], o)["rougeL"].fmeasure
        for g, o in zip(groups, outputs, strict=True)
    ]
    assert scores["rougeL"] == pytest.approx(100 * sum(best) / len(best))


def test_a_missing_reference_is_not_an_empty_one():
    groups = [("x", "a b c d e f", "a b c d e g"), ("y", "a b c d e f")]
    scores, signature = clean.score(["a b c d e f", "a b"], groups)
    assert "nrefs:var" in signature
    assert scores["bleu1"] == pytest.approx(100 * math.exp(1 - 12 / 8))


@pytest.mark.parametrize("text", ["Кошка сидит на ковре.", "猫坐在垫子上。"])
def test_the_clean_protocol_scores_other_scripts(text):
    scores, _ = clean.score([text], [(text, text)])
    assert [scores["rouge2"], scores["bleu4"]] == pytest.approx([100, 100])


def test_the_statistics_that_a_bootstrap_resamples_add_up_to_the_clean_scores():
    groups = [
        ["A man rides a red bike.", "A man is riding a bike.", "Someone rides a red bicycle."],
        ["Where can I buy it, then?", "Where can I buy it?"],
    ]
    outputs = ["A man is riding a red bike.", "Where can I buy one?"]
    scores, totals = clean.score(outputs, groups)[0], clean.statistics(outputs, groups).sum(axis=0)
    for name, score in CORPUS_SCORES.items():
        assert score(totals) == pytest.approx(scores[name])
