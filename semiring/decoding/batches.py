"""Runs a decoder's work over a stream of forests, in worker processes and with a progress bar."""

import itertools
import logging
import operator
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import joblib
from tqdm import tqdm

from semiring.core.checks import check_jobs
from semiring.forests.forest import Forest

Scored = tuple[Forest, Any] | Forest
_logger = logging.getLogger(__name__)


def with_scores(item: Scored) -> tuple[Forest, Any]:
    """A (forest, scores) pair. A forest alone has its own `scores()`."""
    return (item, item.scores()) if isinstance(item, Forest) else item


def map_forests(
    work: Callable[..., tuple[Any, bool]],
    arguments: Iterable[Any],
    *,
    jobs: int = 1,
    label: str | None = None,
    quiet: bool = False,
) -> Iterator[Any]:
    """Yields the results in order. `work` returns one, and whether it had to prune its forest.

    Each item of `arguments` is a tuple for `work`, or a forest that stands for `with_scores`'.

    A `label` shows progress if standard error is a terminal. Unless `quiet`, one warning at the end
    counts the pruned forests.
    """
    check_jobs(jobs)
    calls = map(with_scores, arguments)
    results: Iterable[tuple[Any, bool]] = (
        itertools.starmap(work, calls) if jobs == 1 else _in_workers(work, calls, jobs)
    )
    if label is not None:
        size = operator.length_hint(arguments) or None
        results = tqdm(results, label, size, leave=False, disable=None, unit=" forests")
    total = pruned = 0
    for result, was_pruned in results:
        total, pruned = total + 1, pruned + was_pruned
        yield result
    if pruned and not quiet:
        _logger.warning(
            "%d of %d forests passed the edge budget when split, and were pruned to the edges of "
            "highest posterior; raise max_edges to keep more",
            pruned, total,
        )  # fmt: skip


def _in_workers(work: Callable[..., Any], calls: Iterable[Any], jobs: int) -> Iterator[Any]:
    pool = joblib.Parallel(
        jobs,
        return_as="generator",
        max_nbytes=None,  # Shared arrays would be read-only, and Numba would compile them afresh.
        initializer=signal.signal,  # Ctrl-C is the caller's to handle.
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    results = pool(joblib.delayed(work)(*each) for each in calls)
    try:
        for result in results:  # noqa: UP028 (`yield from` would close it before the filter is on)
            yield result
    finally:
        # joblib warns of the work that is left when a reader stops early, as `head` does.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.close()
