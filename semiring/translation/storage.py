"""Files of arrays that are mapped, not read, so that all processes share one copy in memory.

They are safetensors files whose metadata holds a kind, a format version and a checksum.
"""

import contextlib
import json
import mmap
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from semiring.files import InputError, PathLike, check_version, parse_json, write_atomically
from semiring.forests.targets import Names

VERSION = 1
WORDS = np.uint8  # A list of words, as JSON in UTF-8.
_LARGEST_HEADER = 2**16


class Layout(NamedTuple):
    """A kind of file, and for each of its arrays the NumPy dtype of one row."""

    kind: str
    rows: Mapping[str, Any]


def write_arrays(path: PathLike, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
    stored = {}
    for name, row in layout.rows.items():
        array = np.ascontiguousarray(arrays[name], np.dtype(row).base)
        stored[name] = array.view(np.int32) if array.dtype.names else array
    metadata = {"kind": layout.kind, "version": str(VERSION), "checksum": _checksum(stored)}
    with write_atomically(path) as stream:
        stream.write(safetensors.numpy.save(stored, metadata))


def holds_arrays(start: bytes) -> bool:
    """Whether a file's first 9 bytes are those of `write_arrays`. Text has no zero bytes."""
    return start[4:9] == b"\0\0\0\0{"


@contextlib.contextmanager
def mapping(path: PathLike, layout: Layout) -> Iterator[dict[str, np.ndarray]]:
    """Yields the arrays of `write_arrays`, read-only, for the block to check with `require`."""
    with _blaming(path):
        with open(path, "rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        # The safetensors library would copy the arrays, so its header is read here.
        start = 8 + int.from_bytes(mapped[:8], "little")
        require(start <= _LARGEST_HEADER, "no header")
        header = parse_json(mapped[8:start].decode())
        metadata = header.get("__metadata__", {})
        version = int(metadata["version"]) if metadata.get("kind") == layout.kind else None
    if version is None:
        raise InputError(f"{path} is not a stored {layout.kind}")
    check_version(path, version, VERSION)
    with _blaming(path):
        arrays = {}
        for name, row in layout.rows.items():
            low, high = (start + offset for offset in header[name]["data_offsets"])
            require(start <= low <= high <= len(mapped), f"{name} lies outside the file")
            arrays[name] = np.frombuffer(memoryview(mapped)[low:high], row)
            require(arrays[name].flags.aligned, f"{name} is misplaced")
        require(_checksum(arrays) == metadata["checksum"], "wrong checksum")
        yield arrays


def require(condition: Any, otherwise: str) -> None:
    """Compiled loops check no index, and a checksum says nothing of the program that wrote it."""
    if not condition:
        raise ValueError(otherwise)


@contextlib.contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is cut short, compressed or damaged ({error!s:.100}); copy or build it again"
        ) from None


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return str(checksum)


def pack_words(words: Iterable[str]) -> np.ndarray:
    return np.frombuffer(json.dumps(list(words), ensure_ascii=False).encode(), WORDS)


def unpack_words(packed: np.ndarray) -> Names:
    words = parse_json(packed.tobytes().decode())
    require(isinstance(words, list) and set(map(type, words)) <= {str}, "no list of words")
    require(len(set(words)) == len(words), "a word is listed twice")
    return Names(words)


def read_only(array: np.ndarray) -> np.ndarray:
    """Mapped arrays are read-only, and Numba would compile everything again for writable ones."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
