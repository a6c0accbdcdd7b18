"""cdec's JSON: one object with repeated keys for each forest."""

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from semiring import limits
from semiring.allowance import check_bytes
from semiring.core.hypergraph import Hypergraph
from semiring.files import InputError, parse_json
from semiring.forests.forest import Forest
from semiring.forests.targets import Names, Targets
from semiring.formats import cdec_scanner as scanner
from semiring.formats.cdec_scanner import (
    CAT,
    EDGES,
    FEATS,
    FEATURES,
    IN_EDGES,
    NODE,
    RULE,
    RULES,
    TAIL,
)
from semiring.formats.shapes import check_growth, check_shape
from semiring.formats.text import Lines, located

_SLOT = re.compile(r"\[(?:[^\[\],]*,)?([1-9][0-9]{0,8})\]")
_BAR = " |||"
_NOT_SPACE = re.compile(rb"\S")


class _Numbers(NamedTuple):
    """All the numbers under one key, and the edge or node that each belongs to."""

    values: np.ndarray
    owners: np.ndarray

    def indices(self, limit: int, claim: str) -> np.ndarray:
        valid = (self.values >= 0) & (self.values < limit) & (self.values == np.floor(self.values))
        if not valid.all():
            value, owner = self.values[np.argmin(valid)], self.owners[np.argmin(valid)]
            raise InputError(f"{claim.format(owner)} {value:.15g}, but there are only {limit}")
        return self.values.astype(np.int32)


class _Document(NamedTuple):
    numbers: list[_Numbers]
    lists: dict[int, list[Any]]
    labels: dict[int, str]
    num_edges: int
    num_nodes: int


def read(lines: Lines) -> Iterator[Forest]:
    """One forest a line; from the first line that ends within a forest on, any layout."""
    for number, line in lines:
        text, position = line.encode(), 0
        while found := _NOT_SPACE.search(text, position):
            number += text.count(b"\n", position, found.start())
            scanned = _scan(text, found.start(), number, may_continue=True)
            if scanned is None:
                text = b"\n".join([text, *(rest.encode() for _, rest in lines)])
                scanned = _scan(text, found.start(), number, may_continue=False)
            assert scanned is not None
            document, position = scanned
            with located(number):
                forest = _forest(document)
                check_growth(forest)
            yield forest
            number += text.count(b"\n", found.start(), position)


def _scan(text: bytes, start: int, number: int, may_continue: bool) -> tuple[_Document, int] | None:
    """The forest that starts at `start`, on line `number`, and where it ends."""

    def fail(position: int, problem: str) -> InputError:
        line = number + text.count(b"\n", start, position)
        column = len(text[text.rfind(b"\n", 0, position) + 1 : position].decode(errors="replace"))
        origin = f", in the forest that starts on line {number}" * (line > number)
        return InputError(f"line {line}, column {column + 1}: {problem}{origin}")

    # A number takes two bytes at least. Only the pages that get written take up memory.
    shape = (IN_EDGES + 1, (len(text) - start) // 2 + 1)
    values, owners = np.empty(shape), np.empty(shape, np.int32)
    problem, end, counts, spans = scanner.scan(np.frombuffer(text, np.uint8), start, values, owners)
    if problem and end == len(text) and may_continue:
        return None
    if problem:
        described = scanner.PROBLEMS[problem]
        if "JSON" in described and text[end : end + 1] in b"[{":
            described += f", or passes the limit of {limits.NESTING} levels of nesting"
        raise fail(end, described)
    with located(number):
        size = sum(last - first for key, _, first, last in spans if key > IN_EDGES)
        check_bytes(size, limits.NAMES, "the text of the rules and features")
    lists: dict[int, list[Any]] = {RULES: [], FEATURES: []}
    labels = {}
    for key, index, first, last in spans:
        if key <= IN_EDGES:
            values[key, index] = float(text[first:last])
            continue
        try:
            value = parse_json(text[first:last].decode())
        except ValueError as error:
            raise fail(first, f"this is not JSON ({getattr(error, 'msg', error)})") from None
        if key == CAT:
            labels[index] = value
        else:
            lists[key] += value
    if not (spans or counts[EDGES] or counts[NODE]) and text.count(b":", start, end):
        raise fail(start, "this JSON is not a forest: it has no rules, features, edges or nodes")
    numbers = [_Numbers(values[k, :size], owners[k, :size]) for k, size in enumerate(counts[:CAT])]
    return _Document(numbers, lists, labels, int(counts[EDGES]), int(counts[NODE])), end


def _forest(document: _Document) -> Forest:
    numbers, lists, labels, num_edges, num_nodes = document
    names = lists[FEATURES]
    if not all(isinstance(name, str) for name in names):
        raise InputError('"features" must list names')
    if not num_nodes and not num_edges:
        return Forest.empty(names)
    hint = "tools that reformat JSON drop the repeated keys that this format needs"
    try:
        incoming = numbers[IN_EDGES].indices(num_edges, "node {} lists edge")
    except InputError as error:
        raise InputError(f"{error} ({hint})") from None
    uses = np.bincount(incoming, minlength=num_edges)
    if (uses != 1).any():
        edge = np.argmax(uses != 1)
        raise InputError(f"edge {edge} leads into {uses[edge]} nodes, not one")
    # A node with no edges counts as one, so it gets an empty edge, after the file's own.
    bare = np.flatnonzero(np.bincount(numbers[IN_EDGES].owners, minlength=num_nodes) == 0)
    heads = np.concatenate([np.empty(num_edges, int), bare])
    heads[incoming] = numbers[IN_EDGES].owners

    arities = np.bincount(numbers[TAIL].owners, minlength=len(heads))
    check_shape(len(heads), int(arities.max()), num_nodes)
    tails = np.full((len(heads), arities.max(initial=1)), -1)
    filled = np.arange(tails.shape[1]) < arities[:, None]
    tails[filled] = numbers[TAIL].indices(num_nodes, "edge {} has tail")
    return Forest(
        Hypergraph.from_edges(heads, tails, num_nodes - 1),
        _targets(lists[RULES], numbers[RULE], arities),
        _features(numbers[FEATS], len(heads), len(names)),
        Names(names),
        node_labels=tuple(labels.get(node, "") for node in range(num_nodes)) if labels else (),
    )


def _features(feats: _Numbers, num_edges: int, num_features: int) -> scipy.sparse.csr_array:
    sizes = np.bincount(feats.owners, minlength=num_edges)
    if (sizes % 2).any():
        raise InputError(f'"feats" of edge {np.argmax(sizes % 2)} must alternate ids and values')
    ids = _Numbers(feats.values[::2], feats.owners[::2])
    columns = ids.indices(num_features, "edge {} has feature")
    offsets = np.append(0, np.cumsum(sizes // 2)).astype(np.int32)
    values = feats.values[1::2].copy()
    return scipy.sparse.csr_array((values, columns, offsets), (num_edges, num_features))


def _targets(rules: list[Any], used: _Numbers, arities: np.ndarray) -> Targets:
    """One template for each rule and arity. An edge with no rule writes its tails in order."""
    ids, texts = rules[::2], rules[1::2]
    if len(ids) != len(texts) or set(map(type, ids)) - {int} or set(map(type, texts)) - {str}:
        raise InputError('"rules" must alternate ids and rules')
    listed = dict(zip(ids, texts, strict=True))
    numbered = np.full(len(arities), -1, np.int64)
    numbered[used.owners] = used.indices(2**31, "edge {} has rule")
    keys, template_ids = np.unique(numbered << 32 | arities, return_inverse=True)
    templates: list[Any] = []
    sources = []
    for rule, arity in zip((keys >> 32).tolist(), keys.astype(np.int32).tolist(), strict=True):
        fields = listed.get(rule, "").split(_BAR)
        if rule < 0:
            sources.append("")
            templates.append(range(arity))
        elif len(fields) < 3:
            raise InputError(
                f"edge {np.argmax(numbered == rule)} has rule {rule}, which is not "
                + ("[LHS] ||| source ||| target" if rule in listed else "listed")
            )
        else:
            sources.append(fields[0] + _BAR + fields[1])
            tokens = fields[2].split(" ")
            templates.append([_symbol(t, arity) if t[0] == "[" else t for t in tokens if t])
    return Targets.from_templates(templates, template_ids, tuple(sources))


@functools.lru_cache(maxsize=1024)
def _symbol(token: str, arity: int) -> str | int:
    """`[1]` is the first tail, but it is a word, such as a citation, where there is none."""
    slot = _SLOT.fullmatch(token)
    return int(slot[1]) - 1 if slot and int(slot[1]) <= arity else token


def write(forests: Iterable[Forest]) -> Iterator[str]:
    """One line a forest. Nodes go in topological order; edges of no derivation are left out."""
    for forest in forests:
        forest = forest.prune(np.zeros(forest.graph.num_edges))[0]
        if not forest.graph.num_edges:
            raise InputError("cdec's JSON cannot hold a forest that has no derivation")
        yield "{" + ",".join(f'"{key}":{_dump(value)}' for key, value in _members(forest)) + "}"


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _members(forest: Forest) -> Iterator[tuple[str, Any]]:
    host, features = forest.graph.host, forest.features
    templates, examples = np.unique(forest.targets.ids, return_index=True)
    rules = (np.searchsorted(templates, forest.targets.ids) + 1).tolist()
    listed = [x for edge in examples for x in (rules[edge], _rule(forest, edge))]
    size = len(_dump([listed, forest.feature_names, forest.node_labels]).encode())
    check_bytes(size, limits.NAMES, "the text of the rules and features")
    yield "rules", listed
    yield "features", forest.feature_names
    numbers = np.argsort(host.order).tolist()
    tails, offsets = host.tails.tolist(), features.indptr.tolist()
    pairs = list(
        itertools.chain(*zip(features.indices.tolist(), features.data.tolist(), strict=True))
    )
    written = 0
    for node in host.order:
        edges = [
            {
                "tail": [numbers[tail] for tail in tails[edge] if tail >= 0],
                "feats": pairs[2 * offsets[edge] : 2 * offsets[edge + 1]],
                "rule": rules[edge],
            }
            for edge in host.incoming[host.offsets[node] : host.offsets[node + 1]].tolist()
        ]
        label = {"cat": forest.node_labels[node]} if forest.node_labels else {}
        yield "edges", edges
        yield "node", {"in_edges": list(range(written, written + len(edges))), **label}
        written += len(edges)


def _rule(forest: Forest, edge: int) -> str:
    template, sources = forest.targets[edge], forest.targets.sources
    arity = sum(isinstance(symbol, int) for symbol in template)
    for word in template:
        if isinstance(word, str) and (
            not word or " " in word or word.startswith("|||") or _symbol(word, arity) != word
        ):
            raise InputError(f"cdec's JSON cannot hold the word {word!r}; use the binary format")
    source = sources[forest.targets.ids[edge]] if sources else ""
    mirror = " ".join("[X]" if isinstance(symbol, int) else symbol for symbol in template)
    target = " ".join(f"[{s + 1}]" if isinstance(s, int) else s for s in template)
    return f"{source or f'[X] ||| {mirror}'} ||| {target}"
