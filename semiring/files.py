"""Opens users' files, and writes files so that a failure leaves nothing half written."""

import codecs
import contextlib
import functools
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

PathLike = str | os.PathLike[str]

# In characters. JSON often comes on one line: MSCOCO's training captions take 92 million.
MAX_LINE_LENGTH = 2**27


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
            raise InputError(f"{path}: the archive is truncated or damaged ({error})") from None


def read_lines(
    path: PathLike, *, encoding: str = "utf-8", max_length: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """Streams a text file's lines without their endings, which may be LF, CRLF or CR.

    A byte-order mark (UTF-8 or UTF-16) overrides `encoding`. Bytes that do not decode are an
    error that names their line: an encoding is never guessed. So is a line of more than
    `max_length` characters, of which no more than that is read.
    """
    name = "standard input" if path == "-" else path
    with open_binary(path) as stream:
        start = stream.peek(3)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif start.startswith(codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        try:
            text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")
        except LookupError:
            raise InputError(f"unknown encoding {encoding!r}; try utf-8 or cp1252") from None
        number = 0
        try:
            lines = iter(functools.partial(text.readline, max_length + 1), "")
            for number, line in enumerate(lines, 1):
                if "\0" in line or (not line.isascii() and _has_undecoded_bytes(line)):
                    raise InputError(
                        f"{name}, line {number}: not {encoding} text; save the file as UTF-8"
                    )
                line = line.removesuffix("\n")
                if len(line) > max_length:
                    raise InputError(
                        f"{name}, line {number}: longer than the limit of {max_length:,} "
                        "characters; is this the right file?"
                    )
                yield line
        except UnicodeError:
            raise InputError(
                f"{name}, after line {number}: not {encoding} text; save the file as UTF-8"
            ) from None
        finally:
            if not text.closed:
                text.detach()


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
            module: Any = {".gz": gzip, ".xz": lzma}.get(target.suffix)
            with module.open(stream, "wb") if module else contextlib.nullcontext(stream) as sink:
                yield sink
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
