"""The flag that imports a user's own models."""

import importlib
import os
import sys

from absl import flags

from semiring.files import InputError


def define_flag(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("plugin", [], "A module that registers your model.", flag_values)


def load(flag_values: flags.FlagValues) -> None:
    for name in flag_values.plugin:
        sys.path.append(os.getcwd())  # `python -m` looks there, but the installed command does not.
        try:
            importlib.import_module(name.removesuffix(".py").removeprefix("./").replace("/", "."))
        except ModuleNotFoundError as error:
            raise InputError(f"--plugin={name} cannot be imported: {error}") from None
