"""cdec's float64 answers on real forests, and real speech lattices. Skipped without the data."""

import json

import jax
import numpy as np
import pytest

import semiring as sr
from semiring.files import read_lines


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def close(expected):
    return pytest.approx(expected, abs=1e-4, rel=1e-5)


@jax.jit
def summarise(graph, scores, lengths):
    return {
        "log_z": sr.log_partition(graph, scores),
        "viterbi_score": sr.viterbi(graph, scores).score,
        "entropy": sr.entropy(graph, scores),
        "expected_length": sr.expectation(graph, scores, lengths),
    }


def assert_listed(forest, scores, expected, distinct):
    """cdec's scores in order, and each of its strings with its score; ties come in any order."""
    found = forest.k_best(scores, len(expected) + 40, distinct=distinct)
    assert [d.score for d in found[: len(expected)]] == close([score for score, _ in expected])
    for score, text in expected:
        tied = (d for d in found if d.score == close(score))
        match = next((d for d in tied if " ".join(forest.words(d)) == text), None)
        assert match is not None, text
        found.remove(match)


@pytest.mark.parametrize(
    "name", ["bengali_1k", "bengali_8k", "btec_47k", "bengali_153k", "australia_244k"]
)
def test_translation_forests(real_data, name):
    answers = json.loads(real_data(f"forests/{name}.answers.json").read_text("utf-8"))
    (forest,) = sr.read_forests(real_data(f"forests/{name}.json.xz"))
    graph, scores = (
        forest.graph,
        forest.scores(sr.read_weights(real_data(f"forests/{name}.weights"))),
    )
    assert (graph.num_nodes, graph.num_edges) == (answers["nodes"], answers["edges"])
    assert float(sr.count(graph)) == close(answers["paths"])
    for key, value in summarise(graph, scores, forest.lengths).items():
        assert float(value) == close(answers[key]), key
    means = sr.feature_expectations(graph, scores, forest.features).tolist()
    found = dict(zip(forest.feature_names, means, strict=True))
    for feature in found | answers["feature_expectations"]:
        assert found.get(feature, 0) == close(answers["feature_expectations"].get(feature, 0))
    assert_listed(forest, scores, [(answers["viterbi_score"], answers["viterbi"])], False)
    assert_listed(forest, scores, answers["kbest"], False)
    assert_listed(forest, scores, answers["kbest_unique"], True)


def test_the_forest_of_a_million_edges(real_data):
    answers = json.loads(real_data("forests/btec_1100k.answers.json").read_text())
    with np.load(real_data("forests/btec_1100k.npz")) as arrays:
        graph = sr.Hypergraph.from_edges(arrays["heads"], arrays["tails"])
        scores = arrays["scores"].astype(float)
    assert (graph.num_nodes, graph.num_edges) == (answers["nodes"], answers["edges"])
    assert float(sr.count(graph)) == close(answers["paths"])
    found = summarise(graph, scores, scores)
    for key in ("log_z", "viterbi_score", "entropy"):
        assert float(found[key]) == close(answers[key]), key
    assert sr.k_best(graph, scores, 1)[0].score == close(answers["viterbi_score"])


def test_cdecs_own_test_files(real_data):
    def load(name, weights):
        (forest,) = sr.read_forests(real_data(f"forests/cdec/{name}"))
        return forest, forest.graph, forest.scores(weights)

    forest, graph, scores = load("hg_test.hg", {"f1": 0.4, "f2": 0.8})
    assert sr.count(graph) == 4
    assert float(sr.log_partition(graph, scores)) == close(-1.7861683)
    means = sr.feature_expectations(graph, scores, forest.features).tolist()
    assert means[:2] == close([-2.5439765, -2.6357865])
    _, graph, scores = load("hg_test.tiny", {"f1": 0.4, "f2": 0.8})
    assert float(sr.viterbi(graph, scores).score) == close(-80.84)
    assert float(sr.log_partition(graph, 0.6 * scores)) == close(-47.8577)
    _, graph, scores = load("hg_test.tiny_lattice", {"f1": 1})
    assert float(sr.viterbi(graph, scores).score) == close(-0.3)
    assert float(np.exp(sr.log_partition(graph, scores))) == close(1.7934048)
    weights = [-2, -0.5, -1.1, -1, -1, 0.5, 0.2, -3]
    _, graph, scores = load("small.json.gz", {f"Model_{i}": w for i, w in enumerate(weights)})
    assert sr.count(graph) == 166
    assert float(sr.log_partition(graph, 0.6 * scores)) == close(2.1431036)


def test_all_btec_forests(real_data):
    weights = sr.read_weights(real_data("btec/initial.weights"))
    forests, answers = [], []
    for split in ("dev", "test"):
        forests += sr.read_forests(real_data(f"btec/{split}.forests.jsonl.xz"), list(weights))
        answers += map(json.loads, read_lines(real_data(f"btec/{split}.answers.jsonl.gz")))
    assert len(forests) == 1006
    scores = [forest.scores(weights) for forest in forests]
    for forest, own, answer in zip(forests, scores, answers, strict=True):
        assert forest.graph.num_edges == answer["edges"]
        assert_listed(forest, own, [(answer["viterbi_score"], answer["viterbi"])], True)
    graph = sr.union([forest.graph for forest in forests])
    lengths = np.concatenate([forest.lengths for forest in forests])
    for key, values in summarise(graph, np.concatenate(scores), lengths).items():
        assert values.tolist() == close([answer[key] for answer in answers]), key

    # Reading is most of this test's time, so the published BLEU of dev is checked here too.
    dev = sr.Corpus(forests[:500], sr.read_references(real_data("btec/dev.references.tsv")))
    surface = sr.line_search(dev, weights, {"WordPenalty": 1})
    assert [dev.bleu(weights), 100 - surface.at(0)] == pytest.approx([45.47] * 2, abs=0.005)


@pytest.mark.parametrize(("split", "published"), [("dev", 3933), ("dev2", 3916), ("test", 3600)])
def test_fisher_one_best_paths(real_data, split, published):
    lattices = sr.read_forests(real_data(f"lattices/fisher/{split}.plf.gz"))
    lines = read_lines(real_data(f"lattices/fisher/{split}.one_best.gz"))
    certain = possible = 0
    for lattice, line in zip(lattices, lines, strict=True):
        found = lattice.k_best(lattice.scores(), 8, distinct=True)
        tied = [lattice.words(d) for d in found if d.score > found[0].score - 1e-9]
        certain += tied == [line.split()]
        possible += line.split() in tied
    assert certain <= published <= possible
    assert possible - certain < 20


def test_one_lattice_as_htk_and_as_kaldi(real_data):
    (htk,) = sr.read_forests(real_data("lattices/htk/words_on_links.slf"))
    (kaldi,) = sr.read_forests(real_data("lattices/kaldi/lattice.lat"))
    assert htk.name == kaldi.name == "utterance 123"
    expected = [d.score for d in kaldi.k_best(kaldi.scores(), 1000)]
    found = htk.k_best(htk.scores({"acoustic": 1, "language": 1}), 1000)
    assert [d.score for d in found] == close(expected)
    assert " ".join(htk.words(htk.k_best(htk.scores(), 1)[0])) == "it didn't elaborate"


def test_meeting_lattices_survive_conversion(real_data, tmp_path):
    paths = sorted(real_data("lattices/htk").glob("*.lat.gz"))
    assert len(paths) == 3
    for path, suffix in zip(paths, ["forests", "plf", "fst"], strict=True):
        (before,) = sr.read_forests(path)
        sr.write_forests(tmp_path / f"copy.{suffix}", before)
        (after,) = sr.read_forests(tmp_path / f"copy.{suffix}")
        assert sr.count(after.graph) == sr.count(before.graph)
        best = [(d.score, " ".join(before.words(d))) for d in before.k_best(before.scores(), 5)]
        assert best[0][1]
        assert not {"<s>", "</s>"} & set(before.targets.vocabulary)
        assert_listed(after, after.scores(), best, False)
