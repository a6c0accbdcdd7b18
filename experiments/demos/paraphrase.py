"""Shows the neighbours, bag and paraphrases of a few sentences that a model never trained on.

    python -m experiments.demos.paraphrase --model_dir=runs/quickstart/model

They are the first test sentences of its data that fit its length limit.
"""

from experiments.support import cli, models

FLAGS, define = models.new_flags()


@cli.command(FLAGS, __doc__)
def main() -> None:
    from lbow_jax.paraphrasing.paraphraser import Paraphraser

    model = models.load(FLAGS)
    unseen = (group[0] for group in models.dataset_of(model, FLAGS).test)
    fitting = [text for text in unseen if len(model.tokenizer.split(text)) <= model.most_words]
    for result in Paraphraser(model).stream(fitting[:3], n=2, explain=True):
        print(f"\n{result}")


if __name__ == "__main__":
    main()
