"""An encoder, a latent and a decoder, joined into what training and search use."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.data.batches import Batch
from lbow_jax.data.vocabulary import END, PAD, START, UNKNOWN
from lbow_jax.nn.layers import Compute, Dropout, Rows
from lbow_jax.nn.planner import Votes
from lbow_jax.nn.roles import Context, Hints, Inferred, Latent, Memory, Shared, Start, Word
from lbow_jax.nn.settings import ModelConfig

Params = dict[str, Any]


class Losses(NamedTuple):
    """Scalars by name. The term `words` is in nats a token, and the rest are the latent's."""

    terms: dict[str, Array]
    monitors: dict[str, Array]

    def means(self, batch: Batch) -> "Losses":
        """From sums over the batch."""
        lengths = (batch.targets != PAD).sum(axis=-1)
        tokens, sources = (lengths + (lengths > 0)).sum(), lengths.any(axis=1).sum()
        means = jax.tree.map(lambda total: total / jnp.maximum(sources, 1), self)
        means.terms["words"] = self.terms["words"] / jnp.maximum(tokens, 1)
        return means


class Prepared(NamedTuple):
    """A batch of sources, ready to write from. `own` is what the decoder made of the context."""

    inferred: Inferred
    own: Any

    @property
    def context(self) -> Context:
        return self.inferred.context


class Seq2Seq(nn.Module):
    """A whole model. Sentences are ids padded with `PAD`, without start or end symbols.

    Attributes:
        encoder: An `Encoder`, or None if the latent needs no source.
        latent: A `Latent`, or None to attend to the source alone.
        decoder: A `Decoder`.
        compute: How to do the arithmetic.
    """

    encoder: Any
    latent: Any = None
    decoder: Any = None
    compute: Compute = Compute()

    @property
    def config(self) -> ModelConfig:
        return self.decoder.config

    @property
    def vocabulary_size(self) -> int:
        return self.decoder.vocabulary_size

    @property
    def traits(self) -> type[Latent]:
        """What the latent says that it can do."""
        return type(self.latent) if self.latent else Latent

    def __call__(self, batch: Batch, key: Array, *, dropout: bool = True) -> Losses:
        """Mean teacher-forced losses. `key` draws the dropout masks and what the model samples."""
        rows = Rows(len(batch.source), len(batch.source))
        return self.summed_losses(batch, key, rows, dropout).means(batch)

    def summed_losses(self, batch: Batch, key: Array, rows: Rows, dropout: bool = True) -> Losses:
        """Sums over some rows of a batch, which add up over its parts."""
        latent_key, *dropout_keys = jax.random.split(key, 3)
        keys = rows.take(jax.random.key_data(jax.random.split(latent_key, rows.total)), 0)
        reading, writing = (Dropout(own if dropout else None, rows) for own in dropout_keys)
        hints = Hints(jax.random.wrap_key_data(keys), batch=batch)
        prepared = self.prepare(batch.source, hints, reading)
        contexts, length = len(prepared.context.start.cell), batch.targets.shape[-1]
        targets = batch.targets.reshape(contexts, -1, length)
        words = self.decoder.words.cross_entropy(*self._force(prepared, targets, writing, False))
        used, inferred = (batch.targets != PAD).any(axis=(1, 2)), prepared.inferred
        sums = jax.tree.map(
            lambda values: jnp.where(used, values, 0.0).sum(),
            Losses(dict(inferred.losses), dict(inferred.monitors)),
        )
        return sums._replace(terms={"words": words, **sums.terms})

    def prepare(self, source: Array, hints: Hints, dropout: Dropout | None = None) -> Prepared:
        """Encodes ids (sources, length) and infers the latent."""
        shared = self._shared(dropout)
        context = self.encoder and self.encode(source, shared)
        inferred = self.latent(context, hints, shared) if self.latent else Inferred(context)
        return Prepared(inferred, self.decoder.prepare(inferred.context, shared))

    def encode(self, source: Array, shared: Shared) -> Context:
        words = _after_start(source)
        mask = words != PAD
        known = jnp.where(words < self.vocabulary_size, words, UNKNOWN)
        states, final = self.encoder(known, mask, shared)
        last = states[jnp.arange(len(states)), mask.sum(axis=1) - 1, None]
        return Context({"source": Memory(states, mask, words)}, final or Start(last, last))

    def votes(self, source: Array, voters: Array) -> Votes:
        """A planner's votes, from the source positions at which `voters` holds."""
        shared = self._shared()
        states = self.encode(source, shared).memories["source"].states
        return self.latent.votes(Memory(states[:, 1:], voters, source), shared)

    def log_prob(self, prepared: Prepared, targets: Array) -> Array:
        """log p of each of the sentences (sources, outputs, length), with its end symbol."""
        scores = self.decoder.words.score_labels(*self._force(prepared, targets, None, True))
        return scores.reshape(*targets.shape[:2], -1).sum(axis=-1)

    def start(self, prepared: Prepared, outputs: int, length: int) -> Any:
        """The decoder's first state, for `outputs` sentences a source."""
        return self.decoder.start(prepared.own, outputs, length)

    def step(self, prepared: Prepared, state: Any, ids: Array, position: Any) -> tuple[Any, Array]:
        """Reads ids (sources, outputs), `START` first. Gives the next state and the outputs."""
        word = Word(ids, self._embed(ids, prepared.context), position)
        return self.decoder.step(prepared.own, state, word, self._shared())

    def next_word(self, context: Context, outputs: Array) -> Array:
        """Log probabilities (sources, outputs, ids), from the outputs of `step`."""
        return self.decoder.words.log_probabilities(outputs, context.memories, self.compute)

    def _shared(self, dropout: Dropout | None = None) -> Shared:
        return Shared(self.decoder.words.embedding, self.compute, dropout or Dropout())

    def _embed(self, ids: Array, context: Context) -> Array:
        flat = ids.reshape(len(ids), -1)
        positions = flat - self.vocabulary_size
        embedded = self.decoder.words.embedding[jnp.where(positions < 0, flat, UNKNOWN)]
        if self.config.copy_from_source:
            # The encoder's state tells the decoder which of several unknown words it has copied.
            places = jnp.arange(len(ids))[:, None], 1 + jnp.maximum(positions, 0)
            copied = context.memories["source"].states[places]
            embedded = jnp.where((positions < 0)[..., None], embedded, copied)
        if context.steady is not None:
            embedded += context.steady[:, None]
        return embedded.reshape(*ids.shape, -1)

    def _force(
        self, prepared: Prepared, targets: Array, dropout: Dropout | None, empty_counts: bool
    ) -> tuple[Any, ...]:
        """Teacher forcing. Gives the arguments of the word layer's scores."""
        ids, lengths = _after_start(targets), (targets != PAD).sum(axis=-1, keepdims=True)
        time = jnp.broadcast_to(jnp.arange(ids.shape[-1]), ids.shape)
        labels = jnp.where(time == lengths, END, jnp.roll(ids, -1, axis=-1))
        real = (time <= lengths) & ((lengths > 0) | empty_counts)
        words = Word(ids, self._embed(ids, prepared.context), time)
        outputs = self.decoder.read(prepared.own, words, self._shared(dropout))
        rows = (jax.lax.collapse(x, 1, 3) for x in (outputs, labels, real))
        return *rows, prepared.context.memories, self.compute


def _after_start(words: Array) -> Array:
    return jnp.pad(words, [(0, 0)] * (words.ndim - 1) + [(1, 0)], constant_values=START)


def init_params(network: Seq2Seq, key: Array) -> Params:
    """Fresh weights, which do not depend on the shape of any batch."""
    word = jnp.full((1, 1), PAD)
    batch = Batch(word, word[None], word, word[None])
    return network.init(key, batch, key, dropout=False)["params"]


def parameter_shapes(network: Seq2Seq) -> Params:
    """The weights' shapes and types, without making them."""
    return jax.eval_shape(lambda: init_params(network, jax.random.key(0)))


def count_parameters(network: Seq2Seq) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(parameter_shapes(network)))


def with_word_biases(params: Params, decoder: Array, planner: Array) -> Params:
    """Replaces the biases of the layers that score words."""

    def replace(path: Any, leaf: Array) -> Array:
        if path[-1].key != "word_bias":
            return leaf
        return jnp.array(planner if path[0].key == "latent" else decoder, leaf.dtype)

    return jax.tree.map_with_path(replace, params)
