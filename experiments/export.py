"""Writes a fine-tuned T5 without a bag as a folder that `transformers` loads.

python -m experiments.export --model_dir=runs/t5/model --output=my-t5
"""

from experiments.support import cli

FLAGS, define = cli.new_flags()
define.string("model_dir", None, "The model/ folder of a run.", required=True)
define.string("output", None, "A new folder.", required=True)


@cli.command(FLAGS, __doc__)
def main() -> None:
    from lbow_jax.pretrained import export
    from lbow_jax.trained import Model

    export(Model.load(FLAGS.model_dir), FLAGS.output)


if __name__ == "__main__":
    main()
