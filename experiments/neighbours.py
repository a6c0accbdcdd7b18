"""Lists words' neighbours, averaged over all their occurrences in a corpus.

    python -m experiments.neighbours --model_dir=runs/mscoco/model --words=man,rides,street

The corpus is the model's training data, or the sentences of --input.
"""

from collections.abc import Sequence

from absl import flags

from experiments.support import cli, plugins, runtime, settings
from lbow_jax.data.settings import DataConfig
from semiring.allowance import load_lines

FLAGS = flags.FlagValues()
plugins.define_flag(FLAGS)
flags.DEFINE_string("model_dir", None, "The model/ folder of a run.", FLAGS, required=True)
flags.DEFINE_list("words", None, "The words, separated by commas.", FLAGS, required=True)
flags.DEFINE_string("input", None, "File of sentences; - for standard input.", FLAGS)
flags.DEFINE_integer("n", 10, "Neighbours of each word.", 1, flag_values=FLAGS)
settings.define_flags(DataConfig, FLAGS, dict.fromkeys(vars(DataConfig())))


def _list_neighbours() -> None:
    runtime.cache_compilations()
    plugins.load(FLAGS)
    from lbow_jax.data.datasets import load_dataset
    from lbow_jax.evaluation.bags import corpus_neighbours
    from lbow_jax.paraphrasing.results import listing
    from lbow_jax.trained import Model

    model = Model.load(FLAGS.model_dir)
    if FLAGS.input:
        texts = load_lines(FLAGS.input, FLAGS.encoding or "utf-8")
    else:
        dataset = load_dataset(settings.data_of(model.config.data, FLAGS), model.tokenizer)
        texts = [text for group in dataset.train for text in group]
    sentences = list(map(model.tokenizer.tokenize, texts))
    for word in filter(None, FLAGS.words):
        neighbours, occurrences = corpus_neighbours(model, sentences, word, FLAGS.n)
        print(f"{word} ({occurrences:,} times): {listing(neighbours)}")


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_list_neighbours, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
