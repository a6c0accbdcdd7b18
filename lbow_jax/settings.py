"""What all groups of settings share: help, bounds, checked types and a stored form."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from semiring import storage
from semiring.files import InputError


def setting(
    default: Any, description: str, *, least: float = 0, below: float = math.inf, name: str = ""
) -> Any:
    """A field of `Settings`. `name` is that of its flag and stored key, if not the field's own."""
    metadata = {"help": description, "least": least, "below": below, "name": name}
    return dataclasses.field(default=default, metadata=metadata)


def choose(kind: Any, value: Any, name: str) -> Any:
    """The member of the enum `kind` that `value` names."""
    try:
        return kind(value)
    except ValueError:
        choices = ", ".join(member.value for member in kind)
        raise InputError(f"{name} must be one of {choices}, not {value!r:.40}") from None


@dataclass(frozen=True)
class Settings:
    """A group of settings. Values are checked, and a mode's name becomes its enum's member."""

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            object.__setattr__(self, field.name, _checked(name, field, getattr(self, field.name)))

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field]:
        """By the names that flags, `make_config` and stored files use."""
        return {field.metadata["name"] or field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Settings that are absent take their defaults."""
        fields = cls.fields()
        for name in values.keys() - fields.keys():
            raise InputError(f"{name!r:.40} is no setting that this release knows")
        return cls(**{fields[name].name: value for name, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        return storage.plain({name: getattr(self, f.name) for name, f in self.fields().items()})


def _checked(name: str, field: dataclasses.Field, value: Any) -> Any:
    if isinstance(field.type, enum.EnumType):
        return choose(field.type, value, name)
    try:
        value = msgspec.convert(storage.plain(value), field.type, strict=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be {value!r:.40} ({error})") from None
    least, below = field.metadata["least"], field.metadata["below"]
    if field.type in (int, float) and not least <= value < below:
        limit = "finite" if math.isinf(below) else f"below {below:,}"
        raise InputError(f"{name} must be at least {least} and {limit}, not {value!r:.40}")
    return value
