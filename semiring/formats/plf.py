"""The Python lattice format (PLF) of Moses and cdec: one lattice a line, as nested tuples."""

import re
from collections.abc import Iterable, Iterator

from semiring.files import InputError
from semiring.forests.forest import Forest
from semiring.formats import arcs as lattices
from semiring.formats.arcs import Arc
from semiring.formats.text import NUMBER, Lines, located, parse_index, parse_score

_EPSILON = "*EPS*"
_MAX_SCORES = 1000  # Every arc is given as many as the arc that has most.
_OPEN = re.compile(r"\s*\(\s*")
_CLOSE = re.compile(r"\)\s*,?\s*")
_ARC = re.compile(
    rf"""\(\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")((?:\s*,\s*{NUMBER})+)\s*(?:,\s*)?\)\s*,?\s*"""
)
_ESCAPE = re.compile(r"\\(.)")


def read(lines: Lines) -> Iterator[Forest]:
    """`()` and blank lines are empty lattices. An arc's scores are `Feature_0` and on."""
    for number, line in lines:
        with located(number):
            forest = parse(line, number)
        yield forest


def parse(line: str, number: int = 1) -> Forest:
    """The lattice on one line; `number` is for error messages."""

    def expect(pattern: re.Pattern[str], position: int, what: str) -> re.Match[str]:
        if match := pattern.match(line, position):
            return match
        found = repr(line[position : position + 40]) if line[position:] else "the end of the line"
        raise InputError(f"line {number}, column {position + 1}: expected {what}, found {found}")

    line = line if line.strip() else "()"
    arcs, node, farthest = [], 0, 0
    position = expect(_OPEN, 0, "'('").end()
    while not (close := _CLOSE.match(line, position)):
        position = expect(_OPEN, position, "'(' or ')'").end()
        while not (close := _CLOSE.match(line, position)):
            arc = expect(_ARC, position, "('word', score, distance) or ')'")
            fields = [field.strip() for field in arc[2].split(",")[1:]]
            # A confusion network gives no distances.
            distance = parse_index(fields.pop(), number, "a distance") if len(fields) > 1 else 1
            if not distance:
                raise InputError(f"line {number}, column {position + 1}: a distance is 0")
            if len(fields) > _MAX_SCORES:
                raise InputError(
                    f"line {number}, column {position + 1}: an arc passes the limit of "
                    f"{_MAX_SCORES:,} scores"
                )
            word = _ESCAPE.sub(r"\1", arc[1][1:-1])
            values = [parse_score(field, number) for field in fields]
            arcs.append(
                Arc(node, node + distance, None if word in ("", _EPSILON) else word, values)
            )
            farthest, position = max(farthest, node + distance), arc.end()
        node, position = node + 1, close.end()
    if close.end() < len(line):
        raise InputError(f"line {number}, column {close.end() + 1}: text after the lattice's end")
    if farthest > node:
        raise InputError(f"line {number}: an arc leads to node {farthest}, but the last is {node}")
    if not arcs:
        return Forest.empty(["Feature_0"])
    names = [f"Feature_{index}" for index in range(max(len(arc.values) for arc in arcs))]
    return lattices.to_forest([*arcs, Arc(None, 0), Arc(farthest, None)], names)


def write(forests: Iterable[Forest]) -> Iterator[str]:
    """One line a lattice, with `forest.scores()` as the one score of each arc."""
    for forest in forests:
        arcs, final = lattices.from_forest(forest)
        nodes = [""] * final
        for source, destination, word, (score,) in arcs:
            assert source is not None
            assert destination is not None
            if word in ("", _EPSILON) or re.search("[\r\n\0]", word or ""):
                raise InputError(f"PLF cannot hold the word {word!r}; use the binary format")
            text = re.sub(r"['\\]", r"\\\g<0>", word or _EPSILON)
            nodes[source] += f"('{text}',{score!r},{destination - source}),"
        yield "(" + "".join(f"({node})," for node in nodes) + ")"
