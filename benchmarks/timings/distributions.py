"""Times log Z and its gradient on ragged batches, beside dense JAX, optax and torch-struct."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tabulate import tabulate

import semiring as sr
from benchmarks.timings import dense_peers as dense
from benchmarks.timings.engine_timing import best_times

_HEADERS = ["structure", "batch", "ours, ms", "dense JAX", "optax", "torch-struct", "ours / best"]


class Task(NamedTuple):
    """Each function takes one example's scores and then what it is given, and returns log Z.

    Attributes:
      scores: a batch of each tensor, or one for the whole batch if `shared` lists its position.
      given: a batch of lengths, and of whatever else has no gradient.
      by_hand: the versions in dense JAX, of which the fastest counts.
      in_torch: the name of a function of `torch_peers`.
    """

    name: str
    scores: list[np.ndarray]
    given: list[np.ndarray]
    ours: Callable[..., jax.Array]
    by_hand: tuple[Callable[..., jax.Array], ...] = ()
    shared: tuple[int, ...] = ()
    in_optax: Callable[..., jax.Array] | None = None
    in_torch: str | None = None


def run(data_dir: Path | None, *, quick: bool) -> None:
    """Prints one table. The scores are random, so `data_dir` is not read."""
    print(f"Value and gradient on {jax.devices()[0].device_kind}, in float32\n")
    rows = [row(task, quick) for task in tasks(quick)]
    print(tabulate(rows, _HEADERS, tablefmt="github", floatfmt=".2f"), end="\n\n", flush=True)


def tasks(quick: bool) -> Iterator[Task]:
    """Lengths are uniform from half the largest, and scores are standard normal."""
    rng = np.random.default_rng(0)

    def sized(*sizes: int) -> list[int]:
        return [min(size, 3) if quick else size for size in sizes]

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def lengths(batch: int, most: int) -> np.ndarray:
        return np.append(most, rng.integers(-(-most // 2), most + 1, batch - 1)).astype(np.int32)

    def log_z(structure: Any) -> Callable[..., jax.Array]:
        return lambda *x: structure.distribution(*x[:-1], length=x[-1]).log_partition()

    # With 256 states, a sum of logarithms takes seconds and torch-struct tens of gigabytes.
    products = dense.chain_by_products, dense.chain_scaled
    for name, sizes, by_hand, in_torch in [
        ("Tagging CRF", (32, 50, 17), (dense.chain_in_logs, *products), "chain"),
        ("HMM", (16, 100, 256), products, None),
    ]:
        b, n, k = sized(*sizes)
        scores, ours = [normal(b, n, k), normal(k, k)], log_z(sr.LinearChain(n, k))
        title = f"{name}, {n} steps, {k} states"
        yield Task(title, scores, [lengths(b, n)], ours, by_hand, (1,), in_torch=in_torch)

    b, n, k, width = sized(32, 50, 17, 8)
    yield Task(
        f"Semi-Markov, {n} steps, {k} labels, width {width}",
        [normal(b, n, width, k), normal(k, k)],
        [lengths(b, n)],
        log_z(sr.SemiMarkov(n, k, width)),
        (dense.segments_in_logs, dense.segments_by_products),
        (1,),
    )

    b, frames, labels, symbols = (2, 6, 2, 3) if quick else (16, 200, 40, 64)
    yield Task(
        f"CTC, {frames} frames, {labels} labels of {symbols}",
        [normal(b, frames, symbols)],
        [rng.integers(1, symbols, (b, labels), np.int32), lengths(b, frames), lengths(b, labels)],
        _ctc,
        in_optax=_ctc_in_optax,
    )

    b, n, phrases, words = sized(16, 15, 20, 40)
    yield Task(
        f"PCFG, {n} words, {phrases} + {words} symbols",
        [normal(phrases), normal(phrases, *[phrases + words] * 2), normal(b, n, words)],
        [lengths(b, n)],
        log_z(sr.PCFG(n, phrases, words)),
        (dense.pcfg,),
        (0, 1),
        in_torch="pcfg",
    )

    b, frames, labels = sized(16, 200, 40)
    yield Task(
        f"Transducer, {frames} frames, {labels} labels",
        [normal(b, frames, labels + 1), normal(b, frames, labels)],
        [lengths(b, frames), lengths(b, labels)],
        _transducer,
        (dense.transducer,),
    )

    b, n, k = sized(16, 40, 8)
    given, arcs = [lengths(b, n)], [normal(b, n, n)]
    ours = log_z(sr.DependencyTrees(n))
    yield Task(
        f"Projective trees, {n} words", arcs, given, ours, (dense.eisner,), in_torch="eisner"
    )
    ours = log_z(sr.DependencyTrees(n, projective=False))
    yield Task(f"Non-projective trees, {n} words", arcs, given, ours, (dense.matrix_tree,))
    spans, ours = [normal(b, n, n, k)], log_z(sr.SpanChart(n, k))
    yield Task(f"Spans, {n} words, {k} labels", spans, given, ours, (dense.cky,), in_torch="cky")


def row(task: Task, quick: bool) -> list[Any]:
    """Checks that every rival agrees in value and gradient, then times them in turn."""
    ours, rivals = timed(task, task.ours), [(0, timed(task, each)) for each in task.by_hand]
    if task.in_optax:
        rivals.append((1, timed(task, task.in_optax)))
    if task.in_torch and importlib.util.find_spec("torch_struct"):
        peers = importlib.import_module("benchmarks.timings.torch_peers")
        log_z, platform = getattr(peers, task.in_torch), jax.default_backend()
        if call := peers.value_and_gradient(log_z, task.scores, *task.given, platform):
            rivals.append((2, call))
    expected = jax.tree.leaves(ours())
    for _, call in rivals:
        for found, wanted in zip(jax.tree.leaves(call()), expected, strict=True):
            found = found.cpu() if hasattr(found, "cpu") else found
            np.testing.assert_allclose(found, wanted, 2e-3, 2e-3, err_msg=task.name)
    own, *times = (1e3 * each for each in best_times([ours, *(x for _, x in rivals)], quick=quick))
    columns = [
        min(
            (time for (kind, _), time in zip(rivals, times, strict=True) if kind == column),
            default=None,
        )
        for column in range(3)
    ]
    return [task.name, len(task.given[0]), own, *columns, own / min(times)]


def timed(task: Task, log_z: Callable[..., jax.Array]) -> Callable[[], Any]:
    """One compiled call, for the batch's total log Z and its gradient in all the scores."""
    axes = [None if index in task.shared else 0 for index in range(len(task.scores + task.given))]
    step = jax.value_and_grad(lambda scores, given: jax.vmap(log_z, axes)(*scores, *given).sum())
    return functools.partial(jax.jit(step), *jax.device_put((task.scores, task.given)))


def _ctc(logits: jax.Array, labels: jax.Array, length: jax.Array, count: jax.Array) -> jax.Array:
    alignments = sr.CTC(len(logits), len(labels)).distribution(
        jax.nn.log_softmax(logits), labels, length=length, label_length=count
    )
    return alignments.log_partition()


def _ctc_in_optax(logits: jax.Array, labels: jax.Array, length: Any, count: Any) -> jax.Array:
    frames, symbols = (
        jnp.arange(len(x))[None] >= n for x, n in [(logits, length), (labels, count)]
    )
    with jax.default_matmul_precision("highest"):
        return -optax.ctc_loss(logits[None], 1.0 * frames, labels[None], 1.0 * symbols)[0]


def _transducer(blanks: jax.Array, labels: jax.Array, length: Any, count: Any) -> jax.Array:
    paths = sr.Transducer(*labels.shape)
    return paths.distribution(blanks, labels, length=length, label_length=count).log_partition()
