"""Opens users' files, and writes files so that a failure leaves nothing half written."""

import codecs
import contextlib
import errno
import functools
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

PathLike = str | os.PathLike[str]

# In characters. JSON often comes on one line: MSCOCO's training captions take 92 million.
MAX_LINE_LENGTH = 2**27
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_JSON = json.JSONDecoder(strict=False)


class InputError(ValueError):
    """A mistake in a user's file, flag or argument. The message names the cause."""


@contextlib.contextmanager
def open_binary(path: PathLike) -> Iterator[io.BufferedReader]:
    """Opens a plain, gzip or xz file, told apart by content. `-` is standard input."""
    with contextlib.ExitStack() as stack:
        try:
            stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        magic = stream.peek(6)
        for prefix, module in ((b"\x1f\x8b", gzip), (b"\xfd7zXZ\0", lzma)):
            if magic.startswith(prefix):
                stream = stack.enter_context(module.open(stream))
        try:
            yield stream
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise InputError(
                f"{name_of(path)}: the archive is truncated or damaged ({error})"
            ) from None


def read_lines(
    path: PathLike, *, encoding: str = "utf-8", max_length: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """Streams a text file's lines without their endings, which may be LF, CRLF or CR.

    A byte-order mark (UTF-8 or UTF-16) overrides `encoding`. Bytes that do not decode are an
    error that names their line: an encoding is never guessed. So is a line of more than
    `max_length` characters, of which no more than that is read.
    """
    with open_binary(path) as stream:
        yield from decode_lines(stream, name_of(path), encoding=encoding, max_length=max_length)


def name_of(path: PathLike) -> str:
    """What a message calls the file."""
    return "standard input" if path == "-" else os.fspath(path)


def decode_lines(
    stream: io.BufferedReader, name: str, *, encoding: str = "utf-8", max_length: int
) -> Iterator[str]:
    """`read_lines` for a file that is already open."""
    start = stream.peek(3)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    try:
        text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try utf-8 or cp1252") from None
    number, advice = 0, f"not {encoding} text; save the file as UTF-8"
    try:
        lines = iter(functools.partial(text.readline, max_length + 1), "")
        for number, line in enumerate(lines, 1):
            if "\0" in line or (not line.isascii() and _has_undecoded_bytes(line)):
                raise InputError(f"{name}, line {number}: {advice}")
            line = line.removesuffix("\n")
            if len(line) > max_length:
                raise InputError(
                    f"{name}, line {number}: longer than the limit of {max_length:,} characters; "
                    "is this the right file?"
                )
            yield line.removeprefix("\ufeff")  # Files that were joined keep a mark each.
    except UnicodeError:
        raise InputError(f"{name}, after line {number}: {advice}") from None
    finally:
        if not text.closed:
            text.detach()


def parse_json(text: str) -> Any:
    """Like `json.loads`, but whatever is wrong raises a `ValueError`, and all text is printable."""
    try:
        value = _JSON.decode(text)
        if _ESCAPED_SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except UnicodeEncodeError:
        raise ValueError("an escape is only half of a character") from None
    return value


def check_version(path: PathLike, found: object, supported: int) -> None:
    """Refuses a stored file whose format is newer than `supported`."""
    if type(found) is not int or found < 1:
        raise InputError(
            f"{path} is damaged, or lbow-jax did not write it: {found!r:.40} is no format version"
        )
    if found > supported:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {supported}: "
            "upgrade lbow-jax"
        )


def _has_undecoded_bytes(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return True
    return False


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """Yields a stream that replaces `path` once it is whole; `.gz` and `.xz` names compress."""
    target = Path(path)
    if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
        with open(target, "wb") as stream:
            yield stream
        return
    target = target.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with open(partial, "wb") as stream:
            with _compressed(stream, Path(path).suffix.lower()) as sink:
                yield sink
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):  # There may be no old file, or no modes on this disk.
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename
        if is_full or error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _compressed(stream: IO[bytes], suffix: str) -> contextlib.AbstractContextManager[Any]:
    if suffix == ".gz":  # By default, the header would hold the time and the temporary name.
        return gzip.GzipFile("", "wb", fileobj=stream, mtime=0)
    return lzma.open(stream, "wb") if suffix == ".xz" else contextlib.nullcontext(stream)
