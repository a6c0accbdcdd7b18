"""Copying: a gated mixture of the output softmax with pointers into lists of words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.data.vocabulary import START
from lbow_jax.nn.layers import Affine, Compute, attention_weights, padding_offsets
from lbow_jax.nn.settings import ModelConfig


class Memory(NamedTuple):
    """What can be attended to: states (sources, slots, width), their mask, and their ids if any."""

    states: Array
    mask: Array
    words: Any = None


class Pointer(nn.Module):
    """The mean of `heads` attentions over a memory, and the logit of its share of the output."""

    config: ModelConfig
    memory: str
    heads: int = 1

    @nn.compact
    def __call__(self, outputs: Array, memory: Memory, compute: Compute) -> tuple[Array, Array]:
        (sources, count, width), scale = outputs.shape, self.config.init_scale
        queries = Affine(width, self.heads * width, scale, name="queries")(outputs, compute)
        offsets = padding_offsets(memory.mask & (memory.words != START))
        weights = attention_weights(
            queries.reshape(sources, -1, width), memory.states, offsets, compute
        )
        gate = Affine(width, 1, scale, name="gate")(outputs, compute)
        return weights.reshape(sources, count, self.heads, -1).mean(axis=2), gate


class Mixture(NamedTuple):
    """P(w) = exp(log_share) softmax(w) + the sum of `copied` over the slots that hold w."""

    log_share: Array  # (sources, outputs)
    copied: Array  # (sources, outputs, slots)
    words: Array  # (sources, slots)

    @classmethod
    def of(
        cls,
        pointers: Sequence[Pointer],
        outputs: Array,
        memories: Mapping[str, Memory],
        compute: Compute,
    ) -> "Mixture":
        """`outputs` has shape (sources, outputs, width)."""
        slots = [memories[pointer.memory] for pointer in pointers]
        found = (point(outputs, own, compute) for point, own in zip(pointers, slots, strict=True))
        weights, gates = zip(*found, strict=True)
        shares = nn.log_softmax(jnp.concatenate([jnp.zeros_like(gates[0]), *gates], axis=-1))
        copied = [own * jnp.exp(shares[..., i, None]) for i, own in enumerate(weights, 1)]
        words = jnp.concatenate([own.words for own in slots], axis=1)
        return cls(shares[..., 0], jnp.concatenate(copied, axis=-1), words)

    def score_labels(self, generated: Array, labels: Array) -> Array:
        """log P(label), from the softmax's own. Both are (sources, outputs, labels)."""
        holds = labels[..., None] == self.words[:, None, None]
        copied = jnp.where(holds, self.copied[:, :, None], 0).sum(axis=-1)
        some = copied > 0
        log_copied = jnp.where(some, jnp.log(jnp.where(some, copied, 1)), -jnp.inf)
        return jnp.logaddexp(generated + self.log_share[..., None], log_copied)

    def score_words(self, generated: Array) -> Array:
        """log P of every word, from the softmax's, of shape (sources, outputs, vocabulary)."""

        def of_source(generated: Array, mixture: Mixture) -> Array:
            scores = generated + mixture.log_share[:, None]
            copied = jnp.matmul(
                mixture.copied, mixture.words[:, None] == mixture.words[None], precision="highest"
            )
            mixed = jnp.logaddexp(scores[:, mixture.words], jnp.log(copied))
            return scores.at[:, mixture.words].set(mixed)

        return jax.vmap(of_source)(generated, self)
