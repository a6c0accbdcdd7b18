"""Converts between forests and the arcs and states that every lattice format lists."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from semiring.core.hypergraph import Hypergraph
from semiring.files import InputError
from semiring.forests.forest import Forest, feature_matrix
from semiring.forests.targets import Names, Targets


class Arc(NamedTuple):
    """A step between states. `None` is before the start, or after the end; a word may be `None`."""

    source: int | None
    destination: int | None
    word: str | None = None
    values: Sequence[float] = ()


def to_forest(
    arcs: Sequence[Arc],
    feature_names: Sequence[str],
    *,
    scales: Mapping[str, float] | None = None,
    name: str = "",
    named: Sequence[Mapping[str, float]] = (),
) -> Forest:
    """One edge for each arc, in order, but none for an arc with a value of -inf.

    States are renumbered in ascending order, so a huge id costs nothing; the root comes last.
    `named` holds further features for each arc, or is empty.
    """
    possible = [-math.inf not in arc.values for arc in arcs]
    arcs = list(itertools.compress(arcs, possible))
    states = sorted({state for arc in arcs for state in arc[:2] if state is not None})
    nodes: dict[int | None, int] = {state: node for node, state in enumerate(states)}
    heads = np.array([nodes.get(arc.destination, len(states)) for arc in arcs], int)
    tails = np.array([nodes.get(arc.source, -1) for arc in arcs], int)[:, None]
    try:
        graph = Hypergraph.from_edges(heads, tails, len(states), allow_dead=True)
    except InputError as error:
        ranks = "" if states == list(range(len(states))) else " (states are numbered by rank)"
        raise InputError(f"{error}{ranks}") from None
    kinds: dict[tuple[bool, str | None], int] = {}
    ids = [kinds.setdefault((arc.source is not None, arc.word), len(kinds)) for arc in arcs]
    templates = [(0,) * has_tail + (() if word is None else (word,)) for has_tail, word in kinds]
    values = np.array([value for arc in arcs for value in arc.values], float)
    columns = np.array([column for arc in arcs for column in range(len(arc.values))], np.int32)
    offsets = np.cumsum([0, *(len(arc.values) for arc in arcs)], dtype=np.int32)
    features = scipy.sparse.csr_array((values, columns, offsets), (len(arcs), len(feature_names)))
    features.eliminate_zeros()
    if any(named):
        more, more_names = feature_matrix(list(itertools.compress(named, possible)))
        features = scipy.sparse.hstack([features, more], "csr")
        feature_names = [*feature_names, *more_names]
    targets, labels = Targets.from_templates(templates, ids), (*map(str, states), "end")
    return Forest(graph, targets, features, Names(feature_names), scales, name, labels)


def from_forest(forest: Forest) -> tuple[list[Arc], int]:
    """Arcs of at most one word, whose one value is `forest.scores()`, and the final state.

    State 0 is the start, every arc leads to a higher state, and every state is on a path.
    """
    forest = forest.prune(np.zeros(forest.graph.num_edges))[0]
    if not forest.graph.num_edges:
        raise InputError("a lattice file cannot hold a forest that has no derivation")
    host, scores = forest.graph.host, forest.scores().tolist()
    arcs: list[Arc] = []
    states: dict[int, int] = {}
    state = 0
    single_start = (host.tails[:, 0] < 0).sum() == 1
    for node in host.order.tolist():
        last_steps = []
        for edge in host.incoming[host.offsets[node] : host.offsets[node + 1]].tolist():
            tail, template = int(host.tails[edge, 0]), forest.targets[edge]
            words = [word for word in template[tail >= 0 :] if isinstance(word, str)]
            if len(words) + (tail >= 0) != len(template):
                raise InputError(
                    "this forest is not a lattice: an edge has several tails, or words before its "
                    "tail. Write it as cdec's JSON or in the binary format"
                )
            source, score = states.get(tail, 0), scores[edge]
            for word in words[:-1]:
                state += 1
                arcs.append(Arc(source, state, word, (score,)))
                source, score = state, 0.0
            last_steps.append(Arc(source, None, words[-1] if words else None, (score,)))
        # The empty edges that reading adds at both ends go again, so round trips add nothing.
        at_an_end = (single_start and not states) or node == host.roots[0]
        if at_an_end and last_steps == [Arc(state, None, None, (0.0,))]:
            states[node] = state
        else:
            states[node] = state = state + 1
            arcs += [arc._replace(destination=state) for arc in last_steps]
    return sorted(arcs, key=lambda arc: arc.source or 0), state
