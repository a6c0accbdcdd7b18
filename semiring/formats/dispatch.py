"""Chooses the format: from the content when reading, and from the name when writing."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from semiring.files import (
    InputError,
    PathLike,
    decode_lines,
    name_of,
    open_binary,
    write_atomically,
)
from semiring.forests.forest import Forest
from semiring.forests.targets import Names
from semiring.formats import binary, cdec, fst, limits, nbest, plf, slf
from semiring.formats.text import (
    MAX_SIZE,
    Allowance,
    Lines,
    in_file,
    is_index,
    is_number,
    split_fields,
)

_READERS: dict[str, Callable[[Lines, fst.Symbols], Iterator[Forest]]] = {
    "cdec": lambda lines, _: cdec.read(lines),
    "plf": lambda lines, _: plf.read(lines),
    "slf": lambda lines, _: slf.read(lines),
    "nbest": lambda lines, _: nbest.read(lines),
    "kaldi": fst.read_archive,
    "openfst": fst.read,
    "openfst_acceptor": lambda lines, symbols: fst.read(lines, symbols, acceptor=True),
    "openfst_transducer": lambda lines, symbols: fst.read(lines, symbols, acceptor=False),
}
_TEXT_WRITERS = {"cdec": cdec.write, "plf": plf.write, "openfst": fst.write}
_SUFFIXES = {
    ".forests": "binary",
    ".json": "cdec",
    ".jsonl": "cdec",
    ".plf": "plf",
    ".fst": "openfst",
    ".txt": "openfst",
}
_OPENINGS = {
    "cdec": re.compile(r'\s*\{\s*("|\}|$)'),
    "plf": re.compile(r"\s*\(\s*([()]|$)"),
    "nbest": re.compile(r"\s*\S+?\s*\|\|\|"),
    "slf": re.compile(r"\s*\w+="),
}
_OPENFST_BINARY = b"\xd6\xfd\xb2\x7e"
_LOOKAHEAD = 1000
_logger = logging.getLogger(__name__)


def read_forests(
    path: PathLike,
    feature_names: Sequence[str] | None = None,
    *,
    format: str | None = None,
    symbols: PathLike | Mapping[int, str] | None = None,
) -> Iterator[Forest]:
    """Streams the forests, lattices or n-best lists of a file, which may be gzip or xz.

    An empty lattice is `Forest.empty()`, so that outputs stay aligned with inputs. A malformed or
    truncated file raises `InputError` with its position, once the forests before it are read.

    Args:
      path: the file, or `-` for standard input.
      feature_names: the columns that every forest is to have, in order. Features that are not
        listed are dropped, with a logged warning. To keep them all, see `share_features`.
      format: `binary`, `cdec`, `plf`, `slf`, `openfst`, `openfst_acceptor`, `openfst_transducer`,
        `kaldi` or `nbest`. By default it is told from the content.
      symbols: the words for the integer labels of OpenFst and Kaldi, or the file that lists them.
    """
    if format not in (None, "binary", *_READERS):
        raise InputError(f"unknown format {format!r}; choose from binary, {', '.join(_READERS)}")
    table = fst.read_symbols(symbols) if isinstance(symbols, str | os.PathLike) else symbols
    forests = _read(path, format, table)
    return forests if feature_names is None else _on_index(forests, Names(feature_names), path)


def _read(path: PathLike, format: str | None, symbols: fst.Symbols) -> Iterator[Forest]:
    with in_file(name_of(path)), open_binary(path) as stream:
        if format == "binary" or _is_binary(stream.peek(_LOOKAHEAD)[:_LOOKAHEAD], format):
            yield from binary.read(stream)
            return
        allowance = Allowance("one forest")
        lines = allowance.numbered(decode_lines(stream, name_of(path), max_length=MAX_SIZE))
        if not format:
            format, lines = _detect(lines)
        for forest in _READERS[format](lines, symbols):
            yield forest
            allowance.renew()


def _is_binary(start: bytes, format: str | None) -> bool:
    if start.startswith(binary.MAGIC[:4]):
        return not format
    if _OPENFST_BINARY in start:
        raise InputError(
            "byte 0: OpenFst's and Kaldi's binary forms are not read; print them with fstprint, "
            "or with lattice-copy ark:FILE ark,t:-"
        )
    return False


def _detect(lines: Lines) -> tuple[str, Lines]:
    """Returns the format, and all of `lines` again."""
    seen: list[tuple[int, str]] = []

    def look_ahead() -> Lines:
        for number, line in lines:
            seen.append((number, line))
            if line.strip():
                yield number, line.lstrip()[:_LOOKAHEAD]

    return _format_of(look_ahead()), itertools.chain(seen, lines)


def _format_of(filled: Lines) -> str:
    number, opening = next(filled, (0, "()"))  # Nothing, or only empty lattices, is PLF.
    if opening.startswith("#"):  # Only SLF has comments.
        uncommented = (line for _, line in filled if not line.startswith("#"))
        if _OPENINGS["slf"].match(next(uncommented, "")):
            return "slf"
    else:
        for format, pattern in _OPENINGS.items():
            if pattern.match(opening):
                return format
        first = split_fields(opening)
        rest = [split_fields(line) for _, line in itertools.islice(filled, _LOOKAHEAD)]
        if _is_state_line(first):
            # An utterance id may be a number, and so look like a final state.
            costs = any(fst.KALDI_WEIGHT.fullmatch(fields[-1]) for fields in rest)
            return "kaldi" if len(first) == 1 and costs else "openfst"
        if len(first) <= 2 and any(map(_is_state_line, rest)):
            return "kaldi"
    raise InputError(
        f"line {number}: {opening[:40]!r} starts no known format; if it is a title or a comment, "
        "remove it. These are read: cdec's JSON, PLF, HTK SLF, OpenFst and Kaldi text, Moses "
        "n-best lists, and the binary form of write_forests"
    )


def _is_state_line(fields: list[str]) -> bool:
    """Whether the line is an arc or a final state of OpenFst's text."""
    if len(fields) == 2:
        return is_index(fields[0]) and is_number(fields[1].split(",")[0])
    return len(fields) <= 5 and all(map(is_index, fields[:2]))


def _on_index(forests: Iterator[Forest], names: Names, path: PathLike) -> Iterator[Forest]:
    reported = False
    for forest in forests:
        moved = forest.with_feature_names(names)
        if not reported and moved.features.nnz < forest.features.nnz:
            used = {forest.feature_names[column] for column in set(forest.features.indices)}
            dropped = ", ".join(sorted(used - names.ids.keys())[:12])
            _logger.warning("%s: dropping features that are not listed, such as %s", path, dropped)
            reported = True
        yield moved


def write_forests(
    path: PathLike, forests: Forest | Iterable[Forest], *, format: str | None = None
) -> None:
    """Writes forests one at a time; `path` is replaced only once all are written.

    Args:
      path: the file. A last suffix of `.gz` or `.xz` compresses it.
      forests: one forest, or any number.
      format: `binary` (the default for `.forests`) keeps everything. `cdec` (`.json`, `.jsonl`)
        keeps words and features. `plf` (`.plf`) and `openfst` (`.fst`, `.txt`) take only lattices,
        and keep one score an arc: `forest.scores()`.
    """
    suffix = Path(re.sub(r"\.(gz|xz)$", "", os.fspath(path))).suffix.lower()
    format = format or _SUFFIXES.get(suffix)
    if format not in ("binary", *_TEXT_WRITERS):
        raise InputError(
            f"cannot tell how to write {path}: pass format='binary', 'cdec', 'plf' or 'openfst', "
            f"or end the name with one of {', '.join(_SUFFIXES)}"
        )
    forests = limits.checked([forests] if isinstance(forests, Forest) else forests)
    with write_atomically(path) as stream:
        if format in _TEXT_WRITERS:
            stream.writelines(f"{line}\n".encode() for line in _TEXT_WRITERS[format](forests))
        else:
            stream.writelines(binary.write(forests))
