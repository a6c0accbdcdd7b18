"""Reads the words, tags and heads of a Universal Dependencies treebank."""

import itertools
from typing import NamedTuple

from semiring import limits
from semiring.files import InputError, PathLike, read_lines
from semiring.formats.text import is_index

TAGS = (
    *("ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM"),
    *("PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"),
)


class Sentence(NamedTuple):
    """Words, their indices in `TAGS`, and their heads. The root is its own head."""

    words: list[str]
    tags: list[int]
    heads: list[int]


Document = list[Sentence]


def read_conllu(path: PathLike) -> list[Document]:
    """Splits at `# newdoc`; a sentence before any is a document. Skips ids like 3-4 and 8.1."""
    documents: list[Document] = []
    rows: list[tuple[int, list[str]]] = []
    is_marked = False
    for number, line in enumerate(
        itertools.chain(read_lines(path, max_length=limits.LINE), [""]), 1
    ):
        if rows and (not line.strip() or line.startswith("# newdoc")):
            if not is_marked:
                documents.append([])
            documents[-1].append(_sentence(path, rows))
            rows = []
        if line.startswith("# newdoc"):
            documents.append([])
            is_marked = True
        elif line.strip() and not line.startswith("#"):
            fields = line.strip().split("\t")
            if len(fields) != 10:
                raise InputError(f"{path}, line {number}: expected 10 fields separated by tabs")
            if not {"-", "."} & set(fields[0]):
                rows.append((number, fields))
    if not any(documents):
        raise InputError(f"{path} has no sentences")
    return [document for document in documents if document]


def _sentence(path: PathLike, rows: list[tuple[int, list[str]]]) -> Sentence:
    sentence = Sentence([], [], [])
    for position, (number, (index, word, _, tag, _, _, head, *_)) in enumerate(rows, 1):
        is_head = is_index(head) and int(head) <= len(rows) and int(head) != position
        for is_right, problem in (
            (index == str(position), f"expected word {position}, not {index!r}"),
            (tag in TAGS, f"{tag!r} is not a universal part-of-speech tag"),
            (is_head, f"the head {head!r} is neither 0 nor another of the {len(rows)} words"),
        ):
            if not is_right:
                raise InputError(f"{path}, line {number}: {problem}")
        sentence.words.append(word)
        sentence.tags.append(TAGS.index(tag))
        sentence.heads.append((int(head) or position) - 1)
    return sentence
