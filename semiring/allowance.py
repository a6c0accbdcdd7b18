"""Holds a reader to a size, so that a wrong file is refused quickly."""

import os
from collections.abc import Iterable, Iterator

from semiring import limits
from semiring.files import InputError, PathLike, name_of, read_lines


class Allowance:
    """Limits the text that a reader can gather before it is done with `what`."""

    def __init__(self, what: str, characters: int, lines: int) -> None:
        self._what, self._most = what, (characters, lines)
        self.renew()

    def renew(self) -> None:
        self._characters, self._lines = self._most

    def numbered(self, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(lines, 1):
            self._lines, self._characters = self._lines - 1, self._characters - len(line)
            if self._lines < 0 or self._characters < 0:
                size, most = self._most
                limit = f"{most:,} lines" if self._lines < 0 else f"{size:,} characters"
                raise InputError(f"line {number}: {self._what} passes the limit of {limit}")
            yield number, line


def load_lines(path: PathLike, encoding: str = "utf-8", *, is_json: bool = False) -> list[str]:
    """All the lines of a file that is not too large to hold. JSON may be one long line."""
    if os.path.isfile(path):
        check_bytes(os.path.getsize(path), limits.FILE, name_of(path))
    lines = read_lines(path, encoding=encoding, max_length=limits.FILE if is_json else limits.LINE)
    allowance = Allowance(name_of(path), limits.FILE, limits.FILE_LINES)
    return [line for _, line in allowance.numbered(lines)]


def check_bytes(size: int, limit: int, what: PathLike) -> None:
    if size > limit:
        raise InputError(f"{what} passes the limit of {limit:,} bytes")
