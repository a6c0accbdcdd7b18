"""The chart decoder, against exhaustive search and on the cases that need a decision."""

import dataclasses
import random

import numpy as np
import pytest

import semiring as sr
from semiring import limits
from semiring.files import InputError
from semiring.forests.yields import yields
from semiring.translation import (
    Grammar,
    LanguageModel,
    Search,
    Source,
    Span,
    Translator,
    parse_rule,
)
from semiring.translation.settings import SearchMethod
from tests.semiring.translation import exhaustive


def grammar_of(*lines):
    return Grammar.from_rules(map(parse_rule, lines))


def listed(forest, k=10**6):
    """The words and score of each derivation, best first."""
    best = forest.k_best(forest.scores(), k)
    return list(
        zip(yields(forest.graph, forest.targets, best), (d.score for d in best), strict=True)
    )


def strings(forest):
    return sorted(" ".join(words) for words, _ in listed(forest))


def assert_same(found, expected):
    found, expected = sorted(found), sorted(expected)
    assert [words for words, _ in found] == [words for words, _ in expected]
    np.testing.assert_allclose([s for _, s in found], [s for _, s in expected], atol=1e-9)


def random_case(seed, rules=13):
    generator = random.Random(seed)
    ngrams = exhaustive.random_ngrams(generator, 1 + seed % 4)
    rules = exhaustive.random_rules(generator, rules)
    lm = LanguageModel.from_ngrams(ngrams)
    return generator, rules, ngrams, Translator(Grammar.from_rules(rules), exhaustive.WEIGHTS, lm)


@pytest.mark.parametrize("seed", range(20))
def test_without_pruning_every_method_finds_every_derivation_with_its_score(seed):
    generator, rules, ngrams, translator = random_case(seed)
    sentence, limit = generator.choices("aabbccd", k=4), generator.choice([2, 15, 15])
    everything = list(exhaustive.translations(rules, ngrams, sentence, limit))
    expected = [(words, exhaustive.score(features)) for words, features in everything]
    for method in SearchMethod:
        search = Search(method, pop_limit=None)
        forest = dataclasses.replace(translator, search=search, span_limit=limit).forest(sentence)
        assert_same(listed(forest), expected)
    # Under other weights, the scores are right only if each feature is.
    weights = {name: generator.gauss(0, 1) for name in exhaustive.WEIGHTS}
    rescored = [(words, exhaustive.score(features, weights)) for words, features in everything]
    assert_same(listed(dataclasses.replace(forest, scales=weights)), rescored)


@pytest.mark.parametrize("method", SearchMethod)
def test_pruning_keeps_true_derivations_within_the_limit(method):
    pruned = 0
    for seed in range(8):
        generator, rules, ngrams, translator = random_case(seed)
        sentence = generator.choices("abc", k=4)
        scores = {}
        for words, features in exhaustive.translations(rules, ngrams, sentence):
            scores.setdefault(words, []).append(exhaustive.score(features))
        forest = dataclasses.replace(translator, search=Search(method, 3)).forest(sentence)
        for words, score in listed(forest):
            assert pytest.approx(score) in scores[words]
        spans = [forest.node_labels[head] for head in forest.graph.heads]
        assert max(map(spans.count, spans)) <= 3
        pruned += sr.count(forest.graph) < sum(map(len, scores.values()))
    assert pruned >= 6


@pytest.mark.parametrize("method", SearchMethod)
def test_the_beam_width_drops_what_is_too_far_below_the_best(method):
    grammar = grammar_of(*(f"[X] ||| a ||| w{cost} ||| p={-cost}" for cost in (0, 1, 3)))
    translator = Translator(grammar, {"p": 1}, pass_through=None, search=Search(method, None, 2))
    assert strings(translator.forest("a")) == ["w0", "w1"]


def test_the_default_beam_follows_the_scale_of_the_weights():
    translator = dataclasses.replace(random_case(2)[3], search=Search("beam"))
    weights = {name: 16 * weight for name, weight in translator.weights.items()}
    kept = strings(translator.forest("a b c"))
    assert strings(dataclasses.replace(translator, weights=weights).forest("a b c")) == kept
    everything = dataclasses.replace(translator, search=Search("beam", None)).forest("a b c")
    assert 1 < len(kept) < sr.count(everything.graph)


@pytest.mark.parametrize("seed", range(4))
def test_a_lattice_has_the_derivations_of_all_its_paths(seed):
    _, rules, ngrams, translator = random_case(seed)
    lattice = (
        "((('a',-0.5,1),('b',-1,2),('*EPS*',-2,1),),(('c',-0.25,1),('a',0,1),),"
        "(('b',0,1),('*EPS*',-4,1),),)"
    )
    starts = {"ac": -0.75, "aa": -0.5, "b": -1, "c": -2.25, "a": -2}
    expected = [
        (words, exhaustive.score(features) + first + last)
        for start, first in starts.items()
        for end, last in (("b", 0), ("", -4))
        for words, features in exhaustive.translations(rules, ngrams, start + end)
    ]
    for method in SearchMethod:
        exact = dataclasses.replace(translator, search=Search(method, None))
        assert_same(listed(exact.forest(Source.parse(lattice))), expected)


def test_a_lattice_of_no_words_and_an_empty_line_give_the_empty_forest():
    translator = Translator(grammar_of("[X] ||| a ||| A"), {})
    for line in ("", " \t", "()", "((('*EPS*',-1,1),),)"):
        assert strings(translator.forest(Source.parse(line))) == [""]


def test_brackets_in_text_are_words_and_bars_begin_a_comment():
    assert Source.parse("( ( ( ' a").words == ["(", "(", "(", "'", "a"]
    assert Source.parse("( ( ( 'a', -1, 1 ), ), )").words == ["a"]
    assert Source.parse("a\u3000b c ||| reference").words == ["a\u3000b", "c"]
    assert Source.parse("((('a',0,1),),)", "text").words == ["((('a',0,1),),)"]


def test_a_cycle_of_unary_rules_is_cut_wherever_it_is_entered():
    grammar = grammar_of(
        "[A] ||| a ||| a",
        "[B] ||| b ||| b",
        "[A] ||| [B,1] ||| A [1]",
        "[B] ||| [A,1] ||| B [1]",
        "[A] ||| [A,1] ||| again [1]",
        "[S] ||| [B,1] [A,2] ||| [1] [2]",
    )
    assert strings(Translator(grammar, {}, goal="S").forest("a b")) == ["B a A b"]


def test_the_default_glue_does_not_mix_with_a_grammars_own_labels():
    grammar = grammar_of("[S] ||| a ||| A", "[Goal] ||| [S,1] b ||| B [1]")
    assert strings(Translator(grammar, {}).forest("a a b")) == sorted(
        ["A B A", "a B A", "A A b", "A a b", "a A b", "a a b"]
    )


def test_cdecs_and_joshuas_glue_agree_with_the_default():
    _, _, _, translator = random_case(2)
    translator = dataclasses.replace(translator, search=Search(pop_limit=None), span_limit=2)
    steps = [f"[G] ||| [G,1] [{x},2] ||| [1] [2] ||| Glue=1" for x in exhaustive.LABELS]
    cdec = grammar_of(*steps, *(f"[G] ||| [{x},1] ||| [1]" for x in exhaustive.LABELS))
    joshua = grammar_of(*steps, "[G] ||| <s> ||| <s>", "[G] ||| [G,1] </s> ||| [1] </s>")
    sentence = "a </s> b <s>"  # In an input, these are words like any other.
    expected = listed(translator.forest(sentence))
    assert {"<s>", "</s>"} <= set(expected[0][0])
    assert_same(listed(dataclasses.replace(translator, glue=cdec).forest(sentence)), expected)
    more = exhaustive.score({"Glue": 1, "WordPenalty": -2 / np.log(10)})
    assert_same(
        listed(dataclasses.replace(translator, glue=joshua).forest(sentence)),
        [(words, score + more) for words, score in expected],
    )


def test_users_features_steer_the_search_and_stay_in_the_forest():
    grammar = grammar_of(
        "[X] ||| a ||| A ||| p=1",
        "[X] ||| a ||| long one",
        "[X] ||| [X,1] b ||| B [1]",
        "[X] ||| [X,1] b ||| [1] B ||| p=1",
    )
    spans = []

    def of_span(source, span):
        spans.append(span)
        return {"covered": span.end - span.start} if span.label == "X" and span.tails else {}

    translator = Translator(
        grammar,
        {"p": 1, "long": 2, "covered": 2, "PassThrough": 2, "Glue": 0},
        search=Search(pop_limit=1),
        rule_features=[
            lambda rule: {"long": "long" in rule.target, "PassThrough": -1 * ("a" in rule.target)}
        ],
        span_features=[of_span],
    )
    forest = translator.forest("a b")
    assert listed(forest) == [(("long", "one", "B"), 7.0)]
    assert forest.scores({"covered": 1}).sum() == 2
    assert Span("X", 0, 2, (Span("X", 0, 1),)) in spans


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "must return a dict"), ({"f": np.nan}, "not finite"), ({"f g": 1}, "one word")],
)
def test_a_bad_feature_function_is_named(result, message):
    def mine(rule):
        return result

    with pytest.raises(InputError, match=f"mine.*{message}"):
        Translator(grammar_of("[X] ||| a ||| A"), {}, rule_features=[mine]).forest("a")


def test_an_input_that_is_too_long_or_has_no_derivation_is_an_error():
    translator = Translator(grammar_of("[X] ||| a ||| A"), {}, max_length=2, pass_through=None)
    assert translator.translate("a a") == "A A"
    with pytest.raises(InputError, match="length, 3, is over the limit of 2"):
        translator.forest("a a a")
    for sentence in ("a b", "b"):
        with pytest.raises(InputError, match="no derivation"):
            translator.forest(sentence)


def test_a_chart_or_a_search_that_outgrows_its_room_is_an_error(monkeypatch):
    monkeypatch.setattr(limits, "ENTRIES", 50)
    translator = Translator(grammar_of(*(f"[X] ||| a ||| w{n}" for n in range(30))), {})
    for length, name in ((2, "search"), (30, "chart")):
        with pytest.raises(MemoryError, match=f"the {name} is too large"):
            translator.forest(["a"] * length)


def test_joshuas_grammars_spell_brackets_by_name():
    grammar = grammar_of("[X] ||| -lsb- a ||| A -lsb- [")
    translator = Translator(grammar, {"OOVPenalty": 1}, dialect="joshua")
    assert translator.translate("[ a b|c]") == "A [ [ b|c]"


def test_a_long_input_needs_no_recursion():
    translator = Translator(grammar_of("[X] ||| a ||| A"), {"PassThrough": -1}, max_length=None)
    assert translator.translate(["a"] * 1200) == " ".join("A" * 1200)


@pytest.mark.parametrize("name", ["forests.forests", "forests.json"])
def test_forests_survive_being_written(name, tmp_path):
    forest = random_case(3)[3].forest("a b c")
    sr.write_forests(tmp_path / name, forest)
    (read,) = sr.read_forests(tmp_path / name)
    assert_same(listed(dataclasses.replace(read, scales=forest.scales)), listed(forest))
