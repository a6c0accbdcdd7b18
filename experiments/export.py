"""Writes a fine-tuned T5 without a bag as a folder that `transformers` loads.

python -m experiments.export --model_dir=runs/t5/model --output=my-t5
"""

from collections.abc import Sequence

from absl import flags

from experiments.support import cli

FLAGS = flags.FlagValues()
flags.DEFINE_string("model_dir", None, "The model/ folder of a run.", FLAGS, required=True)
flags.DEFINE_string("output", None, "A new folder.", FLAGS, required=True)


def _export() -> None:
    from lbow_jax.pretrained import export
    from lbow_jax.trained import Model

    export(Model.load(FLAGS.model_dir), FLAGS.output)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_export, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
