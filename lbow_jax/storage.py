"""JSON files, and pytrees of arrays in safetensors files, written whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from lbow_jax import schema
from lbow_jax.data.limits import load_json, parse_json
from semiring.files import InputError, check_version, write_atomically

_PARTIAL = ".partial"


def write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as stream:
        stream.write(content)


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces the files, in their order, once all are on the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(_PARTIAL, ".", folder) as staging:

        def move() -> None:
            for name in files:
                if Path(staging, name).exists():
                    Path(staging, name).replace(folder / name)

        for name, content in files.items():
            try:
                write_file(Path(staging, name), content)
            except OSError as error:
                error.filename = str(folder / name)
                raise
        try:
            move()
        except KeyboardInterrupt:  # It must not leave some files old and some new.
            move()
            raise


def remove_leftovers(folder: Path) -> None:
    """Deletes what a process was writing when it was killed."""
    for leftover in folder.glob(f".*{_PARTIAL}"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def json_bytes(value: object) -> bytes:
    text = json.dumps(value, indent=2, ensure_ascii=False, default=_plain)
    return f"{text}\n".encode(errors="replace")  # A path's bytes need not be UTF-8.


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else os.fspath(value)


def write_json(path: Path, value: object) -> None:
    write_file(path, json_bytes(value))


def read_json(path: Path, version: int | None = None) -> dict[str, Any]:
    """An object. With a `version`, its `format_version` may be no newer."""
    value = load_json(path)
    with schema.blaming(path):
        schema.check(value, dict)
    if version is not None:
        check_version(path, value.get("format_version"), version)
    return value


def _named_leaves(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def tensor_bytes(tree: Any, metadata: Mapping[str, Any]) -> bytes:
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in _named_leaves(tree).items()}
    return safetensors.numpy.save(arrays, {"lbow_jax": json.dumps(metadata, default=_plain)})


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays by name, and the metadata."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, notes = file.keys(), (file.metadata() or {}).get("lbow_jax", "{}")
            arrays = {name: file.get_tensor(name) for name in names}
    # The last two come from types of number that NumPy lacks.
    except (OSError, ValueError, safetensors.SafetensorError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
    metadata = parse_json(notes, f"{path}, in its metadata")
    with schema.blaming(path):
        schema.check(metadata, dict, "its metadata")
    return arrays, metadata


def fill_tree(template: Any, arrays: Mapping[str, np.ndarray], path: Path) -> Any:
    """Puts the arrays read from `path` in the shape of `template`, which they must fit exactly."""
    wanted = _named_leaves(template)
    for name in sorted(wanted.keys() | arrays.keys()):
        found, needed = (
            f"{side[name].dtype}{list(side[name].shape)}" if name in side else "absent"
            for side in (arrays, wanted)
        )
        if found != needed:
            raise InputError(
                f"{path} does not fit its configuration: {name} is {found}, not {needed}"
            )
        if not np.isfinite(arrays[name]).all():
            raise InputError(f"{path} is damaged: {name} has numbers that are not finite")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
