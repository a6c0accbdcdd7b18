"""Compares the training methods on BTEC: tunes on dev, and scores each row once on test.

    python -m benchmarks.studies.tuning --data_dir=DATA --output=runs/tuning

DATA/btec has {dev,test}.forests.jsonl.xz, {dev,test}.references.tsv and initial.weights. A row's
settings, and the winning row, are chosen by BLEU on held-out folds of dev.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

import semiring as sr
from benchmarks.clock import timed
from benchmarks.corpora import data_folder, read_btec
from experiments.support import cli, runtime

_logger = logging.getLogger(__name__)
_ROWS = ("mert", "n_best_risk", "risk", "annealed_risk", "large", "crf", "perceptron", "mira")

FLAGS, define = cli.new_flags()
define.string("data_dir", None, "The folder with btec/. Default: $LBOW_DATA_DIR.")
define.string("output", None, "A folder for each row's weights, and the two plots.")
define.listed("rows", ",".join(_ROWS), "The rows to run, besides the untuned one.")
define.integer("folds", 2, "The folds of dev.", lower_bound=2)
define.integer("jobs", 1, "Threads for line searches; -1 for every core.")


class _Row(NamedTuple):
    train: Callable[..., "sr.Tuned"]
    settings: Sequence[dict[str, float]] = ({},)
    uses_losses: bool = True
    uses_bigrams: bool = False


class _Result(NamedTuple):
    name: str
    tuned: "sr.Tuned"
    held_out: float
    seconds: float


@dataclasses.dataclass
class _Study:
    """Prepares dev once for all rows, and charges each row for what it uses."""

    dev: "sr.Corpus"
    start: dict[str, float]

    @functools.cached_property
    def parts(self) -> list[Sequence[int]]:
        """The training sentences of each fold, and then the whole of dev."""
        everything, folds = range(len(self.dev)), FLAGS.folds
        return [[i for i in everything if i % folds != fold] for fold in range(folds + 1)]

    @functools.cached_property
    def split(self) -> tuple["sr.Corpus", float]:
        return timed(lambda: sr.with_bleu_losses(self.dev, self.start, progress=True))

    @functools.cached_property
    def bigrams(self) -> tuple["sr.Corpus", float]:
        split = self.split[0]
        return timed(lambda: sr.with_bigram_features(split, self.start, progress=True))

    @functools.cached_property
    def rewards(self) -> list[tuple[float, float]]:
        choose = functools.partial(sr.choose_word_reward, weights=self.start, progress=True)
        found = [timed(functools.partial(choose, self.split[0].subset(p))) for p in self.parts]
        _logger.info("word rewards of the folds, and of dev: %s", [reward for reward, _ in found])
        return found

    def source(self, row: _Row) -> "sr.Corpus":
        if not row.uses_losses:
            return self.dev
        return self.bigrams[0] if row.uses_bigrams else self.split[0]

    def training(self, row: _Row, part: int) -> "sr.Corpus":
        corpus = self.source(row).subset(self.parts[part])
        return sr.with_word_reward(corpus, self.rewards[part][0]) if row.uses_losses else corpus

    def run(self, name: str, row: _Row) -> _Result:
        *folds, whole = (self.training(row, part) for part in range(len(self.parts)))

        def held_out(setting: dict[str, float]) -> float:
            totals = 0
            for fold, corpus in enumerate(folds):
                rest = self.source(row).subset(range(fold, len(self.dev), FLAGS.folds))
                weights = row.train(corpus, self.start, progress=True, **setting).weights
                totals += rest.statistics(weights).sum(axis=0)
            _logger.info("%s %s: held-out BLEU %.2f", name, setting or "", sr.bleu_score(totals))
            return float(sr.bleu_score(totals))

        scores, choosing = timed(lambda: list(map(held_out, row.settings)))
        setting = row.settings[scores.index(max(scores))]
        tuned, seconds = timed(lambda: row.train(whole, self.start, progress=True, **setting))
        seconds += choosing if len(row.settings) > 1 else 0
        seconds += self.split[1] + self.rewards[-1][1] if row.uses_losses else 0
        seconds += self.bigrams[1] if row.uses_bigrams else 0
        _logger.info("%s: %d weights in %.0f CPU seconds", name, len(tuned.weights), seconds)
        label = ", ".join([name, *(f"{key} {value:g}" for key, value in setting.items())])
        return _Result(label, tuned, max(scores), seconds)


def _rows() -> dict[str, _Row]:
    return {
        "mert": _Row(functools.partial(sr.mert, jobs=FLAGS.jobs), uses_losses=False),
        "n_best_risk": _Row(functools.partial(sr.train_on_n_best, sr.minimum_risk)),
        "risk": _Row(sr.minimum_risk),
        "annealed_risk": _Row(sr.annealed_risk),
        "large": _Row(sr.minimum_risk, [{"l2": l2} for l2 in (0.1, 0.3, 1)], uses_bigrams=True),
        "crf": _Row(sr.crf),
        "perceptron": _Row(sr.perceptron, [{"learning_rate": x} for x in (0.001, 0.01)]),
        "mira": _Row(sr.mira, [{"max_step": x} for x in (0.001, 0.01, 0.1)]),
    }


@cli.command(FLAGS, __doc__)
def main() -> None:
    folder = data_folder(FLAGS.data_dir) / "btec"
    if unknown := set(FLAGS.rows) - set(_ROWS):
        raise flags.Error(f"--rows has {min(unknown)!r}, but the rows are {', '.join(_ROWS)}")
    runtime.keep_freed_memory()
    rows, start = _rows(), sr.read_weights(folder / "initial.weights")
    dev, test = read_btec(folder, "dev"), read_btec(folder, "test")
    if FLAGS.folds > len(dev):
        raise flags.Error(f"--folds must be at most the {len(dev)} sentences of dev")
    if FLAGS.output:
        Path(FLAGS.output).mkdir(parents=True, exist_ok=True)
    study = _Study(dev, start)
    results = {"untuned": _Result("untuned", sr.Tuned(start, []), dev.bleu(start), 0.0)}
    for name in FLAGS.rows:
        results[name] = study.run(name, rows[name])
        if FLAGS.output:
            sr.write_weights(Path(FLAGS.output, f"{name}.weights"), results[name].tuned.weights)
    _report(results, dev, test)
    if FLAGS.output:
        _plot(study, results, rows, Path(FLAGS.output))


def _report(results: dict[str, _Result], dev: "sr.Corpus", test: "sr.Corpus") -> None:
    from tabulate import tabulate

    tested = {name: _statistics(test, result.tuned.weights) for name, result in results.items()}
    baselines = [name for name in ("untuned", "mert") if name in results]
    table = []
    for name, result in results.items():
        fitted = _statistics(dev, result.tuned.weights)
        scores = sr.bleu_score(fitted.sum(0)), result.held_out, sr.bleu_score(tested[name].sum(0))
        gains = [
            "{:+.2f} [{:+.2f}, {:+.2f}]".format(*sr.paired_bootstrap(tested[name], tested[other]))
            * (other != name)
            for other in baselines
        ]
        table.append([result.name, *(f"{x:.2f}" for x in scores), *gains, f"{result.seconds:.0f}"])
    headers = ["Row", "Dev", "Held out", "Test", *(f"Test − {b}" for b in baselines), "CPU s"]
    print(tabulate(table, headers, "github", disable_numparse=True))
    print(f"\nChosen on held-out dev: {max(results.values(), key=lambda row: row.held_out).name}")


def _statistics(corpus: "sr.Corpus", weights: dict[str, float]) -> Any:
    from semiring.training.bigrams import is_bigram

    def known() -> dict[str, float]:
        return {name: weights[name] for name in corpus.feature_names if name in weights}

    if any(map(is_bigram, weights)):
        corpus = sr.with_bigram_features(corpus, known())
    return corpus.statistics(known())


def _plot(study: _Study, results: dict[str, _Result], rows: dict[str, _Row], folder: Path) -> None:
    from semiring.training.plots import name_error, save

    if "annealed_risk" in results:
        history = results["annealed_risk"].tuned.history
        save(sr.plot_annealing(history, error_name=name_error(study.dev)), folder / "annealing.svg")
    if "risk" in results:
        corpus, feature = study.training(rows["risk"], -1), study.dev.feature_names[0]
        save(sr.plot_line_search(corpus, study.start, feature), folder / "line_search.svg")


if __name__ == "__main__":
    main()
