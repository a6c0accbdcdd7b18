"""Structures whose derivations are paths: chains, lattices, lists and alignments."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from semiring.core.checks import check_size
from semiring.files import InputError
from semiring.structures.structure import Builder, Structure


class LinearChain(Structure):
    """The `num_states ** length` state sequences of a linear-chain CRF or a hidden Markov model.

    >>> import semiring as sr
    >>> chain = LinearChain(length=3, num_states=2)
    >>> emissions = jnp.array([[2.0, 0.0], [0.0, 0.5], [2.0, 0.0]])
    >>> chain.decode(sr.k_best(chain.graph, chain.scores(emissions, jnp.eye(2)), 1)[0])
    [0, 0, 0]
    """

    def __init__(self, length: int, num_states: int) -> None:
        check_size(length, "length")
        check_size(num_states, "num_states")
        builder = Builder(
            {"emissions": (length, num_states), "transitions": (length - 1, num_states, num_states)}
        )
        nodes, root = builder.nodes(length, num_states), builder.nodes()
        builder.edges(nodes[0], emissions=(0, np.arange(num_states)))
        step, new, old = np.ogrid[: length - 1, :num_states, :num_states]
        builder.edges(
            nodes[step + 1, new],
            nodes[step, old],
            emissions=(step + 1, new),
            transitions=(step, old, new),
        )
        builder.edges(root, nodes[-1])
        super().__init__(builder, int(root))

    def scores(self, emissions: Any, transitions: Any = 0.0) -> jax.Array:
        """`emissions[t, state]`, and `transitions[old, new]` or `transitions[t, old, new]`."""
        shape = self.shapes["transitions"]
        if np.shape(transitions) == shape[1:]:
            transitions = jnp.broadcast_to(jnp.asarray(transitions), shape)
        return self._gather(emissions, transitions)

    def decode(self, derivation: Any) -> list[int]:
        """The state at each position."""
        return self._used(derivation, "emissions")[1][::-1].tolist()


class Lattice(Structure):
    """The paths of an acyclic automaton. Arc `i` goes from `sources[i]` to `destinations[i]`.

    Edge `i` is arc `i`; the empty edges at both ends follow. `start` defaults to the one state
    that no arc enters, and `finals` to every state that no arc leaves, in ascending order.

    >>> import semiring as sr
    >>> sr.count(Lattice([0, 0, 1, 0], [1, 1, 2, 2]).graph)
    3
    """

    def __init__(
        self,
        sources: Sequence[int] | Any,
        destinations: Sequence[int] | Any,
        *,
        start: int | None = None,
        finals: Sequence[int] | Any | None = None,
    ) -> None:
        sources, destinations = _states(sources, "sources"), _states(destinations, "destinations")
        if len(sources) != len(destinations):
            raise InputError(
                f"there are {len(sources)} sources but {len(destinations)} destinations"
            )
        starts = np.setdiff1d(sources, destinations) if start is None else _states([start], "start")
        if len(starts) != 1:
            raise InputError(f"the states that no arc enters are {starts}; choose one with start=")
        finals = (
            np.setdiff1d(destinations, sources) if finals is None else _states(finals, "finals")
        )
        if len(set(finals.tolist())) < len(finals):
            raise InputError("finals lists a state twice")
        builder = Builder({"arcs": (len(sources),), "finals": (len(finals),)})
        builder.nodes(1 + int(np.concatenate([sources, destinations, starts, finals]).max()))
        root = builder.nodes()
        builder.edges(destinations, sources, arcs=(np.arange(len(sources)),))
        builder.edges(starts)
        builder.edges(root, finals, finals=(np.arange(len(finals)),))
        super().__init__(builder, int(root))

    def scores(self, arcs: Any, finals: Any = 0.0) -> jax.Array:
        """A score for each arc, and one for ending in each final state."""
        return self._gather(arcs, finals)

    def decode(self, derivation: Any) -> list[int]:
        """The path's arcs, from the start."""
        return self._used(derivation, "arcs")[0][::-1].tolist()


def _states(values: Any, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise InputError(f"{name} must list states as whole numbers from 0")
    return array.astype(np.int64)


class NBestList(Structure):
    """A choice of one among `size` hypotheses, so that a list trains and decodes like a forest."""

    def __init__(self, size: int) -> None:
        check_size(size, "size")
        builder = Builder({"hypotheses": (size,)})
        root = builder.nodes()
        builder.edges(root, hypotheses=(np.arange(size),))
        super().__init__(builder, int(root))

    def scores(self, hypotheses: Any) -> jax.Array:
        """A score for each hypothesis."""
        return self._gather(hypotheses)

    def decode(self, derivation: Any) -> int:
        """The hypothesis's position in the list."""
        return int(self._used(derivation, "hypotheses")[0][0])


class MonotoneAlignment(Structure):
    """The edit paths between two sequences, of matches, deletions and insertions.

    In state `(i, j)`, `i` source and `j` target items are consumed. Forbid one kind of step with
    -inf: without matches this is a transducer's (RNN-T) lattice, and without deletions each
    source item takes a run of one or more target items.

    >>> import semiring as sr
    >>> edits = MonotoneAlignment(6, 7)
    >>> differ = np.array([[a != b for b in "sitting"] for a in "kitten"])
    >>> sr.k_best(edits.graph, edits.scores(-1.0 * differ, -1.0, -1.0), 1)[0].score
    -3.0
    """

    def __init__(self, source_length: int, target_length: int) -> None:
        check_size(source_length, "source_length", 0)
        check_size(target_length, "target_length", 0)
        rows, columns = source_length, target_length
        steps = {"matches": (1, 1), "deletions": (1, 0), "insertions": (0, 1)}
        builder = Builder({name: (rows + 1 - i, columns + 1 - j) for name, (i, j) in steps.items()})
        nodes = builder.nodes(rows + 1, columns + 1)
        builder.edges(nodes[0, 0])
        for name, (down, across) in steps.items():
            i, j = np.indices(builder.shapes[name])
            builder.edges(nodes[i + down, j + across], nodes[i, j], **{name: (i, j)})
        super().__init__(builder, int(nodes[-1, -1]))

    def scores(self, matches: Any, deletions: Any = 0.0, insertions: Any = 0.0) -> jax.Array:
        """The score of each step out of state `[i, j]`.

        For `n` source and `m` target items, the shapes are (n, m), (n, m + 1) and (n + 1, m).
        """
        return self._gather(matches, deletions, insertions)

    def decode(self, derivation: Any) -> list[tuple[int | None, int | None]]:
        """The steps in order: `(i, j)` matches, `(i, None)` deletes and `(None, j)` inserts."""
        steps = sorted(
            (int(i), int(j), name)
            for name in self.shapes
            for i, j in zip(*self._used(derivation, name), strict=True)
        )
        return [
            (None if name == "insertions" else i, None if name == "deletions" else j)
            for i, j, name in steps
        ]
