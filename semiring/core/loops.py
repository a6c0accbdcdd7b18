"""Loops that start in the interpreter, so that small inputs never wait for Numba.

Importing Numba and loading its cache takes half a second, and filling that cache takes several.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

Loop = TypeVar("Loop", bound=Callable[..., Any])

# How many more entries all the loops together may interpret, which also takes half a second.
allowance = 150_000


def compiled_when_busy(loop: Loop) -> Loop:
    """`numba.njit`, once the allowance is spent. A call costs its first array and its counts."""

    @functools.cache
    def compiled() -> Any:
        import numba

        return numba.njit(cache=True, nogil=True)(loop)

    @functools.wraps(loop)
    def run(first: Any, *rest: Any) -> Any:
        global allowance
        allowance -= (first[0] if isinstance(first, tuple) else first).size
        allowance -= sum(int(size) for size in rest if isinstance(size, numbers.Integral))
        return (loop if allowance > 0 else compiled())(first, *rest)

    return cast(Loop, run)
