"""Runs a function over a stream of items and keeps their order: here, in processes, or on Dask."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

import joblib

from semiring.files import InputError
from semiring.translation.system.cluster import Cluster
from semiring.translation.system.processes import Processes

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD = 32  # Items in flight for each worker, so that one slow item leaves none idle.


class Workers:
    """Processes, or a Dask cluster, for `translate_lines` to decode on.

    It is a context manager, whose workers serve any number of calls and end with the block.

    Args:
      jobs: processes on this machine; 1 works in the caller's own, and -1 is one for each core.
        They start afresh, so a script needs the usual `if __name__ == "__main__":`.
      scheduler: instead, the address of a Dask scheduler, or a `distributed.Client`. Its workers
        need this package, and the same paths to a system's folder and any other mapped file.
    """

    def __init__(self, jobs: int = 1, scheduler: Any = None) -> None:
        if jobs == 0 or jobs < -1:
            raise InputError("jobs must be 1 or more, or -1 for every core")
        self._backend: Processes | Cluster | None = None
        if scheduler is not None:
            self._backend = Cluster(scheduler)
        elif (count := joblib.cpu_count() if jobs < 0 else jobs) > 1:
            self._backend = Processes(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._backend:
            self._backend.close()

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        if_killed: Callable[[Item], Result],
    ) -> Iterator[Result]:
        """`function(item)` for each item, which are read only a little ahead of the results.

        `function` is sent to each worker once. An item whose worker dies is tried again alone, and
        if that dies too its result is `if_killed(item)`.
        """
        backend = self._backend
        if backend is None:
            yield from map(function, items)
            return
        pending: collections.deque[tuple[Item, Any]] = collections.deque()

        def oldest() -> Result:
            item, future = pending.popleft()
            with contextlib.suppress(backend.death):
                return future.result()
            with contextlib.suppress(backend.death):
                return submit(item).result()
            return if_killed(item)

        with backend.sharing(function) as submit:
            try:
                for item in items:
                    while pending and (
                        len(pending) >= _AHEAD * backend.size or pending[0][1].done()
                    ):
                        yield oldest()
                    pending.append((item, submit(item)))
            except InputError:  # What came before a bad line is not lost.
                while pending:
                    yield oldest()
                raise
            while pending:
                yield oldest()
