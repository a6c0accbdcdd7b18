import itertools
import random

import numpy as np
import pytest

from semiring.files import InputError, read_lines
from semiring.translation.alignment.aligner import align, grow_diag_final_and
from semiring.translation.alignment.corpus import ParallelCorpus


def merge(forward, backward):
    sizes = np.array([0, len(backward)]), np.array([0, len(forward)])
    links = grow_diag_final_and(*sizes, np.array(forward), np.array(backward))
    return [f"{i}-{j}" for i, j in links.tolist()]


@pytest.mark.parametrize(
    ("forward", "backward", "links"),
    [
        pytest.param([1, 0], [1, 0], "0-1 1-0", id="agreement"),
        pytest.param([0, 0, 0], [2], "0-0 0-1 0-2", id="growth goes on, backwards too"),
        pytest.param([0, 1, 1], [0, -1], "0-0 1-1 1-2", id="growth at a corner"),
        pytest.param([0, -1, 0], [0], "0-0", id="a far link to a linked word is dropped"),
        pytest.param([0, -1, 2], [0, -1, -1], "0-0 2-2", id="a far link of free words is kept"),
        pytest.param([0, -1, -1], [0, -1, 2], "0-0 2-2", id="and from the other direction"),
        pytest.param([0, 2, 2], [0, 1, 2], "0-0 1-1 2-2", id="no growth between linked words"),
        pytest.param([-1, -1], [-1], "", id="nothing"),
    ],
)
def test_grow_diag_final_and(forward, backward, links):
    assert merge(forward, backward) == links.split()


def test_a_planted_alignment_is_recovered():
    """Words translate one to one, and two neighbours swap."""
    rng, source, target, planted = random.Random(0), [], [], []
    for _ in range(300):
        words = rng.sample(range(40), rng.randint(3, 8))
        order = list(range(len(words)))
        swap = rng.randrange(len(words) - 1)
        order[swap : swap + 2] = swap + 1, swap
        source.append([f"f{word}" for word in words])
        target.append([f"e{words[i]}" for i in order])
        planted.append(sorted((i, j) for j, i in enumerate(order)))
    corpus = align(ParallelCorpus.from_sentences(source, target))
    assert [corpus.alignment(pair) for pair in range(300)] == planted


def test_the_diagonal_decides_between_equal_words():
    corpus = align(ParallelCorpus.from_sentences(["a b a", "a", "b"], ["x y x", "x", "y"]))
    assert corpus.alignment(0) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(("tension", "links"), [(0, [(0, 1), (1, 0)]), (50, [(0, 0), (1, 1)])])
def test_tension_weighs_position_against_words(tension, links):
    corpus = ParallelCorpus.from_sentences(["a b", "a", "b"], ["y x", "x", "y"])
    assert align(corpus, tension=tension).alignment(0) == links


@pytest.mark.parametrize("option", [{"tension": -1}, {"tension": np.nan}, {"iterations": 0}])
def test_options_are_checked(option):
    with pytest.raises(InputError, match=r"tension must be|at least 1 iteration"):
        align(ParallelCorpus.from_sentences(["a"], ["x"]), **option)


def test_empty_and_long_pairs_keep_their_place_without_links():
    source, target = ["", "a b", "a a a", "b", "b"], ["x", "x y", "x", "", "y"]
    corpus = align(ParallelCorpus.from_sentences(source, target), max_length=2)
    assert list(map(corpus.alignment, range(5))) == [[], [(0, 0), (1, 1)], [], [], [(0, 0)]]
    assert align(ParallelCorpus.from_sentences([""], ["x"])).alignment(0) == []
    assert not len(align(ParallelCorpus.from_sentences([], [])))


def test_links_resemble_those_of_fast_align(real_data):
    """It saw all 44,016 pairs, so a quarter of them cannot agree in full."""
    names = "train.zh.gz", "train.en.gz", "train.align.gz"
    given = ParallelCorpus.from_sentences(
        *(itertools.islice(read_lines(real_data(f"btec/{name}")), 11_000) for name in names)
    )
    theirs, ours = (
        {*map(tuple, corpus.links.tolist())} for corpus in (given, align(given, tension=4))
    )
    assert 2 * len(theirs & ours) / (len(theirs) + len(ours)) > 0.8
