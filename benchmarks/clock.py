"""The clock of the timings and studies that count CPU time."""

import time
from collections.abc import Callable
from typing import Any


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The call's result, and its CPU seconds."""
    start = time.process_time()
    return call(), time.process_time() - start
