"""How sentences become a network's ids, and ids become words again."""

import functools
import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lbow_jax.data.vocabulary import END, PAD, SPECIALS, START, UNKNOWN, Vocabulary

Tokens = Sequence[str]
Symbols = tuple[Any, ...]


@dataclass(frozen=True)
class Framing:
    """What a network must know of its ids.

    Attributes:
        before: The ids that the encoder reads ahead of a sentence.
        after: Those that it reads behind it.
        pieces: If the ids are subwords, the bytes of `Codec.pieces`.
    """

    before: tuple[int, ...] = (START,)
    after: tuple[int, ...] = ()
    pieces: bytes = field(default=b"", repr=False)


class Alphabet(NamedTuple):
    """Ids as strings of symbols, as far as some phrases can tell them apart.

    Attributes:
        classes: For each id, its class.
        strings: For each class, its symbols.
        boundary: A symbol that opens and closes every sentence and counts once in a row, if any.
    """

    classes: np.ndarray
    strings: list[Symbols]
    boundary: Hashable = None


class Codec:
    """Gives each word of a vocabulary an id.

    If it `copies`, the ids past the vocabulary stand for the positions of a source's unknown words.
    """

    def __init__(self, vocabulary: Vocabulary, copies: bool = False) -> None:
        self.vocabulary, self.copies = vocabulary, copies
        self.size, self.framing = len(vocabulary), Framing()

    @functools.cached_property
    def pieces(self) -> np.ndarray:
        """The first few ids of each word of the vocabulary, padded."""
        return np.arange(self.size, dtype=np.int32)[:, None]

    @property
    def spellings(self) -> Sequence[str]:
        """The text of each id."""
        return self.vocabulary.spellings

    def knows(self, token: str) -> bool:
        return token.lower() in self.vocabulary

    def lengths(self, sentences: Sequence[Tokens]) -> np.ndarray:
        """How many ids each sentence takes."""
        return np.array([len(tokens) for tokens in sentences], int)

    def positions(self, source: Tokens) -> Sequence[int]:
        """Where each token starts among the source's ids."""
        return range(len(source))

    def table(self, sentences: Sequence[Tokens], width: int) -> np.ndarray:
        """Ids (sentences, width), cut or padded to fit, which `localise` makes ready for use."""
        return self.vocabulary.encode_padded(sentences, width, extended=self.copies)

    def localise(self, ids: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Rows of a table, as the network knows them beside their rows of sources."""
        return self.vocabulary.localise(ids, sources) if self.copies else ids

    def encode(self, tokens: Tokens, source: Tokens = ()) -> tuple[int, ...]:
        """The ids of a phrase in an output for `source`."""
        places = {word.lower(): i for i, word in reversed(list(enumerate(source))) if self.copies}
        return tuple(
            self.size + places[word.lower()] if i == UNKNOWN and word.lower() in places else i
            for word, i in zip(tokens, self.vocabulary.encode(tokens), strict=True)
        )

    def variants(self, word: str) -> list[tuple[int, ...]]:
        """The ways in which an output might have a word, the usual one first."""
        return [self.encode([word])]

    def decode(self, ids: Sequence[int], source: Tokens = ()) -> list[str]:
        """The lower-case words before the end symbol."""
        return self.vocabulary.decode(ids, source)

    def spell(self, words: Tokens, source: Tokens, peers: Sequence[Tokens] = ()) -> list[str]:
        """Gives an output its case. `peers` are the outputs of the search that it came from."""
        return self.vocabulary.spell(words, source)

    def stand_ins(self, avoid: Collection[str]) -> Iterator[str]:
        """Words that can hold the place of what the model cannot write, likeliest first."""
        if self.copies:
            words: Iterator[str] = ("standin" + "x" * n for n in itertools.count())
        else:
            words = iter(self._names_first)
        return (word for word in words if word.lower() not in avoid)

    def symbols(self, phrase: Tokens, source: Tokens) -> Symbols:
        """What an automaton reads as the phrase goes by."""
        return self.encode(phrase, source)

    def whole_ids(self, word: str) -> list[int]:
        """The vocabulary's ids that are the word by themselves."""
        return self.vocabulary.encode([word]) if self.knows(word) else []

    def alphabet(self, phrases: Collection[Symbols], room: int) -> Alphabet:
        """`room` is the number of ids past the vocabulary."""
        used = sorted({symbol for phrase in phrases for symbol in phrase})
        classes = np.zeros(self.size + room, np.int32)
        classes[used] = np.arange(1, len(used) + 1)
        return Alphabet(classes, [(END,), *((symbol,) for symbol in used)])

    @functools.cached_property
    def _names_first(self) -> list[str]:
        words = self.vocabulary.spellings[len(SPECIALS) :]
        plain = (word for word in words if word.isalpha() and len(word) > 2)
        return sorted(plain, key=lambda word: not word.istitle())


def padded(rows: Sequence[Sequence[int]], width: int) -> np.ndarray:
    ids = np.full((len(rows), width), PAD, np.int32)
    for row, own in zip(ids, rows, strict=True):
        row[: len(own)] = own[:width]
    return ids
