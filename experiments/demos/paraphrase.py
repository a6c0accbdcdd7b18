"""Shows the neighbours, bag and paraphrases of a few sentences that a model never trained on.

    python -m experiments.demos.paraphrase --model_dir=runs/quickstart/model

They are the first test sentences of its data that fit its length limit.
"""

from collections.abc import Sequence

from absl import flags

from experiments.support import cli, plugins, runtime

FLAGS = flags.FlagValues()
plugins.define_flag(FLAGS)
flags.DEFINE_string("model_dir", None, "The model/ folder of a run.", FLAGS, required=True)


def _show() -> None:
    runtime.cache_compilations()
    plugins.load(FLAGS)
    from lbow_jax.data.datasets import load_dataset
    from lbow_jax.paraphrasing.paraphraser import Paraphraser

    paraphraser = Paraphraser.load(FLAGS.model_dir)
    model = paraphraser.model
    unseen = (group[0] for group in load_dataset(model.config.data, model.tokenizer).test)
    fitting = [text for text in unseen if len(model.tokenizer.split(text)) <= model.most_words]
    for result in paraphraser.stream(fitting[:3], n=2, explain=True):
        print(f"\n{result}")


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_show, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
