"""`jax.jit` for the engine's programs, which must compile however their arguments arrive."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

_LARGE = 2**15  # XLA folds a smaller constant in no time, and the program gains by it.


def staged(function: Callable[..., Any], static: tuple[str, ...] = ()) -> Callable[..., Any]:
    """Jits `function`, whose positional arguments are pytrees. `static` names keywords."""

    @functools.wraps(function)
    def run(*arguments: Any, **constants: Any) -> Any:
        program = functools.partial(function, **constants)
        if mesh := next((mesh for mesh in _meshes(arguments) if mesh.explicit_axes), None):
            # A sweep reads any edge at any step, so XLA places the arrays. The results are
            # replicated, though an axis of `vmap` stays sharded.
            whole = NamedSharding(mesh, PartitionSpec())
            program = auto_axes(jax.jit(program), axes=mesh.explicit_axes, out_sharding=whole)
            arguments = jax.tree.map(_on_current_mesh, arguments)
        return program(*_hidden_from_folding(varying_alike(arguments)))

    return jax.jit(run, static_argnames=static)


def is_partitioned(tree: Any) -> bool:
    """Whether XLA may divide the work on these arrays among several devices."""
    return any(mesh.size > 1 and not mesh.are_all_axes_manual for mesh in _meshes(tree))


def _meshes(tree: Any) -> list[Any]:
    return [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree)]


def _on_current_mesh(leaf: jax.Array) -> jax.Array:
    """Any operation gives an array the mesh, without which its gradient cannot be sharded."""
    return leaf * 1 if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def _hidden_from_folding(tree: Any) -> Any:
    """The caller may have closed over a large graph, which XLA would take seconds to fold."""
    indices = (leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.integer))
    is_large = any(leaf.size >= _LARGE for leaf in indices)
    # With a barrier each, the arrays that go unused are still dropped.
    return jax.tree.map(lax.optimization_barrier, tree) if is_large else tree


def varying_alike(tree: Any) -> Any:
    """Inside `shard_map`, a loop's state must vary over every axis that any of its inputs does."""
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves(tree)))

    def cast(leaf: jax.Array) -> jax.Array:
        missing = tuple(axes - _varying_axes(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(cast, tree)


def _varying_axes(leaf: jax.Array) -> frozenset[Any]:
    return jax.typeof(leaf).manual_axis_type.varying
