"""Narrows the vocabulary to a few next words for each hypothesis. Functions take one hypothesis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lbow_jax.data.vocabulary import END, PAD, START, UNKNOWN

_BLOCK = 128


class Candidates(NamedTuple):
    """Next words and their scores. A score of -inf marks an empty place."""

    words: Array
    scores: Array


class Progress(NamedTuple):
    """A hypothesis under constraints: how many more words they need, now and after each word."""

    distance: Array
    distances: Array  # (vocabulary,)
    room: Array  # How many words fit after the next.


class Written(NamedTuple):
    """A hypothesis's source, its padded ids, and the last few of them."""

    source: Array
    words: Array
    recent: Array

    def stutters(self, size: int) -> Array:
        """The next ids that would double the last, or repeat a run, more than the source does."""
        last = self.recent[-1]
        followers, in_source = self._followers(self.words), self._followers(self.source)
        used, allowed = ((followers[:, None] == own[None]).sum(1) for own in (followers, in_source))
        doubles = ((self.source[1:] == last) & (self.source[:-1] == last)).any()
        banned = jnp.append(
            jnp.where(used >= allowed, followers, PAD), jnp.where(doubles, PAD, last)
        )
        return jnp.zeros(size, bool).at[banned].set(True)

    def _followers(self, ids: Array) -> Array:
        """Each id that comes after the recent ones, with padding for the others."""
        count = len(self.recent)
        matches = [ids[i : len(ids) - count + i] == self.recent[i] for i in range(count)]
        return jnp.where(jnp.stack(matches).all(axis=0), ids[count:], PAD)


def allowed(scores: Array, written: Written | None, progress: Progress | None) -> Array:
    """`scores`, with -inf for the words that may not come next. `written` bans the unreadable."""
    word = jnp.arange(len(scores))
    banned = (word == START) | (word == PAD)
    if written is not None:
        banned |= (word == UNKNOWN) | ((word == END) & (written.recent[-1] == START))
        banned |= written.stutters(len(scores))
    if progress is not None:
        # A required phrase may repeat a word.
        banned &= (progress.distances >= progress.distance) | (word <= UNKNOWN)
        banned |= (progress.distances > progress.room) | ((word == END) & (progress.distance > 0))
    return jnp.where(banned, -jnp.inf, scores)


def best(scores: Array, count: int, wanted: Array | None) -> Candidates:
    """The `count` best words, with ties to the lower id, and apart from them all of `wanted`."""
    others = scores if wanted is None else scores.at[wanted].set(-jnp.inf)
    top, words = jax.lax.top_k(others, min(count, len(scores)))
    if wanted is None:
        return Candidates(words, top)
    return Candidates(jnp.concatenate([words, wanted]), jnp.concatenate([top, scores[wanted]]))


def drawn(scores: Array, temperature: Array, uniforms: Array) -> Candidates:
    """One word, by way of its block, so that no running sum is as long as the vocabulary."""
    masses = jnp.exp((scores - scores.max()) / temperature)
    blocks = jnp.pad(masses, (0, -len(masses) % _BLOCK)).reshape(-1, _BLOCK)
    block = _quantile(blocks.sum(axis=1), uniforms[0])
    word = (block * _BLOCK + _quantile(blocks[block], uniforms[1]))[None]
    return Candidates(word, scores[word])


def _quantile(masses: Array, uniform: Array) -> Array:
    """Never a place without mass, however the running sum rounds."""
    sums = jnp.where(masses > 0, jnp.cumsum(masses), -1)
    return (sums >= (1 - uniform) * sums.max()).argmax().astype(jnp.int32)
