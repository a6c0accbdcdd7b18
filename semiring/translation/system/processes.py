"""The back end of `Workers` that runs in processes on this machine."""

import concurrent.futures
import contextlib
import functools
import importlib
import multiprocessing.connection
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np

from semiring.files import InputError

_SMALLEST_SHARED = 2**16
_FORKS = sys.platform == "linux"
_REPLY_SECONDS = 2
# A worker holds this except while it computes. If it died halfway through sending a result, the
# pool would wait for the rest for ever.
_replying = threading.Lock()


class Processes:
    death = concurrent.futures.BrokenExecutor

    def __init__(self, size: int) -> None:
        # JAX's threads do not survive a fork of the caller. A fresh server imports the decoder
        # once, while the caller loads its model, and the workers are forks of that.
        self._context: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")
        if _FORKS:
            _start_fork_server(self._context)
        self.size = size
        self._start()

    def _start(self) -> None:
        self._lifeline = self._context.Pipe(duplex=False)
        self._pool = concurrent.futures.ProcessPoolExecutor(
            self.size, self._context, _prepare_worker, self._lifeline[:1]
        )

    def close(self) -> None:
        """Ends the workers, without waiting for the items that they are busy with."""
        for end in self._lifeline:
            end.close()
        self._pool.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def sharing(self, function: Callable[[Any], Any]) -> Iterator[Callable[[Any], Any]]:
        """Large arrays, such as a model read from ARPA, go in a file that every worker maps."""
        arrays = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if not (small := buffer.raw().nbytes < _SMALLEST_SHARED):
                arrays.append(np.frombuffer(buffer.raw(), np.uint8))
            return small

        def submit(*call: Any) -> Any:
            try:
                return self._pool.submit(*call)
            except self.death:
                self.close()
                self._start()
                return self._pool.submit(*call)

        with tempfile.TemporaryDirectory(prefix="lbow-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "function")
            joblib.dump((cloudpickle.dumps(function, 5, is_small), arrays), path)
            try:
                # A worker whose start was interrupted would appear later, and fail aloud.
                with concurrent.futures.ThreadPoolExecutor(1) as uninterrupted:
                    uninterrupted.submit(submit, os.getpid).result().result()
            except self.death:
                raise InputError(
                    "the workers died as they started. A script that has workers needs "
                    "`if __name__ == '__main__':` around its work"
                ) from None
            yield functools.partial(submit, _call_stored, path)


def _start_fork_server(context: Any) -> None:
    """The server and its forks inherit a mask against Ctrl-C, which is the caller's to handle."""
    context.set_forkserver_preload(["semiring.translation.system.streaming"])
    # The server would start this tracker, which clears the mask.
    importlib.import_module("multiprocessing.resource_tracker").ensure_running()
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        importlib.import_module("multiprocessing.forkserver").ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _prepare_worker(lifeline: Any) -> None:
    """A worker ends when the caller closes the other end of `lifeline`, or dies."""

    def follow_caller() -> None:
        multiprocessing.connection.wait([lifeline])
        _replying.acquire(timeout=_REPLY_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _replying.acquire()
    threading.Thread(target=follow_caller, daemon=True).start()


def _call_stored(path: Path, item: Any) -> Any:
    _replying.release()
    try:
        return _stored_function(path)(item)
    finally:
        _replying.acquire()


@functools.lru_cache(maxsize=1)
def _stored_function(path: Path) -> Callable[[Any], Any]:
    data, arrays = joblib.load(path, mmap_mode="r")
    return pickle.loads(data, buffers=arrays)
