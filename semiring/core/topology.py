"""A hypergraph's structure as NumPy arrays: validation, and orders for loops on the host."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from semiring import limits
from semiring.core.loops import compiled_when_busy
from semiring.files import InputError

_MAX_LISTED = 10


class Topology(NamedTuple):
    """Read-only int32 arrays in the caller's numbering; Numba functions take it as it is.

    Attributes:
      heads: (edges,). A padding edge has head -1, and is in no node's `incoming`.
      tails: (edges, arity) with arity >= 1. Each row has its tails first, then -1.
      roots: (graphs,), of length one unless the graph is a union.
      order: (nodes,) every node, each after all the tails of its edges.
      offsets: (nodes + 1,). The edges into `v` are `incoming[offsets[v]:offsets[v + 1]]`.
      incoming: edge ids grouped by head, ascending within each group.
    """

    heads: np.ndarray
    tails: np.ndarray
    roots: np.ndarray
    order: np.ndarray
    offsets: np.ndarray
    incoming: np.ndarray

    def frozen(self) -> "Topology":
        """Forbids writes to the arrays, which also gives Numba a single type to compile for."""
        for array in self:
            array.flags.writeable = False
        return self


def validate(
    heads: Any, tails: Any, root: int | None, num_nodes: int | None, allow_dead: bool
) -> Topology:
    """Checks the arguments of `Hypergraph.from_edges`, and sorts the graph."""
    heads = _integers(heads, "heads")
    if heads.ndim != 1:
        raise InputError(f"heads must hold one node id per edge, but has shape {heads.shape}")
    tails = _padded_tails(tails)
    if len(tails) != len(heads):
        raise InputError(f"there are {len(heads)} heads but {len(tails)} lists of tails")
    if root is not None and _integers(root, "root").ndim:
        raise InputError(f"root must be one node id, not {root}; for several roots, see union()")
    limit = limits.INDEX if num_nodes is None else num_nodes
    _check_range(heads, "head", 0, limit)
    _check_range(tails, "tail", -1, limit)
    if num_nodes is None:
        num_nodes = 1 + int(max(heads.max(), tails.max())) if len(heads) else 0
        if allow_dead and root is not None:
            num_nodes = max(num_nodes, min(int(root) + 1, limit))
    if not len(heads) and not (allow_dead and num_nodes):
        raise InputError(
            "a hypergraph needs an edge; from_edges([0], [[]]) has one empty derivation"
        )
    if root is not None and not 0 <= root < num_nodes:
        raise InputError(f"root {root} is not a node: the ids run from 0 to {num_nodes - 1}")
    if not allow_dead:
        _check_alive(heads, num_nodes)
    heads, tails = heads.astype(np.int32), _left_aligned(tails.astype(np.int32, order="C"))
    offsets, incoming = group_by_head(heads, num_nodes)
    order, cycle = sort_nodes(tails, offsets, incoming)
    if len(cycle):
        path = [*cycle[::-1], cycle[-1]]
        raise InputError(
            f"the hypergraph has a cycle (tail -> head): {_abridged(path, ' -> ')}; "
            "unroll it, or remove one of its edges"
        )
    root = _only_root(tails, offsets) if root is None else root
    return Topology(heads, tails, np.array([root], np.int32), order, offsets, incoming).frozen()


def _integers(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must hold integer node ids, not nested lists") from None
    if not array.size:
        return array.astype(np.int32)
    if array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integer node ids, not {array.dtype} values")
    return array


def _padded_tails(tails: Any) -> np.ndarray:
    if getattr(tails, "ndim", None) == 2:
        array = _integers(tails, "tails")
        return array if array.shape[1] else np.full((len(array), 1), -1)
    try:
        rows = list(tails)
        arities = np.fromiter(map(len, rows), np.int64, len(rows))
    except TypeError:
        raise InputError(
            "tails must hold a list of node ids for each edge, such as [[], [0], [0, 1]]"
        ) from None
    flat = _integers(list(itertools.chain.from_iterable(rows)), "tails")
    if flat.ndim != 1:
        raise InputError("tails must hold integer node ids, not nested lists")
    array = np.full((len(rows), arities.max(initial=1)), -1)
    array[np.arange(array.shape[1]) < arities[:, None]] = flat
    return array


def _check_range(ids: np.ndarray, name: str, low: int, limit: int) -> None:
    if ids.size and not low <= ids.min() <= ids.max() < limit:
        where = tuple(np.argwhere((ids < low) | (ids >= limit))[0])
        raise InputError(
            f"edge {where[0]} has {name} {ids[where]}, but node ids run from 0 to {limit - 1}"
        )


def _check_alive(heads: np.ndarray, num_nodes: int) -> None:
    # The first dead node is at most len(heads), so a stray huge id costs no memory.
    alive = np.zeros(min(num_nodes, len(heads) + _MAX_LISTED), bool)
    alive[heads[heads < len(alive)]] = True
    if not alive.all():
        raise InputError(
            f"no edge leads into node {_abridged(np.flatnonzero(~alive).tolist(), ', ')}, so it "
            "has no derivation. A lattice's start node needs an edge with no tails; if the node "
            "is meant to be dead, pass allow_dead=True"
        )


def _only_root(tails: np.ndarray, offsets: np.ndarray) -> int:
    is_tail = np.zeros(len(offsets), bool)  # The last entry takes the padding.
    is_tail[tails] = True
    candidates = np.flatnonzero(~is_tail[:-1])
    if len(candidates) > 1:
        raise InputError(
            f"nodes {_abridged(candidates.tolist(), ', ')} are no edge's tail, "
            "so each could be the root; choose one with root="
        )
    return int(candidates[0])


def _abridged(items: Sequence[int], separator: str) -> str:
    words = [str(item) for item in items]
    if len(words) > _MAX_LISTED:
        words[_MAX_LISTED - 2 : -1] = ["..."]
    return separator.join(words)


def _left_aligned(tails: np.ndarray) -> np.ndarray:
    """Moves each row's padding to its end, and drops columns that hold only padding."""
    if ((tails[:, :-1] < 0) & (tails[:, 1:] >= 0)).any():
        tails = np.take_along_axis(tails, np.argsort(tails < 0, axis=1, kind="stable"), axis=1)
    arity = tails.shape[1]
    while arity > 1 and tails[:, arity - 1].max(initial=-1) < 0:
        arity -= 1
    return np.ascontiguousarray(tails[:, :arity])


@compiled_when_busy
def group_by_head(heads: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `Topology.offsets` and `Topology.incoming`, by a stable counting sort."""
    offsets = np.zeros(num_nodes + 1, np.int32)
    for head in heads:
        if head >= 0:
            offsets[head + 1] += 1
    for node in range(num_nodes):
        offsets[node + 1] += offsets[node]
    cursor = offsets.copy()
    incoming = np.empty(offsets[-1], np.int32)
    for edge, head in enumerate(heads):
        if head >= 0:
            incoming[cursor[head]] = edge
            cursor[head] += 1
    return offsets, incoming


@compiled_when_busy
def sort_nodes(
    tails: np.ndarray, offsets: np.ndarray, incoming: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Depth-first search. Returns a topological order, and a cycle's nodes if it meets one."""
    unseen, on_path, done = 0, 1, 2
    num_nodes = len(offsets) - 1
    state = np.zeros(num_nodes, np.int8)
    order = np.empty(num_nodes, np.int32)
    path = np.empty(num_nodes, np.int32)
    cursor = offsets.copy()
    finished = 0
    for start in range(num_nodes):
        if state[start] == done:
            continue
        path[0], depth, state[start] = start, 1, on_path
        while depth:
            node, pending = path[depth - 1], -1
            while pending < 0 and cursor[node] < offsets[node + 1]:
                edge = incoming[cursor[node]]
                for position in range(tails.shape[1]):
                    tail = tails[edge, position]
                    if tail >= 0 and state[tail] != done:
                        pending = tail
                        break
                if pending < 0:
                    cursor[node] += 1
            if pending < 0:
                state[node], order[finished] = done, node
                finished += 1
                depth -= 1
            elif state[pending] == unseen:
                path[depth], state[pending] = pending, on_path
                depth += 1
            else:
                first = depth - 1
                while path[first] != pending:
                    first -= 1
                return order, path[first:depth]
    return order, path[:0]
