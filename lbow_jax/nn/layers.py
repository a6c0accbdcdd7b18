"""Affine maps, residual LSTM stacks and attention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.nn.settings import ModelConfig


@dataclass(frozen=True)
class Compute:
    """How to do the arithmetic. It changes results only by rounding.

    Attributes:
        dtype: Type of the inputs of matrix products. Weights, states and sums stay in float32.
        chunk_elements: About how many logits a vocabulary-wide layer holds at once.
    """

    dtype: str = "float32"
    chunk_elements: int = 2**19

    @classmethod
    def for_platform(cls, platform: str, precision: str = "auto") -> "Compute":
        """A CPU wants chunks that fit its cache; an accelerator wants few and large ones."""
        if platform == "cpu":
            return cls("float32" if precision == "auto" else precision)
        return cls("bfloat16" if precision == "auto" else precision, chunk_elements=2**27)

    def einsum(self, equation: str, left: Array, right: Array) -> Array:
        left, right = left.astype(self.dtype), right.astype(self.dtype)
        return jnp.einsum(equation, left, right, preferred_element_type=jnp.float32)


class Affine(nn.Module):
    """x ↦ x W + b on the last axis."""

    inputs: int
    outputs: int
    init_scale: float
    compute: Compute

    def setup(self) -> None:
        normal = nn.initializers.normal(self.init_scale)
        self.kernel = self.param("kernel", normal, (self.inputs, self.outputs))
        self.bias = self.param("bias", nn.initializers.zeros, (self.outputs,))

    def __call__(self, x: Array) -> Array:
        rows = self.compute.einsum("ni,io->no", x.reshape(-1, self.inputs), self.kernel)
        return (rows + self.bias[None]).reshape(*x.shape[:-1], self.outputs)


def word_weights(
    module: nn.Module, embedding: Array, width: int, config: ModelConfig
) -> tuple[Array, Array]:
    """Gives `module` the kernel (vocabulary, width) and the bias of a layer that scores words."""
    bias = jnp.asarray(module.param("word_bias", nn.initializers.zeros, (len(embedding),)))
    if config.tie_embeddings:
        return embedding[:, :width], bias
    normal = nn.initializers.normal(config.init_scale)
    return jnp.asarray(module.param("word_kernel", normal, (len(embedding), width))), bias


class LSTMState(NamedTuple):
    cell: Array
    hidden: Array


class LSTMLayer(nn.Module):
    """An LSTM without peepholes, with 1 added to the forget gate. Gate order: i f g o."""

    width: int
    init_scale: float
    compute: Compute

    def setup(self) -> None:
        self.input = Affine(self.width, 4 * self.width, self.init_scale, self.compute)
        normal = nn.initializers.normal(self.init_scale)
        self.recurrent = self.param("recurrent", normal, (self.width, 4 * self.width))

    def __call__(self, state: LSTMState, x: Array) -> LSTMState:
        return self.advance(state, self.input(x))

    def advance(self, state: LSTMState, projected_input: Array) -> LSTMState:
        hidden = state.hidden.reshape(-1, self.width)
        recurrent = self.compute.einsum("ni,io->no", hidden, self.recurrent)
        gates = projected_input + recurrent.reshape(projected_input.shape)
        write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
        cell = nn.sigmoid(forget + 1) * state.cell + nn.sigmoid(write) * jnp.tanh(candidate)
        return LSTMState(cell, nn.sigmoid(read) * jnp.tanh(cell))

    def read(self, x: Array, lengths: Array) -> tuple[Array, LSTMState]:
        """Hidden states for `x` of shape (time, batch, width), and each row's last state."""

        def step(layer: LSTMLayer, state: LSTMState, gates: Array) -> tuple[LSTMState, LSTMState]:
            state = layer.advance(state, gates)
            return state, state

        zeros = jnp.zeros(x.shape[1:])
        _, states = over_time(step)(self, LSTMState(zeros, zeros), self.input(x))
        last = (lengths - 1, jnp.arange(len(lengths)))
        return states.hidden, LSTMState(states.cell[last], states.hidden[last])


def over_time(step: Callable[..., Any]) -> Callable[..., Any]:
    """Scans `step(module, carry, x)` over the leading axis, with the same weights throughout."""
    return nn.scan(step, variable_broadcast="params", split_rngs={"params": False})


def dropout_scales(key: Array, rate: float, shape: tuple[int, ...]) -> Array:
    """Factors that apply dropout, drawn ahead of a scan."""
    if rate == 0:
        return jnp.ones(shape)
    return jax.random.bernoulli(key, 1 - rate, shape) / (1 - rate)


class Memory(NamedTuple):
    """What attention reads. An offset is added to a slot's score, and is -inf on padding."""

    keys: Array  # (batch, slots, width)
    values: Array  # (batch, slots, width)
    offsets: Array  # (batch, slots)


def padding_offsets(real: Array) -> Array:
    """Offsets that hide padding. A row of nothing but padding is left open, or it would be NaN."""
    return jnp.where(real | ~real.any(axis=-1, keepdims=True), 0.0, -jnp.inf)


def attention_weights(query: Array, keys: Array, offsets: Array, compute: Compute) -> Array:
    """Scaled dot-product weights (batch, queries, slots) for queries (batch, queries, width)."""
    scores = compute.einsum("bqd,bsd->bqs", query, keys) + offsets[:, None]
    return nn.softmax(scores * query.shape[-1] ** -0.5)


def attend(query: Array, memory: Memory, compute: Compute) -> Array:
    weights = attention_weights(query, memory.keys, memory.offsets, compute)
    return compute.einsum("bqs,bsd->bqd", weights, memory.values)
