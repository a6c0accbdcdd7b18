"""Scores a model's own output under the clean protocol and the paper's, beside copying.

    python -m experiments.evaluate --model_dir=runs/mscoco/model --decoder=beam

The data flags default to those that the model was trained with, and the search flags to what
`tune_decoding` stored for the decoder.
"""

import json
from collections.abc import Sequence

from absl import flags

from experiments.support import cli, plugins, runtime, settings
from lbow_jax.data.settings import DataConfig
from lbow_jax.search.settings import SearchConfig

FLAGS = flags.FlagValues()
plugins.define_flag(FLAGS)
flags.DEFINE_string("model_dir", None, "The model/ folder of a run.", FLAGS, required=True)
flags.DEFINE_enum("part", "test", ["test", "dev"], "Which held-out part to score.", FLAGS)
flags.DEFINE_bool("json", False, "Print the object of metrics.json instead of a table.", FLAGS)
settings.define_flags(DataConfig, FLAGS, dict.fromkeys(vars(DataConfig())))
settings.define_flags(SearchConfig, FLAGS)


def _evaluate() -> None:
    runtime.cache_compilations()
    plugins.load(FLAGS)
    from lbow_jax.data.datasets import load_dataset
    from lbow_jax.evaluation.evaluator import Evaluator, format_metrics
    from lbow_jax.trained import Model

    model = Model.load(FLAGS.model_dir)
    search = model.search_config(settings.given(SearchConfig, FLAGS) | {"decoder": FLAGS.decoder})
    data = settings.data_of(model.config.data, FLAGS)
    evaluator = Evaluator(load_dataset(data, model.tokenizer), progress=True)
    metrics, _ = evaluator.evaluate(model, search, FLAGS.part)
    print(json.dumps(metrics, indent=2) if FLAGS.json else format_metrics(metrics))


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_evaluate, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
