"""Scores a model's own output under the clean protocol and the paper's, beside copying.

    python -m experiments.evaluate --model_dir=runs/mscoco/model --decoder=beam

The data flags default to those that the model was trained with, and the search flags to what
`tune_decoding` stored for the decoder.
"""

import json

from experiments.support import cli, plugins, runtime, settings
from lbow_jax.data.settings import DataConfig
from lbow_jax.search.settings import SearchConfig

FLAGS, define = cli.new_flags()
plugins.define_flag(FLAGS)
define.string("model_dir", None, "The model/ folder of a run.", required=True)
define.choice("part", "test", ["test", "dev"], "Which held-out part to score.")
define.switch("json", False, "Print the object of metrics.json instead of a table.")
settings.define_flags(DataConfig, FLAGS, stored=True)
settings.define_flags(SearchConfig, FLAGS)


@cli.command(FLAGS, __doc__)
def main() -> None:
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


if __name__ == "__main__":
    main()
