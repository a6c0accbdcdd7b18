"""One side of `engine_release`. It runs on whichever `semiring` is first on its path.

Each line of input names a file of arrays and a quantity, and is answered with its least time.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import semiring as sr
from benchmarks.timings.engine import QUANTITIES
from benchmarks.timings.engine_timing import best_times


@functools.lru_cache(1)
def _calls(path: str) -> dict[str, Callable[[], Any]]:
    with np.load(path) as arrays:
        edges = arrays["heads"], arrays["tails"], int(arrays["root"])
        operands = jax.device_put((arrays["scores"], arrays["losses"]))
    graph = sr.Hypergraph.from_edges(*edges)
    calls: dict[str, Callable[[], Any]] = {
        name: functools.partial(jax.jit(function), graph, *operands)
        for name, function in QUANTITIES.items()
    }
    return calls | {"building": lambda: sr.Hypergraph.from_edges(*edges).schedules}


if __name__ == "__main__":
    for line in sys.stdin:
        path, name = line.rstrip("\n").split("\t")
        print(best_times([_calls(path)[name]], quick=True)[0], flush=True)
