"""Training batches as a pure function of the seed and the step."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbow_jax.data.bags import content_mask, own_bags, target_bags
from lbow_jax.data.vocabulary import END, PAD, Vocabulary
from lbow_jax.nn.settings import ModelConfig
from lbow_jax.training.settings import TrainConfig


class Batch(NamedTuple):
    """Word ids, padded with `PAD`, with no start or end symbols.

    With a pointer to the source, ids past the vocabulary are those of `Vocabulary.localise`.
    """

    source: Any  # (sources, max_length - 1)
    targets: Any  # (sources, targets_per_source, max_length - 1); a row of padding is no target
    bag: Any  # (sources, target_bag_size)
    own_bags: Any  # (sources, targets_per_source, bag_size): each target's own content words


class Batches:
    """Every sentence is a source once an epoch, with targets drawn from the rest of its group.

    The step alone gives the position in the data, so a resumed run sees the same batches.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[Sequence[str]]],
        vocabulary: Vocabulary,
        function_words: Collection[str],
        model: ModelConfig,
        config: TrainConfig,
    ) -> None:
        self._config, self._words = config, len(vocabulary)
        sizes = np.array([len(group) for group in groups])
        sentences = [sentence for group in groups for sentence in group]
        self._sentences = vocabulary.encode_padded(sentences, model.max_length - 1)
        self._vocabulary, self._extended = vocabulary, None
        if model.copy_from_source:
            self._extended = vocabulary.encode_padded(
                sentences, model.max_length - 1, extended=True
            )
        self._group_size = np.repeat(sizes, sizes)
        self._group_start = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self._targets = min(config.targets_per_source, sizes.max() - 1)
        is_content = content_mask(vocabulary, function_words)
        self._bags = target_bags(self._sentences, sizes, is_content, config.target_bag_size)
        self._own_bags = own_bags(self._sentences, is_content, model.bag_size)
        self._order = functools.lru_cache(maxsize=2)(self._shuffle)

    @property
    def steps_per_epoch(self) -> float:
        return len(self._sentences) / self._config.batch_size

    def word_frequencies(self) -> tuple[np.ndarray, np.ndarray]:
        """Each word's share of the targets and of the target bags, smoothed by adding 1."""
        targets = np.append(self._sentences, np.full(len(self._sentences), END))
        in_targets, in_bags = (
            np.bincount(ids[ids != PAD], minlength=self._words) + 1.0
            for ids in (targets, self._bags)
        )
        return in_targets / in_targets.sum(), in_bags / in_bags.sum()

    def __getitem__(self, step: int) -> Batch:
        return self.shard(step, np.arange(self._config.batch_size))

    def shard(self, step: int, rows: np.ndarray) -> Batch:
        """Some rows of a step's batch. Those past its end are padding."""
        size = self._config.batch_size
        epochs, places = np.divmod(step * size + np.arange(size), len(self._sentences))
        sources = np.concatenate([self._order(e)[places[epochs == e]] for e in np.unique(epochs)])
        start, others = self._group_start[sources, None], self._group_size[sources, None] - 1
        slots = np.arange(max(others.max(), self._targets))
        candidates = start + (sources[:, None] - start + 1 + slots) % (others + 1)
        # Sorting exponential waiting times draws by weight, without replacement.
        uniform = np.random.default_rng([self._config.seed, 1, step]).random(candidates.shape)
        waits = -np.log1p(-uniform)
        if self._config.agreement and step >= self._config.agreement_after:
            waits *= np.exp(-self._config.agreement * self._agreement[candidates])
        drawn = np.argsort(np.where(slots < others, waits, np.inf))[:, : self._targets]
        chosen = np.take_along_axis(candidates, drawn, axis=1)
        present, rows = rows < size, np.minimum(rows, size - 1)
        real = present[:, None] & (drawn < others)[rows]

        def take(table: np.ndarray, indices: np.ndarray, keep: np.ndarray) -> np.ndarray:
            return np.where(keep[..., None], table[indices[rows]], np.int32(PAD))

        table = self._sentences if self._extended is None else self._extended
        source, targets = take(table, sources, present), take(table, chosen, real)
        if self._extended is not None:
            targets = self._vocabulary.localise(targets, source)
            source = self._vocabulary.localise(source, source)
        return Batch(
            source,
            targets,
            take(self._bags, sources, present),
            take(self._own_bags, chosen, real),
        )

    @functools.cached_property
    def _agreement(self) -> np.ndarray:
        """The share of each sentence's words and word pairs that occur elsewhere in its group."""
        shares = []
        for group in np.split(self._sentences, np.unique(self._group_start)[1:]):
            sentences = [[word for word in row if word != PAD] for row in group.tolist()]
            ngrams = [{*words, *itertools.pairwise(words)} for words in sentences]
            uses = Counter(ngram for own in ngrams for ngram in own)
            shares += [sum(uses[ngram] > 1 for ngram in own) / len(own) for own in ngrams]
        return np.array(shares)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._config.seed, 0, epoch]).permutation(
            len(self._sentences)
        )
