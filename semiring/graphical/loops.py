"""Loops that keep an accelerator busy.

Where the length of a loop depends on the data, an accelerator stops after each pass while the host
reads the condition. A loop of known length is queued whole.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

ROUND = 16  # The passes between two looks at a condition.


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def repeat_while(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`lax.while_loop`. An accelerator runs it in rounds, and discards any passes too many."""
    if on_cpu():
        return lax.while_loop(condition, body, state)

    def step(_: Any, state: Any) -> Any:
        needed = condition(state)
        return jax.tree.map(lambda new, old: jnp.where(needed, new, old), body(state), state)

    return lax.while_loop(condition, lambda state: lax.fori_loop(0, ROUND, step, state), state)
