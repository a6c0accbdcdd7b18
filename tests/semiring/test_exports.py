"""`semiring` lists its names twice: for type checkers, and to load them lazily."""

import ast
from pathlib import Path

import semiring as sr


def test_type_checkers_see_the_names_that_load():
    nodes = ast.walk(ast.parse(Path(sr.__file__).read_text("utf-8")))
    (block,) = (node.body for node in nodes if isinstance(node, ast.If))
    typed = {line.module: sorted(alias.name for alias in line.names) for line in block}
    assert typed == {f"semiring.{module}": sorted(names) for module, names in sr._EXPORTS.items()}
    assert all(getattr(sr, name).__doc__ for name in sr.__all__)
