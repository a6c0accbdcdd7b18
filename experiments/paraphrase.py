"""Paraphrases sentences, one a line.

    echo "A man rides a bike." | python -m experiments.paraphrase --model_dir=runs/mscoco/model

Prints one line for each input line, with tabs between several paraphrases. The search flags
default to what `tune_decoding` stored in the model, or else to a beam of 5.
"""

import dataclasses
import json
import sys
from collections.abc import Sequence

from absl import flags

from experiments.support import cli, runtime, settings
from lbow_jax.config import SearchConfig
from semiring.files import read_lines

FLAGS = flags.FlagValues()
flags.DEFINE_string("model_dir", None, "The model/ folder of a run.", FLAGS, required=True)
flags.DEFINE_string("input", "-", "File of sentences; - for standard input.", FLAGS)
flags.DEFINE_string("encoding", "utf-8", "Encoding of input without a byte-order mark.", FLAGS)
flags.DEFINE_integer("n", 1, "Most paraphrases of each sentence.", 1, flag_values=FLAGS)
flags.DEFINE_string(
    "bag",
    None,
    'The whole bag ("dog ball park"), or edits of the planned one ("+dog -cat man=woman").',
    FLAGS,
)
flags.DEFINE_multi_string(
    "require", [], "Words or phrases that each output must have, separated by commas.", FLAGS
)
flags.DEFINE_multi_string(
    "forbid", [], "Words or phrases that no output may have, separated by commas.", FLAGS
)
flags.DEFINE_bool("allow_copy", False, "Let a sentence be its own paraphrase.", FLAGS)
flags.DEFINE_bool("explain", False, "Show each sentence's neighbours, bag and output.", FLAGS)
flags.DEFINE_bool("json", False, "Print one JSON object for each line.", FLAGS)
settings.define_flags(SearchConfig, FLAGS, dict.fromkeys(vars(SearchConfig())))


def _paraphrase() -> None:
    runtime.cache_compilations()
    from lbow_jax.controls import Controls
    from lbow_jax.paraphraser import READ_AHEAD, Paraphraser

    paraphraser = Paraphraser.load(FLAGS.model_dir)
    search = paraphraser.model.search_config(settings.given(SearchConfig, FLAGS))
    typed = FLAGS.input == "-" and sys.stdin.isatty()
    results = paraphraser.stream(
        read_lines(FLAGS.input, encoding=FLAGS.encoding),
        search,
        n=FLAGS.n,
        allow_copy=FLAGS.allow_copy,
        controls=Controls(FLAGS.bag, ", ".join(FLAGS.require), ", ".join(FLAGS.forbid)),
        explain=FLAGS.explain,
        read_ahead=1 if typed else READ_AHEAD,
    )
    for result in results:
        if FLAGS.json:
            text = json.dumps(dataclasses.asdict(result), ensure_ascii=False)
        else:
            text = f"{result}\n" if FLAGS.explain else "\t".join(result.paraphrases)
        print(text, flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_paraphrase, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
