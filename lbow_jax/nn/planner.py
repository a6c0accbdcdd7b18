"""Neighbour distributions for each source word, their mixture, and the choice of a bag."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.nn import softmax
from lbow_jax.nn.layers import Affine, Compute, word_weights
from lbow_jax.nn.settings import ModelConfig


class Bag(NamedTuple):
    """Planned words. A word's votes are its probability summed over positions and heads.

    A slot without votes is empty.
    """

    words: Array  # (batch, bag_size)
    votes: Array  # (batch, bag_size)


def choose_words(
    votes: Array, size: int, keys: Array | None = None, draws: Array | None = None
) -> Array:
    """The `size` words with most votes in each row, or with one key a row, a random draw.

    The draw is Gumbel top-k: words in proportion to their votes, without replacement. `draws`
    limits it to some rows. Ties go to the lower id, and words without votes come last.
    """
    if keys is not None:
        drawn = jnp.log(votes) + jax.vmap(lambda key: jax.random.gumbel(key, votes.shape[1:]))(keys)
        votes = drawn if draws is None else jnp.where(draws[:, None], drawn, votes)
    return jax.lax.top_k(votes, size)[1]


class NeighbourHead(nn.Module):
    """Two affine maps and a softmax over the vocabulary, at each source position."""

    config: ModelConfig
    embedding: Array
    compute: Compute

    def setup(self) -> None:
        config = self.config
        self.hidden = Affine(config.width, config.neighbour_width, config.init_scale, self.compute)
        self.kernel, self.bias = word_weights(self, self.embedding, config.neighbour_width, config)

    def pool(self, hidden: Array, real: Array) -> tuple[Array, Array]:
        return softmax.normalise_and_pool(hidden, self.kernel, self.bias, real, self.compute)

    def votes_for(self, words: Array, hidden: Array, normalisers: Array, real: Array) -> Array:
        """The votes of a few words (batch, words), differentiably."""
        scores = self.compute.einsum("bld,bwd->blw", hidden, self.kernel[words])
        log_probabilities = scores + self.bias[words][:, None] - normalisers[..., None]
        return jnp.exp(jnp.where(real[..., None], log_probabilities, -jnp.inf)).sum(axis=1)

    def likeliest(self, encoded: Array) -> tuple[Array, Array]:
        """The top word at each position, and its probability."""
        kernel, bias = self.kernel, self.bias

        def of_sentence(hidden: Array) -> tuple[Array, Array]:
            probabilities = nn.softmax(softmax.logits(hidden, kernel, bias, self.compute))
            return probabilities.argmax(axis=1), probabilities.max(axis=1)

        return jax.lax.map(of_sentence, self.hidden(encoded))


class Planner(nn.Module):
    """A mixture of softmaxes: every head votes at every source position, the start included."""

    config: ModelConfig
    embedding: Array
    compute: Compute

    def setup(self) -> None:
        self.heads = [
            NeighbourHead(self.config, self.embedding, self.compute)
            for _ in range(self.config.neighbours)
        ]

    def __call__(self, encoded: Array, real: Array) -> tuple[Array, Callable[[Array], Array]]:
        """All words' votes (batch, vocabulary), and a function for those of a few (batch, words).

        Only the latter carry a gradient, which keeps the backward pass narrow.
        """
        hidden = [head.hidden(encoded) for head in self.heads]
        pools = [head.pool(x, real) for head, x in zip(self.heads, hidden, strict=True)]

        def votes_for(words: Array) -> Array:
            votes = jnp.zeros(words.shape)
            for head, x, (normalisers, _) in zip(self.heads, hidden, pools, strict=True):
                votes += head.votes_for(words, x, normalisers, real)
            return votes

        return jnp.asarray(sum(pooled for _, pooled in pools)), votes_for

    def neighbours(self, encoded: Array) -> tuple[Array, Array]:
        """Each head's top word and its probability, both of shape (batch, length, heads)."""
        words, probabilities = zip(*(head.likeliest(encoded) for head in self.heads), strict=True)
        return jnp.stack(words, axis=-1), jnp.stack(probabilities, axis=-1)
