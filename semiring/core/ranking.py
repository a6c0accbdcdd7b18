"""The compiled loops of lazy k-best search (Huang and Chiang 2005), without recursion.

An *item* is a derivation of a node: an edge, and an item for each of its tails. Item `v` is the
best of node `v`. A node's ranked items form a linked list, and its candidates a skew heap, both
threaded through the one table of items, so a node that is never asked costs nothing.
"""

import numba
import numpy as np
from numba.extending import register_jitable

from semiring import limits
from semiring.core.hashing import Table, lookup, new_table, store
from semiring.core.topology import Topology
from semiring.files import InputError

# Columns of the table of items. The tails' items follow, from _TAILS on.
_EDGE, _NEXT, _LEFT, _RIGHT, _HASH, _SHIFT, _TAILS = range(7)
_UNSEEDED = -2  # In place of the heap of a node that has not been asked yet.
_PRIME = 2**61 - 1
_BASE = 0x0B7E151628AED2A7
_Index = int | np.int64  # Callers widen int32 ids, so that each helper compiles once.


@numba.njit(cache=True)
def ranked_derivations(
    host: Topology,
    scores: np.ndarray,
    best: tuple[np.ndarray, np.ndarray, np.ndarray],
    k: int,
    template_ids: np.ndarray,
    template_offsets: np.ndarray,
    template_symbols: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Finds up to `k` derivations of each root; given any `template_ids`, with distinct yields.

    `best` is what `best_edges` returns. The result is the derivations' scores, their edges end to
    end, where each ends in those edges, and how many have been found once each root is done.
    """
    distinct = len(template_ids) > 0
    num_nodes, arity = len(host.order), host.tails.shape[1]
    edge_scores, node_scores, choices = best
    items, values = _grown(np.empty((0, _TAILS + arity), np.int64), np.empty(0), 2 * num_nodes + 64)
    last = np.empty(num_nodes, np.int64)  # Each node's worst ranked item.
    popped = np.empty(num_nodes, np.int64)  # Its item to advance next; -1 once it has no more.
    heaps = np.empty(num_nodes, np.int64)
    for node in host.order:
        values[node], heaps[node] = node_scores[node], _UNSEEDED
        last[node] = popped[node] = node
        if choices[node] >= 0:
            _start_item(items, np.int64(node), choices[node], host.tails)
            if distinct:
                _hash_yield(items, np.int64(node), template_ids, template_offsets, template_symbols)
    size, yields = num_nodes, new_table()
    found = [0][:0]  # Numba needs an element to infer an empty list's type.
    found_by_root = np.empty(len(host.roots), np.int64)

    for index in range(len(host.roots)):
        root = host.roots[index]
        wanted = 0 if choices[root] < 0 else k
        stack = [np.int64(root)][:0]
        while wanted:
            if not stack:
                found.append(last[root])
                wanted -= 1
                stack.append(np.int64(root))
                continue
            node = int(stack[-1])
            seeded = heaps[node] != _UNSEEDED
            degree = 0 if seeded else host.offsets[node + 1] - host.offsets[node]
            if size + degree + arity > len(items):
                items, values = _grown(items, values, len(items) + size + degree)
            if not seeded:
                heaps[node] = -1
                if distinct:
                    _is_new(yields, node, items[node, _HASH])
                for slot in range(host.offsets[node], host.offsets[node + 1]):
                    edge = np.int64(host.incoming[slot])
                    if edge != choices[node] and edge_scores[edge] > -np.inf:
                        _start_item(items, size, edge, host.tails)
                        values[size] = edge_scores[edge]
                        heaps[node] = _merge(items, values, heaps[node], size)
                        size += 1

            item = popped[node]
            if item >= 0:
                edge = items[item, _EDGE]
                # Advancing only from the last advanced tail on reaches each item exactly once.
                first = arity - 1
                while first and items[item, _TAILS + first] == host.tails[edge, first]:
                    first -= 1
                for position in range(first, arity):
                    tail, child = host.tails[edge, position], items[item, _TAILS + position]
                    if tail >= 0 and items[child, _NEXT] < 0 and popped[tail] >= 0:
                        stack.append(np.int64(tail))
                        break
                if stack[-1] != node:
                    continue
                for position in range(first, arity):
                    child = items[item, _TAILS + position]
                    if child >= 0 and items[child, _NEXT] >= 0:
                        items[size, _EDGE], values[size] = edge, scores[edge]
                        for column in range(_TAILS, _TAILS + arity):
                            advance = column == _TAILS + position
                            part = items[child, _NEXT] if advance else items[item, column]
                            items[size, column] = part
                            if part >= 0:
                                values[size] += values[part]
                        heaps[node] = _merge(items, values, heaps[node], size)
                        size += 1

            item = popped[node] = heaps[node]
            if item < 0:
                if node == root:
                    break
            else:
                heaps[node] = _merge(items, values, items[item, _LEFT], items[item, _RIGHT])
                if distinct:
                    _hash_yield(items, item, template_ids, template_offsets, template_symbols)
                    if not _is_new(yields, node, items[item, _HASH]):
                        continue
                items[last[node], _NEXT] = item
                last[node] = item
            stack.pop()
        found_by_root[index] = len(found)

    totals, edges, ends = _pre_order(items, values, found)
    return totals, edges, ends, found_by_root


@register_jitable
def _grown(items: np.ndarray, values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    more_items, more_values = np.empty((size, items.shape[1]), np.int64), np.empty(size)
    for item in range(size):
        more_values[item] = values[item] if item < len(items) else 0.0
        for column in range(items.shape[1]):
            more_items[item, column] = items[item, column] if item < len(items) else -1
    return more_items, more_values


@register_jitable
def _is_new(yields: Table, node: int, code: int) -> bool:
    """Records that a node has the yield with this hash, and says whether it lacked it."""
    key = (_times(code, _BASE) + node) % _PRIME
    is_new = lookup(yields, key) < 0
    store(yields, key, node)
    return is_new


@register_jitable
def _start_item(items: np.ndarray, item: _Index, edge: _Index, tails: np.ndarray) -> None:
    items[item, _EDGE] = edge
    for position in range(tails.shape[1]):
        items[item, _TAILS + position] = tails[edge, position]


@register_jitable
def _merge(items: np.ndarray, values: np.ndarray, one: int, other: int) -> int:
    """Merges two skew heaps and returns the top. Of equal items, the older comes first."""
    top = parent = -1
    while one >= 0 or other >= 0:
        if one < 0 or (other >= 0 and (values[other], -other) > (values[one], -one)):
            one, other = other, one
        if parent < 0:
            top = one
        else:
            items[parent, _LEFT] = one
        if other < 0:
            break
        parent, one = one, items[one, _RIGHT]
        items[parent, _RIGHT] = items[parent, _LEFT]
    return top


@register_jitable
def _hash_yield(
    items: np.ndarray, item: _Index, ids: np.ndarray, offsets: np.ndarray, symbols: np.ndarray
) -> None:
    """A polynomial hash of the item's words, from its tails' hashes and their powers of _BASE."""
    template = ids[items[item, _EDGE]]
    code, shift = 0, 1
    for slot in range(offsets[template], offsets[template + 1]):
        symbol = symbols[slot]
        part_code, part_shift = symbol + 1, _BASE
        if symbol < 0:
            child = items[item, _TAILS + ~symbol]
            part_code, part_shift = items[child, _HASH], items[child, _SHIFT]
        code = (_times(code, part_shift) + part_code) % _PRIME
        shift = _times(shift, part_shift)
    items[item, _HASH], items[item, _SHIFT] = code, shift


@register_jitable
def _times(a: int, b: int) -> int:
    """a * b modulo 2**61 - 1, in halves so that nothing overflows."""
    a_high, a_low, b_high, b_low = a >> 31, a & (2**31 - 1), b >> 31, b & (2**31 - 1)
    middle = a_high * b_low + a_low * b_high
    high = 2 * a_high * b_high + (middle >> 30) + ((middle & (2**30 - 1)) << 31)
    return (high % _PRIME + a_low * b_low) % _PRIME


@register_jitable
def _pre_order(
    items: np.ndarray, values: np.ndarray, chosen: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    edges = [np.int32(0)][:0]
    totals, ends = np.empty(len(chosen)), np.empty(len(chosen), np.int64)
    for index, top in enumerate(chosen):
        totals[index] = values[top]
        stack, limit = [top], len(edges) + limits.DERIVATION
        while stack:
            item = stack.pop()
            edges.append(np.int32(items[item, _EDGE]))
            if len(edges) > limit:
                raise InputError("a derivation has over 1e8 edges; viterbi() gives their counts")
            for column in range(items.shape[1] - 1, _TAILS - 1, -1):
                if items[item, column] >= 0:
                    stack.append(items[item, column])
        ends[index] = len(edges)
    return totals, np.array(edges), ends
