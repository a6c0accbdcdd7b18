"""Compares the decoders on real forests and lattices, and prints the tables of docs/decoding.md.

    python -m benchmarks.studies.decoding --data_dir=data --study=btec

Every setting is chosen on the development set, and each test set is decoded once.
"""

import dataclasses
import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import semiring as sr
from benchmarks.corpora import data_folder, read_btec
from experiments.decode import divergence_table
from experiments.support import cli

FLAGS, define = cli.new_flags()
define.string("data_dir", None, "Has btec/ and lattices/. Default: $LBOW_DATA_DIR.")
define.choice("study", "all", ["all", "btec", "fisher", "htk"], "The tables to make.")
define.string("weights", None, "btec: weights tuned on dev. Default: minimum risk.")
define.integer("max_edges", 5000, "btec: the budget for splitting.", 1)

_logger = logging.getLogger(__name__)


class _Part(NamedTuple):
    forests: list[tuple["sr.Forest", Any]]
    references: list[Any]


class _Row(NamedTuple):
    decoder: "sr.Decoder"
    dev_score: float
    statistics: list[Any]
    tuning_seconds: float
    decoding_seconds: float


def _measure(
    decoder: "sr.Decoder",
    dev: _Part,
    tests: Sequence[_Part],
    metric: "sr.Metric",
    scales: Sequence[float],
) -> _Row:
    decoder.decode(*dev.forests[0])  # Loads the compiled loops, which no row should pay for.
    rounds = 3 if decoder.method in ("lattice_mbr", "variational") else 1
    start = time.process_time()
    tuned = sr.tune_decoder(
        decoder, *dev, metric=metric, scales=scales, rounds=rounds, progress=True
    )
    middle = time.process_time()
    outputs = [list(tuned.decoder.decode_all(part.forests, progress=True)) for part in tests]
    seconds = middle - start, time.process_time() - middle
    _logger.info("%s on dev: %.2f with %s", metric.name, tuned.score, tuned.decoder)
    statistics = [metric.statistics(o, t.references) for o, t in zip(outputs, tests, strict=True)]
    return _Row(tuned.decoder, tuned.score, statistics, *seconds)


def _print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    import tabulate

    print(f"{title}\n{tabulate.tabulate(rows, headers, 'github', disable_numparse=True)}\n")


def _compare(title: str, rows: dict[str, _Row], tests: Sequence[str], metric: "sr.Metric") -> None:
    """The first row is the baseline, and the interval is for the last test set."""
    chosen = max(rows, key=lambda name: metric.sign * rows[name].dev_score)
    baseline, lines = next(iter(rows.values())).statistics[-1], []
    for name, row in rows.items():
        scores = [row.dev_score, *(metric.score(each.sum(axis=0)) for each in row.statistics)]
        gain = sr.paired_bootstrap(row.statistics[-1], baseline, score=metric.score)
        lines.append(
            [
                name + " (chosen on dev)" * (name == chosen),
                f"{row.decoder.scale:g}",
                *(f"{score:.2f}" for score in scores),
                "{:+.2f} [{:+.2f}, {:+.2f}]".format(*gain),
                f"{row.tuning_seconds:.0f}",
                f"{row.decoding_seconds:.1f}",
            ]
        )
    parts = [f"{part} {metric.name}" for part in ("dev", *tests)]
    times = "tuning, CPU s", "decoding, CPU s"
    _print_table(title, ["decoder", "scale", *parts, "test − Viterbi, 95%", *times], lines)


def _btec(folder: Path) -> None:
    dev, test = read_btec(folder, "dev"), read_btec(folder, "test")
    if FLAGS.weights:
        weights = sr.read_weights(FLAGS.weights)
    else:
        initial = sr.read_weights(folder / "initial.weights")
        split = sr.with_bleu_losses(dev, initial, progress=True)
        split = sr.with_word_reward(split, sr.choose_word_reward(split, initial, progress=True))
        weights = sr.minimum_risk(split, initial, progress=True).weights
    # A norm of 1 gives the scales the same meaning however the weights were trained.
    norm = math.hypot(*weights.values()) or 1.0
    tuning, testing = (
        _Part([(f, f.scores(part.vector(weights) / norm)) for f in part.forests], part.references)
        for part in (dev, test)
    )
    decoders = {
        "Viterbi": sr.Decoder("viterbi"),
        "crunching": sr.Decoder("crunching"),
        "n-best MBR": sr.Decoder("mbr"),
        "crunching + MBR": sr.Decoder("crunching_mbr"),
        "forest MBR": sr.Decoder("lattice_mbr"),
        "consensus": sr.Decoder("consensus"),
        **{
            f"variational, {n}-gram": sr.Decoder("variational", 1, {f"{n}gram": 1})
            for n in (1, 2, 3, 4)
        },
        "variational, interpolated": sr.Decoder("variational"),
    }
    rows = {
        name: _measure(
            dataclasses.replace(decoder, max_edges=FLAGS.max_edges),
            tuning, [testing], sr.BLEU, scales=(0.5, 2, 4, 8, 16),
        )
        for name, decoder in decoders.items()
    }  # fmt: skip
    _compare("BTEC", rows, ["test"], sr.BLEU)
    scale = rows["variational, 4-gram"].decoder.scale
    for each in dict.fromkeys([1.0, scale]):
        total = sr.corpus_divergence(testing.forests, scale=each, max_edges=FLAGS.max_edges)
        print(f"BTEC test forests at scale {each:g}\n{divergence_table(total)}\n")


def _fisher(folder: Path) -> None:
    def read(part: str) -> _Part:
        lattices = [(f, f.scores()) for f in sr.read_forests(folder / f"{part}.plf.gz")]
        ids = [lattice.name for lattice, _ in lattices]
        oracles = sr.read_references(folder / f"{part}.oracle.gz", names=ids, allow_empty=True)
        return _Part(lattices, oracles)

    parts = [read(part) for part in ("dev", "dev2", "test")]
    sample = _Part(*(column[::4] for column in parts[0]))  # Enough for six weights.
    methods = {"Viterbi": "viterbi", "lattice MBR": "lattice_mbr", "variational": "variational"}
    rows = {
        name: _measure(sr.Decoder(method), sample, parts, sr.WORD_ERROR_RATE, scales=(0.5, 2))
        for name, method in methods.items()
    }
    size = sum(len(part.forests) for part in parts)
    title = f"Fisher: {size:,} lattices, against oracle paths, as there are no transcripts"
    _compare(title, rows, ["all dev", "dev2", "test"], sr.WORD_ERROR_RATE)


def _htk(folder: Path) -> None:
    import numpy as np

    paths, lines = sorted(folder.iterdir()), []
    for name, lattice in ((p.name, each) for p in paths for each in sr.read_forests(p)):
        # By convention, posteriors take the language model at its natural scale.
        scores = lattice.scores() / (lattice.scales or {}).get("language", 1.0)
        decoders = [sr.Decoder(method) for method in ("viterbi", "lattice_mbr", "variational")]
        outputs = [decoder.decode(lattice, scores) for decoder in decoders]
        start = time.process_time()  # A second run, without the loading of compiled loops.
        for decoder in decoders:
            decoder.decode(lattice, scores)
        seconds = time.process_time() - start
        exact = np.exp([sr.string_log_probability(lattice, scores, words) for words in outputs])
        cells = [f"{len(words)}, {p:.3f}" for words, p in zip(outputs, exact, strict=True)]
        lines.append([name.split(".")[0], lattice.graph.num_edges, *cells, f"{seconds:.3f}"])
    headers = ["lattice", "edges", "Viterbi", "lattice MBR", "variational", "all three, CPU s"]
    _print_table("HTK: each output's length and exact probability, untuned", headers, lines)


@cli.command(FLAGS, __doc__)
def main() -> None:
    data_dir = data_folder(FLAGS.data_dir)
    for place, study in (("btec", _btec), ("lattices/fisher", _fisher), ("lattices/htk", _htk)):
        folder = data_dir / place
        if FLAGS.study in ("all", folder.name):
            study(folder)


if __name__ == "__main__":
    main()
