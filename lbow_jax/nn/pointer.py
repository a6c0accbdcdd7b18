"""Copying: a gated mixture of the output softmax with pointers into lists of words."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.nn.layers import Affine, Compute, attention_weights


class Slots(NamedTuple):
    """Words that can be copied. An offset is -inf on padding."""

    words: Array  # (sources, slots)
    keys: Array  # (sources, slots, width)
    offsets: Array  # (sources, slots)


class Pointer(nn.Module):
    """The mean of `heads` attentions over the slots, and the logit of its share of the output."""

    width: int
    heads: int
    init_scale: float
    compute: Compute

    def setup(self) -> None:
        self.queries = Affine(self.width, self.heads * self.width, self.init_scale, self.compute)
        self.gate = Affine(self.width, 1, self.init_scale, self.compute)

    def __call__(self, outputs: Array, slots: Slots) -> tuple[Array, Array]:
        sources, count, _ = outputs.shape
        queries = self.queries(outputs).reshape(sources, count * self.heads, self.width)
        weights = attention_weights(queries, slots.keys, slots.offsets, self.compute)
        return weights.reshape(sources, count, self.heads, -1).mean(axis=2), self.gate(outputs)


class Mixture(NamedTuple):
    """P(w) = exp(log_share) softmax(w) + the sum of `copied` over the slots that hold w."""

    log_share: Array  # (sources, outputs)
    copied: Array  # (sources, outputs, slots)
    words: Array  # (sources, slots)

    @classmethod
    def of(cls, pointers: Sequence[Pointer], outputs: Array, slots: Sequence[Slots]) -> "Mixture":
        """`outputs` has shape (sources, outputs, width). Each pointer has its own slots."""
        pairs = zip(pointers, slots, strict=True)
        weights, gates = zip(*(pointer(outputs, own) for pointer, own in pairs), strict=True)
        shares = nn.log_softmax(jnp.concatenate([jnp.zeros_like(gates[0]), *gates], axis=-1))
        copied = [own * jnp.exp(shares[..., i, None]) for i, own in enumerate(weights, 1)]
        words = jnp.concatenate([own.words for own in slots], axis=1)
        return cls(shares[..., 0], jnp.concatenate(copied, axis=-1), words)

    def score_labels(self, generated: Array, labels: Array) -> Array:
        """log P(label), from the softmax's log probabilities. All are (sources, outputs)."""
        copied = jnp.where(labels[..., None] == self.words[:, None], self.copied, 0).sum(axis=-1)
        some = copied > 0
        log_copied = jnp.where(some, jnp.log(jnp.where(some, copied, 1)), -jnp.inf)
        return jnp.logaddexp(generated + self.log_share, log_copied)

    def score_words(self, generated: Array) -> Array:
        """log P of every word, from the softmax's, of shape (sources, outputs, vocabulary)."""

        def of_source(generated: Array, mixture: Mixture) -> Array:
            scores = generated + mixture.log_share[:, None]
            copied = mixture.copied @ (mixture.words[:, None] == mixture.words[None])
            mixed = jnp.logaddexp(scores[:, mixture.words], jnp.log(copied))
            return scores.at[:, mixture.words].set(mixed)

        return jax.vmap(of_source)(generated, self)
