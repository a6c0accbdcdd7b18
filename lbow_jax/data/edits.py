"""Edits of a bag that a target bears out, from which a model learns to trust those of users."""

import numpy as np

from lbow_jax.data.vocabulary import PAD

_MOST = 2  # Words added, and words removed.
_BOTH = 1 / 3  # Of the edited targets, this share has words of both kinds.


def draw_edits(
    rng: np.random.Generator, share: float, words: tuple[np.ndarray, ...], is_content: np.ndarray
) -> np.ndarray:
    """For a share of the targets, some new words to add and some dropped words to remove.

    `words` has the ids of the sources, of their targets and of their target bags. A removed word is
    one of the source or of the bag. The result is (sources, targets, added or removed, words).
    """
    sources, targets, bags = words
    shape = targets.shape[:2]
    known = np.concatenate([sources, bags], axis=1)[:, None].repeat(shape[1], axis=1)
    kind = rng.random(shape)
    wanted = kind < (1 + _BOTH) / 2, kind > (1 - _BOTH) / 2
    edited, edits = (rng.random(shape) < share) & (targets[..., 0] != PAD), []
    for own, others, kept in ((targets, sources[:, None], wanted[0]), (known, targets, wanted[1])):
        possible = is_content[own] & (own[..., None] != others[:, :, None]).all(axis=-1)
        order = np.argsort(-(1 + rng.random(own.shape)) * possible)[..., :_MOST]
        count = rng.integers(1, _MOST + 1, shape) * (edited & kept)
        few = np.arange(order.shape[-1]) < count[..., None]
        chosen = np.take_along_axis(np.where(possible, own, PAD), order, axis=-1)
        room = [(0, 0), (0, 0), (0, _MOST - order.shape[-1])]
        edits.append(np.pad(np.where(few, chosen, PAD), room, constant_values=PAD))
    return np.stack(edits, axis=2)


def as_marks(edits: np.ndarray, pieces: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The edits' pieces, on one more axis. Those that the targets' ids belie are left out."""
    marks = np.where(edits[..., None] == PAD, PAD, pieces[edits])
    ids = np.pad(targets, [(0, 0), (0, 0), (0, pieces.shape[1])], constant_values=PAD)
    windows = np.lib.stride_tricks.sliding_window_view(ids, pieces.shape[1], axis=-1)
    own = marks[..., None, :]
    occurs = ((own == windows[:, :, None, None]) | (own == PAD)).all(axis=-1).any(axis=-1)
    is_true = occurs == np.array([[True], [False]])
    return np.where(is_true[..., None], marks, PAD).astype(np.int32)
