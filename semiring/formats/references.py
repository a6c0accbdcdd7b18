"""References files, which have one sentence's references on each line, separated by tabs."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from semiring.files import InputError, PathLike, name_of, read_lines, write_atomically
from semiring.formats.text import SHORT_LINE, Allowance, in_file, split_fields

_Group = list[list[str]]

_logger = logging.getLogger(__name__)
_OTHER_SPACE = re.compile(r"[^\S ]")
_LOOSE_ACCENT = re.compile("(?<=[A-Za-z])[\u0300-\u036f]")
_ENTITY = re.compile(r"&#?\w+;")
_SEPARATORS = {";": re.compile(";"), "|||": re.compile(r"\|\|\|"), ",": re.compile(r",[^ \d]")}
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_references(
    path: PathLike, *, names: Sequence[str] | None = None, allow_empty: bool = False
) -> list[list[list[str]]]:
    """Reads each sentence's references, each a list of the words between spaces.

    A line has one sentence's references, with tabs between them; empty cells are skipped.

    Args:
      path: the file.
      names: each forest's `name`, even if it is empty. There must then be a line for each. If the
        lines start with these names, as in Kaldi's `text`, they are matched by name, in any order.
      allow_empty: read a blank line as one reference of no words, rather than as a mistake.
    """
    lines, path = read_lines(path, max_length=SHORT_LINE), name_of(path)
    with in_file(path):
        rows = [line.split("\t") for _, line in Allowance("the file").numbered(lines)]
        if _is_spreadsheet(rows):
            _logger.info("%s: quotation marks enclose cells, as in a spreadsheet's export", path)
            rows = [[c[1:-1].replace('""', '"') if '"' in c else c for c in row] for row in rows]
        groups = [[split_fields(cell) for cell in row if cell.strip()] for row in rows]
        _warn_of_separators(path, [row for row, group in zip(rows, groups, strict=True) if group])
        _warn_of_characters(path, rows)
        if names and _start_with(names, groups):
            _logger.info("%s: the lines start with the forests' ids, and are matched by them", path)
            numbered = _by_name(groups, names, path)
        else:
            # Blank lines at the end are an editor's, unless they are needed to make up the count.
            needed = len(names) if names else len(groups) if allow_empty else 0
            while len(groups) > needed and not groups[-1]:
                groups.pop()
            numbered = list(enumerate(groups, 1))
        for number, group in numbered:
            if not group and not allow_empty:
                raise InputError(
                    f"line {number}: the reference is empty. Fill it in, or remove the line, "
                    "along with its forest if it has one"
                )
    if names is not None and len(numbered) != len(names):
        advice = "a blank line of PLF is a forest" if len(numbered) < len(names) else "no header"
        raise InputError(
            f"{path} has references for {len(numbered):,} sentences, but there are {len(names):,} "
            f"forests. It needs one line for each, with tabs between its references, and {advice}"
        )
    return [group or [[]] for _, group in numbered]


def _start_with(names: Sequence[str], groups: list[_Group]) -> bool:
    """Whether most of the names start a line. A lone number could as well be a word."""
    found = set(names) & {group[0][0] for group in groups if group}
    return 2 * len(found) > len(set(names)) and (len(found) > 1 or not names[0].isdigit())


def _by_name(groups: list[_Group], names: Sequence[str], path: str) -> list[tuple[int, _Group]]:
    """Each name's line number and references. A recogniser may leave some utterances out."""
    named: dict[str, tuple[int, _Group]] = {}
    for number, group in enumerate(groups, 1):
        if group:
            (name, *first), *others = group
            if name in named:
                raise InputError(
                    f"line {number}: {name!r} already has a line; put its references on one, "
                    "with tabs between them"
                )
            named[name] = number, [first, *others] if first else others
    for name in names:
        if name not in named:
            raise InputError(f"{path}: the lines start with ids, but none starts with {name!r}")
    if spare := len(named.keys() - set(names)):
        _logger.warning("%s: %d of the lines are for no forest, and are left out", path, spare)
    return [named[name] for name in names]


def write_references(path: PathLike, references: Iterable[Sequence[Sequence[str]]]) -> None:
    """Writes what `read_references` reads, replacing the file once it is whole."""
    rows = []
    for number, group in enumerate(references, 1):
        if any(isinstance(words, str) for words in group):
            raise InputError(f"sentence {number}: each reference must be a list of words")
        for word in (word for words in group for word in words):
            if not re.fullmatch(r"[^ \t\r\n]+", word):
                raise InputError(f"sentence {number}: a references file cannot hold {word!r}")
        rows.append([" ".join(words) for words in group])
    if _is_spreadsheet(rows):
        rows = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in rows]
    with write_atomically(path) as stream:
        stream.writelines(("\t".join(row) + "\n").encode() for row in rows)


def _warn_of_separators(path: str, rows: list[list[str]]) -> None:
    """A sentence may hold any mark, so one that is on every line is only a suspect."""
    if any(len(row) > 1 for row in rows):
        return
    lines = [_ENTITY.sub("", row[0]) for row in rows]
    marks = [mark for mark, pattern in _SEPARATORS.items() if all(map(pattern.search, lines))]
    if ".csv" in Path(path).name.lower() or (marks and len(lines) > 1):
        _logger.warning(
            "%s: each line is read as one reference, since only tabs separate them, not %r",
            path, marks[0] if marks else ",",
        )  # fmt: skip


def _warn_of_characters(path: str, rows: list[list[str]]) -> None:
    for pattern, remark in (
        (
            _OTHER_SPACE,
            "is read as part of a word, as it is in forests; only spaces separate words",
        ),
        (
            _LOOSE_ACCENT,
            "is an accent apart from its letter (NFD); the forests must spell it so too",
        ),
    ):
        for number, row in enumerate(rows, 1):
            if found := pattern.search(" ".join(row)):
                _logger.warning("%s, line %d: U+%04X %s", path, number, ord(found[0]), remark)
                break


def _is_spreadsheet(rows: list[list[str]]) -> bool:
    """Quotation marks are text, unless every one of them is used as a spreadsheet would.

    In tokenised text, a sentence that is one quotation has a space after its opening mark.
    """
    cells = [cell for row in rows for cell in row if '"' in cell]
    return bool(cells) and all(_QUOTED.fullmatch(cell) and cell[1] != " " for cell in cells)
