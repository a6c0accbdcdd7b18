"""One suite of invariants for every structure, against outputs enumerated from their definition."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import semiring as sr
from semiring.files import InputError


class Case(NamedTuple):
    build: Callable
    # Each output, with the (tensor, *index) of every entry that its score sums.
    outputs: list


def chain(length, states):
    return Case(
        lambda: sr.LinearChain(length, states),
        [
            (
                list(tags),
                [(0, *pair) for pair in enumerate(tags)]
                + [(1, t, *pair) for t, pair in enumerate(itertools.pairwise(tags))],
            )
            for tags in itertools.product(range(states), repeat=length)
        ],
    )


def lattice():
    sources, destinations, finals = [4, 2, 4, 0, 4, 2, 5], [2, 0, 2, 1, 0, 3, 1], [1, 0]
    paths = [
        (list(arcs), [*((0, arc) for arc in arcs), (1, finals.index(destinations[arcs[-1]]))])
        for size in range(1, 5)
        for arcs in itertools.permutations(range(7), size)
        if sources[arcs[0]] == 4
        and destinations[arcs[-1]] in finals
        and all(destinations[a] == sources[b] for a, b in itertools.pairwise(arcs))
    ]
    return Case(lambda: sr.Lattice(sources, destinations, start=4, finals=finals), paths)


def bracketings(first, last):
    if first == last:
        return [[(first, last)]]
    return [
        [(first, last), *left, *right]
        for middle in range(first, last)
        for left in bracketings(first, middle)
        for right in bracketings(middle + 1, last)
    ]


def spans(length, labels=None):
    trees = bracketings(0, length - 1)
    if labels:
        trees = [
            [(*span, label) for span, label in zip(tree, chosen, strict=True)]
            for tree in trees
            for chosen in itertools.product(range(labels), repeat=len(tree))
        ]
    return Case(lambda: sr.SpanChart(length, labels), [(t, [(0, *s) for s in t]) for t in trees])


def dependencies(length, single_root):
    def is_projective_tree(heads):
        ancestors = list(range(length))
        for _ in range(length):
            ancestors = [heads[word] if word >= 0 else -1 for word in ancestors]
        arcs = [sorted(arc) for arc in enumerate(heads)]
        crossing = any(a < c < b < d for a, b in arcs for c, d in arcs)
        return max(ancestors) < 0 and not crossing and (heads.count(-1) == 1 or not single_root)

    trees = filter(is_projective_tree, itertools.product(range(-1, length), repeat=length))
    return Case(
        lambda: sr.DependencyTrees(length, single_root=single_root),
        [(list(t), [(1, w) if h < 0 else (0, h, w) for w, h in enumerate(t)]) for t in trees],
    )


def alignment(rows, columns):
    def paths(i, j):
        if (i, j) == (rows, columns):
            return [([], [])]
        steps = [((i, j), i + 1, j + 1), ((i, None), i + 1, j), ((None, j), i, j + 1)]
        return [
            ([step, *rest], [(tensor, i, j), *entries])
            for tensor, (step, down, across) in enumerate(steps)
            if down <= rows and across <= columns
            for rest, entries in paths(down, across)
        ]

    return Case(lambda: sr.MonotoneAlignment(rows, columns), paths(0, 0))


def grammar():
    written = "S:A|S:S S|S:S c S|A:B|A:a|B:a|B:a c|S:S c S B|U:a|A:B a|A:a|S:B"
    rules = [(rule[0], rule[2:].split()) for rule in written.split("|")]
    words, labels = ["a", "c", "a", "a"], "SABU"

    def parses(symbol, start, end):
        if symbol not in labels:
            return [(symbol, [])] * (words[start:end] == [symbol])
        return [
            (
                (symbol, *(tree for tree, _ in parts)),
                [(0, index), (1, start, end - 1, labels.index(symbol))]
                + [entry for _, entries in parts for entry in entries],
            )
            for index, (left, right) in enumerate(rules)
            if left == symbol
            for cuts in itertools.combinations(range(start + 1, end), len(right) - 1)
            for parts in itertools.product(*map(parses, right, (start, *cuts), (*cuts, end)))
        ]

    return Case(lambda: sr.GrammarChart(rules, words), parses("S", 0, len(words)))


TYPICAL = {
    "chain": chain(4, 3),
    "lattice": lattice(),
    "list": Case(lambda: sr.NBestList(4), [(i, [(0, i)]) for i in range(4)]),
    "spans": spans(5),
    "labelled spans": spans(3, 2),
    "dependencies": dependencies(5, True),
    "dependencies, many roots": dependencies(4, False),
    "alignment": alignment(2, 3),
    "grammar": grammar(),
}
SMALLEST = {
    "one position": chain(1, 2),
    "no arcs": Case(lambda: sr.Lattice([], [], start=0, finals=[0]), [([], [(1, 0)])]),
    "one span": spans(1, 2),
    "one word": dependencies(1, True),
    "one word, many roots": dependencies(1, False),
    "empty source": alignment(0, 2),
    "empty pair": alignment(0, 0),
}


def prepare(case):
    """The structure, random tensors, and each output's score."""
    structure, rng = case.build(), np.random.default_rng(0)
    tensors = [rng.normal(size=shape).astype(np.float32) for shape in structure.shapes.values()]
    totals = [sum(tensors[e[0]][e[1:]] for e in entries) for _, entries in case.outputs]
    return structure, tensors, np.array(totals, float)


@pytest.mark.parametrize("name", TYPICAL | SMALLEST)
def test_derivations_are_the_outputs_with_their_scores(name):
    case = (TYPICAL | SMALLEST)[name]
    structure, tensors, totals = prepare(case)
    found = sr.k_best(structure.graph, jax.jit(structure.scores)(*tensors), 10**6)
    order = np.argsort(-totals)
    np.testing.assert_allclose([d.score for d in found], totals[order], atol=1e-5)
    decoded = [repr(structure.decode(d)) for d in found]
    assert sorted(decoded) == sorted(repr(output) for output, _ in case.outputs)
    assert structure.decode(found[0].counts) == case.outputs[order[0]][0]


@pytest.mark.parametrize("name", TYPICAL)
def test_gradients_are_the_marginals_of_the_parts(name):
    structure, tensors, totals = prepare(TYPICAL[name])
    expected = [np.zeros_like(tensor) for tensor in tensors]
    for share, (_, entries) in zip(
        scipy.special.softmax(totals), TYPICAL[name].outputs, strict=True
    ):
        for tensor, *index in entries:
            expected[tensor][tuple(index)] += share

    @jax.jit
    @jax.vmap
    def there_and_back(tensors, values):
        scores, pull_back = jax.vjp(structure.scores, *tensors)
        return scores, list(pull_back(values)), jax.tree.leaves(structure.parts(values))

    # What no output uses is never read, so it may hold anything.
    spoiled = [np.where(e > 0, tensor, np.nan) for e, tensor in zip(expected, tensors, strict=True)]
    if name == "lattice":
        spoiled = tensors  # Its arcs off every path are edges still.
    batch = [np.stack(pair) for pair in zip(tensors, spoiled, strict=True)]
    scores = np.asarray(there_and_back(batch, np.zeros((2, structure.graph.num_edges), "f"))[0])
    # Called outside jit, the engine shares its compilations between the structures.
    log_z = [sr.log_partition(structure.graph, row) for row in scores]
    marginals = np.array([sr.marginals(structure.graph, row) for row in scores])
    np.testing.assert_allclose(log_z, scipy.special.logsumexp(totals), atol=2e-5)
    twice = [np.stack([tensor, tensor]) for tensor in expected]
    chex.assert_trees_all_close(there_and_back(batch, marginals)[1:], (twice, twice), atol=2e-5)


def test_the_engine_maps_and_differentiates_over_a_structures_tensors():
    chart, tensors, totals = prepare(TYPICAL["list"])
    gradient = jax.grad(lambda tensor: sr.log_partition(chart.graph, chart.scores(tensor)))
    found = jax.jit(jax.vmap(gradient))(np.stack([tensors[0], -tensors[0]]))
    np.testing.assert_allclose(found, scipy.special.softmax([totals, -totals], 1), atol=2e-5)


def test_counts_have_their_closed_forms():
    def catalan(n):
        return math.comb(2 * n, n) // (n + 1)

    n = 20
    assert sr.count(sr.LinearChain(n, 7).graph) == 7**n
    assert sr.count(sr.SpanChart(n).graph) == catalan(n - 1)
    assert sr.count(sr.SpanChart(n, 3).graph) == catalan(n - 1) * 3 ** (2 * n - 1)
    assert sr.count(sr.GrammarChart([("S", "S S"), ("S", "a")], ["a"] * n).graph) == catalan(n - 1)
    assert sr.count(sr.DependencyTrees(n).graph) == math.comb(3 * n - 2, n - 1) // n
    many = sr.DependencyTrees(n, single_root=False)
    assert sr.count(many.graph) == math.comb(3 * n, n) // (2 * n + 1)
    delannoy = sum(math.comb(n, k) * math.comb(9, k) * 2**k for k in range(10))
    assert sr.count(sr.MonotoneAlignment(n, 9).graph) == delannoy
    assert sr.count(sr.Lattice(*[np.repeat(np.arange(n), 3) + i for i in (0, 1)]).graph) == 3**n


def test_shared_transitions_broadcast_over_positions():
    tags, transitions = sr.LinearChain(4, 3), jnp.arange(9.0).reshape(3, 3)
    each = jnp.stack([transitions] * 3)
    chex.assert_trees_all_equal(tags.scores(0, transitions), tags.scores(jnp.zeros((4, 3)), each))


@pytest.mark.parametrize("name", TYPICAL)
def test_an_axis_of_size_one_is_refused(name):
    structure, tensors, _ = prepare(TYPICAL[name])
    for index, tensor in enumerate(tensors):
        for axis in range(tensor.ndim):
            with pytest.raises(InputError, match=f"{list(structure.shapes)[index]} must have"):
                structure.scores(*tensors[:index], tensor.take([0], axis), *tensors[index + 1 :])


def test_max_parts_are_the_best_scores_through_each_part():
    structure, tensors, totals = prepare(TYPICAL["chain"])
    expected = [np.full_like(tensor, -np.inf) for tensor in tensors]
    for total, (_, entries) in zip(totals, TYPICAL["chain"].outputs, strict=True):
        for tensor, *index in entries:
            expected[tensor][*index] = max(expected[tensor][*index], total)
    found = structure.max_parts(sr.max_marginals(structure.graph, structure.scores(*tensors)))
    chex.assert_trees_all_close(list(found), expected, atol=1e-5)


def test_the_diagonal_of_arcs_scores_the_roots_unless_they_are_given():
    trees, arcs = sr.DependencyTrees(3), np.diag([0.0, 5.0, 1.0])
    for roots, root, score in [(None, 1, 5), (np.array([0.0, 0.0, 2.0]), 2, 2)]:
        (best,) = sr.k_best(trees.graph, trees.scores(arcs, roots), 1)
        assert (trees.decode(best).index(-1), best.score) == (root, score)


def test_a_forbidden_kind_of_step():
    edits = sr.MonotoneAlignment(2, 3)
    assert len(sr.k_best(edits.graph, edits.scores(-jnp.inf), 100)) == math.comb(5, 2)


def test_a_sentence_with_no_parse():
    chart = sr.GrammarChart([("S", "a b")], "a unknown")
    scores = chart.scores([0.0])
    assert sr.log_partition(chart.graph, scores) == -np.inf
    with pytest.raises(InputError, match="nothing to decode"):
        chart.decode(sr.viterbi(chart.graph, scores))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sr.LinearChain(0, 2), "length must be 1 or more"),
        (
            lambda: sr.LinearChain(3, 2).scores(np.zeros((2, 3))),
            r"emissions must have shape \(3, 2\)",
        ),
        (lambda: sr.MonotoneAlignment(3, 2).scores(0, np.zeros(3)), "deletions must have shape"),
        (lambda: sr.NBestList(3).parts(np.zeros(2)), "each of 3 edges"),
        (lambda: sr.Lattice([0, 1], [2, 2]), "choose one with start="),
        (lambda: sr.Lattice([0, 1, 2], [1, 2, 1]), "cycle"),
        (lambda: sr.Lattice([-1], [0]), "whole numbers from 0"),
        (
            lambda: sr.GrammarChart([("A", "B"), ("B", "A")], "a"),
            "cycle: (A -> B -> A|B -> A -> B)",
        ),
        (lambda: sr.GrammarChart([("S", "")], "a"), "must not be empty"),
        (lambda: sr.GrammarChart([("S", "a")], "S"), "'S' is also a nonterminal"),
        (lambda: sr.GrammarChart([("S", "a")], "a", start="T"), "start symbol 'T'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
