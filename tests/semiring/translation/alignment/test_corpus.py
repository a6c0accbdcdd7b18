import collections
import random

import pytest

from semiring.files import InputError
from semiring.translation.alignment.corpus import ParallelCorpus
from semiring.translation.alignment.subsampling import subsample


def read(tmp_path, source="a b c\n\nd\n", target="x y\nw\nz\n", links="2-0 0-1\n\n0-0\n"):
    for name, text in {"source": source, "target": target, "links": links}.items():
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return ParallelCorpus.read(tmp_path / "source", tmp_path / "target", tmp_path / "links")


def contents(corpus):
    return [(corpus.source[i], corpus.target[i], corpus.alignment(i)) for i in range(len(corpus))]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"source": "\ufeff a  b\tc \r\n \r\nd"},
        {"source": "a b c\n\nd\n\n\n"},
        {"links": " 0-1\t2-0 0-1 \n\n0-0\n\n"},
    ],
)
def test_reading(tmp_path, change):
    corpus = read(tmp_path, **change)
    assert contents(corpus) == [
        (["a", "b", "c"], ["x", "y"], [(0, 1), (2, 0)]),
        ([], ["w"], []),
        (["d"], ["z"], [(0, 0)]),
    ]
    corpus.write_alignments(tmp_path / "written")
    assert (tmp_path / "written").read_text() == "0-1 2-0\n\n0-0\n"


def test_only_spaces_and_tabs_part_words_and_only_newlines_part_lines(tmp_path):
    corpus = read(tmp_path, source="a\u00a0a b\u2028 \u3000\n\nd\x85\n")
    assert list(corpus.source) == [["a\u00a0a", "b\u2028", "\u3000"], [], ["d\x85"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "x y\nw\n"}, "source, line 3: .* 3 lines here and 2 in .*target"),
        ({"target": "x y\nw\nz\nv\n"}, "target, line 4: .* 4 lines here and 3 in .*source"),
        ({"links": "0-0\n"}, "source, line 2: .* 3 lines here and 1 in .*links"),
        ({"links": "\n\n\n0-0\n"}, "links, line 4: this line has no partner"),
        ({"links": "0-0\n0-0\n\n"}, "links, line 2: the link 0-0 is outside a pair of 0 source"),
        ({"links": "0-2 1-0\n\n0-0\n"}, "links, line 1: the link 0-2 .* seem to be target-source"),
        ({"links": "3-1 1-2\n\n1-1\n"}, "links, line 1: the link 3-1 .* seem to count from 1"),
        ({"links": "0-0\n\n0-0 0:1\n"}, "links, line 3: expected links such as 0-2, .*'0:1'"),
        ({"links": "0-0-1\n\n\n"}, "links, line 1: expected links"),
        ({"links": "0-99999999999\n\n\n"}, "links, line 1: expected links"),
    ],
)
def test_mistakes_name_their_file_and_line(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **change)


@pytest.mark.parametrize(("examples", "order"), [(1, 1), (2, 2), (3, 12)])
def test_subsampling_equals_a_greedy_pass(examples, order):
    rng = random.Random(examples)
    source = [rng.choices("abcde", k=rng.randrange(7)) for _ in range(150)]
    target = [[str(pair)] * rng.randrange(4) for pair in range(150)]
    links = [f"{len(f) - 1}-0" if f and e else "" for f, e in zip(source, target, strict=True)]
    corpus = ParallelCorpus.from_sentences(source, target, links)
    inputs = [list("abca"), [], ["d", "new", "a", "a"]]

    def ngrams(words):
        return {tuple(words[i : i + n + 1]) for i in range(len(words)) for n in range(order)}

    wanted, seen, expected = set().union(*map(ngrams, inputs)), collections.Counter(), []
    for pair in contents(corpus):
        shared = ngrams(pair[0]) & wanted
        if pair[1] and any(seen[ngram] < examples for ngram in shared):
            seen.update(shared)
            expected.append(pair)
    assert 0 < len(expected) < 50
    assert contents(subsample(corpus, inputs, examples=examples, order=order)) == expected
    assert not len(subsample(corpus, ["new"]))
    assert not len(subsample(corpus, []))
