"""The residual LSTM decoder, whose one step serves training and search."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.nn import softmax
from lbow_jax.nn.layers import (
    Affine,
    Compute,
    LSTMLayer,
    LSTMState,
    Memory,
    attend,
    word_weights,
)
from lbow_jax.nn.pointer import Mixture, Pointer, Slots
from lbow_jax.nn.settings import ModelConfig

DecoderState = tuple[LSTMState, ...]

_BAG_POINTER_HEADS = 3


class Context(NamedTuple):
    """All that the decoder knows of a source."""

    state: DecoderState  # (sources, width) each
    memories: tuple[Memory, ...] = ()
    steady_input: Array | None = None  # (sources, width), added to the input at every step
    slots: tuple[Slots, ...] = ()  # One for each pointer: the bag, and then the source.

    def start(self, outputs: int) -> DecoderState:
        """The first state of `outputs` sentences for each source."""
        return jax.tree.map(lambda x: jnp.repeat(x[:, None], outputs, axis=1), self.state)


class Decoder(nn.Module):
    """States have shape (sources, outputs, width): a source's outputs share its context."""

    config: ModelConfig
    embedding: Array
    compute: Compute

    def setup(self) -> None:
        config = self.config
        self.layers = [
            LSTMLayer(config.width, config.init_scale, self.compute) for _ in range(config.layers)
        ]
        if config.output_width:
            self.narrow = Affine(config.width, config.output_width, config.init_scale, self.compute)
        width = config.output_width or config.width
        self.kernel, self.bias = word_weights(self, self.embedding, width, config)
        heads = [_BAG_POINTER_HEADS] * config.copy_from_bag + [1] * config.copy_from_source
        self.pointers = [Pointer(config.width, n, config.init_scale, self.compute) for n in heads]

    def step(
        self, state: DecoderState, embedded: Array, context: Context, dropout: Array | None = None
    ) -> tuple[DecoderState, Array]:
        """Reads one word. `dropout` holds a factor for each layer's output."""
        previous = state[-1].hidden
        x = embedded + previous if context.memories else embedded
        for memory in context.memories:
            x += attend(previous, memory, self.compute)
        if context.steady_input is not None:
            x += context.steady_input[:, None]
        states = []
        for depth, layer in enumerate(self.layers):
            states.append(layer(state[depth], x))
            x += states[-1].hidden if dropout is None else states[-1].hidden * dropout[depth]
        return tuple(states), x

    def log_probabilities(self, outputs: Array, context: Context) -> Array:
        """From outputs (sources, outputs, width), a distribution over the words for each.

        With a pointer to the source, the words are the vocabulary and then one for each position.
        """
        logits = softmax.logits(self._rows(outputs), self.kernel, self.bias, self.compute)
        scores = nn.log_softmax(logits).reshape(*outputs.shape[:-1], -1)
        if not self.pointers:
            return scores
        if self.config.copy_from_source:
            room = [(0, 0), (0, 0), (0, context.slots[-1].words.shape[1])]
            scores = jnp.pad(scores, room, constant_values=-jnp.inf)
        return Mixture.of(self.pointers, outputs, context.slots).score_words(scores)

    def score_labels(self, outputs: Array, labels: Array, real: Array, context: Context) -> Array:
        """The log probability of each real label, else 0, all of shape (time, sources, targets)."""
        known = jnp.minimum(labels, len(self.bias) - 1)
        scores = softmax.label_scores(
            self._rows(outputs), self.kernel, self.bias, known.ravel(), real.ravel(), self.compute
        ).reshape(labels.shape)
        if self.pointers:
            scores = jnp.where((labels == known) | ~real, scores, -jnp.inf)
            time, sources, targets = labels.shape
            outputs, labels, scores = (
                x.swapaxes(0, 1).reshape(sources, time * targets, *x.shape[3:])
                for x in (outputs, labels, scores)
            )
            scores = Mixture.of(self.pointers, outputs, context.slots).score_labels(scores, labels)
            scores = scores.reshape(sources, time, targets).swapaxes(0, 1)
        return jnp.where(real, scores, 0)

    def cross_entropy(self, outputs: Array, labels: Array, real: Array, context: Context) -> Array:
        """The sum of `score_labels`, negated. Without pointers it takes one pass, not two."""
        if self.pointers:
            return -self.score_labels(outputs, labels, real, context).sum()
        return softmax.cross_entropy(
            self._rows(outputs), self.kernel, self.bias, labels.ravel(), real.ravel(), self.compute
        )

    def _rows(self, outputs: Array) -> Array:
        rows = outputs.reshape(-1, self.config.width)
        return self.narrow(rows) if self.config.output_width else rows
