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

import heapq
import math
from typing import NamedTuple

import numba
import numpy as np
import scipy.sparse.csgraph

from semiring.translation import limits
from semiring.translation.chart.parsing import Chart
from semiring.translation.lm.boundaries import combine
from semiring.translation.settings import Search, SearchMethod

_CUBE_PRUNING, _CUBE_GROWING, _BEAM = range(3)  # In the order of `SearchMethod`.
_DEFAULT_BEAM_WIDTH = 4.0
_MIXER = 0x1E3779B97F4A7C15
_MAX_ORDER = 2**15  # An n-gram's length is an int16.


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
    settings = method, int(limit), float(width), limits.ENTRIES
    rows, tails, gains, nodes = _search(chart, scores, rules, table, float(weight), *settings)
    if not len(rows):
        raise MemoryError("the search is too large; lower the pop limit or the beam width")
    heads, applications, choices = rows.reshape(-1, 3).T
    tails = tails.reshape(len(heads), -1)
    root = int(np.argmax(nodes == chart.root))
    return Edges(heads, tails, applications, choices, gains, nodes).under(root)


@numba.njit(cache=True, nogil=True)
def _search(
    chart: Chart,
    application_scores: np.ndarray,
    rules: Rules,
    table: np.ndarray,
    weight: float,
    method: int,
    limit: int,
    width: float,
    max_entries: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns each edge's (head, application, rule), tails and gain, and each item's node.

    Past `max_entries` it returns no edges, because Numba does not free memory when it raises.
    """
    offsets, groups, chart_tails, root = chart.offsets, chart.groups, chart.tails, chart.root
    rule_groups, rule_scores, rule_estimates, symbols, rule_offsets = rules
    num_nodes, arity = len(offsets) - 1, chart_tails.shape[1]
    # Candidates are (application, rule, score, gain, boundary), with `arity` tails each.
    candidates, candidate_tails = [(0, 0, 0.0, 0.0, (0, 0, 0, 0.0))][:0], [0][:0]
    edges, edge_tails, gains = [0][:0], [0][:0], [0.0][:0]
    # Items, of which those of a node form a linked list.
    boundaries, item_scores = [(0, 0, 0, 0.0)][:0], [0.0][:0]
    item_nodes, next_items = [0][:0], [0][:0]
    items, seen = {(-1, -1): -1}, {(-1, -1): -1}
    # Nodes. Heaps and buffers hold (-priority, candidate).
    heaps = [[(0.0, 0)][:0] for _ in range(num_nodes)]
    buffers = [[(0.0, 0)][:0] for _ in range(num_nodes)]
    first_items, last_items = np.full(num_nodes, -1), np.full(num_nodes, -1)
    last_popped, seeded = np.full(num_nodes, -1), np.full(num_nodes, 0)
    pops, releases, done = np.full(num_nodes, 0), np.full(num_nodes, 0), np.full(num_nodes, 0)
    bests, rises = np.full(num_nodes, -np.inf), np.full(num_nodes, 0.0)
    base, tails, words = np.full(arity, -1), np.full(arity, -1), np.full(_MAX_ORDER, 0)

    # Each entry is a node that owes an item, and the number of candidates when it was asked.
    stack = [(root, 0)]
    while stack:
        node, older = stack[-1]
        heap, buffer, parent = heaps[node], buffers[node], last_popped[node]
        application = offsets[node] + seeded[node]
        seeding = application < offsets[node + 1]

        # Push the rules of the next application, or the neighbours of the last pop, once the tails
        # have the items that this takes.
        if seeding or parent >= 0:
            if seeding:
                rule = rule_groups[groups[application]]
                variants = min(rule_groups[groups[application] + 1] - rule, limit)
            else:
                application, rule, variants = candidates[parent][0], candidates[parent][1], arity
            needed = -1
            for position in range(arity):
                tail = base[position] = chart_tails[application, position]
                if tail >= 0:
                    if seeding:
                        wanted = base[position] = first_items[tail]
                    else:
                        base[position] = candidate_tails[parent * arity + position]
                        wanted = next_items[base[position]]
                    if wanted < 0 and not done[tail]:
                        needed = tail
            if needed >= 0:
                stack.append((needed, len(candidates)))
                continue
            for variant in range(variants):
                if not seeding and (base[variant] < 0 or next_items[base[variant]] < 0):
                    continue
                choice = rule + variant if seeding else rule
                score, code = application_scores[application] + rule_scores[choice], 0
                for position in range(arity):
                    moves = position == variant and not seeding
                    item = tails[position] = next_items[base[position]] if moves else base[position]
                    if item >= 0:
                        score += item_scores[item]
                        code = (code ^ code >> 32) * _MIXER + item + 1
                plain = score + rule_estimates[choice]
                if not seeding:
                    key = (application << 32 | choice, code)
                    if (method == _BEAM and plain < bests[node] - width) or key in seen:
                        continue
                    seen[key] = 0
                low, high = rule_offsets[choice], rule_offsets[choice + 1]
                gain, boundary = combine(table, symbols, low, high, tails, boundaries, words)
                score += weight * gain
                heapq.heappush(heap, (-plain if method == _BEAM else -score, len(candidates)))
                candidates.append((application, choice, score, gain, boundary))
                for position in range(arity):
                    candidate_tails.append(tails[position])
                if not seeding:
                    rises[node] = max(rises[node], score - candidates[parent][2])
            if max(len(candidates), len(gains)) > max_entries:
                edges = edges[:0]
                break
            seeded[node] += seeding
            last_popped[node] = -1
            continue

        # Release what nothing still to come can beat. Cube growing takes that to be the heap's
        # best, plus the largest rise that this node has seen from a candidate to its neighbour.
        exhausted = (
            len(heap) == 0
            or (pops[node] >= limit and method != _BEAM)
            or -heap[0][0] < bests[node] - width
        )
        bound = bests[node] - width
        if not exhausted:
            bound = rises[node] - heap[0][0] if method == _CUBE_GROWING else np.inf
        newest = last_items[node]
        while buffer and -buffer[0][0] >= bound and releases[node] < limit:
            candidate = heapq.heappop(buffer)[1]
            application, rule, score, gain, boundary = candidates[candidate]
            left, closed, right, _ = boundary
            key = (node, 0 if node == root else (left << 32 | right) << 1 | closed)
            if key not in items:
                if last_items[node] < 0:
                    first_items[node] = len(boundaries)
                else:
                    next_items[last_items[node]] = len(boundaries)
                items[key] = last_items[node] = len(boundaries)
                boundaries.append(boundary)
                item_scores.append(score)
                item_nodes.append(node)
                next_items.append(-1)
            for field in (items[key], application, rule):
                edges.append(field)
            for position in range(arity):
                edge_tails.append(candidate_tails[candidate * arity + position])
            gains.append(gain)
            releases[node] += 1

        if exhausted:
            done[node] = 1
            heaps[node] = buffers[node] = heap[:0]
            if method != _CUBE_GROWING:  # Nothing refers to this node's candidates any more.
                del candidates[older:]
                del candidate_tails[older * arity :]
                seen = {(-1, -1): -1}
            stack.pop()
        elif last_items[node] != newest and node != root:
            stack.pop()
        else:
            candidate = heapq.heappop(heap)[1]
            heapq.heappush(buffer, (-candidates[candidate][2], candidate))
            bests[node] = max(bests[node], candidates[candidate][2])
            last_popped[node] = candidate
            pops[node] += 1
    return np.array(edges), np.array(edge_tails), np.array(gains), np.array(item_nodes)
