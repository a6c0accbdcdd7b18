"""What the text formats share: numbered lines, numbers, and errors that give their position."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator

from semiring.files import InputError

Lines = Iterator[tuple[int, str]]

MAX_SIZE = 2**30  # The characters or bytes of one forest, which may all be on one line.
MAX_LINES = 5_000_000
SHORT_LINE = 2**20  # The limit on lines that people type: weights, references and symbols.

NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf(?:inity)?))"
_NUMBER = re.compile(NUMBER)
_FIELD = re.compile(r"[^ \t]+")


class Allowance:
    """Limits the text that a reader can gather before it is done with `what`."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.renew()

    def renew(self) -> None:
        self._lines, self._characters = MAX_LINES, MAX_SIZE

    def numbered(self, lines: Iterable[str]) -> Lines:
        for number, line in enumerate(lines, 1):
            self._lines, self._characters = self._lines - 1, self._characters - len(line)
            if self._lines < 0 or self._characters < 0:
                limit = f"{MAX_LINES:,} lines" if self._lines < 0 else f"{MAX_SIZE:,} characters"
                raise InputError(f"line {number}: {self._what} passes the limit of {limit}")
            yield number, line


@contextlib.contextmanager
def in_file(name: str) -> Iterator[None]:
    """Adds the file to an `InputError` that starts with a position."""
    try:
        yield
    except InputError as error:
        if re.match(r"(line|byte) \d+[:,] ", str(error)):
            raise InputError(f"{name}, {error}") from None
        raise


@contextlib.contextmanager
def located(line: int) -> Iterator[None]:
    """Adds the line to an `InputError` that has no position yet."""
    try:
        yield
    except InputError as error:
        if str(error).startswith("line "):
            raise
        raise InputError(f"line {line}: {error}") from None


def split_fields(line: str) -> list[str]:
    """Splits at spaces and tabs only: a word may hold a no-break or an ideographic space."""
    return _FIELD.findall(line)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_index(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def parse_score(text: str, line: int, sign: float = 1.0) -> float:
    """`sign` times the number, as a log weight: finite, or -inf for something impossible."""
    if not is_number(text) or sign * float(text) == math.inf:
        raise InputError(
            f"line {line}: expected a finite number such as -1.5, but found {text[:40]!r}"
        )
    return sign * float(text) + 0.0


def parse_index(text: str, line: int, what: str) -> int:
    if not is_index(text):
        raise InputError(f"line {line}: {what} must be a whole number, not {text[:40]!r}")
    return int(text)
