"""What every structure shares: a graph, and the map between its edges and natural tensors."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from semiring.core.hypergraph import Hypergraph
from semiring.files import InputError
from semiring.structures.distribution import Tensors, unpacked

Shapes = dict[str, tuple[int, ...]]


class Structure:
    """A set of outputs that are made of scored parts, such as tags, spans or arcs.

    `distribution(*tensors, length=)` binds scores, and is all that most programs need. Each
    structure is also a hypergraph: `scores(*tensors)` gives edge scores for any function of the
    engine, `parts(values)` goes back, and `decode(derivation)` gives the output.

    Attributes:
      graph: the hypergraph. Its derivations and the outputs correspond one to one.
      shapes: the shape of each score tensor, in the order that `scores` takes them.
      entries: for each tensor, the flat index that each edge scores, or -1 for none.
    """

    def __init__(self, builder: "Builder", root: int) -> None:
        self.graph, self.entries = builder.finish(root)
        self.shapes = builder.shapes

    def parts(self, values: Any) -> Any:
        """Sums per-edge values into tensors of `shapes`: a tuple, or the tensor if there is one.

        This is the transpose of `scores`. Edge marginals become the parts' marginals, and a
        derivation's counts become indicators. For max-marginals, use `max_parts`.
        """
        return self._reduced(jax.ops.segment_sum, values)

    def max_parts(self, values: Any) -> Any:
        """`parts` with a maximum for the sum, which turns edges' max-marginals into the parts'.

        A part that no edge uses gets -inf.
        """
        return self._reduced(jax.ops.segment_max, values)

    def _reduced(self, reduce: Callable[..., jax.Array], values: Any) -> Any:
        values = jnp.asarray(values)
        if values.shape != (self.graph.num_edges,):
            raise InputError(f"expected a value for each of {self.graph.num_edges} edges")
        return unpacked(
            tuple(
                reduce(values, self.entries[name], math.prod(shape)).reshape(shape)
                for name, shape in self.shapes.items()
            )
        )

    def _tensors(self, *tensors: Any) -> Tensors:
        """A user's scores or losses, checked and with the defaults filled in."""
        return checked_tensors(self.shapes, tensors)

    def _gather(self, *tensors: Any) -> jax.Array:
        """Sums the entries that each edge uses."""
        arrays = checked_tensors(self.shapes, tensors)
        # Edges that use none of a tensor have the entry -1, which is the added zero.
        terms = (
            jnp.pad(array.ravel(), (0, 1))[self.entries[name]]
            for name, array in zip(self.shapes, arrays, strict=True)
        )
        return sum(terms, next(terms))

    def _used(self, derivation: Any, name: str) -> tuple[np.ndarray, ...]:
        """The indices of the entries of one tensor that a derivation uses, in pre-order."""
        from semiring.core.derivations import pre_order  # It imports Numba, which takes a while.

        edges = pre_order(self.graph, derivation)
        if not edges:
            raise InputError("there is nothing to decode: no derivation has a score above -inf")
        entries = self.entries[name][edges]
        return np.unravel_index(entries[entries >= 0], self.shapes[name])

    def __repr__(self) -> str:
        shapes = "".join(f"{name}={shape}, " for name, shape in self.shapes.items())
        return f"{type(self).__name__}({shapes}edges={self.graph.num_edges})"


def checked_tensors(shapes: Shapes, tensors: Sequence[Any]) -> Tensors:
    """Arrays of `shapes` in one dtype, float32 at least. Only a scalar is broadcast.

    Tensors that are missing from the end are 0.
    """
    if not 0 < len(tensors) <= len(shapes):
        raise InputError(f"expected tensors for {', '.join(shapes)}, but got {len(tensors)}")
    arrays = [jnp.asarray(each) for each, _ in itertools.zip_longest(tensors, shapes, fillvalue=0)]
    for (name, shape), array in zip(shapes.items(), arrays, strict=True):
        if array.shape not in ((), shape):
            raise InputError(
                f"{name} must have shape {shape}, not {array.shape}; for a batch, use jax.vmap"
            )
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    return tuple(map(jnp.broadcast_to, (each.astype(dtype) for each in arrays), shapes.values()))


class Builder:
    """Collects nodes and edges in blocks of arrays, so that no loop runs over single edges."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        self._num_nodes = 0
        self._blocks: list[np.ndarray] = []

    def nodes(self, *shape: int) -> np.ndarray:
        """An array of new node ids."""
        first, self._num_nodes = self._num_nodes, self._num_nodes + math.prod(shape)
        return np.arange(first, self._num_nodes).reshape(shape)

    def edges(self, heads: Any, left: Any = -1, right: Any = -1, **uses: tuple[Any, ...]) -> None:
        """Adds edges of up to two tails. Each keyword indexes a score tensor; all broadcast."""
        entries = [
            np.ravel_multi_index(uses[name], shape) if name in uses else -1
            for name, shape in self.shapes.items()
        ]
        columns = np.broadcast_arrays(heads, left, right, *entries)
        self._blocks.append(np.array([column.ravel() for column in columns], np.int32))

    def finish(self, root: int) -> tuple[Hypergraph, dict[str, np.ndarray]]:
        """The graph, and for each tensor the flat entry that each edge uses, or -1."""
        heads, left, right, *entries = np.concatenate(self._blocks, axis=1)
        graph = Hypergraph.from_edges(
            heads, np.stack([left, right], 1), root, num_nodes=self._num_nodes, allow_dead=True
        )
        return graph, dict(zip(self.shapes, entries, strict=True))

    def spans(self, length: int, shortest: int = 1) -> np.ndarray:
        """New nodes at `[first, last]` for each span of at least `shortest` words; -1 elsewhere."""
        table = np.full((length, length), -1)
        first, last = np.triu_indices(length, shortest - 1)
        table[first, last] = self.nodes(len(first))
        return table


def splits(length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every `first <= middle < last < length`: a span, and the last word of its left part."""
    first, last = np.triu_indices(length, 1)
    widths = last - first
    steps = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
    return np.repeat(first, widths), np.repeat(first, widths) + steps, np.repeat(last, widths)
