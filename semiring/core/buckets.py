"""Lets calls outside `jit` share compilations, by padding small inputs to size buckets."""

from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import numpy as np
from jax import lax
from jax.interpreters import ad, batching, mlir

from semiring.core.hypergraph import Hypergraph

# Past this size, running a padded graph costs more than compiling for the exact one.
_MAX_TO_PAD = 2**17


def call(function: Callable[..., Any], graph: Hypergraph, *per_edge: Any, **constants: Any) -> Any:
    """Calls a jitted `function(graph, *per_edge)`, on the padded graph if that saves compiling.

    Pass per-edge and per-node results through `resized`.
    """
    if worth_padding(graph.num_edges, (graph.heads, graph.root, per_edge)):
        graph = graph.padded()
    return function(graph, *resized(per_edge, graph.num_edges), **constants)


def worth_padding(size: int, tree: Any) -> bool:
    """Whether a call is small, and runs at once on one device, as under a bare `jax.grad`."""
    return size <= _MAX_TO_PAD and all(map(_is_at_hand, jax.tree.leaves(tree)))


def resized(tree: Any, length: int, axis: int = 0) -> Any:
    """Cuts each leaf to `length`, or extends it with zeros. Outside `jit`, nothing compiles."""

    def resize(leaf: Any) -> Any:
        if leaf.shape[axis] == length:
            return leaf
        if isinstance(leaf, jax.core.Tracer):
            return _resize.bind(leaf, length=length, axis=axis)
        result = _on_host(leaf, length=length, axis=axis)
        # What grows is an argument, which its call will move to the device.
        return result if length > leaf.shape[axis] else jax.device_put(result)

    return jax.tree.map(resize, tree)


def _is_at_hand(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer) and leaf.to_concrete_value() is None:
        return False
    return not isinstance(leaf, jax.Array) or jax.typeof(leaf).sharding.mesh.empty


def _on_host(array: Any, *, length: int, axis: int) -> np.ndarray:
    result = np.zeros(_shape(array, length, axis), array.dtype)
    shared = tuple(map(slice, np.minimum(result.shape, array.shape)))
    result[shared] = np.asarray(array)[shared]
    return result


def _on_device(array: jax.Array, *, length: int, axis: int) -> jax.Array:
    gaps = np.subtract(_shape(array, length, axis), array.shape).tolist()
    return lax.pad(array, np.zeros((), array.dtype), [(0, gap, 0) for gap in gaps])


def _shape(array: Any, length: int, axis: int) -> tuple[int, ...]:
    return (*array.shape[:axis], length, *array.shape[axis + 1 :])


def _transposed(change: Any, array: Any, *, length: int, axis: int) -> list[Any]:
    return [_resize.bind(change, length=array.aval.shape[axis], axis=axis)]


def _batched(arrays: Any, batch_axes: Any, *, length: int, axis: int) -> tuple[Any, int]:
    (array,), (batch_axis,) = arrays, batch_axes
    return resized(array, length, axis + (batch_axis <= axis)), batch_axis


# JAX's own padding would compile for each shape, and again for its transpose.
_resize = jax.extend.core.Primitive("semiring_resize")
_resize.def_impl(lambda array, **size: jax.device_put(_on_host(array, **size)))
_resize.def_abstract_eval(lambda array, **size: array.update(shape=_shape(array, **size)))
mlir.register_lowering(_resize, mlir.lower_fun(_on_device, multiple_results=False))
ad.deflinear2(_resize, _transposed)
batching.primitive_batchers[_resize] = _batched
