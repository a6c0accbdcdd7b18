"""Checks that stored JSON has the expected version, types and sizes, before anything uses it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lbow_jax.config import SECTIONS, Config, Settings, config_from_dict
from semiring.files import InputError

# Far above any use. Past them, merely tracing the network or padding a sentence would not end.
_LARGEST = {
    **dict.fromkeys(["layers", "neighbours"], 64),
    **dict.fromkeys(["max_length", "bag_size", "target_bag_size"], 1024),
    **dict.fromkeys(["width", "neighbour_width", "output_width"], 65_536),
}
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns the block's complaints into ones that name the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def check(value: Any, shape: Any, place: str = "") -> None:
    """`shape` is a type, `[item's shape]`, `{str: any key's shape}` or `{key: its shape, ...}`.

    A key that ends in ? may be absent or null. Other keys than those listed are passed over.

    >>> check({"steps": [1, "2"]}, {"steps": [int], "note?": str})
    Traceback (most recent call last):
    semiring.files.InputError: /steps/1 should be a whole number, not '2'
    """
    kind = shape if isinstance(shape, type) else type(shape)
    is_float = kind is float and type(value) is int and abs(value) < 1e300
    if not (type(value) is kind or is_float or (kind is bool and value in (0, 1))):
        raise InputError(f"{place or 'it'} should be {_KINDS[kind]}, not {value!r:.40}")
    if isinstance(shape, list):
        for index, item in enumerate(value):
            check(item, shape[0], f"{place}/{index}")
    elif isinstance(shape, dict):
        wanted = dict.fromkeys(value, shape[str]) if str in shape else {}
        for key, own in shape.items():
            if key is not str and not (key.endswith("?") and value.get(key[:-1]) is None):
                wanted[key.removesuffix("?")] = own
        for key, own in wanted.items():
            if key not in value:
                raise InputError(f"{place}/{key} is missing")
            check(value[key], own, f"{place}/{key}")


def check_settings(stored: Any, section: type[Settings], place: str) -> None:
    """Settings may be absent, since a later release may have added them."""
    kinds = {field.name: field.type for field in dataclasses.fields(section)}
    check(stored, dict, place)
    for name, value in stored.items():
        if name not in kinds:
            raise InputError(f"{place} has {name!r:.40}, which this release does not know")
        check(value, kinds[name], f"{place}/{name}")


def read_config(description: dict[str, Any]) -> Config:
    """The configuration under the key `config`."""
    check(description, {"config": {"preset": str, "train": dict}})
    stored = dict(description["config"])
    if stored["train"].get("objective") != "risk":
        stored["risk"] = {}  # Unused, and the defaults of a release that may have had others.
    for name, section in SECTIONS.items():
        check_settings(stored.get(name), section, f"/config/{name}")
    config = config_from_dict(stored)
    check_sizes(config)
    return config


def check_sizes(config: Config) -> None:
    settings = vars(config.model) | vars(config.train)
    for name, most in _LARGEST.items():
        if settings[name] > most:
            raise InputError(f"{name} must be at most {most:,}, not {settings[name]}")
