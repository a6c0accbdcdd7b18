"""OpenFst's text format, and Kaldi's archives of lattices, which put an id before each."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping

from semiring.files import InputError, PathLike, name_of, read_lines
from semiring.forests.forest import Forest
from semiring.formats import arcs as lattices
from semiring.formats.arcs import Arc
from semiring.formats.text import (
    NUMBER,
    SHORT_LINE,
    Lines,
    is_index,
    is_number,
    located,
    parse_index,
    parse_score,
    split_fields,
)

KALDI_WEIGHT = re.compile(rf"({NUMBER}),({NUMBER})(?:,[0-9_]*)?")
_EPSILONS = ("<eps>", "<epsilon>")

_Rows = list[tuple[int, list[str]]]
Symbols = Mapping[int, str] | None
_logger = logging.getLogger(__name__)


def read_symbols(path: PathLike) -> dict[int, str]:
    """A symbol table, such as Kaldi's `words.txt`: a word and its id on each line."""
    table: dict[int, str] = {}
    for number, line in enumerate(read_lines(path, max_length=SHORT_LINE), 1):
        if fields := split_fields(line):
            if len(fields) != 2 or not is_index(fields[1]):
                raise InputError(f"{name_of(path)}, line {number}: expected a word and its id")
            if table.setdefault(int(fields[1]), fields[0]) != fields[0]:
                raise InputError(f"{name_of(path)}, line {number}: id {fields[1]} has two words")
    return table


def read(lines: Lines, symbols: Symbols, acceptor: bool | None = None) -> Iterator[Forest]:
    """One automaton. `acceptor` settles whether a fourth column is a weight or a label."""
    rows = [(number, fields) for number, line in lines if (fields := split_fields(line))]
    yield _forest(rows, "", symbols, acceptor, kaldi=False)


def read_archive(lines: Lines, symbols: Symbols) -> Iterator[Forest]:
    """Kaldi's text: an id, a lattice and a blank line, repeated. An id alone is empty."""
    rows = ((number, split_fields(line)) for number, line in lines)
    for filled, group in itertools.groupby(rows, lambda row: bool(row[1])):
        if filled:
            (number, name), *body = group
            if len(name) > 2 and all(map(is_index, name[:2])):
                raise InputError(f"line {number}: expected an utterance id after the blank line")
            if number == 1 and not body:
                _logger.warning(
                    "line 1: %r has no arcs, so it is an empty lattice; if it is a title, drop it",
                    " ".join(name)[:40],
                )
            kaldi = not body or any(_has_costs(fields) for _, fields in body)
            yield _forest(body, " ".join(name), symbols, None, kaldi=kaldi)


def _has_costs(fields: list[str]) -> bool:
    return len(fields) not in (1, 3) and KALDI_WEIGHT.fullmatch(fields[-1]) is not None


def _forest(
    rows: _Rows, name: str, symbols: Symbols, acceptor: bool | None, *, kaldi: bool
) -> Forest:
    names = ["graph", "acoustic"] if kaldi else ["score"]
    if not rows:
        return Forest.empty(names, name=name)
    if acceptor is None:
        acceptor = _is_acceptor(rows, kaldi)
    width = 3 if acceptor else 4
    numbered = all(is_index(fields[width - 1]) for _, fields in rows if len(fields) >= width)
    arcs, finals = [], {}
    for number, fields in rows:
        if len(fields) not in (1, 2, width, width + 1):
            layout = "from, to, label" if acceptor else "from, to, input, output"
            raise InputError(f"line {number}: expected {layout} and a cost; or a final state")
        if len(fields) == 1 and not is_index(fields[0]):
            raise InputError(
                f"line {number}: {fields[0][:40]!r} is no state. An utterance id must start the "
                "file, with no title above it, or follow a blank line"
            )
        source = parse_index(fields[0], number, "a state")
        values = _scores(fields[-1], number, kaldi) if len(fields) in (2, width + 1) else []
        if len(fields) <= 2:
            finals[source] = Arc(source, None, None, values)
            continue
        word: str | None = fields[width - 1]
        if numbered:
            word = _look_up(fields[width - 1], symbols, number)
        destination = parse_index(fields[1], number, "a state")
        arcs.append(Arc(source, destination, None if word in _EPSILONS else word, values))
    with located(rows[-1][0]):
        if not finals:
            raise InputError("the lattice has no final state; is the file cut short?")
        start = Arc(None, int(rows[0][1][0]))
        return lattices.to_forest([*arcs, start, *finals.values()], names, name=name)


def _is_acceptor(rows: _Rows, kaldi: bool) -> bool:
    """Four columns are an acceptor's arc with a weight, or a transducer's without."""
    for _, fields in rows:
        if len(fields) in (3, 5):
            return len(fields) == 3
    arcs = [(number, fields[2], fields[3]) for number, fields in rows if len(fields) == 4]
    if kaldi:
        return any(KALDI_WEIGHT.fullmatch(fourth) for _, _, fourth in arcs)
    if all(third == fourth for _, third, fourth in arcs):
        return False
    # A decimal comma or a damaged number still marks a column of weights, and is reported later.
    weights = sum(is_number(fourth.replace(",", ".")) for _, _, fourth in arcs)
    if 2 * weights < len(arcs):
        return False
    if all(is_index(third) and is_index(fourth) for _, third, fourth in arcs):
        raise InputError(
            f"line {arcs[0][0]}: the fourth column could be a cost or an output label; "
            "give the format as openfst_acceptor or openfst_transducer"
        )
    return True


def _scores(text: str, number: int, kaldi: bool) -> list[float]:
    """Costs are negative logarithms."""
    if not kaldi:
        return [parse_score(text, number, -1.0)]
    if not (costs := KALDI_WEIGHT.fullmatch(text)):
        raise InputError(f"line {number}: expected graph_cost,acoustic_cost, not {text[:40]!r}")
    return [parse_score(cost, number, -1.0) for cost in costs.groups()]


def _look_up(label: str, symbols: Symbols, number: int) -> str | None:
    if not int(label):
        return None
    if symbols is not None and int(label) not in symbols:
        raise InputError(f"line {number}: label {label} is not in the symbol table")
    return label if symbols is None else symbols[int(label)]


def write(forests: Iterable[Forest]) -> Iterator[str]:
    """Transducers with costs of `-forest.scores()`. Several get an id each, as in an archive."""
    forests = iter(forests)
    first = list(itertools.islice(forests, 2))
    for index, forest in enumerate(itertools.chain(first, forests)):
        if len(first) > 1:
            name = "_".join(forest.name.split()) or str(index)
            yield f"lattice-{name}" if is_number(name) or name[0] in "{(#" or "=" in name else name
        arcs, final = lattices.from_forest(forest)
        if arcs and all(is_index(arc.word or "") for arc in arcs):
            # Without one symbolic label, words that are all digits would be read as ids.
            arcs, final = [*arcs, Arc(final, final + 1, None, (0.0,))], final + 1
        for source, destination, word, (score,) in arcs:
            if word in ("", "|||", *_EPSILONS) or re.search("[ \t\r\n\0]", word or ""):
                raise InputError(f"OpenFst cannot hold the word {word!r}; use the binary format")
            label = word or _EPSILONS[0]
            yield f"{source}\t{destination}\t{label}\t{label}\t{0.0 - score!r}"
        yield str(final)
        if len(first) > 1:
            yield ""
