"""T5's subwords, as a codec whose users still deal in whole words."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import regex
import tokenizers

from lbow_jax.data.codec import Alphabet, Codec, Framing, Symbols, Tokens, padded
from lbow_jax.data.tokenizer import Sentence, Tokenizer, text_of
from lbow_jax.data.vocabulary import END, PAD, SPECIALS, UNKNOWN, Vocabulary, telling_forms
from semiring.files import InputError

PIECES = 4  # How many of a word's pieces stand for it in a bag.
# T5's ids are these and then its pieces. Ours have `PAD` between the last two, and T5 starts an
# output with its own padding.
T5_SPECIALS = ("<pad>", "</s>", "<unk>")

_NAMES = ("Alex", "Maria", "David", "Sarah", "Peter", "Anna", "James", "Laura", "Thomas", "Julia")
_MARK = regex.compile(r"[^\p{L}\p{N}\p{M}\s]")
_OTHER = "\0"


class Subwords(Codec):
    """`description` is the JSON of a `tokenizers.Tokenizer`. `size` counts the network's ids."""

    def __init__(
        self, vocabulary: Vocabulary, description: str, size: int, prefix: str, words: Tokenizer
    ) -> None:
        super().__init__(vocabulary)
        self.size, self._tokenizer, self._words = size, read_tokenizer(description), words
        if self._tokenizer.get_vocab_size() >= size:
            raise InputError("the tokeniser has more pieces than the model has embeddings")
        self.knows = functools.lru_cache(2**16)(self.knows)  # type: ignore[method-assign]
        self.framing = Framing(tuple(self._ids([prefix])[0]), (END,), self.pieces.tobytes())

    @functools.cached_property
    def pieces(self) -> np.ndarray:
        words = self._ids(self.vocabulary.spellings[len(SPECIALS) :])
        return padded([[UNKNOWN]] * len(SPECIALS) + words, PIECES)

    @functools.cached_property
    def spellings(self) -> Sequence[str]:
        """Empty for an id that writes nothing."""
        added = self._tokenizer.get_added_tokens_decoder()
        texts = [""] * (self.size - 1)
        for piece, index in self._tokenizer.get_vocab().items():
            texts[index] = "" if index in added and added[index].special else piece
        return [""] * len(SPECIALS) + [text.replace("▁", " ") for text in texts[len(T5_SPECIALS) :]]

    def knows(self, token: str) -> bool:
        return self._text(self._ids([token])[0]) == token

    def lengths(self, sentences: Sequence[Tokens]) -> np.ndarray:
        return np.array(list(map(len, self._ids(list(map(text_of, sentences))))), int)

    def positions(self, source: Tokens) -> Sequence[int]:
        text = _tidy(text_of(source))
        ends = [end for _, end in self._tokenizer.encode(text, add_special_tokens=False).offsets]
        starts, reached = [], 0
        for token in source:
            starts.append(max(reached, text.lower().find(token.lower(), reached)))
            reached = starts[-1] + len(token)
        return np.minimum(np.searchsorted(ends, starts, "right"), len(ends) - 1).tolist()

    def table(self, sentences: Sequence[Tokens], width: int) -> np.ndarray:
        return padded(self._ids(list(map(text_of, sentences))), width)

    def encode(self, tokens: Tokens, source: Tokens = ()) -> tuple[int, ...]:
        return tuple(self._ids([getattr(tokens, "text", None) or " ".join(tokens)])[0])

    def variants(self, word: str) -> list[tuple[int, ...]]:
        usual = self.vocabulary.spell([word])[0] if word in self.vocabulary else word
        return list(dict.fromkeys(map(tuple, self._ids([usual, word, word.capitalize()]))))

    def decode(self, ids: Sequence[int], source: Tokens = ()) -> Sentence:
        return self._words.tokenize(self._text([*itertools.takewhile(END.__ne__, ids)]))

    def spell(self, words: Tokens, source: Tokens, peers: Sequence[Tokens] = ()) -> list[str]:
        if isinstance(words, Sentence):
            return self._words.split(words.text)
        # A lattice has joined it from parts of its peers.
        cased = [self._words.split(text_of(peer)) for peer in reversed(peers)]
        forms = {form.lower(): form for own in (*cased, source) for form in telling_forms(own)}
        return [forms.get(word, word) for word in words]

    def stand_ins(self, avoid: Collection[str]) -> Iterator[str]:
        counts = itertools.count(1)
        joined = ("".join(own) for n in counts for own in itertools.product(_NAMES, repeat=n))
        names = map(str.capitalize, itertools.islice(joined, 10_000))
        return (name for name in names if name.lower() not in avoid and self.knows(name))

    def symbols(self, phrase: Tokens, source: Tokens) -> Symbols:
        """Lower-case letters between boundaries, so that other pieces or capitals hide nothing."""
        return tuple(_letters(f" {text_of(phrase)} "))

    def whole_ids(self, word: str) -> list[int]:
        return self._classes[1].get(_letters(f" {word}"), [])

    def alphabet(self, phrases: Collection[Symbols], room: int) -> Alphabet:
        generic, by_letters = self._classes
        classes = generic.copy()
        strings: list[Symbols] = [tuple(f"{a}{_OTHER}{b}") for a in ("", " ") for b in ("", " ")]
        texts = ["".join(map(str, phrase)) for phrase in phrases]
        parts = {t[i:j] for t in texts for i, j in itertools.combinations(range(len(t) + 1), 2)}
        for part in sorted((parts | {" "}) & by_letters.keys()):
            classes[by_letters[part]] = len(strings)
            strings.append(tuple(part))
        return Alphabet(classes, strings, " ")

    @functools.cached_property
    def _classes(self) -> tuple[np.ndarray, dict[str, list[int]]]:
        """At which ends each id has a boundary, and the ids by their letters."""
        letters, ids = list(map(_letters, self.spellings)), defaultdict(list)
        for index, own in enumerate(letters):
            ids[own].append(index)
        kinds = [2 * own.startswith(" ") + own.endswith(" ") for own in letters]
        return np.array(kinds, np.int32), ids

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        found = self._tokenizer.encode_batch_fast(list(map(_tidy, texts)), add_special_tokens=False)
        return [[max(index, PAD) + 1 for index in own.ids] for own in found]

    def _text(self, ids: Sequence[int]) -> str:
        return "".join(self.spellings[index] for index in ids).strip()


def read_tokenizer(description: str) -> tokenizers.Tokenizer:
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"the tokeniser cannot be read ({error})") from None
    if tuple(map(tokenizer.id_to_token, range(len(T5_SPECIALS)))) != T5_SPECIALS:
        raise InputError(f"the tokeniser's ids do not start with T5's {', '.join(T5_SPECIALS)}")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _tidy(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())


def _letters(text: str) -> str:
    return regex.sub(r"\s+", " ", _MARK.sub(r" \g<0> ", text.lower().replace("’", "'")))
