"""Required and forbidden phrases, as a deterministic automaton over word ids.

A state knows which required phrases it has seen and how far it is into any phrase. Its distance is
the fewest further words that satisfy everything, so a search that keeps the distance within the
room that is left cannot fail, and constraints that cannot be met are known before it starts.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbow_jax.data.vocabulary import START
from semiring.files import InputError

Phrase = tuple[int, ...]

UNREACHABLE = 2**20
_MOST_STATES = 2**14
_FREE, _BANNED = 0, 1  # The classes of words that are in no phrase, and that are forbidden alone.
_DEAD = 1


class Automaton(NamedTuple):
    """It starts in state 0. A batch of automata has one more, leading axis."""

    classes: Any  # (vocabulary,): words of one class act alike
    transitions: Any  # (states, classes)
    distances: Any  # (states,)
    wanted: Any  # (words,): the required phrases' words, padded with a word that is never output


def build_automaton(
    required: Sequence[Phrase], forbidden: Collection[Phrase], vocabulary_size: int
) -> Automaton:
    """Accepts the sentences that contain every required phrase and no forbidden one.

    Phrases may overlap in a sentence:

    >>> int(build_automaton([(4, 5), (5, 6)], [], 9).distances[0])
    3
    """
    banned = {phrase[0] for phrase in forbidden if len(phrase) == 1}
    forbidden = {phrase for phrase in forbidden if len(phrase) > 1}
    wanted = sorted({word for phrase in required for word in phrase})
    special = sorted({*wanted, *(word for phrase in forbidden for word in phrase)} - banned)
    classes = np.full(vocabulary_size, _FREE, np.int32)
    classes[sorted(banned)] = _BANNED
    classes[special] = np.arange(2, len(special) + 2)

    bits = {phrase: 1 << i for i, phrase in enumerate(dict.fromkeys(required))}
    prefixes = {phrase[:n] for phrase in (*bits, *forbidden) for n in range(len(phrase))} | {()}
    states: list[Any] = [((), 0), None]
    numbers = {state: number for number, state in enumerate(states)}

    def follow(before: tuple[Phrase, int], word: int) -> int:
        recent, seen = before
        endings = [(*recent, word)[start:] for start in range(len(recent) + 2)]
        if not forbidden.isdisjoint(endings):
            return _DEAD
        for ending in endings:
            seen |= bits.get(ending, 0)
        state = next(ending for ending in endings if ending in prefixes), seen
        if state not in numbers:
            numbers[state] = len(states)
            states.append(state)
        return numbers[state]

    rows = []
    for state in states:  # Grows as it is read.
        if len(states) > _MOST_STATES:
            raise InputError(
                f"{len(bits)} required and {len(forbidden)} forbidden phrases are too many to "
                "track: join required words into phrases, or drop some"
            )
        if state is None:
            rows.append([_DEAD] * (len(special) + 2))
        else:
            rows.append([follow(state, -1), _DEAD, *(follow(state, word) for word in special)])
    transitions = np.array(rows, np.int32)
    accepts = np.array([state is not None and state[1] == sum(bits.values()) for state in states])
    return Automaton(
        classes, transitions, _distances(transitions, accepts), np.array(wanted, np.int32)
    )


def _distances(transitions: np.ndarray, accepts: np.ndarray) -> np.ndarray:
    distances = np.where(accepts, 0, UNREACHABLE).astype(np.int32)
    while True:
        shorter = np.minimum(distances, 1 + distances[transitions].min(axis=1))
        if (shorter == distances).all():
            return distances
        distances = shorter


def stack_automata(automata: Sequence[Automaton]) -> Automaton:
    """One batch, with sizes rounded up so that most constraints share a compilation."""

    def stack(arrays: Sequence[np.ndarray], least: int, fill: int) -> np.ndarray:
        sizes = np.max([array.shape for array in arrays], axis=0).tolist()
        shape = [max(least, 1 << (size - 1).bit_length()) for size in sizes]
        stacked = np.full((len(arrays), *shape), fill, np.int32)
        for row, array in zip(stacked, arrays, strict=True):
            row[tuple(map(slice, array.shape))] = array
        return stacked

    classes, transitions, distances, wanted = zip(*automata, strict=True)
    return Automaton(
        np.stack(classes),
        stack(transitions, 32, _DEAD),
        stack(distances, 32, UNREACHABLE),
        stack(wanted, 8, START),
    )
