"""What every structure shares: a graph, and the map between its edges and natural tensors."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from semiring.core.derivations import pre_order
from semiring.core.hypergraph import Hypergraph
from semiring.files import InputError


class Structure:
    """A hypergraph whose edges stand for the parts of an output, such as tags, spans or arcs.

    Each structure has `scores(*tensors)`, which gives edge scores for any function of the engine;
    `parts(values)`, which goes back; and `decode(derivation)`. The first two work under `jit`,
    `vmap` and `grad`. Build a structure once for each size, and close over it.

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
        tensors = tuple(
            reduce(values, self.entries[name], math.prod(shape)).reshape(shape)
            for name, shape in self.shapes.items()
        )
        return tensors if len(tensors) > 1 else tensors[0]

    def _gather(self, *tensors: Any) -> jax.Array:
        """Sums the entries that each edge uses. Only a scalar is broadcast."""
        arrays = [jnp.asarray(tensor) for tensor in tensors]
        total = jnp.zeros(self.graph.num_edges, jnp.result_type(*arrays, float))
        for (name, shape), array in zip(self.shapes.items(), arrays, strict=True):
            if array.shape not in ((), shape):
                raise InputError(
                    f"{name} must have shape {shape}, not {array.shape}; for a batch, use jax.vmap"
                )
            flat = jnp.broadcast_to(array.astype(total.dtype), shape).ravel()
            # Edges that use none of this tensor have the entry -1, which is the added zero.
            total += jnp.pad(flat, (0, 1))[self.entries[name]]
        return total

    def _used(self, derivation: Any, name: str) -> tuple[np.ndarray, ...]:
        """The indices of the entries of one tensor that a derivation uses, in pre-order."""
        edges = pre_order(self.graph, derivation)
        if not edges:
            raise InputError("there is nothing to decode: no derivation has a score above -inf")
        entries = self.entries[name][edges]
        return np.unravel_index(entries[entries >= 0], self.shapes[name])

    def __repr__(self) -> str:
        shapes = "".join(f"{name}={shape}, " for name, shape in self.shapes.items())
        return f"{type(self).__name__}({shapes}edges={self.graph.num_edges})"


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
