"""`tune --model_dir` and `tune --grammar`: decoding and training in turn."""

import functools
import logging
from pathlib import Path

from absl import flags

import semiring as sr
import semiring.translation as mt
from experiments.support import translator_flags
from experiments.support.training_methods import Training
from semiring.files import read_lines

_logger = logging.getLogger(__name__)


def tune(values: flags.FlagValues) -> tuple[str, float, float]:
    """Writes the weights, and returns what it measured, before and after."""
    with translator_flags.start_workers(values) as workers:
        lines, references = list(read_lines(values.input)), sr.read_references(values.references)
        if len(lines) != len(references):
            raise sr.InputError(
                f"{values.input} has {len(lines):,} lines, but {values.references} has "
                f"{len(references):,}; each input needs one line of references"
            )
        translator = translator_flags.load(values)
        output = values.output or Path(values.model_dir, "weights")
        if not values.output:
            sr.write_weights(f"{output}.previous", sr.read_weights(output))
        tuned = mt.tune_translator(
            *(translator, lines, references, Training(values)),
            rounds=values.rounds,
            tolerance=values.tolerance,
            decode=translator_flags.decoding(values, workers),
            on_best=functools.partial(sr.write_weights, output),  # So an interruption loses little.
        )
    _logger.info("wrote %s", output)
    return "BLEU", tuned.history[0]["bleu"], max(row["bleu"] for row in tuned.history)
