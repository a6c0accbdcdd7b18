"""What a finished run leaves beside its model: scores, test outputs and a report."""

import logging
from pathlib import Path
from typing import Any

import msgspec

from lbow_jax.evaluation.evaluator import ROWS, Evaluator
from lbow_jax.evaluation.scores import TITLES
from lbow_jax.search.settings import SearchConfig
from lbow_jax.trained import Model
from lbow_jax.training.workdir import METRICS, OUTPUTS, REPORT, Checkpoint
from semiring import storage
from semiring.files import read_lines

_log = logging.getLogger(__name__)
_SCORES = msgspec.defstruct("Scores", [(name, float) for name in TITLES])
_METRICS = msgspec.defstruct(
    "Metrics",
    [
        *((row, _SCORES) for row in ROWS),
        ("signatures", dict[str, str]),
        (
            "model",
            msgspec.defstruct(
                "Model", [("name", str), ("upper_bound", bool), ("step", int), ("parameters", int)]
            ),
        ),
        ("data", msgspec.defstruct("Data", [("part", str), ("sentences", int)])),
        ("search", msgspec.defstruct("Search", [("decoder", str)])),
    ],
)


def write_outcome(
    folder: Path, model: Model, checkpoint: Checkpoint, evaluator: Evaluator
) -> dict[str, Any]:
    """Writes whatever is missing or out of date, and returns the metrics."""
    metrics = read_metrics(folder) if (folder / OUTPUTS).exists() else None
    if metrics is None or metrics["model"]["step"] != model.step:
        _log.info("Scoring the weights of step %d on the test set", model.step)
        (folder / REPORT).unlink(missing_ok=True)
        metrics, outputs = evaluator.evaluate(model, SearchConfig())
        lines = "".join(" ".join(output) + "\n" for output in outputs)
        files = {OUTPUTS: lines.encode(), METRICS: storage.json_bytes(metrics)}
        storage.write_together(folder, files)
    if not (folder / REPORT).exists():
        from lbow_jax.evaluation.report import render_report  # Matplotlib is slow to import.

        curves, history = checkpoint.curves, checkpoint.history
        page = render_report(model, metrics, curves, history, evaluator.dataset.test)
        storage.write_file(folder / REPORT, page.encode(errors="replace"))
    return metrics


def read_metrics(folder: Path) -> dict[str, Any] | None:
    """None if they are absent or damaged, since they can be taken again."""
    try:
        metrics = storage.read_json(folder / METRICS, dict)
        msgspec.convert(metrics, _METRICS)
    except ValueError:
        return None
    return metrics


def read_outputs(folder: Path) -> list[list[str]]:
    """The tokens of a finished run's output for each test sentence."""
    return [line.split() for line in read_lines(folder / OUTPUTS)]
