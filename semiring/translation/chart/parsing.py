"""CKY+ over the source sides of a grammar: every way to apply a rule, before any is scored.

Rules with one head and one source side form a *group*, and differ only in their targets. The parser
finds the *applications* of groups: the edges of a hypergraph whose nodes are labelled spans.
"""

from typing import NamedTuple

import numba
import numpy as np

from semiring.translation import limits
from semiring.translation.grammar.rules import Grammar
from semiring.translation.source import Source

_NO_SYMBOL = np.iinfo(np.int32).min
_RULES, _GLUE = 0, 1  # The trie's roots.
_ENTER, _LEAVE = -1, -2
_UNSEEN, _ON_PATH, _LEFT = range(3)
_Entry = tuple[int, int, int, int, float]


class Trie(NamedTuple):
    """Source sides by their prefixes. A prefix's extensions lie together, sorted by symbol.

    Attributes:
      symbols: (prefixes,) the last symbol of each.
      extensions: (prefixes + 1,) where each one's extensions start.
      groups: (prefixes + 1,) where the groups with exactly that source side start.
      heads: (groups,) their labels.
    """

    symbols: np.ndarray
    extensions: np.ndarray
    groups: np.ndarray
    heads: np.ndarray


class Chart(NamedTuple):
    """A parse. Every node has a derivation, but need not be part of one of the root.

    Attributes:
      nodes: (nodes, 3) the start, end and label of each.
      offsets: (nodes + 1,) where the applications that derive each node start.
      groups: (applications,) the group that each applies.
      tails: (applications, arity) its nodes in source order, then -1.
      paths: (applications,) the sum of the scores of the arcs that it consumes itself.
      rule_groups: (rules,) the group of each rule of the grammar.
      root: the node of the goal over the whole input, or -1.
    """

    nodes: np.ndarray
    offsets: np.ndarray
    groups: np.ndarray
    tails: np.ndarray
    paths: np.ndarray
    rule_groups: np.ndarray
    root: int


def parse(
    grammar: Grammar, source: Source, *, first_glue: int, goal: str, span_limit: int | None
) -> Chart:
    """Finds every application of the grammar's rules.

    The rules from `first_glue` on apply to spans of any length that begin the input. The others
    apply anywhere, to spans whose shortest path has at most `span_limit` words. Where unary rules
    form a cycle over a span, the application that would close it is left out.
    """
    trie, rule_groups = _build_trie(grammar, first_glue)
    ids = grammar.source_words.ids
    arcs = sorted((arc for arc in source.arcs if arc.word in ids), key=lambda arc: arc.end)
    table = np.array([(arc.start, arc.end, ids[arc.word]) for arc in arcs], np.int64).reshape(-1, 3)
    distances = np.where(np.eye(source.length + 1, dtype=bool), 0, np.inf)
    for start, end, _, _ in sorted(source.arcs):
        distances[:, end] = np.minimum(distances[:, end], distances[:, start] + 1)
    fits, (nodes, heads, groups, tails, paths) = _parse(
        trie,
        table,
        np.searchsorted(table[:, 1], np.arange(source.length + 2)),
        np.array([arc.score for arc in arcs], np.float64),
        distances <= (span_limit or source.length),
        len(grammar.labels),
        int(np.add.reduceat(grammar.source < 0, grammar.source_offsets[:-1]).max(initial=1)),
        limits.ENTRIES,
    )
    if not fits:
        raise MemoryError("the chart is too large; lower the span limit")
    order = np.argsort(heads, kind="stable")
    offsets = np.append(0, np.bincount(heads, minlength=len(nodes)).cumsum())
    whole = np.array([[0, source.length, grammar.labels.ids.get(goal, -1)]])
    root = int(np.flatnonzero((nodes == whole).all(axis=1)).max(initial=-1))
    return Chart(nodes, offsets, groups[order], tails[order], paths[order], rule_groups, root)


def _build_trie(grammar: Grammar, first_glue: int) -> tuple[Trie, np.ndarray]:
    starts, lengths = grammar.source_offsets[:-1], np.diff(grammar.source_offsets)
    prefixes = (np.arange(len(grammar)) >= first_glue).astype(np.int64)
    levels, count = [], 2
    for depth in range(lengths.max()):
        longer = np.flatnonzero(lengths > depth)
        symbols = grammar.source[starts[longer] + depth].astype(np.int64)
        keys, places = np.unique(prefixes[longer] << 32 | symbols - _NO_SYMBOL, return_inverse=True)
        prefixes[longer], count = count + places, count + len(keys)
        levels.append(keys)
    keys = np.concatenate(levels)
    groups, rule_groups = np.unique(prefixes << 32 | grammar.heads, return_inverse=True)
    trie = Trie(
        np.append([_NO_SYMBOL] * 2, keys % 2**32 + _NO_SYMBOL),
        2 + np.searchsorted(keys >> 32, np.arange(count + 1)),
        np.searchsorted(groups >> 32, np.arange(count + 1)),
        groups % 2**32,
    )
    return trie, rule_groups


@numba.njit(cache=True)
def _extended(symbols: np.ndarray, extensions: np.ndarray, prefix: int, symbol: int) -> int:
    """The prefix that is `prefix` and then `symbol`, or -1."""
    low, high = extensions[prefix], extensions[prefix + 1]
    while low < high:
        middle = (low + high) // 2
        if symbols[middle] == symbol:
            return middle
        low, high = (middle + 1, high) if symbols[middle] < symbol else (low, middle)
    return -1


@numba.njit(cache=True, nogil=True)
def _parse(
    trie: Trie,
    arcs: np.ndarray,
    arcs_by_end: np.ndarray,
    arc_scores: np.ndarray,
    is_short: np.ndarray,
    num_labels: int,
    arity: int,
    max_entries: int,
) -> tuple[bool, tuple[np.ndarray, ...]]:
    """Gives up by returning False, because Numba does not free memory when it raises."""
    symbols, extensions, groups, group_heads = trie
    size = len(is_short)
    # A dotted item is a prefix of a source side, matched over a span:
    # (prefix, its root, the item that it extends, the node that it adds or -1, its arcs' score).
    dotted = [(_RULES, _RULES, -1, -1, 0.0), (_GLUE, _GLUE, -1, -1, 0.0)]
    waiting = np.zeros((size, size, 2), np.int64)  # The items of each span that can go on.
    for start in range(size):
        waiting[start, start, 1] = 2 if start == 0 else 1
    nodes = [(0, 0, 0)][:0]
    node_at = np.full((size, num_labels), -1)  # Only ids from `first_here` on are current.
    found = [(0, 0, 0, 0, 0.0)][:0]  # (head, group, the last item, the last node or -1, score)
    for end in range(1, size):
        first_here = len(nodes)
        for start in range(end - 1, -1, -1):
            short, first_node, first_item = is_short[start, end], len(nodes), len(dotted)
            if start and not short:
                continue
            matches = dotted[:0]
            for arc in range(arcs_by_end[end], arcs_by_end[end + 1]):
                middle = arcs[arc, 0]
                for item in range(waiting[start, middle, 0], waiting[start, middle, 1]):
                    prefix, root, _, _, score = dotted[item]
                    longer = _extended(symbols, extensions, prefix, arcs[arc, 2])
                    if longer >= 0 and (short or root == _GLUE):
                        matches.append((longer, root, item, -1, score + arc_scores[arc]))
            for middle in range(start + 1, end):
                if not is_short[middle, end]:
                    continue
                for item in range(waiting[start, middle, 0], waiting[start, middle, 1]):
                    prefix, root, _, _, score = dotted[item]
                    for longer in range(extensions[prefix], extensions[prefix + 1]):
                        if symbols[longer] >= 0 or not (short or root == _GLUE):
                            break
                        if node_at[middle, ~symbols[longer]] >= first_here:
                            node = node_at[middle, ~symbols[longer]]
                            matches.append((longer, root, item, node, score))

            for match in matches:
                prefix, _, item, node, score = match
                if extensions[prefix] < extensions[prefix + 1]:
                    dotted.append(match)
                for group in range(groups[prefix], groups[prefix + 1]):
                    label = group_heads[group]
                    if node_at[start, label] < first_here:
                        node_at[start, label] = len(nodes)
                        nodes.append((start, end, label))
                    found.append((node_at[start, label], group, item, node, score))

            roots = range(_RULES if short else _GLUE, waiting[start, start, 1])
            _start_rules(trie, roots, first_node, nodes, node_at[start], dotted, found)
            waiting[start, end, 0], waiting[start, end, 1] = first_item, len(dotted)
            if max(len(dotted), len(found)) > max_entries:
                return False, _as_arrays(nodes, dotted, found[:0], arity)
    return True, _as_arrays(nodes, dotted, found, arity)


@numba.njit(cache=True)
def _start_rules(
    trie: Trie,
    roots: range,
    first_node: int,
    nodes: list[tuple[int, int, int]],
    node_of: np.ndarray,
    dotted: list[_Entry],
    found: list[_Entry],
) -> None:
    """Begins the rules whose first symbol is a node of the newest span, and applies unary ones.

    The walk is depth first, so a rule whose head is on the path would close a cycle. Each step is
    (node, the group to apply to it or `_ENTER` or `_LEAVE`, the group's root).
    """
    symbols, extensions, groups, group_heads = trie
    status = [_UNSEEN] * (len(nodes) - first_node)
    stack = [(node, _ENTER, 0) for node in range(first_node, len(nodes))]
    while stack:
        node, step, root = stack.pop()
        start, end, label = nodes[node]
        if step >= 0:
            if node_of[group_heads[step]] < first_node:
                node_of[group_heads[step]] = len(nodes)
                nodes.append((start, end, group_heads[step]))
                status.append(_UNSEEN)
            head = node_of[group_heads[step]]
            if status[head - first_node] != _ON_PATH:
                found.append((head, step, root, node, 0.0))
                stack.append((head, _ENTER, 0))
        elif step == _LEAVE:
            status[node - first_node] = _LEFT
        elif status[node - first_node] == _UNSEEN:
            status[node - first_node] = _ON_PATH
            stack.append((node, _LEAVE, 0))
            for root in roots:
                prefix = _extended(symbols, extensions, root, ~label)
                if prefix >= 0:
                    if extensions[prefix] < extensions[prefix + 1]:
                        dotted.append((prefix, root, root, node, 0.0))
                    for group in range(groups[prefix], groups[prefix + 1]):
                        stack.append((node, group, root))


@numba.njit(cache=True)
def _as_arrays(
    nodes: list[tuple[int, int, int]], dotted: list[_Entry], found: list[_Entry], arity: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    heads, applied = np.full(len(found), 0), np.full(len(found), 0)
    tails, paths = np.full((len(found), arity), -1), np.full(len(found), 0.0)
    for index, (head, group, item, node, score) in enumerate(found):
        heads[index], applied[index], paths[index] = head, group, score
        while item >= 0:
            if node >= 0:
                for position in range(arity - 1, 0, -1):
                    tails[index, position] = tails[index, position - 1]
                tails[index, 0] = node
            _, _, item, node, _ = dotted[item]
    spans = np.full((len(nodes), 3), -1)
    for node in range(len(nodes)):
        spans[node, 0], spans[node, 1], spans[node, 2] = nodes[node]
    return spans, heads, applied, tails, paths
