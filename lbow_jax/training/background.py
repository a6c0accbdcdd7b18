"""Writes a checkpoint while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class BackgroundWriter:
    """Does one write at a time. Its error is raised by the next call, or on leaving the block."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self.wait()

    def start(self, write: Callable[[Any], None], content: Any) -> None:
        self.wait()
        self._pending = self._thread.submit(write, content)

    def check(self) -> None:
        """Like `wait`, but only if the write has ended."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()
