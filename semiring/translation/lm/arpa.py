"""The ARPA text format of back-off language models, as SRILM, KenLM and IRSTLM write it."""

import array
import logging
import math
import re
from collections.abc import Iterator

import numpy as np

from semiring import limits
from semiring.files import InputError, PathLike, read_lines, write_atomically
from semiring.forests.targets import Names
from semiring.formats.text import Lines, split_fields
from semiring.translation.lm.automaton import (
    END,
    LOG_ZERO,
    SPECIAL_WORDS,
    UNKNOWN,
    Ngrams,
    RepeatedNgramError,
    build_table,
)

# The headings of IRSTLM's files that look like ARPA, but whose numbers are no log probabilities.
_IRSTLM = re.compile(r"(?P<intermediate>iARPA)|qARPA[\s0-9]*")
_COUNT = re.compile(r"ngram\s+([0-9]{1,4})\s*=\s*([0-9]{1,18})")
_INTERMEDIATE = (
    "this is IRSTLM's intermediate format, whose numbers are not yet interpolated; make an ARPA "
    "file of it with `compile-lm --text=yes IN OUT`"
)
_QUANTISED = (
    "this is IRSTLM's quantised format, whose numbers are codes; give the model that it was made "
    "from, after `compile-lm --text=yes IN OUT`"
)

_logger = logging.getLogger(__name__)


def read(path: PathLike) -> tuple[Names, np.ndarray, int]:
    """The words, table and order. Text before `\\data\\` is a comment; -inf is read as -99."""
    return _Reader(path).read()


class _Reader:
    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.number, self.line = 0, ""
        self.lines: Lines = enumerate(read_lines(path, max_length=limits.LINE), 1)
        self.ids = {word: position for position, word in enumerate(SPECIAL_WORDS)}
        self.words = list(SPECIAL_WORDS)
        self.numbers: list[array.array[int]] = []
        self.oddities: dict[str, list[int]] = {}

    def read(self) -> tuple[Names, np.ndarray, int]:
        while self.line != "\\data\\":
            self.next_line("a \\data\\ line, so it is no ARPA file")
            if match := _IRSTLM.fullmatch(self.line):
                raise self.error(_INTERMEDIATE if match["intermediate"] else _QUANTISED)
            if self.number > limits.ARPA_PREAMBLE:
                raise self.error("there is still no \\data\\ line, so this is no ARPA file")
        counts: list[int] = []
        while match := _COUNT.fullmatch(self.next_line()):
            if int(match[1]) != len(counts) + 1:
                raise self.unexpected(f"the count of {len(counts) + 1}-grams")
            if len(counts) == limits.ORDER:
                raise self.error(f"the order is over the limit of {limits.ORDER}")
            counts.append(int(match[2]))
        if not counts:
            raise self.unexpected("'ngram 1=COUNT'")
        levels = [self.section(1, counts[0])]
        unigrams = levels[0].words
        if "<UNK>" in self.ids and UNKNOWN not in unigrams:  # As some toolkits spell it.
            unigrams[unigrams == self.ids["<UNK>"]] = UNKNOWN
            self.ids["<UNK>"] = UNKNOWN
        levels += [self.section(order, count) for order, count in enumerate(counts[1:], 2)]
        if self.line != "\\end\\":
            raise self.unexpected("\\end\\")
        for self.number, self.line in self.lines:  # noqa: B020 (only attributes are assigned)
            if self.line.strip():
                raise self.unexpected("nothing after \\end\\")
        for oddity, (first, count) in self.oddities.items():
            _logger.warning("%s, line %d: %s (%d in all)", self.path, first, oddity, count)
        if END not in levels[0].words:
            _logger.warning("%s does not list </s>, which will score as unknown", self.path)
        words = Names(self.words)
        try:
            return words, build_table(words, levels), len(levels)
        except RepeatedNgramError as error:
            self.number = self.numbers[error.order - 1][error.index]
            raise self.error(str(error)) from None

    def section(self, order: int, count: int) -> Ngrams:
        """Reads the n-grams of one order, and stops on the heading that follows them."""
        if self.line == "\\end\\" and not count:
            return Ngrams(np.zeros((0, order), np.int32), np.zeros(0), np.zeros(0))
        if self.line != f"\\{order}-grams:":
            raise self.unexpected(f"\\{order}-grams:")
        words, values, numbers = array.array("i"), array.array("f"), array.array("q")
        ids, found = self.ids, 0
        while not self.next_line().startswith("\\"):
            found += 1
            fields = split_fields(self.line)
            if not order < len(fields) <= order + 2:
                raise self.unexpected(f"a log probability, {order} word(s) and perhaps a back-off")
            score = self.value(fields[0])
            backoff = self.value(fields[-1]) if len(fields) == order + 2 else 0.0
            if score > 0:
                score = 0.0
                self.note("read a positive log probability as 0")
            ngram = fields[1 : order + 1]
            if order == 1 and ngram[0] not in ids:
                ids[ngram[0]] = len(self.words)
                self.words.append(ngram[0])
            try:
                words.extend([ids[word] for word in ngram])
            except KeyError:
                self.note("skipped an n-gram with a word that is not among the unigrams")
                continue
            values.extend((score, backoff))
            numbers.append(self.number)
        if found != count:
            raise self.error(f"the header promises {count} {order}-grams, but there were {found}")
        self.numbers.append(numbers)
        return Ngrams(np.array(words).reshape(-1, order), *np.array(values).reshape(-1, 2).T)

    def next_line(self, missing: str = "\\end\\, so it may be cut short") -> str:
        for self.number, line in self.lines:  # noqa: B020
            self.line = line.strip(" \t")
            if self.line:
                return self.line
        raise InputError(f"{self.path} ends at line {self.number} without {missing}")

    def value(self, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not value <= limits.SCORE or "_" in text:
            raise self.error(f"expected a number such as -1.5, but found {text[:60]!r}")
        return value if value >= -limits.SCORE else LOG_ZERO

    def note(self, oddity: str) -> None:
        self.oddities.setdefault(oddity, [self.number, 0])[1] += 1

    def unexpected(self, expected: str) -> InputError:
        return self.error(f"expected {expected}, but found {self.line[:60]!r}")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {message}")


def write(path: PathLike, words: Names, table: np.ndarray, order: int) -> None:
    if bad := [word for word in words if not re.fullmatch(r"[^ \t\r\n\0]+", word)]:
        raise InputError(f"an ARPA file cannot hold the word {bad[0]!r}")
    with write_atomically(path) as stream:
        for text in _text(words, table, range(1, order + 1)):
            stream.write(text.encode())


def _text(words: Names, table: np.ndarray, orders: range) -> Iterator[str]:
    counts = np.bincount(table["length"], minlength=orders.stop)
    yield "\\data\\\n" + "".join(f"ngram {order}={counts[order]}\n" for order in orders)
    texts = {0: ""}
    for order in orders:
        rows = np.flatnonzero(table["length"] == order)
        parts = table[["context", "word"]][rows].tolist()
        texts = {
            row: f"{texts[context]} {words[word]}".lstrip(" ")
            for row, (context, word) in zip(rows.tolist(), parts, strict=True)
        }
        lines = [f"\n\\{order}-grams:\n"]
        for text, (score, backoff) in sorted(
            zip(texts.values(), table[["score", "backoff"]][rows].tolist(), strict=True)
        ):
            lines.append(f"{score:.9g}\t{text}" + (f"\t{backoff:.9g}\n" if backoff else "\n"))
        yield "".join(lines)
    yield "\n\\end\\\n"
