"""The installed `lbow` command.

Many projects have an `experiments/` folder of their own. Ours is a namespace package, so that it
hides none of them, and is loaded here by its place, so that none of them hides it.
"""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def main() -> None:
    package = importlib.machinery.ModuleSpec("experiments", None, is_package=True)
    package.submodule_search_locations = [str(Path(__file__).with_name("experiments"))]
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    importlib.import_module("experiments.__main__").main()


if __name__ == "__main__":
    main()
