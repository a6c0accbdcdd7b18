"""Softmaxes over the vocabulary, which are most of the arithmetic and would be most of the memory.

Rows that are not padding are packed to the front and worked through in chunks. The loop stops at
the last real row, so padding costs nothing while shapes stay fixed. Such a loop cannot be
differentiated automatically, hence the rules written here, which support reverse mode only.
Kernels have shape (vocabulary, width), so that one word's weights are contiguous.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.nn.layers import Compute

_ROW_TILE = 64


def logits(x: Array, kernel: Array, bias: Array, compute: Compute) -> Array:
    """(rows, width) to (rows, vocabulary)."""
    return compute.einsum("nd,vd->nv", x, kernel) + bias[None]


def over_real_rows(
    body: Callable[[Any, Array], Any], carry: Any, real: Array, at_once: float
) -> Any:
    """Folds `body(carry, rows)` over chunks of about `at_once` indices at which `real` holds.

    The last chunk is filled with an index past the end, which reads zeros and writes nowhere.
    """
    total = len(real)
    size = min(total, _ROW_TILE * math.ceil(at_once / _ROW_TILE))
    chunks = math.ceil(total / size)
    (rows,) = jnp.nonzero(real, size=chunks * size, fill_value=total)
    if chunks == 1:
        return body(carry, rows)
    rows = rows.reshape(chunks, size)
    return jax.lax.fori_loop(0, -(-real.sum() // size), lambda i, c: body(c, rows[i]), carry)


def _rows_at_once(kernel: Array, compute: Compute) -> float:
    # With fewer rows than the kernel has columns, rereading the kernel would outweigh the chunk.
    return max(compute.chunk_elements / kernel.shape[0], kernel.shape[1])


def _take(array: Array, rows: Array, fill: float = 0) -> Array:
    return array.at[rows].get(mode="fill", fill_value=fill)


def _normaliser_gradients(
    x: Array,
    kernel: Array,
    bias: Array,
    real: Array,
    cotangents: Array,
    known: Array | None,
    compute: Compute,
) -> tuple[Array, tuple[Array, Array, Array]]:
    """The rows' log normalisers, unless `known`, and the gradients of their weighted sum.

    Logits lie words by rows and all scaling is done on the narrow side, which keeps every product
    in the layout that XLA's CPU kernels run fastest, and the passes over the logits few.
    """
    transposed = jax.lax.optimization_barrier(kernel.T.astype(compute.dtype))

    def add_chunk(carry: Any, rows: Array) -> Any:
        normalisers, (for_x, for_kernel, for_bias) = carry
        inputs, scale = _take(x, rows), _take(cotangents, rows)
        scores = compute.einsum("vd,nd->vn", kernel, inputs) + bias[:, None]
        shift = scores.max(axis=0) if known is None else _take(known, rows, jnp.inf)
        weights = jnp.exp(scores - shift[None])
        if known is None:
            totals = weights.sum(axis=0)
            normalisers = normalisers.at[rows].set(shift + jnp.log(totals), mode="drop")
            scale /= totals
        expected = compute.einsum("dv,vn->dn", transposed, weights)
        return normalisers, (
            for_x.at[rows].set((expected * scale[None]).T, mode="drop"),
            for_kernel + compute.einsum("vn,nd->vd", weights, inputs * scale[:, None]),
            for_bias + compute.einsum("vn,n->v", weights, scale),
        )

    start = jnp.zeros(len(x)), jax.tree.map(jnp.zeros_like, (x, kernel, bias))
    return over_real_rows(add_chunk, start, real, _rows_at_once(kernel, compute))


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _summed_normalisers(
    x: Array, kernel: Array, bias: Array, real: Array, compute: Compute
) -> Array:
    return _sum_forward(x, kernel, bias, real, compute)[0]


def _sum_forward(x: Array, kernel: Array, bias: Array, real: Array, compute: Compute) -> Any:
    # The result is a scalar, so its gradient can be taken while the logits are at hand.
    ones = jnp.ones(len(x))
    normalisers, gradients = _normaliser_gradients(x, kernel, bias, real, ones, None, compute)
    return normalisers.sum(), gradients


def _sum_backward(compute: Compute, gradients: Any, cotangent: Array) -> Any:
    return *(cotangent * gradient for gradient in gradients), None


_summed_normalisers.defvjp(_sum_forward, _sum_backward)


def cross_entropy(
    x: Array, kernel: Array, bias: Array, labels: Array, real: Array, compute: Compute
) -> Array:
    """The sum over real rows of -log softmax(x kernelᵀ + bias)[label]."""
    chosen = _label_logits(x, kernel, bias, labels[:, None], compute)[:, 0]
    return _summed_normalisers(x, kernel, bias, real, compute) - jnp.where(real, chosen, 0).sum()


def label_scores(
    x: Array, kernel: Array, bias: Array, labels: Array, real: Array, compute: Compute
) -> Array:
    """log softmax(x kernelᵀ + bias)[label] for labels (rows, several), and 0 on padding."""
    normalisers = _normalise_and_pool(x[None], kernel, bias, real[None], compute, False)[0][0]
    chosen = _label_logits(x, kernel, bias, labels, compute)
    return jnp.where(real[:, None], chosen - normalisers[:, None], 0)


def _label_logits(x: Array, kernel: Array, bias: Array, labels: Array, compute: Compute) -> Array:
    return compute.einsum("nd,nld->nl", x, kernel[labels]) + bias[labels]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _normalise_and_pool(
    x: Array, kernel: Array, bias: Array, real: Array, compute: Compute, pools: bool
) -> tuple[Array, Array]:
    batch, length = real.shape
    inputs = x.reshape(batch * length, -1)

    def add_chunk(carry: Any, rows: Array) -> Any:
        normalisers, pooled = carry
        scores = logits(_take(inputs, rows), kernel, bias, compute)
        peak = scores.max(axis=1, keepdims=True)
        weights = jnp.exp(scores - peak)
        totals = weights.sum(axis=1, keepdims=True)
        if pools and compute.accelerated:  # A scatter is slow there, and adds in no set order.
            owned = jnp.arange(batch)[:, None] == (rows // length)[None]
            pooled += compute.einsum("bn,nv->bv", owned, weights * (1 / totals))
        elif pools:
            pooled = pooled.at[rows // length].add(weights * (1 / totals), mode="drop")
        return normalisers.at[rows].set((peak + jnp.log(totals))[:, 0], mode="drop"), pooled

    start = jnp.zeros(batch * length), jnp.zeros((batch, len(bias)))
    at_once = _rows_at_once(kernel, compute)
    normalisers, pooled = over_real_rows(add_chunk, start, real.ravel(), at_once)
    return normalisers.reshape(batch, length), pooled


def _pool_forward(
    x: Array, kernel: Array, bias: Array, real: Array, compute: Compute, pools: bool
) -> Any:
    normalisers, pooled = _normalise_and_pool(x, kernel, bias, real, compute, pools)
    return (normalisers, pooled), (x, kernel, bias, real, normalisers)


def _pool_backward(
    compute: Compute, pools: bool, saved: Any, cotangents: tuple[Array, Array]
) -> Any:
    x, kernel, bias, real, normalisers = saved
    _, (for_x, *for_weights) = _normaliser_gradients(
        x.reshape(real.size, -1),
        kernel,
        bias,
        real.ravel(),
        cotangents[0].ravel(),
        normalisers.ravel(),
        compute,
    )
    return for_x.reshape(x.shape), *for_weights, None


_normalise_and_pool.defvjp(_pool_forward, _pool_backward)


def normalise_and_pool(
    x: Array, kernel: Array, bias: Array, real: Array, compute: Compute
) -> tuple[Array, Array]:
    """One softmax for each real position of `x`, of shape (batch, length, width).

    Returns:
        The log normalisers (batch, length), which are 0 on padding and differentiable, and each
        sentence's sum of distributions (batch, vocabulary), which carries no gradient.
    """
    normalisers, pooled = _normalise_and_pool(x, kernel, bias, real, compute, True)
    return normalisers, jax.lax.stop_gradient(pooled)
