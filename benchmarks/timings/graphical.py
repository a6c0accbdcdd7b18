"""Times an iteration of belief propagation on grids, and scores each method on UAI models.

Each NAME.uai needs its published .evid, .MAR and .PR files beside it. Times are CPU time.
"""

import functools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

from benchmarks.clock import timed
from experiments import infer
from experiments.support import runtime
from semiring import graphical
from semiring.files import read_lines
from semiring.formats.uai import read_uai

_ITERATIONS = 10


def grid(rows: int, columns: int, states: int) -> graphical.FactorGraph:
    """A grid with a random table on every link."""
    generator, ids = np.random.default_rng(0), np.arange(rows * columns).reshape(rows, columns)
    links = np.hstack([[each[:-1].ravel(), each[1:].ravel()] for each in (ids, ids.T)]).T
    graph = graphical.FactorGraph.from_unary(generator.normal(size=(ids.size, states)))
    return graph.with_tables(links, generator.normal(size=(len(links), states, states)))


def _seconds(call: Callable[[], Any]) -> float:
    return timed(lambda: jax.block_until_ready(call()))[1]


def scaling(shapes: Sequence[tuple[int, int, int]]) -> list[dict[str, Any]]:
    """The time of an iteration in float32, without what a call costs whatever its length."""
    rows = []
    for shape in shapes:
        graph = jax.device_put(grid(*shape))
        short, long = (
            functools.partial(graphical.sum_product, graph, max_iterations=count, tolerance=0)
            for count in (1, 1 + _ITERATIONS)
        )
        iterations = int(long().iterations - short().iterations)
        times = np.min([[_seconds(short), _seconds(long)] for _ in range(3)], axis=0)
        each = (times[1] - times[0]) / iterations
        entries = graph.factors[0].scores.size
        row = {"Variables": len(graph.unary), "States": shape[2], "Table entries": entries}
        rows.append(row | {"ms an iteration": 1e3 * each, "ns an entry": 1e9 * each / entries})
    return rows


def published(model: Path) -> tuple[np.ndarray, float]:
    """The marginals beside a model, as (variables, most states), and its log10 Z."""
    fields = iter(" ".join(read_lines(f"{model}.MAR")).split()[1:])
    rows = [
        [float(next(fields)) for _ in range(int(next(fields)))] for _ in range(int(next(fields)))
    ]
    width = max(map(len, rows))
    log_z = float(" ".join(read_lines(f"{model}.PR")).split()[1])
    return np.array([row + [0] * (width - len(row)) for row in rows]), log_z


def _prepared(graph: graphical.FactorGraph, method: str) -> Callable[[], Any]:
    """A call that runs a method under the defaults of `experiments.infer`."""
    if method == "exact":
        return functools.partial(graphical.Elimination(graph).posterior, graph)
    default: dict[str, Any] = {name: infer.FLAGS[name].default for name in infer.FLAGS}
    if method == "bp":
        options = {name: default[name] for name in ("damping", "max_iterations", "tolerance")}
        return functools.partial(graphical.sum_product, graph, **options)
    options = {name: default[name] for name in ("chains", "sweeps", "burn_in")}
    return functools.partial(graphical.gibbs, jax.random.key(default["seed"]), graph, **options)


def accuracy(model: Path, method: str) -> dict[str, Any]:
    """A method's errors in total variation, and its times without and with the work done once."""
    graph, (marginals, log_z) = read_uai(model, f"{model}.evid"), published(model)
    start = time.process_time()
    try:
        call = _prepared(graph, method)
    except graphical.TooWideError as error:
        return {"Model": model.stem, "First call, s": time.process_time() - start, "Note": error}
    result = jax.device_get(call())
    row = {
        "Model": model.stem,
        "First call, s": time.process_time() - start,
        "Later, s": _seconds(call),
    }
    errors = np.abs(result.marginals - marginals).sum(axis=1) / 2
    row |= {"Mean error": errors.mean(), "Largest": errors.max()}
    if method == "gibbs":
        row |= {"R-hat": result.r_hat.max(), "Valid chains": result.valid.sum()}
    else:
        row["Error of log10 Z"] = result.log_partition / math.log(10) - log_z
    return row | {
        name: getattr(result, name) for name in ("converged", "iterations") if hasattr(result, name)
    }


def run(data_dir: Path | None, *, quick: bool = False) -> None:
    """Scores the models of `data_dir/graphical/uai`, if there are any, after timing the grids."""
    runtime.keep_freed_memory()
    shapes = [(100, 100, 2), (250, 400, 2), (100, 100, 4), (250, 400, 4)]
    rows = scaling([(10, 10, 2)] if quick else shapes)
    print(tabulate(rows, "keys", "github", floatfmt=".2f", intfmt=","), flush=True)
    models = sorted(data_dir.glob("graphical/uai/*.uai")) if data_dir and not quick else []
    for method in ("exact", "bp", "gibbs") if models else ():
        with jax.enable_x64():
            rows = [accuracy(model, method) for model in models]
        print(f"\n{method}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.4g')}", flush=True)
