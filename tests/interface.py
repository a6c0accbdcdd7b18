"""Reads the public names and flags off the code. `make reference` rewrites what is made of them."""

import dataclasses
import enum
import functools
import importlib
import inspect
from pathlib import Path

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/api.md"
PACKAGES = ("lbow_jax", "lbow_jax.nn", "semiring", "semiring.translation", "semiring.graphical")
INTRODUCTION = """\
# API reference

Every public name, with the first line of its docstring; `help(name)` gives the rest. Names that are
not listed here are internal. `make reference` writes this page from the code.
"""


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in PACKAGES


def members(cls):
    """A class's public fields, properties and methods. A field has no object of its own."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    found = dict.fromkeys([*getattr(cls, "_fields", ()), *(field.name for field in fields)])
    for base in filter(is_ours, cls.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, (property, functools.cached_property)):
                found.setdefault(name, member)
            elif inspect.isroutine(member) and name not in found:
                found[name] = getattr(cls, name)
    return {name: member for name, member in found.items() if not name.startswith("_")}


def parameters(thing):
    """As in a signature, but an optional one ends in `=`. None for what cannot be called."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception | enum.Enum)):
        return None
    listed = []
    for each in inspect.signature(thing).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(name[0] == "*" for name in listed):
            listed.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        listed.append(stars + each.name + "=" * (each.default is not each.empty))
    hidden = ["self", *(["parent=", "name="] if "parent=" in listed else [])]  # Flax adds these.
    return [name for name in listed if name not in hidden]


def written(name, thing):
    listed = parameters(thing)
    return name if listed is None else f"{name}({', '.join(listed)})"


def exports():
    for package in map(importlib.import_module, PACKAGES):
        yield package.__name__, {name: getattr(package, name) for name in package.__all__}


def summary(thing):
    own = inspect.getdoc(thing) or ""
    return " ".join(own.partition("\n\n")[0].split()).replace("|", "\\|")


def reference():
    lines = [INTRODUCTION, "A parameter that ends in `=` is optional."]
    for package, things in exports():
        lines += ["", f"## `{package}`"]
        areas = {}
        for name, thing in things.items():
            path = getattr(thing, "__module__", package).removeprefix(package).split(".")
            area = path[1] if package == "semiring" and len(path) > 2 else ""
            areas.setdefault(area, []).append((name, thing))
        for area, named in sorted(areas.items(), key=lambda item: item[0] or "~"):
            title = [f"### {area.capitalize() or 'Other'}", ""] if len(areas) > 1 else []
            lines += ["", *title, "| Name | Purpose |", "|---|---|"]
            for name, thing in named:
                lines.append(f"| `{written(name, thing)}` | {describe(thing)} |")
    return "\n".join(lines) + "\n"


def describe(thing):
    if not callable(thing):
        return summary(thing) if inspect.ismodule(thing) else "A constant."
    if not inspect.isclass(thing):
        return summary(thing)
    listed = [f"`.{written(name, own)}`" for name, own in members(thing).items() if own]
    return summary(thing) + ("<br>" + ", ".join(listed) if listed else "")


if __name__ == "__main__":
    REFERENCE.write_text(reference(), "utf-8")
