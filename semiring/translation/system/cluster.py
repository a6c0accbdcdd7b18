"""The back end of `Workers` that runs on a Dask cluster."""

import contextlib
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from semiring.files import InputError

_CONNECT_SECONDS = 30


class Cluster:
    def __init__(self, scheduler: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("a cluster needs Dask: pip install 'lbow-jax[dask]'") from None
        self.death = distributed.KilledWorker
        self._is_owner = not isinstance(scheduler, distributed.Client)
        self._client = scheduler
        if self._is_owner:
            try:
                self._client = distributed.Client(
                    scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        self.size = 1

    def close(self) -> None:
        if self._is_owner:
            self._client.close()

    @contextlib.contextmanager
    def sharing(self, function: Callable[[Any], Any]) -> Iterator[Callable[[Any], Any]]:
        client = self._client
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise InputError("the Dask scheduler has no workers; start some first") from None
        self.size = sum(client.nthreads().values())
        with warnings.catch_warnings():
            # As a task, unlike scattered data, the function outlives the workers that hold it.
            warnings.filterwarnings("ignore", "Sending large graph")
            loaded = client.submit(pickle.loads, cloudpickle.dumps(function), pure=False)
        if error := loaded.exception():
            raise InputError(f"a Dask worker could not load the model: {error}")
        yield lambda item: client.submit(_call, loaded, cloudpickle.dumps(item), pure=False)


def _call(function: Callable[[Any], Any], item: bytes) -> Any:
    """Items travel as bytes, since Dask would look for tasks and keys inside a tuple."""
    return function(pickle.loads(item))
