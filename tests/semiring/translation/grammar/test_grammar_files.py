"""Reading, writing, selecting and joining grammars."""

import dataclasses
import random

import numpy as np
import pytest

from semiring.files import InputError
from semiring.translation import Grammar, Rule, parse_rule, read_grammar, write_grammar
from semiring.translation.grammar import files
from semiring.translation.grammar.scanner import scan
from tests.semiring.translation.exhaustive import random_rules


def read(tmp_path, text, **options):
    (tmp_path / "rules").write_bytes(text.encode())
    return list(read_grammar(tmp_path / "rules", **options))


@pytest.mark.parametrize(
    "line",
    [
        "[S] ||| [A,1] de [,,2] ||| [,,2] of [A,1] ||| 0.5 rare=1",
        "[S] ||| [A] de [,]|||[2] of [1]|||0.5 rare=1",
        "[S] ||| [A] de [,] ||| [2] of [1] ||| PhraseModel_0=5e-1 rare=1 ||| 1-1",
        "[S] ||| [A] de [,] ||| [2] of [1] ||| ;0.5; ;rare=1;0;",
        "\ufeff# Note\r\n\r\n [S]\t|||  [A,2] de [,,1]\t||| [,,1] of [A,2] ||| +.5 rare=1.0 0 \r\n",
    ],
)
def test_every_spelling_gives_the_same_rule(line, tmp_path):
    features = {"PhraseModel_0": 0.5, "rare": 1.0}
    assert read(tmp_path, line) == [Rule("S", (0, "de", 1), (1, "of", 0), features, ("A", ","))]


def test_joshua_negates_bare_values_alone(tmp_path):
    (rule,) = read(tmp_path, "[X] ||| a ||| b ||| 2 rare=1 -3", joshua_owner="pt")
    assert rule.features == {"tm_pt_0": -2, "rare": 1, "tm_pt_1": 3}


@pytest.mark.parametrize(
    ("text", "cdec", "joshua"),
    [
        ("n=1 7", {"n": 1, "PhraseModel_1": 7}, {"n": 1, "tm_x_0": -7}),
        ("n=0;3;m=2", {"PhraseModel_1": 3, "m": 2}, {"tm_x_0": -3, "m": 2}),
        ("4;n=2", {"PhraseModel_0": 4, "n": 2}, {"tm_x_0": -4, "n": 2}),
        ("pair_;=1 ;=2", {"pair_;": 1, ";": 2}, {"pair_;": 1, ";": 2}),
    ],
)
def test_each_tool_numbers_bare_values_in_its_own_way(tmp_path, text, cdec, joshua):
    for owner, features in ((None, cdec), ("x", joshua)):
        (rule,) = read(tmp_path, f"[X] ||| a ; ||| b;c ||| {text}", joshua_owner=owner)
        assert rule[1:4] == (("a", ";"), ("b;c",), features)


def test_brackets_and_bars_may_be_words_and_a_target_may_be_empty(tmp_path):
    rules = read(tmp_path, "[X] ||| [ a|||b [] ||| [3] [sic] |||| ||| 0\n[X] ||| # |||\n")
    assert [rule[1:3] for rule in rules] == [
        (("[", "a|||b", "[]"), ("[3]", "[sic]", "||||")),
        (("#",), ()),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a ||| b ||| 0.5", r"expected '\[X\]"),
        ("[X] ||| a", r"expected '\[X\]"),
        ("[X] ||| ||| b", "the source side is empty"),
        ("[X] ||| [X,1] [X,1] ||| [X,1]", "two nonterminals"),
        ("[X] ||| [X,1] a ||| b", r"lacks the source's \[X,1\]"),
        ("[X] ||| [X,1] a ||| [X,1] [1]", "repeated"),
        ("[X] ||| [X,1] a ||| [Y,1]", "not in the source"),
        ("[X] ||| a ||| [X,1]", "not in the source"),
        ("[X] ||| a ||| b ||| 0,5", "finite number"),
        ("[X] ||| a ||| b ||| p=nan", "finite number"),
        ("[X] ||| a ||| b ||| p=1 p=2", "two values"),
        ("[X] ||| a ||| b ||| PhraseModel_1=1 2", "two values"),
        ("[X] ||| a ||| b ||| p=1;q=;r=2", "found 'q='"),
        ("[X] ||| a ||| b ||| =1", "finite number"),
        ("[X] ||| a ||| b ||| 1e999", "finite number"),
    ],
)
def test_a_malformed_rule_is_reported_with_its_file_and_line(line, message, tmp_path):
    with pytest.raises(InputError, match=f"rules, line 2: .*{message}"):
        read(tmp_path, f"[X] ||| a ||| b\n{line}\n")


def line_by_line(text, owner):
    lines = [line for line in text.split("\n") if line.strip() and line.lstrip()[0] != "#"]
    return Grammar.from_rules(parse_rule(line.rstrip("\r"), joshua_owner=owner) for line in lines)


@pytest.mark.parametrize("owner", [None, "pt"])
def test_the_scanner_agrees_with_parse_rule_or_leaves_the_lines_to_it(owner):
    usual = (
        "# a |||\n"
        "[X] ||| [A,1] 的 [B] ||| [B,2] of [1] ||| 0.1 p=-2.2250738585072014e-308 7 ||| 0-0\n"
        "\n[A]\t||| a=b ; ||| ||| q=0.30000000000000004;p=1E+2\r\n[B] ||| [B,1] ||| [B,1] # |||\n"
    )
    changes = [*"[],;=|#012.-e \t\n", " ||| ", "[A,1]", "[2]", "[0]", "p=1 ", "PhraseModel_0=", ""]
    rng, scanned = random.Random(0), 0
    assert list(scan(usual.encode(), owner)) == list(line_by_line(usual, owner))
    for _ in range(500):
        place = rng.randrange(len(usual) - 1)
        text = usual[:place] + rng.choice(changes) + usual[place + rng.randrange(3) :] + "\n"
        if grammar := scan(text.encode(), owner):
            expected, scanned = line_by_line(text, owner), scanned + 1
            assert list(grammar) == list(expected), text
            assert grammar.feature_names == expected.feature_names
    assert 50 < scanned < 450


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")]
)
def test_a_file_of_many_blocks_however_it_is_saved(tmp_path, monkeypatch, ending, encoding):
    monkeypatch.setattr(files, "_BLOCK_SIZE", 100)
    lines = [f"[X{n % 3}] ||| w{n} [X0,1] ||| [1] é ||| {n} f{n % 7}=1" for n in range(40)]
    lines[20] = "[X0] ||| a ||| [3] ||| +.5"  # Not for the scanner.
    path = tmp_path / "rules"
    path.write_bytes(ending.join(lines).encode(encoding))
    assert list(read_grammar(path)) == list(line_by_line("\n".join(lines), None))
    path.write_bytes(ending.join([*lines, "[X0] |||"]).encode(encoding))
    with pytest.raises(InputError, match="rules, line 41: expected"):
        read_grammar(path)


def test_a_written_grammar_is_read_back_exactly(tmp_path):
    grammar = Grammar.from_rules(random_rules(random.Random(0), 50))
    write_grammar(tmp_path / "rules.gz", grammar)
    assert list(read_grammar(tmp_path / "rules.gz")) == list(grammar)


@pytest.mark.parametrize("word", ["|||", "[noise]", "two words", "new\nline"])
def test_a_word_that_the_format_cannot_hold_is_refused(word, tmp_path):
    with pytest.raises(InputError, match="cannot hold"):
        write_grammar(tmp_path / "rules", Grammar.from_rules([Rule("X", [word], ["b"], {})]))
    assert not list(tmp_path.iterdir())


def test_selecting_and_joining_keep_the_rules():
    first, second = (Grammar.from_rules(random_rules(random.Random(s), 40)) for s in (1, 2))
    for words in ("", "a", "cz", "abc"):
        fits = [r for r in first if all(isinstance(s, int) or s in words for s in r.source)]
        assert list(first.for_words(words)) == fits
    empty = Grammar.from_rules([])
    assert list(Grammar.join([first, empty.for_words("a"), second])) == [*first, *second]


@pytest.mark.parametrize(
    "change",
    [
        {"heads": [1]},
        {"source": [-1, 7]},
        {"source_offsets": [0, 1]},
        {"target": [0, -2]},
        {"features": np.array([[np.inf]])},
    ],
)
def test_arrays_that_compiled_code_would_misread_are_refused(change):
    grammar = Grammar.from_rules([parse_rule("[X] ||| [X,1] a ||| b [1] ||| 1")])
    with pytest.raises(InputError):
        dataclasses.replace(grammar, **change)
