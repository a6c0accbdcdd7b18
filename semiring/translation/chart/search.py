"""Integrates the language model into a chart, by cube pruning, cube growing or beam pruning.

Each node of the chart splits into *items*, one for each boundary that its strings have, listed best
first. A *candidate* is an application with one rule of its group and one item of each tail, and its
neighbours take the next item of one tail. A node's heap starts with every rule over the tails' best
items. The node pops candidates into a buffer, and releases them from there as edges. The three
methods are one loop:

- Cube pruning (Chiang 2007) pops up to the limit by full score, and then releases them all.
- Cube growing (Huang and Chiang 2007) stops as soon as it can release the item that a parent needs.
- Beam pruning pops by the score before the language model joins the parts. That never rises from a
  candidate to its neighbours, so it tries every combination within the beam, and releases the best.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.csgraph

from semiring import limits
from semiring.translation.chart.parsing import Chart
from semiring.translation.compiling import FULL, capacities, helper, kernel, record
from semiring.translation.lm.boundaries import BOUNDARY, combine
from semiring.translation.settings import Search, SearchMethod

_CUBE_PRUNING, _CUBE_GROWING, _BEAM = range(3)  # In the order of `SearchMethod`.
_DEFAULT_BEAM_WIDTH = 4.0
_MIXER = 0x1E3779B97F4A7C15

# `one` and `other` are a candidate's children in a skew heap. `chain` is the next record in the
# same `slot` of a hash table. A node's items form a list, through `next`.
_CANDIDATE = record("application rule one other slot chain", "score gain priority", BOUNDARY)
_ITEM = record("node next chain", "score", BOUNDARY)
_EDGE = record("head application rule", "gain")
# `caller` is the node that asked this one for an item, when there were `older` candidates.
_NODE = record("heap buffer first last popped caller older seeded pops releases done", "best rise")
_UNASKED = (-1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, -math.inf, 0.0)


class Rules(NamedTuple):
    """The rules in order of group, and within a group by falling `scores + estimates`.

    Attributes:
      groups: (groups + 1,) where each group starts.
      scores: the weighted features of each rule.
      estimates: the weighted language model score of its own words.
      symbols: the targets end to end, with the language model's ids for words.
      offsets: (rules + 1,) where each target starts.
    """

    groups: np.ndarray
    scores: np.ndarray
    estimates: np.ndarray
    symbols: np.ndarray
    offsets: np.ndarray


class Edges(NamedTuple):
    """The edges between items.

    Attributes:
      heads: (edges,) items.
      tails: (edges, arity) items, then -1.
      applications: (edges,) indices into the chart.
      rules: (edges,) indices into the `Rules`.
      gains: (edges,) the log10 language model score that each adds.
      nodes: (items,) the chart's node of each item.
    """

    heads: np.ndarray
    tails: np.ndarray
    applications: np.ndarray
    rules: np.ndarray
    gains: np.ndarray
    nodes: np.ndarray

    def under(self, root: int) -> "Edges":
        """Just what the derivations of the item `root` use. It becomes item 0."""
        edges, positions = np.nonzero(self.tails >= 0)
        links = np.ones(len(edges)), (self.heads[edges], self.tails[edges, positions])
        graph = scipy.sparse.csr_array(links, (len(self.nodes),) * 2)
        used = scipy.sparse.csgraph.breadth_first_order(graph, root, return_predecessors=False)
        numbers = np.full(len(self.nodes) + 1, -1)
        numbers[used] = np.arange(len(used))
        kept = np.flatnonzero(numbers[self.heads] >= 0)
        heads, tails, applications, rules, gains = (array[kept] for array in self[:-1])
        return Edges(numbers[heads], numbers[tails], applications, rules, gains, self.nodes[used])


def run_search(
    search: Search, chart: Chart, scores: np.ndarray, rules: Rules, table: np.ndarray, weight: float
) -> Edges:
    """Takes each application's own score, and the language model's table and weight."""
    width = search.beam_width
    if width is None:
        is_narrow = search.method is SearchMethod.BEAM and search.pop_limit
        width = _DEFAULT_BEAM_WIDTH * (abs(weight) or 1) if is_narrow else math.inf
    limit = min(search.pop_limit or limits.ENTRIES, limits.ENTRIES)
    method = list(SearchMethod).index(SearchMethod(search.method))
    settings = float(weight), method, int(limit), float(width)
    for capacity in capacities(limits.ENTRIES):
        candidates, items, edges = (np.empty(capacity, kind) for kind in (_CANDIDATE, _ITEM, _EDGE))
        tails = np.empty((2, capacity + 1, chart.tails.shape[1]), int)
        nodes = np.array([_UNASKED], _NODE).repeat(len(chart.nodes))
        tables = np.full((2, 1 << (capacity // 4).bit_length()), -1, np.int32)
        scratch = nodes, candidates, tails[0], *tables, np.empty(limits.ORDER, int)
        results = items, edges, tails[1]
        count, size = _search(chart, scores, rules, table, *settings, *scratch, *results)
        if count != FULL:
            break
    else:
        raise MemoryError("the search is too large; lower the pop limit or the beam width")
    edges, nodes = edges[:count], items["node"][:size]
    root = int(np.argmax(nodes == chart.root))
    applied = edges["application"], edges["rule"], edges["gain"]
    return Edges(edges["head"], tails[1, :count], *applied, nodes).under(root)


@kernel
def _search(
    chart: Chart,
    application_scores: np.ndarray,
    rules: Rules,
    table: np.ndarray,
    weight: float,
    method: int,
    limit: int,
    width: float,
    nodes: np.ndarray,
    candidates: np.ndarray,
    candidate_tails: np.ndarray,
    candidate_table: np.ndarray,
    item_table: np.ndarray,
    words: np.ndarray,
    items: np.ndarray,
    edges: np.ndarray,
    edge_tails: np.ndarray,
) -> tuple[int, int]:
    """Fills `edges`, `edge_tails` and `items`, and returns the numbers of edges and of items.

    The last row of `candidate_tails` is scratch space for the tails that candidates vary from.
    """
    offsets, groups, chart_tails, root = chart.offsets, chart.groups, chart.tails, chart.root
    rule_groups, rule_scores, rule_estimates, symbols, rule_offsets = rules
    arity, mask, base = chart_tails.shape[1], len(item_table) - 1, candidate_tails[-1]
    num_candidates = num_items = num_edges = 0
    current = root
    while current >= 0:
        node = nodes[current]
        parent, application = node.popped, offsets[current] + node.seeded
        seeding = application < offsets[current + 1]

        # Push the rules of the next application, or the neighbours of the last pop, once the tails
        # have the items that this takes.
        if seeding or parent >= 0:
            if seeding:
                rule = rule_groups[groups[application]]
                variants = min(rule_groups[groups[application] + 1] - rule, limit)
            else:
                application, rule = candidates[parent].application, candidates[parent].rule
                variants = arity
            needed = -1
            for position in range(arity):
                tail = base[position] = chart_tails[application, position]
                if tail >= 0:
                    if seeding:
                        wanted = base[position] = nodes[tail].first
                    else:
                        base[position] = candidate_tails[parent, position]
                        wanted = items[base[position]].next
                    if wanted < 0 and not nodes[tail].done:
                        needed = tail
            if needed >= 0:
                nodes[needed].caller, nodes[needed].older, current = current, num_candidates, needed
                continue
            for variant in range(variants):
                if not seeding and (base[variant] < 0 or items[base[variant]].next < 0):
                    continue
                if num_candidates == len(candidates):
                    return FULL, FULL
                new, tails = candidates[num_candidates], candidate_tails[num_candidates]
                choice = rule + variant if seeding else rule
                score = application_scores[application] + rule_scores[choice]
                code = application << 32 | choice
                for position in range(arity):
                    moves = position == variant and not seeding
                    item = tails[position] = items[base[position]].next if moves else base[position]
                    if item >= 0:
                        score, code = score + items[item].score, _mixed(code, item)
                plain = score + rule_estimates[choice]
                new.application, new.rule, new.slot = application, choice, -1
                if not seeding:
                    if method == _BEAM and plain < node.best - width:
                        continue
                    new.slot, new.chain = code & mask, candidate_table[code & mask]
                    if _is_repeated(candidates, candidate_tails, num_candidates):
                        continue
                    candidate_table[new.slot] = num_candidates
                low, high = rule_offsets[choice], rule_offsets[choice + 1]
                new.gain = combine(table, symbols, low, high, tails, items, words, new)
                new.score = score + weight * new.gain
                new.priority, new.one, new.other = plain if method == _BEAM else new.score, -1, -1
                node.heap = _merged(candidates, node.heap, num_candidates)
                num_candidates += 1
                if not seeding:
                    node.rise = max(node.rise, new.score - candidates[parent].score)
            node.seeded, node.popped = node.seeded + seeding, -1
            continue

        # Release what nothing still to come can beat. Cube growing takes that to be the heap's
        # best, plus the largest rise that this node has seen from a candidate to its neighbour.
        bound, newest = node.best - width, node.last
        exhausted = (
            node.heap < 0
            or (node.pops >= limit and method != _BEAM)
            or candidates[node.heap].priority < bound
        )
        if not exhausted:
            bound = (
                node.rise + candidates[node.heap].priority if method == _CUBE_GROWING else np.inf
            )
        while node.buffer >= 0 and candidates[node.buffer].score >= bound and node.releases < limit:
            if num_edges == len(edges):
                return FULL, FULL
            top, edge = candidates[node.buffer], edges[num_edges]
            for position in range(arity):
                edge_tails[num_edges, position] = candidate_tails[node.buffer, position]
            node.buffer = _merged(candidates, top.one, top.other)
            if current == root:  # Nothing follows, so its strings need not be told apart.
                top.left = top.closed = top.right = 0
            slot = _mixed(_mixed(current, top.left), top.right) & mask
            edge.head = item_table[slot]
            while edge.head >= 0 and not _is_item(items[edge.head], current, top):
                edge.head = items[edge.head].chain
            if edge.head < 0:
                if node.last < 0:
                    node.first = num_items
                else:
                    items[node.last].next = num_items
                added = items[num_items]
                added.node, added.next, added.chain = current, -1, item_table[slot]
                added.left, added.closed, added.right = top.left, top.closed, top.right
                added.estimate, added.score = top.estimate, top.score
                edge.head = item_table[slot] = node.last = num_items
                num_items += 1
            edge.application, edge.rule, edge.gain = top.application, top.rule, top.gain
            num_edges, node.releases = num_edges + 1, node.releases + 1

        if exhausted:
            node.done, current = 1, node.caller
            # Unless cubes grow on demand, nothing refers to this node's candidates any more.
            while method != _CUBE_GROWING and num_candidates > node.older:
                num_candidates -= 1
                if candidates[num_candidates].slot >= 0:
                    dropped = candidates[num_candidates]
                    candidate_table[dropped.slot] = dropped.chain
        elif node.last != newest and current != root:
            current = node.caller
        else:
            top, node.popped = candidates[node.heap], node.heap
            node.heap = _merged(candidates, top.one, top.other)
            top.priority, top.one, top.other = top.score, -1, -1
            node.buffer = _merged(candidates, node.buffer, node.popped)
            node.best, node.pops = max(node.best, top.score), node.pops + 1
    return num_edges, num_items


@helper
def _mixed(code: int, number: int) -> int:
    code = (code + number) * _MIXER
    return code ^ code >> 32


@helper
def _is_repeated(candidates: np.ndarray, tails: np.ndarray, index: int) -> bool:
    """Whether a candidate is like one further down its chain."""
    new, other = candidates[index], candidates[index].chain
    while other >= 0:
        old = candidates[other]
        differences = (old.application ^ new.application) | (old.rule ^ new.rule)
        for position in range(tails.shape[1]):
            differences |= tails[other, position] ^ tails[index, position]
        if not differences:
            return True
        other = old.chain
    return False


@helper
def _is_item(item: Any, node: int, candidate: Any) -> bool:
    ends = (item.left ^ candidate.left) | (item.right ^ candidate.right)
    return not ends | (item.closed ^ candidate.closed) | (item.node ^ node)


@helper
def _merged(candidates: np.ndarray, first: int, second: int) -> int:
    """Merges two skew heaps, and returns the top. Of equal priorities, the older comes first."""
    top = parent = -1
    while True:
        if first < 0:
            first, second = second, first
        elif second >= 0:
            lead = candidates[second].priority - candidates[first].priority
            if lead > 0 or (lead == 0 and second < first):
                first, second = second, first
        if parent < 0:
            top = first
        else:
            candidates[parent].one = first
        if second < 0:
            return top
        parent, first = first, candidates[first].other
        candidates[parent].other = candidates[parent].one
