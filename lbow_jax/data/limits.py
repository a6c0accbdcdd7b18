"""Reads text, JSON and workbooks within limits, so that a wrong file is refused quickly."""

import json
import os
import re
import zipfile
from collections.abc import Sequence
from typing import Any

from semiring import files
from semiring.files import InputError, PathLike

MAX_LINE_LENGTH = 1_000_000
MAX_SIZE = 1_000_000_000  # In characters, after any decompression.
MAX_LINES = 20_000_000
MAX_CELLS = 1_000
MAX_NESTING = 100


def load_lines(
    path: PathLike, encoding: str = "utf-8", *, one_long_line: bool = False
) -> list[str]:
    """All the lines of a file that is not too large to hold."""
    max_length = MAX_SIZE if one_long_line else MAX_LINE_LENGTH
    if os.path.isfile(path):
        check_size(os.path.getsize(path), path)
    lines, size = [], 0
    for line in files.read_lines(path, encoding=encoding, max_length=max_length):
        lines.append(line)
        size += len(line)
        if size > MAX_SIZE or len(lines) > MAX_LINES:
            check_size(size, path)
            raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines: use a part of it")
    return lines


def load_json(path: PathLike) -> Any:
    """The value of a JSON file, which may be one long line."""
    return parse_json("\n".join(load_lines(path, one_long_line=True)), str(path))


def json_values(lines: Sequence[str], name: str) -> list[tuple[str, Any]]:
    """The value on each line, or the items of a file that is one list, with their places."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if re.match(r"\s*\[\s*[\[{]", "".join(line for _, line in filled[:2])):
        return [(f"item {i}", item) for i, item in enumerate(parse_json("\n".join(lines), name), 1)]
    return [(f"line {number}", parse_json(line, name, number)) for number, line in filled]


def load_sheet(path: PathLike) -> list[list[Any]]:
    """A workbook's one visible sheet with rows of several cells, or else its first with any."""
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(sum(member.file_size for member in archive.infolist()), path)
        with open(path, "rb") as stream:
            book = load_workbook(stream)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = {s: book.get_sheet_by_name(s).to_python(skip_empty_area=False) for s in shown}
    except (OSError, CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    wide = [s for s in shown if any(len(row) - row.count("") > 1 for row in sheets[s])]
    if wide[1:]:
        raise InputError(f"{path} has several tables ({', '.join(wide)}): give each its own file")
    return sheets[wide[0]] if wide else next(filter(None, sheets.values()), [])


def check_size(size: int, name: PathLike) -> None:
    if size > MAX_SIZE:
        raise InputError(f"{name} is over the limit of {MAX_SIZE / 1e9:g} GB: use a part of it")


def parse_json(text: str, name: str, line: int | None = None) -> Any:
    """`text` is the whole of the file `name`, or else the given line of it."""
    place = name if line is None else f"{name}, line {line}"
    try:
        value = files.parse_json(text)
    except json.JSONDecodeError as error:
        wanted = "JSON" if line is None else "one JSON list or object a line"
        position = f", line {error.lineno}, column {error.colno}" if line is None else ""
        raise InputError(f"{place}{position}: expected {wanted} ({error.msg})") from None
    except ValueError as error:
        raise InputError(f"{place}: cannot read the JSON: {error}") from None
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (list, dict))
        ]
        if not level:
            return value
    raise InputError(f"{place}: the JSON is nested more than {MAX_NESTING} deep")
