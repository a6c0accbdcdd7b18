"""Splits a TSV or CSV file into cells, however it is separated and quoted."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lbow_jax.data.limits import MAX_CELLS
from semiring.files import InputError

SEPARATORS = "\t;,|"
SAMPLE_LINES = 1000
QUOTING_ADVICE = 'Enclose the cell in quotation marks and double those inside it: "a ""b"" c".'

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(cell.strip() for cell in self.cells)


def declared_separator(lines: Sequence[str]) -> str | None:
    """That of a first line such as `sep=;`, which Excel obeys."""
    declared = re.fullmatch(r'"?sep=([^"])"?', lines[0]) if lines else None
    return declared[1] if declared else None


def separator_counts(lines: Sequence[str], candidates: str) -> dict[str, int]:
    """How many of the first rows each candidate would divide."""
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(lines[:SAMPLE_LINES])).split("\n")
    return {separator: sum(separator in line for line in unquoted) for separator in candidates}


def find_separator(lines: Sequence[str], candidates: str = SEPARATORS) -> str:
    """The candidate that divides most rows. A tie goes to the one that is rarer in prose."""
    return max(candidates, key=separator_counts(lines, candidates).__getitem__)


def split_table(lines: Sequence[str], name: str, *, is_csv: bool) -> list[Row]:
    """The rows that are not blank. Only a file named as CSV may use commas or semicolons."""
    if separator := declared_separator(lines):
        lines = ["", *lines[1:]]
    else:
        separator = find_separator(lines, SEPARATORS if is_csv else "\t")
    rows = _split_tabs(lines, name) if separator == "\t" else _split_csv(lines, separator, name)
    return [row for row in rows if not row.is_blank]


class RowStream:
    """Iterates once over a table of any length, blank rows included.

    Attributes:
        quoted: Whether quotation marks enclose cells. Between tabs they may be text instead, which
            is judged from the lines that follow the first mark.
    """

    def __init__(self, lines: Iterable[str], name: str, separator: str) -> None:
        self._lines, self._name, self._separator = iter(lines), name, separator
        self.quoted = True

    def __iter__(self) -> Iterator[Row]:
        ahead, start, has_tabs = [], 1, self._separator == "\t"
        for line in self._lines:
            if '"' in line or not has_tabs:
                ahead = [line, *itertools.islice(self._lines, SAMPLE_LINES)]
                break
            yield _row(start, line.split("\t"), self._name)
            start += 1
        marks = sum(line.count('"') for line in ahead)
        # The sample may end inside a cell.
        for line in itertools.islice(self._lines, SAMPLE_LINES if marks % 2 else 0):
            ahead.append(line)
            marks += line.count('"')
            if marks % 2 == 0:
                break
        self.quoted = not (has_tabs and ahead) or bool(_spreadsheet_rows(ahead, self._name))
        lines = itertools.chain(ahead, self._lines)
        if self.quoted:
            padded = not has_tabs and _is_padded(ahead, self._separator)
            yield from _quoted_rows(lines, self._separator, self._name, padded, start)
        else:
            yield from _plain_rows(lines, self._name, start)


def _row(line: int, cells: list[str], name: str) -> Row:
    # A spreadsheet may pad its rows out to its last column.
    if len(cells) > MAX_CELLS and any(cells[MAX_CELLS:]):
        raise InputError(f"{name}, line {line}: over the limit of {MAX_CELLS:,} cells in a row")
    del cells[MAX_CELLS:]
    return Row(line, cells)


def _plain_rows(lines: Iterable[str], name: str, start: int = 1) -> Iterator[Row]:
    return (_row(number, line.split("\t"), name) for number, line in enumerate(lines, start))


def _quoted_rows(
    lines: Iterable[str], separator: str, name: str, padded: bool = False, start: int = 1
) -> Iterator[Row]:
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, strict=True, skipinitialspace=padded
    )
    line = start
    try:
        for cells in reader:
            yield _row(line, cells, name)
            line = start + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{name}, line {line}: a cell is over the limit of {csv.field_size_limit():,} "
                "characters, or a quotation mark is never closed"
            ) from None
        raise InputError(f"{name}, line {line}: bad quoting ({error}). {QUOTING_ADVICE}") from None


def _spreadsheet_rows(lines: Sequence[str], name: str) -> list[Row] | None:
    """The rows of TSV that has quotation marks, and uses every one as a spreadsheet does."""
    text = "\n".join(lines)
    if '"' not in text or '"' in re.sub(r'(?<![^\t\n])"(?:[^"]++|"")*+"(?![^\t\n])', "", text):
        return None
    try:
        rows = list(_quoted_rows(lines, "\t", name))
        _refuse_joined_rows(rows, "\t", name)
    except InputError:
        return None
    # Two marks that are text may enclose a tab by chance. Their row then has an odd width.
    widths = {len(row.cells) for row in rows if "\t" not in "".join(row.cells)}
    doubtful = (row for row in rows if any("\t" in c and '"' not in c for c in row.cells))
    return rows if all(len(row.cells) in widths for row in doubtful) else None


def _is_padded(lines: Sequence[str], separator: str) -> bool:
    """Whether a space follows every separator, as when CSV is typed."""
    unquoted = re.sub(r'"[^"]*"', '""', "\n".join(lines[:SAMPLE_LINES]))
    return separator != " " and unquoted.count(f"{separator} ") == unquoted.count(separator)


def _split_tabs(lines: Sequence[str], name: str) -> list[Row]:
    if rows := _spreadsheet_rows(lines, name):
        _log.info("%s: quotation marks enclose cells, as in a spreadsheet's export", name)
    return rows or list(_plain_rows(lines, name))


def _split_csv(lines: Sequence[str], separator: str, name: str) -> list[Row]:
    rows = list(_quoted_rows(lines, separator, name, _is_padded(lines, separator)))
    _refuse_joined_rows(rows, separator, name)
    usual = Counter(len(row.cells) for row in rows if row.cells).most_common(1)
    for row in rows:
        # Prose puts a space after its commas, and a CSV writer does not.
        if len(row.cells) > max(2, usual[0][1] if usual else 0) and any(
            cell.startswith(" ") and f'"{cell}' not in lines[row.line - 1] for cell in row.cells[1:]
        ):
            raise InputError(
                f"{name}, line {row.line}: a {separator!r} here may be part of a sentence. "
                "Put that sentence in quotation marks, or separate sentences with tabs."
            )
    return rows


def _refuse_joined_rows(rows: Sequence[Row], separator: str, name: str) -> None:
    """Two stray marks on different lines would swallow all that lies between them."""
    wrapped = {row.line: row for row in rows if "\n" in "".join(row.cells)}
    widths = {len(row.cells) for row in rows if row.cells and row.line not in wrapped}
    later_separator = re.compile(rf"\n.*(?!(?<=\d),\d){re.escape(separator)}\S")  # Not in 1,000.
    for row in wrapped.values():
        swallows_rows = any(later_separator.search(cell.rstrip()) for cell in row.cells)
        if (widths and len(row.cells) not in widths) or swallows_rows:
            raise InputError(
                f"{name}, line {row.line}: a quotation mark opens here and closes on a later "
                f"line, which joins rows. {QUOTING_ADVICE}"
            )
