"""The semirings that a dense recursion runs in, as operations on whole arrays of log weights.

A structure writes its recursion once. In `Sum` that gives log Z. In the others each sum keeps a
back-pointer, which its derivative follows, so the gradient of the total counts the parts of one
output: the best, a sample, or each of the k best.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from semiring.core.semirings import KBest
from semiring.structures.arrays import draw, finite, first, only, pick, scan

Step = Callable[["Ring", Any, Any], tuple[Any, Any]]


class Ring(abc.ABC):
    """Values have the recursion's axes first. A ring may add its own last. Zero is -inf."""

    @abc.abstractmethod
    def sum(self, values: jax.Array, axis: int = 0) -> jax.Array:
        """Joins the alternatives along an axis, counted from the first."""

    def add(self, *values: jax.Array) -> jax.Array:
        """Joins alternatives, entry by entry."""
        return self.sum(jnp.stack(values))

    def times(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """Joins two parts of an output."""
        return left + right

    def lift(self, scores: jax.Array) -> jax.Array:
        """Scores as values."""
        return scores

    def scale(self, values: jax.Array, scores: jax.Array) -> jax.Array:
        """`times(values, lift(scores))`."""
        return values + scores

    def start(self, like: jax.Array, *shape: int) -> jax.Array:
        """Values that are one at index 0 of the first axis, and zero after it."""
        return self.lift(only(jnp.arange(shape[0]) == 0, jnp.zeros_like(like, shape=shape)))

    def scan(self, step: Step, state: Any, inputs: Any) -> Any:
        """`lax.scan`, where `step(ring, state, inputs)` must use the ring that it is given."""
        return scan(functools.partial(step, self), state, inputs)


class Sum(Ring):
    """The sum over all outputs. Dead alternatives have a derivative of zero, of every order."""

    def sum(self, values: jax.Array, axis: int = 0) -> jax.Array:
        return values.squeeze(axis) if values.shape[axis] == 1 else _log_sum(values, axis)[0]

    def add(self, *values: jax.Array) -> jax.Array:
        return functools.reduce(_log_add, values)


class LeanSum(Sum):
    """`Sum` for steps with many terms, which its gradient computes again instead of storing."""

    def scan(self, step: Step, state: Any, inputs: Any) -> Any:
        return scan(jax.checkpoint(functools.partial(step, self), prevent_cse=False), state, inputs)


class Best(Ring):
    """The best output. On a tie, each sum takes its first alternative."""

    def sum(self, values: jax.Array, axis: int = 0) -> jax.Array:
        fixed = lax.stop_gradient(values)
        best = fixed.max(axis, keepdims=True)
        return _following(axis, first(fixed == best, axis), best.squeeze(axis), values)


class Sample(Ring):
    """One exact sample, provided that no output passes through a sum twice."""

    def __init__(self, key: jax.Array) -> None:
        self._key = key

    def sum(self, values: jax.Array, axis: int = 0) -> jax.Array:
        if values.shape[axis] == 1:
            return values.squeeze(axis)
        total, weights = _log_sum(lax.stop_gradient(values), axis)
        return _following(axis, draw(self._next_key(), weights, axis), total, values)

    def scan(self, step: Step, state: Any, inputs: Any) -> Any:
        keys = jax.random.split(self._next_key(), len(jax.tree.leaves(inputs)[0]))
        return scan(lambda state, row: step(Sample(row[0]), state, row[1]), state, (keys, inputs))

    def _next_key(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key


class Ranked(Ring):
    """The `k` best outputs, in descending order along a last axis. The first is that of `Best`."""

    def __init__(self, k: int) -> None:
        self._k = k

    def sum(self, values: jax.Array, axis: int = 0) -> jax.Array:
        return lax.top_k(lax.collapse(jnp.moveaxis(values, axis, -2), values.ndim - 2), self._k)[0]

    def times(self, left: jax.Array, right: jax.Array) -> jax.Array:
        return (KBest(left) * KBest(right)).scores

    def lift(self, scores: jax.Array) -> jax.Array:
        return KBest.from_scores(scores, self._k).scores

    def scale(self, values: jax.Array, scores: jax.Array) -> jax.Array:
        return values + scores[..., None]


def _log_sum(values: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """The sum, and weights in proportion to its terms."""
    best = lax.stop_gradient(values).max(axis)
    weights = jnp.exp(values - jnp.expand_dims(finite(best), axis))
    return best + jnp.log(weights.sum(axis) + (best == -jnp.inf)), weights


@jax.custom_jvp
def _log_add(left: jax.Array, right: jax.Array) -> jax.Array:
    return _with_shares(left, right)[0]


@_log_add.defjvp
def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # A loop then stores two arrays for each sum, where JAX's own derivative would store five.
    total, left, right = _with_shares(*primals)
    return total, left * tangents[0] + right * tangents[1]


def _with_shares(left: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    leads = left >= right
    high = jnp.where(leads, left, right)
    ratio = jnp.exp(jnp.where(leads, right, left) - finite(high))
    shares = (jnp.where(is_high, 1, ratio) / (1 + ratio) for is_high in (leads, ~leads))
    return high + jnp.log(1 + ratio), next(shares), next(shares)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _following(axis: int, pointers: jax.Array, totals: jax.Array, values: jax.Array) -> jax.Array:
    """`totals`, with the derivative of the `values` that the pointers choose."""
    return totals


@_following.defjvp
def _(axis: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # The checkpoint stores the pointers instead of a mask as large as the values.
    return primals[1], jax.checkpoint(functools.partial(pick, axis=axis))(tangents[2], primals[0])
