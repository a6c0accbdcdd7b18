"""Pytrees of arrays in safetensors files, by the paths of their leaves."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from semiring import storage
from semiring.files import InputError

T = TypeVar("T")


def named_leaves(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def fingerprint(arrays: Mapping[str, Any]) -> str:
    """A SHA-256 of named arrays."""
    digest = hashlib.sha256()
    for name in sorted(arrays, key=lambda name: name.split("/")):
        digest.update(np.asarray(arrays[name]).tobytes())
    return digest.hexdigest()


def tree_bytes(tree: Any, notes: object) -> bytes:
    return storage.array_bytes(named_leaves(tree), {"lbow_jax": json.dumps(storage.plain(notes))})


def read_leaves(path: Path, notes: type[T], version: int) -> tuple[dict[str, np.ndarray], T]:
    """The arrays by name, and the notes that were stored with them."""
    arrays, metadata = storage.read_arrays(path)
    return arrays, storage.decode(metadata.get("lbow_jax", "{}"), notes, path, version)


def fill_tree(template: Any, arrays: Mapping[str, np.ndarray], path: Path) -> Any:
    """Puts the arrays read from `path` in the shape of `template`, which they must fit exactly."""
    wanted = named_leaves(template)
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
