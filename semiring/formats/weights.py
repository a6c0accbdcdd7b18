"""Weights files, which have one `name value` line for each feature."""

import math
import re
from collections.abc import Mapping

from semiring import limits
from semiring.files import InputError, PathLike, name_of, write_atomically
from semiring.formats.text import in_file, is_number, short_lines

# A name holds no space, or `lm 0.5 0.2` would quietly become a weight for "lm 0.5".
_LINE = re.compile(r"([^ \t]+?)(?:[ \t]*=[ \t]+|[ \t]+|=)([^ \t=]+)")


def read_weights(path: PathLike) -> dict[str, float]:
    """Reads `name value` or `name=value` lines. Blank lines and `#` comments are skipped."""
    weights: dict[str, float] = {}
    lines, path = short_lines(path, limits.FILE, limits.FILE_LINES), name_of(path)
    with in_file(path):
        for number, line in lines:
            line = line.strip(" \t")
            if not line.strip() or line.startswith("#"):
                continue
            match = _LINE.fullmatch(line)
            if not match or not is_number(match[2]):
                raise InputError(
                    f"line {number}: expected a name and one number with a space between, as "
                    f"in 'LanguageModel 0.5', but found {line[:60]!r}"
                )
            name, value = match[1], float(match[2])
            if not math.isfinite(value):
                raise InputError(f"line {number}: the weight of {name!r} must be finite")
            if name in weights:
                raise InputError(f"line {number}: {name!r} already has a weight; keep one")
            weights[name] = value
    if not weights:
        raise InputError(f"{path} has no weights; it needs lines such as 'LanguageModel 0.5'")
    return weights


def write_weights(path: PathLike, weights: Mapping[str, float]) -> None:
    """Writes weights that `read_weights` gives back exactly, replacing the file once whole."""
    if len(weights) > limits.FILE_LINES:
        raise InputError(f"{len(weights):,} weights pass the limit of {limits.FILE_LINES:,}")
    for name, value in weights.items():
        if not re.fullmatch(r"[^ \t\r\n#][^ \t\r\n]*", name):
            raise InputError(
                f"a weights file cannot hold the name {name!r}: it must have no space, "
                "and not start with #"
            )
        if not math.isfinite(value):
            raise InputError(f"the weight of {name!r} is {value}, but must be finite")
    with write_atomically(path) as stream:
        for name, value in weights.items():
            # The reader takes an = before the space as the separator.
            stream.write(f"{name}{'=' * name.endswith('=')} {float(value)!r}\n".encode())
