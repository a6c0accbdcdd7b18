"""Reads a user's JSON, with messages that say where it is wrong."""

import json
import re
from collections.abc import Sequence
from typing import Any

from semiring import files, limits
from semiring.files import InputError


def json_values(lines: Sequence[str], name: str) -> list[tuple[str, Any]]:
    """The value on each line, or the items of a file that is one list, with their places."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if re.match(r"\s*\[\s*[\[{]", "".join(line for _, line in filled[:2])):
        return [(f"item {i}", item) for i, item in enumerate(parse_json("\n".join(lines), name), 1)]
    return [(f"line {number}", parse_json(line, name, number)) for number, line in filled]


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
    for _ in range(limits.NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (list, dict))
        ]
        if not level:
            return value
    raise InputError(f"{place}: the JSON is nested more than {limits.NESTING} deep")
