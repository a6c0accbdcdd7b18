"""Builds a hierarchical translation system from parallel text.

    python -m experiments.build_translator --source=train.zh --target=train.en --output=zh-en

The files have one sentence a line, already tokenised, with spaces between the words. Unless you
give your own, the word alignments and the language model are made from them. Then tune the system
with `tune --model_dir`, and use it with `translate --model_dir`.
"""

import logging

from absl import flags

import semiring.translation as mt
from experiments.support import cli

FLAGS, define = cli.new_flags()
define.string("source", None, "Sentences to translate from.", required=True)
define.string("target", None, "Their translations, line for line.", required=True)
define.string("output", None, "The system's folder.", required=True)
define.switch("overwrite", False, "Replace a system there; its weights become weights.N.")
define.string("alignments", None, "Lines of source-target links from 0: 0-0 1-2.")
define.number("tension", 2.5, "Without --alignments: how much to favour the diagonal.", 0, 100)
define.string("lm", None, "A language model in ARPA format, of any order.")
define.integer("lm_order", 3, "Without --lm: the order to estimate.", 1, 100)
define.strings("lm_text", [], "Without --lm: more target-language text.")
define.strings(
    "subsample_for", [], "Keep only the pairs that matter to this file of source sentences."
)
define.integer("subsample_examples", 20, "Pairs to keep for each of those sentences' n-grams.", 1)
define.integer("sample_size", 300, "Occurrences to examine of a phrase.")
define.integer("max_span", 15, "Words of a phrase that rules come from.")
define.integer("max_symbols", 5, "Symbols on a rule's source side.")
define.integer("max_nonterminals", 2, "Nonterminals in a rule: 0 to 2.")
define.switch("progress", True, "Show bars if standard error is a terminal.")

_logger = logging.getLogger(__name__)


@cli.command(FLAGS, __doc__)
def main() -> None:
    for name in ("source", "target", "output", "alignments", "lm"):
        if FLAGS[name].value == "":
            raise flags.Error(f"--{name} is empty; it needs a path")
    for name, given in (("tension", "alignments"), ("lm_order", "lm"), ("lm_text", "lm")):
        if FLAGS[name].present and FLAGS[given].present:
            raise flags.Error(f"--{name} has no effect when you give --{given}; leave one out")
    if FLAGS["subsample_examples"].present and not FLAGS.subsample_for:
        raise flags.Error("--subsample_examples needs --subsample_for")

    mt.build_system(
        FLAGS.source,
        FLAGS.target,
        FLAGS.output,
        alignments=FLAGS.alignments,
        tension=FLAGS.tension,
        lm=FLAGS.lm,
        lm_order=FLAGS.lm_order,
        lm_texts=FLAGS.lm_text,
        subsample_for=FLAGS.subsample_for,
        subsample_examples=FLAGS.subsample_examples,
        settings=mt.ExtractionSettings(
            FLAGS.sample_size, FLAGS.max_span, FLAGS.max_symbols, FLAGS.max_nonterminals
        ),
        overwrite=FLAGS.overwrite,
        progress=FLAGS.progress,
    )
    _logger.info("wrote %s; next, run tune or translate with --model_dir=%s", *[FLAGS.output] * 2)


if __name__ == "__main__":
    main()
