"""Shows the neighbours, bag and paraphrases of a few sentences that a model never trained on.

    python -m experiments.demos.paraphrase --model_dir=runs/quickstart/model

They are the first test sentences of its data that fit its length limit.
"""

from experiments.support import cli, plugins, runtime

FLAGS, define = cli.new_flags()
plugins.define_flag(FLAGS)
define.string("model_dir", None, "The model/ folder of a run.", required=True)


@cli.command(FLAGS, __doc__)
def main() -> None:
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


if __name__ == "__main__":
    main()
