"""A command's --help: its docstring, and then a table of its flags."""

import re
import shutil
import sys
import textwrap
from pathlib import Path

from absl import flags

_INDENT, _WIDEST = 30, 100
# What absl adds to a flag's help.
_DECORATION = re.compile(r"^<[^>]*>: |;\s+repeat this option.*")


def heading(title: str) -> str:
    """A `module_name` for absl's `DEFINE` functions, which lists the flag under `title`."""
    return f"{title}:"


def is_installed_command() -> bool:
    return Path(sys.argv[0]).stem == "lbow"


def format_help(description: str, flag_values: flags.FlagValues) -> str:
    """The flags come in the order of their definition, those without a `heading` first."""
    if is_installed_command():
        # Once installed, `python -m experiments` might find a folder of the user's.
        description = re.sub(r"python -m experiments\.(\w+)(?![\w.])", r"lbow \1", description)
    plain = "Flags, with their defaults:"
    groups: dict[str, list[str]] = {plain: []}
    for name, members in flag_values.flags_by_module_dict().items():
        groups.setdefault(name if name.endswith(":") else plain, []).extend(map(_entry, members))
    tables = ("\n".join([title, *entries]) for title, entries in groups.items() if entries)
    return "\n\n".join([description.strip(), *tables])


def is_required(flag: flags.Flag) -> bool:
    return any("other than None" in validator.message for validator in flag.validators)


def _entry(flag: flags.Flag) -> str:
    notes = [_DECORATION.sub("", flag.help)]
    if choices := getattr(flag.parser, "enum_values", None):
        notes.append(f"One of: {', '.join(choices)}.")
    if flag.flag_type().startswith("multi") and "repeat" not in notes[0]:
        notes.append("May be repeated.")
    if is_required(flag):
        notes.append("Required.")
    if flag.boolean:
        label = f"  --{flag.name}" if flag.default is False else f"  --[no]{flag.name}"
        notes += ["On by default."] if flag.default else []
    else:
        values = flag.default if isinstance(flag.default, list) else [flag.default]
        default = ",".join(str(value) for value in values if value is not None)
        label = f"  --{flag.name}={default or '...'}"
    width = min(max(shutil.get_terminal_size((_WIDEST, 0)).columns, 60), _WIDEST)
    lines = textwrap.wrap(" ".join(notes), width - _INDENT, break_on_hyphens=False)
    start = label.ljust(_INDENT) if len(label) < _INDENT - 1 else f"{label}\n{' ' * _INDENT}"
    return start + f"\n{' ' * _INDENT}".join(lines)
