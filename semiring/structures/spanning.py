"""The distribution over non-projective trees, which no recursion over spans can give.

The functions here work on the tables of `matrix_tree`. A tree is each word's head, or -1.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from semiring.core.pytrees import register_fields
from semiring.core.staging import varying_alike
from semiring.structures import matrix_tree
from semiring.structures.arrays import (
    draw,
    finite,
    first,
    lookup,
    not_negative,
    only,
    peak,
    pick,
    positions,
    scan,
    within,
)
from semiring.structures.dense import DenseDistribution
from semiring.structures.distribution import Tensors

_REDRAWS_PER_WORD = 8  # About as much work as one pass for the marginals.


@register_fields
@dataclasses.dataclass(frozen=True, eq=False)
class SpanningTrees(DenseDistribution):
    """The `Distribution` of `DependencyTrees(projective=False)`."""

    single_root: bool = dataclasses.field(metadata={"static": True})

    def marginals(self) -> Any:
        """These are differences, so rounding could leave one just below zero."""
        return jax.tree.map(not_negative, super().marginals())

    def _log_partition(self) -> jax.Array:
        return matrix_tree.log_partition(self._table, self.single_root)

    def _best(self) -> tuple[jax.Array, jax.Array]:
        return _best_tree(self._table, self.single_root)

    def _drawn(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _random_tree(key, self._table, self.single_root)

    def _ranked(self, k: int) -> tuple[jax.Array, jax.Array]:
        return _best_trees(self._table, self.single_root, k)

    def _max_marginals(self) -> Tensors:
        """One search for each arc. The best tree's score is then summed anew, for its gradient."""
        table = self._table
        size, fixed = table.shape[1], lax.stop_gradient(table)

        def through(word: jax.Array, head: jax.Array) -> jax.Array:
            tree, score = _best_tree(_with_arc(fixed, head, word), self.single_root)
            return only(score != -jnp.inf, _tree_score(table, tree))

        heads = jnp.arange(size + 1)
        best = lax.map(lambda word: jax.vmap(through, (None, 0))(word, heads), heads[:size]).T
        (length,) = self.given
        return within(best[:size], length, length, fill=-jnp.inf), within(
            best[size], length, fill=-jnp.inf
        )

    def _found(self, events: jax.Array, totals: jax.Array) -> jax.Array:
        events = jnp.where(positions(events, events.ndim - 1) < self.given[0], events, -1)
        return super()._found(events, totals)

    @property
    def _table(self) -> jax.Array:
        """Each word of the padding has one head, the first word, so it changes no sum."""
        (arcs, roots), length = self.tensors, jnp.maximum(self.given[0], 1)
        head, word = positions(arcs, 0), positions(arcs, 1)
        allowed = jnp.where(word < length, (head < length) & (head != word), head == 0)
        arcs = only(allowed, within(arcs, length, length))
        return jnp.concatenate([arcs, within(roots, length, fill=-jnp.inf)[None]])


def ancestors(heads: jax.Array) -> jax.Array:
    """Where following the heads for long enough leads: to -1, or into a cycle."""
    for _ in range(math.ceil(math.log2(len(heads))) + 1):
        heads = jnp.where(heads < 0, -1, lookup(heads, heads))
    return heads


def _on_cycles(heads: jax.Array) -> jax.Array:
    return (ancestors(heads)[:, None] == positions(heads)[None]).any(0)


def _tree_score(table: jax.Array, heads: jax.Array) -> jax.Array:
    return pick(table, heads % len(table)).sum()


def _with_arc(table: jax.Array, row: jax.Array, word: jax.Array) -> jax.Array:
    """Forbids a word's other heads."""
    return only((positions(table, 1) != word) | (positions(table, 0) == row), table)


def _best_tree(table: jax.Array, single_root: bool) -> tuple[jax.Array, jax.Array]:
    """Chu and Liu's (1965) and Edmonds's (1967) algorithm, contracting all cycles at once.

    Each group of words takes its best arc from outside, the lowest head and word on a tie. For a
    single root, it takes an arc from the root only if it has no other.
    """
    size = table.shape[1]
    words = jnp.arange(size, dtype=jnp.int32)

    def best_of_group(together: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        offers = jnp.where(together, values[:, None], -jnp.inf)
        return offers.max(0), first(together & (offers == offers.max(0)[None]))

    def contract(state: Any) -> Any:
        level, _, scores, groups, history = state
        together = groups[:, None] == groups[None]
        arcs = only(~together, scores[:size])
        # The root's lesser arcs go now, as subtracting a huge penalty would make them equal.
        roots = only(best_of_group(together, scores[size])[1] == words, scores[size])
        best = arcs.max(0)
        to_root = best_of_group(together, best)[0] == -jnp.inf if single_root else roots >= best
        heads = jnp.where(to_root, -1, first(arcs == best[None]))
        gains, entries = best_of_group(together, jnp.where(to_root, roots, best))
        # A group goes by its lowest word. Each word points to the group that enters its own.
        sources = lookup(heads, entries)
        parents = jnp.where((sources < 0) | ~(gains > -jnp.inf), -1, lookup(groups, sources))
        merges, lowest = lookup(_on_cycles(parents), groups), groups
        for _ in range(math.ceil(math.log2(size))):
            lowest, parents = jnp.minimum(lowest, lookup(lowest, parents)), lookup(parents, parents)
        record = jnp.stack([groups, entries, heads])[None]
        history = jnp.where(positions(history) == level, record, history)
        scores = jnp.concatenate([arcs, roots[None]]) - finite(gains)[None]
        return level + 1, merges.any(), scores, jnp.where(merges, lowest, groups), history

    def expand(state: Any) -> Any:
        level, tree = state
        groups, entries, heads = pick(history, level - 1)
        is_entered = ((groups[:, None] == groups[None]) & (tree != size)[:, None]).any(0)
        return level - 1, jnp.where(~is_entered & (entries == words), heads, tree)

    start = 0, True, table, words, jnp.zeros((size, 3, size), jnp.int32)
    start = varying_alike(jax.tree.map(jnp.asarray, start))
    levels, *_, history = lax.while_loop(lambda state: state[1], contract, start)
    unset = jnp.full_like(history[0, 0], size)
    tree = lax.while_loop(lambda state: state[0] > 0, expand, (levels, unset))[1]
    is_tree = (ancestors(tree) == -1).all() & ((tree == -1).sum() == 1 if single_root else True)
    return tree, only(is_tree, _tree_score(table, tree))


def _best_trees(table: jax.Array, single_root: bool, k: int) -> tuple[jax.Array, jax.Array]:
    """Lawler's (1972) method: the rest of a set is split by the first word to leave its best."""
    size = table.shape[1]

    def narrowed(table: jax.Array, tree: jax.Array, word: jax.Array) -> jax.Array:
        is_used, words = positions(table, 0) == (tree % len(table))[None], positions(table, 1)
        return only((words > word) | (is_used == (words < word)), table)

    def step(state: Any, rank: jax.Array) -> Any:
        (table, tree, score), pools = state
        rivals = jax.vmap(lambda word: _best_tree(narrowed(table, tree, word), single_root))
        found = table, tree, *rivals(jnp.arange(size))
        tables, ranked, trees, scores = (
            lax.dynamic_update_index_in_dim(pool, new, rank, 0)
            for pool, new in zip(pools, found, strict=True)
        )
        best = scores.max()
        parent, word = jnp.divmod(first(scores.ravel() == best), size)
        table = narrowed(pick(tables, parent), pick(ranked, parent), word)
        scores = only((positions(scores, 0) != parent) | (positions(scores, 1) != word), scores)
        following = table, pick(pick(trees, parent), word), jnp.minimum(best, score)
        return (following, (tables, ranked, trees, scores)), (tree, score)

    # For each rank: its set, its tree, and the best tree and score of each subset.
    pools = (
        jnp.zeros((k, *table.shape), table.dtype),
        jnp.zeros((k, size), jnp.int32),
        jnp.zeros((k, size, size), jnp.int32),
        jnp.full((k, size), -jnp.inf, table.dtype),
    )
    return scan(step, ((table, *_best_tree(table, single_root)), pools), jnp.arange(k))[1]


def _random_tree(key: jax.Array, table: jax.Array, single_root: bool) -> tuple[jax.Array, Any]:
    """An exact sample, and log Z.

    Drawing each word's head alone, and drawing again on every cycle, gives an exact sample whose
    law does not depend on how long that took (Wilson 1996). A heavy cycle could take for ever, so
    the attempts are limited, and before each, one more arc is drawn from its exact marginal
    (Colbourn et al. 1996). A single root's arc comes first.
    """
    size, whole, start = table.shape[1], table, -int(single_root)

    def attempt(state: _Attempt) -> _Attempt:
        table, word = state.table, state.word
        arc_key, heads_key = jax.random.split(jax.random.fold_in(key, state.number))
        log_z, marginals = jax.value_and_grad(matrix_tree.log_partition)(table, single_root)
        is_root, words = positions(table, 0) == size, positions(table, 1)
        options = jnp.where(jnp.where(word < 0, is_root, words == word), marginals, 0)
        row, column = jnp.divmod(draw(arc_key, options.ravel()), size)
        table = only((word >= 0) | ~is_root | (words == column), _with_arc(table, row, column))
        heads = _without_cycles(heads_key, table)
        is_tree = (ancestors(heads) == -1).all() & (_tree_score(table, heads) > -jnp.inf)
        # Rounding can give an impossible arc a tiny marginal. If one was drawn, start again.
        is_stuck = ~(log_z > -jnp.inf)
        log_z = jnp.where(word == start, log_z, state.log_z)
        word, table = jnp.where(is_stuck, start, word + 1), jnp.where(is_stuck, whole, table)
        goes_on = (is_stuck | ~is_tree) & (log_z > -jnp.inf)
        return _Attempt(goes_on, state.number + 1, word, table, heads, log_z)

    state = _Attempt(True, 0, start, table, jnp.zeros(size, jnp.int32), table[0, 0])
    state = varying_alike(jax.tree.map(jnp.asarray, state))
    state = lax.while_loop(lambda state: state.goes_on, attempt, state)
    return state.heads, state.log_z


class _Attempt(NamedTuple):
    """`table` has the arcs drawn so far. The head of `word` is next, or the root if it is -1."""

    goes_on: Any
    number: Any
    word: Any
    table: jax.Array
    heads: jax.Array
    log_z: jax.Array


def _without_cycles(key: jax.Array, table: jax.Array) -> jax.Array:
    """Draws heads, and draws those on cycles again, for a limited number of rounds."""
    size, weights = table.shape[1], jnp.exp(table - peak(table, 0))

    def redraw(state: Any) -> Any:
        rounds, pending, heads = state
        rows = draw(jax.random.fold_in(key, rounds), weights)
        heads = jnp.where(pending, jnp.where(rows == size, -1, rows), heads)
        return rounds + 1, _on_cycles(heads), heads

    def goes_on(state: Any) -> jax.Array:
        return state[1].any() & (state[0] < _REDRAWS_PER_WORD * size)

    start = jnp.int32(0), jnp.ones(size, bool), jnp.zeros(size, jnp.int32)
    return lax.while_loop(goes_on, redraw, varying_alike((start, table))[0])[2]
