"""The project's own binary form: compact, exact, fast to load, and streamed forest by forest.

A file is `MAGIC`, a version, records, and a record of length zero. A record is its length, its
CRC-32, and a safetensors object with one forest's arrays. docs/formats.md lists them.
"""

import contextlib
import io
import json
import struct
import zlib
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
import scipy.sparse

from semiring import limits
from semiring.allowance import check_bytes
from semiring.core.hypergraph import Hypergraph
from semiring.files import InputError
from semiring.forests.forest import Forest
from semiring.forests.targets import Names, Targets
from semiring.formats.shapes import check_growth, check_shape

MAGIC = b"\x89FOREST\n"
VERSION = 1
_VERSION = struct.Struct("<I")
_RECORD = struct.Struct("<QI")
_CHUNK = 1 << 24
_SIGNED = ("tails", "template_symbols")
_UNSIGNED = (
    *("heads", "nodes", "template_ids", "template_sizes"),
    *("feature_sizes", "feature_ids", "feature_value_ids"),
)


class _Text(msgspec.Struct):
    name: str
    scales: dict[str, float] | None
    sources: tuple[str, ...]
    node_labels: tuple[str, ...]
    # A record leaves these out when they are the previous forest's, as a shared index makes them.
    feature_names: list[str] | None = None
    vocabulary: list[str] | None = None


def write(forests: Iterable[Forest]) -> Iterator[bytes]:
    yield MAGIC + _VERSION.pack(VERSION)
    previous: dict[str, Names] = {}
    for forest in forests:
        names = {"feature_names": forest.feature_names, "vocabulary": forest.targets.vocabulary}
        changed = {
            key: value
            for key, value in names.items()
            if value is not previous.get(key) and value != previous.get(key)
        }
        record = safetensors.numpy.save(_arrays(forest, changed))
        check_bytes(len(record), limits.RECORD, "one forest")
        yield _RECORD.pack(len(record), zlib.crc32(record)) + record
        previous = names
    yield _RECORD.pack(0, 0)


def _arrays(forest: Forest, names: dict[str, Names]) -> dict[str, np.ndarray]:
    graph, targets, features = forest.graph, forest.targets, forest.features
    # Feature values recur with their rules, so each distinct one is stored once.
    values, value_ids = np.unique(features.data, return_inverse=True)
    scales = forest.scales and {name: float(scale) for name, scale in forest.scales.items()}
    text = names | {
        "name": forest.name,
        "scales": scales,
        "sources": list(targets.sources),
        "node_labels": list(forest.node_labels),
    }
    integers = {
        "heads": graph.heads,
        "tails": graph.tails,
        "nodes": np.array([graph.root, graph.num_nodes]),
        "template_ids": targets.ids,
        "template_sizes": np.diff(targets.offsets),
        "template_symbols": targets.symbols,
        "feature_sizes": np.diff(features.indptr),
        "feature_ids": features.indices,
        "feature_value_ids": value_ids,
    }
    plain = json.dumps(text, ensure_ascii=False).encode()
    check_bytes(len(plain), limits.NAMES, "the text of one forest")
    return {key: _narrow(np.asarray(array)) for key, array in integers.items()} | {
        "feature_values": values,
        "text": np.frombuffer(zlib.compress(plain), np.uint8),
    }


def _narrow(array: np.ndarray) -> np.ndarray:
    bound = max(int(array.max(initial=0)), -int(array.min(initial=0)))
    return np.ascontiguousarray(array, np.min_scalar_type(-bound - 1))


def read(stream: io.BufferedReader) -> Iterator[Forest]:
    position = 0

    def take(size: int) -> bytes:
        """Reads in chunks, so a false size allocates no more than the file holds."""
        nonlocal position
        chunks = []
        while size:
            chunks.append(stream.read(min(size, _CHUNK)))
            if not chunks[-1]:
                raise InputError(f"byte {position}: the file is cut short")
            position, size = position + len(chunks[-1]), size - len(chunks[-1])
        return b"".join(chunks)

    names: dict[str, Names] = {}
    while not position or stream.peek(1):
        if take(len(MAGIC)) != MAGIC:
            raise InputError(f"byte {position - len(MAGIC)}: not the start of a binary forest file")
        (version,) = _VERSION.unpack(take(_VERSION.size))
        if version != VERSION:
            advice = "upgrade lbow-jax" if VERSION < version < 256 else "the file is damaged"
            raise InputError(
                f"byte {position - _VERSION.size}: format version {version}, but this release "
                f"reads version {VERSION}; {advice}"
            )
        while (header := _RECORD.unpack(take(_RECORD.size))) != (0, 0):
            start, (size, checksum) = position, header
            with _damage_at(start):
                check_bytes(size, limits.RECORD, "one forest")
            record = take(size)
            with _damage_at(start):
                if zlib.crc32(record) != checksum:
                    raise ValueError("wrong checksum")
                forest = _forest(safetensors.numpy.load(record), names)
                check_growth(forest)
            yield forest


@contextlib.contextmanager
def _damage_at(position: int) -> Iterator[None]:
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,  # From safetensors, for a dtype that NumPy lacks.
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        safetensors.SafetensorError,
        zlib.error,
    ) as error:
        raise InputError(f"byte {position}: the forest here is damaged ({error})") from None


def _check_arrays(arrays: dict[str, np.ndarray]) -> None:
    """A checksum says nothing of the writer, and compiled loops trust their indices."""
    for key in (*_SIGNED, *_UNSIGNED):
        array = arrays[key]
        if array.dtype.kind != "i" or array.itemsize > 4 or array.ndim != 1 + (key == "tails"):
            raise ValueError(f"{key} has type {array.dtype} and shape {array.shape}")
        if key in _UNSIGNED and array.min(initial=0) < 0:
            raise ValueError(f"{key} has a negative entry")
    if arrays["feature_values"].dtype != np.float64:
        raise ValueError("feature_values is not float64")
    if len(arrays["tails"]) != len(arrays["heads"]):
        raise ValueError("heads and tails differ in length")
    for sizes, items in (("template_sizes", "template_symbols"), ("feature_sizes", "feature_ids")):
        if arrays[sizes].sum() != len(arrays[items]):
            raise ValueError(f"{sizes} does not add up to the length of {items}")


def _forest(arrays: dict[str, np.ndarray], names: dict[str, Names]) -> Forest:
    _check_arrays(arrays)
    plain = zlib.decompressobj().decompress(arrays["text"].tobytes(), limits.NAMES + 1)
    check_bytes(len(plain), limits.NAMES, "its text")
    text = msgspec.json.decode(plain, type=_Text)
    given = {"feature_names": text.feature_names, "vocabulary": text.vocabulary}
    names |= {key: Names(value) for key, value in given.items() if value is not None}
    heads, tails, (root, num_nodes) = arrays["heads"], arrays["tails"], arrays["nodes"].tolist()
    check_shape(len(tails), tails.shape[1], num_nodes)
    graph = Hypergraph.from_edges(heads, tails, root, num_nodes=num_nodes, allow_dead=True)
    targets = Targets(
        names["vocabulary"],
        arrays["template_symbols"],
        _offsets(arrays["template_sizes"]),
        arrays["template_ids"],
        text.sources,
    )
    features = scipy.sparse.csr_array(
        (
            arrays["feature_values"].take(arrays["feature_value_ids"]),
            arrays["feature_ids"].astype(np.int32),
            _offsets(arrays["feature_sizes"]),
        ),
        (len(heads), len(names["feature_names"])),
    )
    features.check_format(full_check=True)
    return Forest(
        graph, targets, features, names["feature_names"], text.scales, text.name, text.node_labels
    )


def _offsets(sizes: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(sizes)).astype(np.int32)
