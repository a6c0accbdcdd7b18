"""Streams a user's CSV or TSV file, and writes it again with paraphrases of one column."""

import codecs
import contextlib
import csv
import io
import itertools
import logging
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from lbow_jax.data import tables
from lbow_jax.data.limits import MAX_CELLS, MAX_LINE_LENGTH
from lbow_jax.data.tables import Row, RowStream
from semiring.files import InputError, PathLike, decode_lines, name_of, open_binary

# Lazily gives each sentence its paraphrases.
Paraphrase = Callable[[Iterable[str]], Iterable[Sequence[str]]]

_log = logging.getLogger(__name__)
_TOP_ROWS = 20
_FORMULA = re.compile(r"\s*[=+\-@](?![-+\s]*$)")
_SIGNED_NUMBER = re.compile(r"\s*[-+][$€£]?[\d.,]+([eE][-+]?\d+| ?[%€])?\s*")


@contextlib.contextmanager
def open_table(path: PathLike, column: str, encoding: str = "utf-8") -> Iterator["Table"]:
    """Opens a file, or `-` for standard input, and finds its header.

    `column` is a name in the header, in any case, or a number from 1 if there is no header.
    """
    with open_binary(path) as stream:
        yield Table(stream, name_of(path), column, encoding)


class Table:
    """An open table, to be written once with `augmented`."""

    def __init__(self, stream: io.BufferedReader, name: str, column: str, encoding: str) -> None:
        self._name, start = name, stream.peek(2**12)
        lines = decode_lines(stream, name, encoding=encoding, max_length=MAX_LINE_LENGTH)
        sample = list(itertools.islice(lines, tables.SAMPLE_LINES))
        # Excel reads UTF-8 only after a mark.
        marks = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
        self._mark = start.startswith(marks) or codecs.lookup(encoding).name != "utf-8"
        self._ending = "\r\n" if b"\r" in start else "\n"
        declared = tables.declared_separator(sample)
        self._separator = declared or _find_separator(sample, _key(column), self._name)
        self._stream = RowStream(itertools.chain(sample, lines), self._name, self._separator)
        rows = iter(self._stream)
        top = list(itertools.islice(rows, _TOP_ROWS))
        self._header = _find_header(top, _key(column))
        if self._header:
            skipped = top.index(self._header) + 1
            self._titles, self._width = top[: skipped - 1], len(self._header.cells)
            self._place = self._place_by_name(self._header, column)
        else:
            skipped = bool(declared)
            self._titles = top[:skipped]
            filled = [row for row in top[skipped:] if not row.is_blank]
            self._width = max(statistics.multimode(len(row.cells) for row in filled), default=0)
            self._place = self._place_by_number(filled, column)
        self._rows = itertools.chain(top[skipped:], rows)
        self._escaped = 0

    def augmented(
        self, paraphrase: Paraphrase, n: int, *, as_rows: bool = False, escape_formulas: bool = True
    ) -> Iterator[str]:
        """The rows as text, with their line endings, and with up to `n` paraphrases of each.

        They go in `n` new columns. With `as_rows`, each goes in a copy of its row instead, and one
        new column numbers the copies, with 0 for the original. `escape_formulas` puts an apostrophe
        before any cell that a spreadsheet would run.
        """
        if not as_rows and self._width + n > MAX_CELLS:
            raise InputError(f"a table has at most {MAX_CELLS:,} columns: lower --n")
        mark = "\ufeff" if self._mark else ""
        for cells in self._extended(paraphrase, n, as_rows):
            yield mark + self._format(list(map(self._as_text, cells)) if escape_formulas else cells)
            mark = ""
        if self._escaped:
            _log.warning(
                "%d cell(s) got a leading apostrophe, so that a spreadsheet does not run them as "
                "formulas; --noescape_formulas leaves them as they are",
                self._escaped,
            )

    def _extended(self, paraphrase: Paraphrase, n: int, as_rows: bool) -> Iterator[list[str]]:
        rows, ahead = itertools.tee(map(self._fitted, self._rows))
        found = paraphrase(row.cells[self._place] if row.cells else "" for row in ahead)
        yield from (row.cells for row in self._titles)
        if self._header:
            taken = set(map(_key, self._header.cells))
            stem = "variant" if as_rows else "paraphrase"
            names = (f"{stem}_{i}" if i else stem for i in itertools.count(0 if as_rows else 1))
            free = (name for name in names if name not in taken)
            yield [*self._header.cells, *itertools.islice(free, 1 if as_rows else n)]
        for texts, row in zip(found, rows, strict=True):
            if row.is_blank:
                yield row.cells and row.cells + [""] * (1 if as_rows else n)
            elif as_rows:
                before, (own, *after) = row.cells[: self._place], row.cells[self._place :]
                yield from ([*before, text, *after, str(i)] for i, text in enumerate([own, *texts]))
            else:
                yield [*row.cells, *texts, *[""] * (n - len(texts))]

    def _fitted(self, row: Row) -> Row:
        """The row at the table's width, or without cells if its line is empty."""
        if any(cell.strip() for cell in row.cells[self._width :]):
            raise InputError(
                f"{self._name}, line {row.line}: {len(row.cells)} cells in a table of "
                f"{self._width}. Is a {self._separator!r} part of a sentence? "
                + tables.QUOTING_ADVICE
            )
        if row.cells in ([], [""]):
            return Row(row.line, [])
        return Row(row.line, (row.cells + [""] * self._width)[: self._width])

    def _place_by_name(self, header: Row, column: str) -> int:
        names = list(map(_key, header.cells))
        if names.count(_key(column)) > 1:
            raise InputError(
                f"{self._name}, line {header.line}: several columns are called {column!r}: "
                "rename one"
            )
        return names.index(_key(column))

    def _place_by_number(self, filled: Sequence[Row], column: str) -> int:
        numbers = [str(place + 1) for place in range(self._width)]
        if column in numbers:
            return numbers.index(column)
        if not filled:
            raise InputError(f"{self._name} has no rows")
        first = next(row for row in filled if len(row.cells) == self._width)
        listed = ", ".join(repr(cell[:30]) for cell in first.cells[:_TOP_ROWS])
        raise InputError(
            f"{self._name} has no column {column!r}: line {first.line} has {listed}. Name a "
            "column of the header, or without a header give its number, from 1."
        )

    def _as_text(self, cell: str) -> str:
        seen = cell if self._stream.quoted else cell.lstrip('"')
        if not _FORMULA.match(seen) or _SIGNED_NUMBER.fullmatch(cell):
            return cell
        self._escaped += 1
        return f"'{cell}"

    def _format(self, cells: Sequence[str]) -> str:
        if not self._stream.quoted or not any(cells):
            return self._separator.join(cells) + self._ending
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator, lineterminator=self._ending).writerow(cells)
        return text.getvalue()


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


def _find_separator(sample: Sequence[str], column: str, name: str) -> str:
    separator = tables.find_separator(sample)
    counts = tables.separator_counts(sample, "\t,;|" if ".tsv" in name.lower() else ",;\t|")
    top = ([_key(cell.strip('" ')) for cell in line.split(separator)] for line in sample)
    widths = {len(names) for names in itertools.islice(top, _TOP_ROWS) if column in names}
    # A table of one column has no separator, so it gets one that its sentences leave free.
    return (
        min(counts, key=counts.__getitem__) if widths == {1} or not counts[separator] else separator
    )


def _find_header(top: Sequence[Row], column: str) -> Row | None:
    """The first row that has the name, unless that is a title above another that has it."""
    if column.isdecimal():
        return None
    naming = (row for row in top if column and column in map(_key, row.cells))
    return max(naming, key=lambda row: sum(map(bool, row.cells)) > 1, default=None)
