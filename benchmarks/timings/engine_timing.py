"""Times rivals in turn, so that a slow spell of the machine falls on all of them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax


def best_times(calls: Sequence[Callable[[], Any]], *, quick: bool) -> list[float]:
    """Each call's least time in seconds, over five rounds of at least 20 ms each."""
    best = [float("inf")] * len(calls)
    for _ in range(1 if quick else 5):
        for index, call in enumerate(calls):
            deadline, runs = time.perf_counter() + 0.02, 0
            # The first run may compile, and finds a cold cache.
            while runs < 2 or time.perf_counter() < deadline:
                best[index] = min(best[index], seconds(call))
                runs += 1
    return best


def seconds(call: Callable[[], Any]) -> float:
    """The time of one call, including the wait for its result."""
    start = time.perf_counter()
    result = call()
    for leaf in jax.tree.leaves(result):
        if isinstance(leaf, jax.Array):
            leaf.block_until_ready()
    return time.perf_counter() - start
