"""The sum over non-projective trees, by the matrix-tree theorem (Koo et al. 2007).

A *table* of n words holds `[head, dependent]` scores with -inf on the diagonal, and the scores of
attaching to the root in an extra last row.

The determinant of its Laplacian cancels to nothing when a cycle outweighs every tree. So the words
are eliminated as by Grassmann, Taksar and Heyman (1985), with no subtraction: each pivot is the
sum of the arcs that still enter a word, and its dependents inherit its heads. With a single root,
the root's arcs count as infinitely light, and so join no pivot but the last.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from semiring.structures.arrays import finite, first, only, peak, pick, scan
from semiring.structures.rings import Sum
from semiring.structures.shortcuts import least_safe, safe_log, unless_doubted


def log_partition(table: jax.Array, single_root: bool) -> jax.Array:
    """log Z, on plain weights where those are exact."""
    size, least = table.shape[1], np.log(least_safe(table.dtype))
    words, heads = np.arange(size), np.arange(size + 1)
    counted = slice(size if single_root else None)
    scales = finite(Sum().sum(lax.stop_gradient(table[counted])))
    table, scale, last = table - scales[None], scales.sum(), jnp.int32(size)
    if single_root:
        root_scale = peak(table[size], 0, keepdims=False)
        table = jnp.where((heads == size)[:, None], table - root_scale, table)
        scale, last = scale + root_scale, _likely_root(lax.stop_gradient(table))

    def eliminated(step: Any, table: jax.Array, zero: float) -> tuple[jax.Array, jax.Array]:
        """The log of the pivots' product, and what is left of the root's arc to the last word."""

        def visit(state: Any, word: jax.Array) -> Any:
            table, log_z = state
            remains = ((heads < word) | (heads == last) | (heads == size)) & (word != last)
            entering = jnp.where(remains, lax.dynamic_index_in_dim(table, word, 1, False), zero)
            table, pivot = step(table, entering, lax.dynamic_index_in_dim(table, word, 0), log_z)
            return (table, log_z + jnp.where(word == last, 0, pivot)), None

        (table, log_z), _ = scan(visit, (table, jnp.zeros_like(scale)), words[::-1])
        return log_z, pick(table[size], last)

    def in_weights(table: jax.Array, entering: jax.Array, leaving: jax.Array, log_z: Any) -> Any:
        pivot = safe_log(entering[counted].sum())
        # An attempt that has failed stops here, before the root's arcs can overflow.
        inverse = jnp.exp(only(log_z + pivot > least, -pivot))
        return table + (entering * inverse)[:, None] * leaving, pivot

    def in_logs(table: jax.Array, entering: jax.Array, leaving: jax.Array, _: Any) -> Any:
        pivot = Sum().sum(entering[counted])
        return Sum().add(table, (entering - finite(pivot))[:, None] + leaving), pivot

    pivots, rest = eliminated(in_weights, jnp.exp(table), 0)
    log_z = pivots + safe_log(rest) if single_root else pivots
    # Columns sum to one, so no cofactor is large: what underflowed is small beside a large Z.
    trusted = (pivots > least) & (log_z > least)
    exact = functools.partial(eliminated, in_logs, table, -jnp.inf)
    return scale + unless_doubted(trusted, log_z, lambda: jnp.add(*exact()))


def _likely_root(table: jax.Array) -> jax.Array:
    """The best root among words that reach all others. While it remains, no pivot is zero."""
    size = table.shape[1]
    reaches = (table[:size] != -jnp.inf) | np.eye(size, dtype=bool)
    for _ in range(math.ceil(math.log2(size))):
        reaches = reaches.astype(table.dtype) @ reaches.astype(table.dtype) > 0
    scores = only(reaches.all(1), table[size])
    return first(scores == scores.max()) % size
