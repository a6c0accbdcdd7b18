import pickle

import chex
import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import semiring as sr
from semiring.core import schedule
from tests.semiring.enumeration import random_case, totals, use_counts


@pytest.mark.parametrize(
    ("heads", "tails", "options", "message"),
    [
        ([0], [[0]], {}, "cycle .*: 0 -> 0"),
        ([0, 1, 2, 2], [[1], [0], [0], []], {}, "cycle .*: 1 -> 0 -> 1"),
        ([0, 1, 2, 3], [[], [3, 0], [1], [2]], {"root": 0}, "2 -> 3 -> 1 -> 2"),
        ([0, -1], [[], [0]], {}, "edge 1 has head -1"),
        ([0, 1], [[], [0, -2]], {}, "edge 1 has tail -2"),
        ([0, 1], [[], [7]], {"num_nodes": 2}, "edge 1 has tail 7"),
        ([0, 2**40], [[], [0]], {}, "edge 1 has head 1099511627776"),
        ([0, 2 * 10**9], [[], [0]], {}, "no edge leads into node 1, 2"),
        ([1], [[0]], {}, "node 0.*start node needs an edge with no tails.*allow_dead=True"),
        ([0, 1, 2], [[], [0], [0]], {}, "nodes 1, 2 are no edge's tail.*root="),
        ([0], [[]], {"root": 3}, "root 3 is not a node"),
        ([0], [[]], {"root": [0]}, "one node id"),
        ([0, 1], [[]], {}, "2 heads but 1 lists"),
        ([0.5], [[]], {}, "integer node ids"),
        ([0, 1], [[], ["a"]], {}, "integer node ids"),
        ([0, 1], [-1, 0], {}, "a list of node ids for each edge"),
        ([], [], {}, "needs an edge"),
    ],
)
def test_validation_names_the_fault(heads, tails, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.Hypergraph.from_edges(heads, tails, **options)


def test_padded_arrays_and_lists_give_the_same_graph():
    tails = np.array([[-1, -1, -1], [-1, 0, -1], [1, -1, 0]])
    from_array = sr.Hypergraph.from_edges(np.arange(3, dtype=np.uint8), tails)
    chex.assert_trees_all_equal(from_array, sr.Hypergraph.from_edges(range(3), [(), (0,), (1, 0)]))
    assert from_array.root == 2


def test_a_graph_is_immutable_and_independent_of_its_input():
    heads, tails = np.array([0, 1], np.int32), np.array([[-1], [0]], np.int32)
    graph = sr.Hypergraph.from_edges(heads, tails)
    heads[:], tails[:] = 0, 0
    assert (graph.heads.tolist(), graph.tails.tolist()) == ([0, 1], [[-1], [0]])
    for each in (graph, graph.padded(), sr.union([graph])):
        with pytest.raises(ValueError, match="read-only"):
            each.heads[0] = 1
    with pytest.raises(AttributeError):
        graph.root = 0


def test_a_graph_survives_jit_and_pickling():
    case = random_case(0)
    graph = sr.Hypergraph.from_edges(*case[:3])
    wanted = scipy.special.logsumexp(totals(use_counts(*case[:3]), case.scores))
    for copy in (jax.jit(lambda g: g)(graph), pickle.loads(pickle.dumps(graph))):
        assert sr.count(copy) == sr.count(graph)
        assert sr.log_partition(copy, case.scores) == pytest.approx(wanted, abs=1e-4)


def test_a_graph_first_used_inside_jit_holds_no_tracer():
    graph = sr.Hypergraph.from_edges([0, 0], [[], []])
    with jax.checking_leaks():
        traced = jax.jit(lambda scores: sr.log_partition(graph, scores))(np.zeros(2))
    assert traced == sr.log_partition(graph, np.zeros(2)) == pytest.approx(np.log(2))


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("coarse", [False, True])
def test_schedules_count_derivations_like_the_graph(wide, coarse):
    """Runs each layout, an accelerator's too, in plain Python on many and long edges."""
    rng = np.random.default_rng(0)
    heads = np.append(np.arange(30), rng.integers(30, size=600) ** 2 // 30)
    arities = np.minimum(heads, rng.choice([0, 1, 1, 2, 3, 11], len(heads)))
    tails = [rng.integers(min(h, 4) or 1, size=n) for h, n in zip(heads, arities, strict=True)]
    graph = sr.Hypergraph.from_edges(heads, tails, root=29)
    (layout,) = schedule.build([graph.host], coarse=coarse, wide=wide)
    table = np.array([1] * schedule.ZERO_ROW + [0], object)
    for edges, tile in zip(layout.edges, layout.tails, strict=True):
        sums = (table[tile].prod(axis=0) * (edges != schedule.ZERO_EDGE)).sum(axis=0)
        table = np.append(table, sums)
    assert table[layout.node_rows[29]] == sr.count(graph) > 10**5
    slots = layout.edges.reshape(-1)[layout.edge_slots]
    np.testing.assert_array_equal(slots, schedule.FIRST_EDGE + np.arange(graph.num_edges))


def test_pad_takes_arrays_semirings_and_sparse_matrices():
    graph = sr.Hypergraph.from_edges([0, 0], [[], []]).padded()
    assert graph.padded() is graph
    assert graph.pad([1.0, 2.0], fill=-1).tolist() == [1, 2] + [-1] * 62
    assert graph.pad(sr.Log(np.ones((2, 3)))).value.shape == (64, 3)
    assert graph.pad(scipy.sparse.eye_array(2)).toarray().tolist() == np.eye(64, 2).tolist()
    assert jax.grad(lambda x: graph.pad(x).sum())(np.zeros(2)).tolist() == [1, 1]
    with pytest.raises(sr.InputError, match="one value per edge"):
        graph.pad(np.zeros(3))


def test_pad_checks_the_length_of_a_traced_graphs_values():
    graphs = [sr.Hypergraph.from_edges([0] * n, [[]] * n).padded() for n in (3, 4)]
    total = jax.jit(jax.value_and_grad(lambda values, graph: graph.pad(values).sum()))
    assert total(np.ones(3), graphs[0])[0] == 3
    for values, graph in [
        (np.ones(3), graphs[1]),
        (np.ones(4), graphs[0]),
        (np.ones(65), graphs[0]),
    ]:
        with pytest.raises(Exception, match="pad needs one value per edge"):
            jax.block_until_ready(total(values, graph))
    with pytest.raises(Exception, match="4 in all, not shape"):
        jax.block_until_ready(jax.vmap(sr.Hypergraph.pad)(sr.stack(graphs), np.ones((2, 3), int)))


def test_padded_stacks_agree_in_shape_however_they_were_made():
    small, large = (sr.Hypergraph.from_edges([0] * n, [[]] * n) for n in (3, 5))
    assert sr.stack([small, large]).num_edges == 5
    batches = sr.stack([small, large]).padded(), sr.stack([small.padded(), small.padded()])
    chex.assert_trees_all_equal_shapes(*batches)
    assert batches[0].pad([np.ones(3), np.ones(5)]).sum(axis=1).tolist() == [3, 5]
    with pytest.raises(sr.InputError, match="2 graphs"):
        batches[0].pad([np.ones(3)])


@pytest.mark.parametrize("join", [sr.stack, sr.union])
def test_joining_refuses_what_is_not_graphs(join):
    graph = sr.Hypergraph.from_edges([0], [[]])
    for graphs, message in [
        ([], "at least one"),
        ([graph, 3], "item 1"),
        ([sr.stack([graph])], ""),
    ]:
        with pytest.raises(sr.InputError, match=message or "is a stack"):
            join(graphs)


def test_a_union_of_padded_graphs_keeps_their_numbering():
    graph = sr.Hypergraph.from_edges([0, 0, 1], [[], [], [0, 0]])
    joined = sr.union([graph.padded(), graph])
    assert (joined.root.tolist(), joined.edge_offsets.tolist()) == ([1, 65], [0, 64, 67])
    assert sr.count(joined) == sr.count(joined.padded()) == [4, 4]
