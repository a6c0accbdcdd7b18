"""Times the chart decoder on BTEC, by search method and with two workers."""

import dataclasses
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from semiring.files import read_lines
from semiring.formats.weights import read_weights, write_weights
from semiring.translation.grammar.rules import Grammar
from semiring.translation.settings import Search
from semiring.translation.system.building import build_system
from semiring.translation.system.translator import Translator

_COMPARED_SENTENCES, _QUICK_SENTENCES = 200, 4
_SEARCHES = [
    *(
        Search(method, limit)
        for method in ("cube_pruning", "cube_growing")
        for limit in (10, 50, 200, 1000)
    ),
    *(Search("beam", 200, width) for width in (2, 3, 4, 5)),
]
_ROUNDING = 1e-6

Inputs = list[tuple[str, Grammar]]


def run(data_dir: Path | None, *, quick: bool) -> None:
    """Prints two tables."""
    if data_dir is None or not (data_dir / "btec").is_dir():
        print("To time the chart decoder, give a --data_dir that has btec/.")
        return
    folder = data_dir / "btec"
    lines = [line for name in ("dev", "test") for line in read_lines(folder / f"{name}.zh")]
    lines = lines[:_QUICK_SENTENCES] if quick else lines
    with tempfile.TemporaryDirectory() as scratch:
        translator = Translator.load(build_btec(folder, Path(scratch, "system")))
        translator.translate(lines[0])  # Compiles, or loads what was compiled.
        inputs = [(line, translator.grammar_for(line)) for line in lines[:_COMPARED_SENTENCES]]
        _compare_searches(translator, inputs)
        _compare_workers(Path(scratch, "system"), lines, Path(scratch, "input"))


def build_btec(btec: Path, output: Path) -> Path:
    """A system with the alignments, language model and weights that cdec had."""
    system = build_system(
        *(btec / "train.zh.gz", btec / "train.en.gz", output),
        alignments=btec / "train.align.gz",
        lm=btec / "en.3gram.arpa.xz",
    )
    write_weights(system.weights_path, read_weights(btec / "initial.weights"))
    return output


def _decode(translator: Translator, inputs: Inputs) -> tuple[float, np.ndarray, int]:
    """The time from grammars to best strings, their scores, and the forests' edges."""
    scores, edges, start = [], 0, time.perf_counter()
    for line, grammar in inputs:
        forest = translator.forest(line, grammar)
        (best,) = forest.k_best(forest.scores(), 1)
        forest.words(best)
        scores.append(best.score)
        edges += forest.graph.num_edges
    return time.perf_counter() - start, np.array(scores), edges


def _compare_searches(translator: Translator, inputs: Inputs) -> None:
    """Exact search is out of reach, so an error is a score below the best of any row."""
    runs = [_decode(dataclasses.replace(translator, search=each), inputs) for each in _SEARCHES]
    best = np.max([scores for _, scores, _ in runs], axis=0)
    rows = [
        [
            *(search.method, search.pop_limit, search.beam_width, 1000 * seconds / len(inputs)),
            *((best - scores > _ROUNDING).sum(), (best - scores).mean(), edges // len(inputs)),
        ]
        for search, (seconds, scores, edges) in zip(_SEARCHES, runs, strict=True)
    ]
    headers = ["search", "pop limit", "beam width", "ms a sentence"]
    headers += [f"errors in {len(inputs)}", "mean score lost", "edges"]
    _print(rows, headers, ("", "", "", ".1f", "", ".3f", ""))


def _compare_workers(model_dir: Path, lines: list[str], path: Path) -> None:
    """Times the whole command, and also from its first line of output on."""
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    command = [sys.executable, "-m", "lbow", "translate"]
    command += [f"--model_dir={model_dir}", f"--input={path}"]
    times, outputs = [], []
    for jobs in (1, 2):
        start = time.perf_counter()
        with subprocess.Popen([*command, f"--jobs={jobs}"], stdout=subprocess.PIPE) as process:
            arrivals = [(line, time.perf_counter()) for line in process.stdout or ()]
        outputs.append([line for line, _ in arrivals])
        if process.returncode or len(arrivals) != len(lines) or outputs[-1] != outputs[0]:
            raise RuntimeError(f"translate --jobs={jobs} failed, or gave other output")
        times.append([time.perf_counter() - start, arrivals[-1][1] - arrivals[0][1]])
    rows = [
        [name, one, two, one / two]
        for name, one, two in zip(("whole command", "first line to last"), *times, strict=True)
    ]
    _print(rows, ["with extraction", "1 worker, s", "2 workers, s", "speed-up"], ".2f")


def _print(rows: list[list], headers: list[str], numbers: str | tuple[str, ...] = ".1f") -> None:
    print(tabulate(rows, headers, "github", floatfmt=numbers), end="\n\n", flush=True)
