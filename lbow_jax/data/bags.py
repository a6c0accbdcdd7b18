"""The content words of sentences, as the bags that models learn from and are scored against."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from lbow_jax.data.tokenizer import Tokenizer, is_word
from lbow_jax.data.vocabulary import PAD, SPECIALS, Vocabulary
from semiring.allowance import load_lines

_ENTRY = re.compile(r'[^\s,;|"]+')


def read_function_words(path: str, tokenizer: Tokenizer, encoding: str = "utf-8") -> frozenset[str]:
    """The words of a file, however they are separated; the English list if `path` is empty.

    A line that starts with # is a comment.
    """
    lines = load_lines(path or Path(__file__).with_name("function_words.txt"), encoding)
    text = " ".join(line for line in lines if not line.lstrip().startswith("#"))
    entries = _ENTRY.findall(text.lower().replace("’", "'"))
    # The tokeniser finds a clitic such as 's only after a word, so entries also count whole.
    return frozenset(word for entry in entries for word in (entry, *tokenizer.tokenize(entry)))


def content_mask(vocabulary: Vocabulary, function_words: Collection[str]) -> list[bool]:
    """For each id, whether it may be in a gold bag."""
    return [
        word not in SPECIALS and word not in function_words and is_word(word)
        for word in vocabulary.words
    ]


def own_bags(sentences: np.ndarray, is_content: Sequence[bool], cap: int) -> np.ndarray:
    """Each sentence's first `cap` distinct content words, padded."""
    bags = np.full((len(sentences), cap), PAD, np.int32)
    for bag, row in zip(bags, sentences.tolist(), strict=True):
        words = list(_content(row, is_content))[:cap]
        bag[: len(words)] = words
    return bags


def target_bags(
    sentences: np.ndarray, sizes: np.ndarray, is_content: Sequence[bool], cap: int
) -> np.ndarray:
    """For each sentence, the content words of the rest of its group, most widely used first."""
    bags = np.full((len(sentences), cap), PAD, np.int32)
    rows = iter(bags)
    for group in np.split(sentences, np.cumsum(sizes)[:-1]):
        contents = [_content(row, is_content) for row in group.tolist()]
        uses = Counter(word for content in contents for word in content)
        for content in contents:
            others = {word: count - (word in content) for word, count in uses.items()}
            bag = sorted(filter(others.get, others), key=others.__getitem__, reverse=True)[:cap]
            next(rows)[: len(bag)] = bag
    return bags


def _content(sentence: Sequence[int], is_content: Sequence[bool]) -> dict[int, None]:
    return dict.fromkeys(word for word in sentence if is_content[word])
