"""The recursions that a practised JAX user writes by hand, as rivals for the distributions.

Each gives log Z for one padded example. They need not survive -inf or scores that lie far apart.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp

_NEVER = -1e30  # With -inf, the gradient of `logsumexp` would be NaN.


def _dot(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _log_dot(values: Array, weights: Array) -> Array:
    top = lax.stop_gradient(values.max())
    return jnp.log(_dot(jnp.exp(values - top), weights)) + top


def _chain(move: Any, emissions: Array, length: Array) -> Array:
    def step(alpha: Array, row: Any) -> tuple[Array, None]:
        return jnp.where(row[0] < length, move(alpha) + row[1], alpha), None

    rows = jnp.arange(1, len(emissions)), emissions[1:]
    return logsumexp(lax.scan(step, emissions[0], rows)[0])


def chain_in_logs(emissions: Array, transitions: Array, length: Array) -> Array:
    return _chain(lambda alpha: logsumexp(alpha[:, None] + transitions, 0), emissions, length)


def chain_by_products(emissions: Array, transitions: Array, length: Array) -> Array:
    weights = jnp.exp(transitions)
    return _chain(lambda alpha: _log_dot(alpha, weights), emissions, length)


def chain_scaled(emissions: Array, transitions: Array, length: Array) -> Array:
    """The forward algorithm on probabilities, normalised at each step (Rabiner 1989)."""
    weights, tops = jnp.exp(transitions), lax.stop_gradient(emissions.max(1))

    def step(prior: Array, likelihoods: Array) -> tuple[Array, Array]:
        joint = prior * likelihoods
        return _dot(joint / joint.sum(), weights), joint.sum()

    sums = lax.scan(step, jnp.ones(len(weights)), jnp.exp(emissions - tops[:, None]))[1]
    return jnp.where(jnp.arange(len(sums)) < length, jnp.log(sums) + tops, 0).sum()


def _segments(move: Any, segments: Array, length: Array) -> Array:
    size, widths, _ = segments.shape
    by_last = jnp.stack([jnp.roll(segments[:, width], width, 0) for width in range(widths)], 1)

    def step(window: Array, row: Array) -> tuple[Array, Array]:
        ending = logsumexp(window + row, 0)
        return jnp.concatenate([move(ending)[None], window[:-1]]), ending

    start = jnp.full_like(segments[0], _NEVER).at[0].set(0)
    return logsumexp(lax.scan(step, start, by_last, size)[1][length - 1])


def segments_in_logs(segments: Array, transitions: Array, length: Array) -> Array:
    return _segments(lambda alpha: logsumexp(alpha[:, None] + transitions, 0), segments, length)


def segments_by_products(segments: Array, transitions: Array, length: Array) -> Array:
    weights = jnp.exp(transitions)
    return _segments(lambda alpha: _log_dot(alpha, weights), segments, length)


def transducer(blanks: Array, labels: Array, length: Array, label_length: Array) -> Array:
    """A scan over the antidiagonals."""
    frames, columns = blanks.shape

    def skew(table: Array) -> Array:
        padded = jnp.pad(table.T, ((0, 0), (0, columns)), constant_values=_NEVER)
        return padded.ravel()[: -table.shape[1]].reshape(table.shape[1], -1).T

    def step(alpha: Array, row: Any) -> tuple[Array, Array]:
        stay = alpha + row[0]
        return jnp.concatenate([stay[:1], jnp.logaddexp(stay[1:], alpha[:-1] + row[1])]), stay

    start = jnp.full(columns, _NEVER).at[0].set(0)
    ends = lax.scan(step, start, (skew(blanks), skew(labels)), frames + columns - 1)[1]
    return ends[length - 1 + label_length, label_length]


def pcfg(roots: Array, rules: Array, emissions: Array, length: Array) -> Array:
    """Unrolled over the widths, with a matrix product for each block of rules."""
    size, count = len(emissions), len(roots)
    kinds = slice(count), slice(count, None)
    both, ends_in_word, starts_with_word, words = (
        jnp.exp(rules[:, left, right]).reshape(count, -1).T for left in kinds for right in kinds
    )
    tops = lax.stop_gradient(emissions.max(1))
    chart, scales = [jnp.exp(emissions - tops[:, None])], [tops]
    for width in range(1, size):
        spans, cuts = size - width, range(width)
        levels = jnp.stack([scales[s][:spans] + scales[width - 1 - s][s + 1 :] for s in cuts])
        level = levels.max(0)
        lefts = [chart[s][:spans] * jnp.exp(levels[s] - level)[:, None] for s in cuts]
        rights = [chart[width - 1 - s][s + 1 :] for s in cuts]
        blocks = [(slice(1), starts_with_word), (slice(-1, None), ends_in_word)]
        blocks = (
            [(slice(1), words)] if width == 1 else blocks + [(slice(1, -1), both)] * (width > 2)
        )
        sums: Any = 0
        for splits, weights in blocks:
            children = jnp.stack(lefts[splits]), jnp.stack(rights[splits])
            pairs = jnp.einsum("sil,sir->ilr", *children, precision="highest")
            sums += _dot(pairs.reshape(spans, -1), weights)
        top = lax.stop_gradient(sums.max(1))
        chart.append(sums / top[:, None])
        scales.append(level + jnp.log(top))
    wholes = jnp.stack([jnp.log(chart[w][0]) + scales[w][0] for w in range(1, size)])
    return logsumexp(wholes[length - 2] + roots)


def _right_parts(by_end: Array, width: Array, extra: int = 0) -> Array:
    """From `[size - 1 - width, last]` to `[split, first]`, for the spans of one width."""
    return jnp.roll(by_end, jnp.stack([width + extra, -width]), (0, 1))


def cky(spans: Array, length: Array) -> Array:
    """A scan over the widths, with the chart kept by first and by last word."""
    size, labels = len(spans), logsumexp(spans, 2)
    words, never = np.arange(size), jnp.full((size, size), _NEVER)

    def step(charts: Any, row: Any) -> tuple[Any, Array]:
        (by_start, by_end), (width, scores) = charts, row
        new = logsumexp(by_start + _right_parts(by_end, width), 0) + scores
        by_end = by_end.at[size - 1 - width].set(jnp.roll(new, width))
        return (by_start.at[width].set(new), by_end), new[0]

    by_width = labels[words[None], (words[None] + words[:, None]) % size]
    start = never.at[0].set(by_width[0]), never.at[-1].set(by_width[0])
    wholes = lax.scan(step, start, (words[1:], by_width[1:]))[1]
    return jnp.append(by_width[0, 0], wholes)[length - 1]


def eisner(arcs: Array, length: Array) -> Array:
    """Projective trees with one root, laid out as in `cky`. Root scores are on the diagonal."""
    size = len(arcs)
    words, never = np.arange(size), jnp.full((size, size), _NEVER)

    def step(charts: Any, row: Any) -> tuple[Any, None]:
        (right, left, open_right, right_end, left_end, open_end), (width, down, up) = charts, row
        last = size - 1 - width
        facing = logsumexp(right + _right_parts(left_end, width), 0)
        open_right = open_right.at[width - 1].set(facing + down)
        open_end = open_end.at[last].set(jnp.roll(facing + up, width))
        to_right = logsumexp(open_right + _right_parts(right_end, width), 0)
        to_left = logsumexp(left + _right_parts(open_end, width, 1), 0)
        right_end = right_end.at[last].set(jnp.roll(to_right, width))
        left_end = left_end.at[last].set(jnp.roll(to_left, width))
        right, left = right.at[width].set(to_right), left.at[width].set(to_left)
        return (right, left, open_right, right_end, left_end, open_end), None

    at = words[None], (words[None] + words[1:, None]) % size
    start = (*[never.at[0].set(0)] * 2, never, *[never.at[-1].set(0)] * 2, never)
    right, left, *_ = lax.scan(step, start, (words[1:], arcs[at], arcs.T[at]))[0]
    totals = left[:, 0] + arcs.diagonal() + right[length - 1 - words, words]
    return logsumexp(jnp.where(words < length, totals, _NEVER))


def matrix_tree(arcs: Array, length: Array) -> Array:
    """Non-projective trees with one root, by the determinant of Koo et al. (2007)."""
    is_word, tops = jnp.arange(len(arcs)) < length, lax.stop_gradient(arcs.max(0))
    weights = jnp.where(is_word[:, None] & is_word[None], jnp.exp(arcs - tops[None]), 0)
    laplacian = jnp.diag(weights.sum(0) + ~is_word) - weights
    with jax.default_matmul_precision("highest"):
        return jnp.linalg.slogdet(laplacian.at[0].set(weights.diagonal()))[1] + tops @ is_word
