"""Encoder, planner and decoder, assembled as `config.MODELS` says."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.data.batches import Batch
from lbow_jax.data.vocabulary import END, PAD, START, UNKNOWN
from lbow_jax.nn.decoder import Context, Decoder, DecoderState
from lbow_jax.nn.layers import (
    Affine,
    Compute,
    LSTMLayer,
    LSTMState,
    Memory,
    dropout_scales,
    over_time,
    padding_offsets,
)
from lbow_jax.nn.planner import Bag, Planner, choose_words
from lbow_jax.nn.pointer import Slots
from lbow_jax.nn.settings import ModelConfig

Params = dict[str, Any]

_VOTE_FLOOR = 1e-6
_VARIANCE_FLOOR = 1e-6
_MODE_VOTES = 0.5


class Latent(NamedTuple):
    """What a model infers about each source. The parts that it lacks are None."""

    bag: Bag | None = None
    modes: Array | None = None  # (sources, vocabulary): whether a word has over half a vote
    target_votes: Array | None = None  # (sources, target words)
    divergence: Array | None = None  # (sources,)


class Noise(NamedTuple):
    """All that is random in a step. It is drawn apart, so that it can be split between devices."""

    keys: Array  # (sources, 2): raw key data for each source's bag or Gaussian
    encoder: Array  # (layers, time, sources, width): dropout factors
    decoder: Array  # (time, layers, sources, targets, width)

    @classmethod
    def draw(
        cls, config: ModelConfig, key: Array, sources: int, batch: Batch, dropout: bool = True
    ) -> "Noise":
        """Noise for `sources` rows like those of `batch`."""
        latent_key, encoder_key, decoder_key = jax.random.split(key, 3)
        rate, (_, targets, length) = config.dropout * dropout, batch.targets.shape
        encoder = (config.layers, batch.source.shape[1] + 1, sources, config.width)
        decoder = (length + 1, config.layers, sources, targets, config.width)
        return cls(
            jax.random.key_data(jax.random.split(latent_key, sources)),
            dropout_scales(encoder_key, rate, encoder),
            dropout_scales(decoder_key, rate, decoder),
        )


class Losses(NamedTuple):
    """A batch's losses and monitors. Those that a model lacks are 0.

    Attributes:
        words: Nats per target token.
        bag: The planner's loss per source, which can be negative.
        divergence: The KL divergence of the Gaussian latent from its prior, per source.
        modes: Words with over half a vote, per source.
        target_modes: Words in the target bag, per source.
    """

    words: Array
    bag: Array
    divergence: Array
    modes: Array
    target_modes: Array

    @classmethod
    def divisors(cls, batch: Batch) -> "Losses":
        """What turns the sums over a batch into means."""
        lengths = (batch.targets != PAD).sum(axis=-1)
        tokens, sources = (lengths + (lengths > 0)).sum(), lengths.any(axis=1).sum()
        return cls(jnp.maximum(tokens, 1), *[jnp.maximum(sources, 1)] * 4)


class Network(nn.Module):
    """Every model. Sentences are word ids padded with `PAD`, without start or end symbols."""

    config: ModelConfig
    vocabulary_size: int
    compute: Compute = Compute()

    def setup(self) -> None:
        config, width, parts = self.config, self.config.width, self.config.architecture
        normal = nn.initializers.normal(config.embedding_init_scale)
        self.embedding = jnp.asarray(self.param("embedding", normal, (self.vocabulary_size, width)))
        self.encoder = [
            LSTMLayer(width, config.init_scale, self.compute) for _ in range(config.layers)
        ]
        self.decoder = Decoder(config, self.embedding, self.compute)
        if parts.gaussian:
            self.gaussian = Affine(width, 2 * width, config.init_scale, self.compute)
        if parts.plans:
            self.planner = Planner(config, self.embedding, self.compute)
        if parts.latent_bag:
            self.query = Affine(width, width, config.init_scale, self.compute)
            self.bag_value = Affine(width, width, config.init_scale, self.compute)
            self.source_value = Affine(width, width, config.init_scale, self.compute)

    def __call__(self, batch: Batch, key: Array, *, dropout: bool = True) -> Losses:
        """Teacher-forced losses. `key` draws the dropout masks and what the model samples."""
        noise = Noise.draw(self.config, key, len(batch.source), batch, dropout)
        return jax.tree.map(jnp.divide, self.summed_losses(batch, noise), Losses.divisors(batch))

    def summed_losses(self, batch: Batch, noise: Noise) -> Losses:
        """Sums over the batch, which add up over its parts."""
        keys = jax.random.wrap_key_data(noise.keys)
        targets, dropout, latent = batch.targets, noise.decoder, Latent()
        if not self.config.architecture.needs_bag:
            context, latent = self.prepare(
                batch.source, keys, target_bag=batch.bag, dropout=noise.encoder
            )
        if self.config.architecture.blind:
            # Each target has a bag of its own, and so takes the place of a source.
            gold = batch.own_bags.reshape(-1, batch.own_bags.shape[-1])
            context = self._from_bag_alone(Bag(gold, 1.0 * (gold != PAD)))
            targets = targets.reshape(len(gold), 1, -1)
            dropout = dropout.reshape(*dropout.shape[:2], len(gold), 1, -1)
        words, labels, real = teacher_inputs(targets)
        outputs = self.teacher_force(context, words, dropout)
        sums = Losses(self.decoder.cross_entropy(outputs, labels, real, context), *jnp.zeros(4))

        used = (batch.targets != PAD).any(axis=(1, 2))
        if latent.divergence is not None:
            sums = sums._replace(divergence=latent.divergence @ used)
        if latent.modes is None or latent.target_votes is None:
            return sums
        wanted = batch.bag != PAD
        log_votes = jnp.where(wanted, jnp.log(latent.target_votes + _VOTE_FLOOR), 0)
        return sums._replace(
            bag=(-log_votes.sum(axis=1) / (wanted.sum(axis=1) + 1)).sum(),
            modes=latent.modes.sum(axis=1, dtype=jnp.float32) @ used,
            target_modes=wanted.sum(dtype=jnp.float32),
        )

    def encode(
        self, source: Array, dropout: Array | None = None
    ) -> tuple[Array, Array, DecoderState]:
        """Outputs (batch, length + 1, width), which of them are real, and the last states."""
        words = _after_start(source)
        real = words != PAD
        x = self._embed(words.T)
        states = []
        for depth, layer in enumerate(self.encoder):
            hidden, last = layer.read(x, real.sum(axis=1))
            x += hidden if dropout is None else hidden * dropout[depth]
            states.append(last)
        return x.swapaxes(0, 1), real, tuple(states)

    def prepare(
        self,
        source: Array,
        keys: Array,
        *,
        bag: Bag | None = None,
        draws: Array | None = None,
        target_bag: Array | None = None,
        dropout: Array | None = None,
    ) -> tuple[Context, Latent]:
        """Encodes and plans.

        Args:
            source: Word ids (sources, length).
            keys: One for each source.
            bag: Takes the place of the planner's bag.
            draws: For each source, whether to draw its bag even if the model takes the top words.
            target_bag: Words whose votes are wanted, (sources, words).
            dropout: `Noise.encoder`.
        """
        parts = self.config.architecture
        if parts.blind and bag is not None:
            return self._from_bag_alone(bag), Latent(bag)
        encoded, real, state = self.encode(source, dropout)
        if parts.gaussian:
            return self._from_gaussian(encoded, real, keys)
        if not parts.plans:
            memory = Memory(encoded, encoded, padding_offsets(real))
            slots = self._source_slots(source, encoded)
            return Context(state, (memory,) if parts.attends else (), slots=slots), Latent()
        latent = Latent(bag)
        if bag is None:
            bag, latent = self._plan(encoded, real, keys, draws, target_bag)
        if parts.blind:
            return self._from_bag_alone(bag), latent
        context = self._from_bag_and_source(bag, encoded, real, state)
        return context._replace(slots=context.slots + self._source_slots(source, encoded)), latent

    def _source_slots(self, source: Array, encoded: Array) -> tuple[Slots, ...]:
        slots = Slots(source, encoded[:, 1:], padding_offsets(source != PAD))
        return (slots,) if self.config.copy_from_source else ()

    def _embed(self, words: Array, context: Context | None = None) -> Array:
        """With a context, `words` is (..., sources, outputs)."""
        if not self.config.copy_from_source:
            return self.embedding[words]
        positions = words - self.vocabulary_size
        embedded = self.embedding[jnp.where(positions < 0, words, UNKNOWN)]
        if context is None:
            return embedded
        # The encoder's state tells the decoder which of several unknown words it has just copied.
        states = context.slots[-1].keys
        rows = jnp.broadcast_to(jnp.arange(len(states))[:, None], words.shape)
        copied = states[rows, jnp.maximum(positions, 0)]
        return jnp.where((positions < 0)[..., None], embedded, copied)

    def _plan(
        self, encoded: Array, real: Array, keys: Array, draws: Array | None, wanted: Array | None
    ) -> tuple[Bag, Latent]:
        votes, votes_for = self.planner(encoded, real)
        size = min(self.config.bag_size, self.vocabulary_size)
        if self.config.architecture.samples_bag:
            chosen = choose_words(votes, size, keys)
        else:
            chosen = choose_words(votes, size, None if draws is None else keys, draws)
        found = votes_for(chosen if wanted is None else jnp.concatenate([chosen, wanted], axis=1))
        bag = Bag(chosen, found[:, :size])
        return bag, Latent(bag, votes > _MODE_VOTES, found[:, size:])

    def _from_gaussian(self, encoded: Array, real: Array, keys: Array) -> tuple[Context, Latent]:
        pooled = jnp.where(real[..., None], encoded, 0).sum(axis=1) / real.sum(axis=1)[:, None]
        mean, scale = jnp.split(self.gaussian(pooled), 2, axis=1)
        z = mean + scale * jax.vmap(lambda key: jax.random.normal(key, mean.shape[1:]))(keys)
        variance = scale**2 + _VARIANCE_FLOOR
        divergence = 0.5 * (mean**2 + variance - 1 - jnp.log(variance)).sum(axis=1)
        return Context((LSTMState(z, z),) * self.config.layers), Latent(divergence=divergence)

    def _from_bag_alone(self, bag: Bag) -> Context:
        slots = (bag.votes > 0)[..., None] * self.embedding[bag.words]
        mean = slots.sum(axis=1) / self.config.bag_size
        memory = Memory(slots, slots, padding_offsets(bag.votes > 0))
        return Context((LSTMState(mean, mean),) * self.config.layers, (memory,))

    def _from_bag_and_source(
        self, bag: Bag, encoded: Array, real: Array, state: DecoderState
    ) -> Context:
        weighted = bag.votes[..., None] * self.embedding[bag.words]
        # A bag of the user's may have another size. Its words weigh what they would in a plan.
        mean = weighted.sum(axis=1) / min(self.config.bag_size, self.vocabulary_size)
        offsets = padding_offsets(bag.votes > 0)
        return Context(
            state=tuple(LSTMState(cell, hidden + mean) for cell, hidden in state),
            memories=(
                self._project(weighted, self.bag_value, offsets),
                self._project(encoded, self.source_value, padding_offsets(real)),
            ),
            steady_input=mean if self.config.bag_embedding else None,
            slots=(Slots(bag.words, weighted, offsets),) if self.config.copy_from_bag else (),
        )

    def _project(self, slots: Array, value: Affine, padding: Array) -> Memory:
        # (hW + b)·m = h·(Wm) + b·m, so the query and output maps run once, outside the scan.
        rows = slots.reshape(-1, self.config.width)
        keys = self.compute.einsum("no,io->ni", rows, self.query.kernel).reshape(slots.shape)
        return Memory(keys, value(slots), padding + slots @ self.query.bias)

    def teacher_force(self, context: Context, words: Array, dropout: Array | None = None) -> Array:
        """The decoder's outputs after each of `words`, of shape (time, sources, targets)."""

        def step(decoder: Decoder, state: DecoderState, inputs: tuple[Array, Any]) -> Any:
            return decoder.step(state, inputs[0], context, inputs[1])

        inputs = self._embed(words, context), dropout
        return over_time(step)(self.decoder, context.start(words.shape[2]), inputs)[1]

    def read_word(
        self, context: Context, state: DecoderState, words: Array
    ) -> tuple[DecoderState, Array]:
        """One step of the decoder on words (sources, outputs): its state and its outputs."""
        return self.decoder.step(state, self._embed(words, context), context)

    def neighbours(self, source: Array) -> tuple[Array, Array]:
        """Each head's top word and its probability, for each source word (batch, length, heads)."""
        return self.planner.neighbours(self.encode(source)[0][:, 1:])

    def votes_from(self, source: Array, voters: Array) -> Array:
        """The votes (batch, vocabulary) of the source positions at which `voters` holds."""
        return self.planner(self.encode(source)[0][:, 1:], voters)[0]


def teacher_inputs(targets: Array, empty_counts: bool = False) -> tuple[Array, Array, Array]:
    """The words to read, the words to predict and which of them count: (time, sources, targets)."""
    words = jnp.moveaxis(_after_start(targets), -1, 0)
    lengths = (targets != PAD).sum(axis=-1)[None]
    time = jnp.arange(len(words))[:, None, None]
    labels = jnp.where(time == lengths, END, jnp.roll(words, -1, axis=0))
    return words, labels, (time <= lengths) & ((lengths > 0) | empty_counts)


def _after_start(words: Array) -> Array:
    return jnp.pad(words, [(0, 0)] * (words.ndim - 1) + [(1, 0)], constant_values=START)


def init_params(network: Network, key: Array) -> Params:
    """Fresh weights, which do not depend on the shape of any batch."""
    word = jnp.full((1, 1), PAD)
    return network.init(key, Batch(word, word[None], word, word[None]), key)["params"]


def parameter_shapes(network: Network) -> Params:
    """The weights' shapes and types, without making them."""
    return jax.eval_shape(lambda: init_params(network, jax.random.key(0)))


def count_parameters(network: Network) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(parameter_shapes(network)))


def with_word_biases(params: Params, decoder: Array, planner: Array) -> Params:
    """Replaces the biases of the layers that score words."""

    def replace(path: Any, leaf: Array) -> Array:
        if path[-1].key != "word_bias":
            return leaf
        return jnp.array(planner if path[0].key == "planner" else decoder, leaf.dtype)

    return jax.tree.map_with_path(replace, params)
