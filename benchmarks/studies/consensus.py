"""Compares a paraphraser's tuned decoders, and its risk-trained version, on the test set.

    python -m benchmarks.studies.consensus --model_dir=runs/mscoco/model \\
        --risk_dir=runs/mscoco-risk/model --cache=runs/mscoco-study

Run `tune_decoding` on both models first. Scores follow the clean protocol, intervals are 95% paired
bootstrap intervals, and speeds count CPU time, so pin the command to one core.
"""

import dataclasses

from experiments.support import cli, plugins, runtime, settings
from lbow_jax.data.settings import DataConfig
from lbow_jax.search.settings import SearchConfig

_TABLES = ("decoders", "bags", "names")

FLAGS, define = cli.new_flags()
plugins.define_flag(FLAGS)
define.string("model_dir", None, "A model trained on likelihood.", required=True)
define.string("risk_dir", None, "That model, fine-tuned on risk.")
define.string("plain_dir", None, "names: its twin without --copy_from_source.")
define.choices("table", list(_TABLES), _TABLES, "What to print.")
define.integer("sentences", None, "Use only the first this many.", 1)
define.string("cache", None, "A folder that keeps outputs and times between runs.")
settings.define_flags(DataConfig, FLAGS, stored=True)


@cli.command(FLAGS, __doc__)
def main() -> None:
    runtime.keep_freed_memory()
    runtime.cache_compilations()
    plugins.load(FLAGS)
    from benchmarks.studies.systems import Bench, System
    from lbow_jax.data.datasets import load_dataset
    from lbow_jax.trained import Model

    def tuned(model: Model, decoder: str) -> System:
        return System(model, model.search_config({"decoder": decoder}))

    model = Model.load(FLAGS.model_dir)
    dataset = load_dataset(settings.data_of(model.config.data, FLAGS), model.tokenizer)
    bench = Bench(dataset.test[: FLAGS.sentences], model.tokenizer, FLAGS.cache)
    rows = {"greedy": System(model, SearchConfig())}
    rows |= {decoder: tuned(model, decoder) for decoder in ("beam", "mbr", "variational")}
    if FLAGS.risk_dir:
        risk = Model.load(FLAGS.risk_dir)
        rows["risk-trained, greedy"] = System(risk, SearchConfig())
        rows[f"risk-trained, {risk.decoding.default}"] = tuned(risk, risk.decoding.default)

    if "decoders" in FLAGS.table:
        differences = [("bleu4", "greedy"), ("ibleu", "greedy"), ("ibleu", "beam")]
        print(bench.table(rows, differences, speeds=True), flush=True)
    if "bags" in FLAGS.table:
        several = rows["mbr"].search
        one = dataclasses.replace(
            several, bags=1, outputs_per_bag=several.bags * several.outputs_per_bag
        )
        bags = {f"{s.bags} × {s.outputs_per_bag}": System(model, s) for s in (one, several)}
        first = next(iter(bags))
        print(bench.table(bags, [("bleu4", first), ("ibleu", first)], speeds=True), flush=True)
    if "names" in FLAGS.table and model.config.model.copy_from_source:
        names = {}
        if FLAGS.plain_dir:
            names["no pointer"] = System(Model.load(FLAGS.plain_dir), SearchConfig())
        names["pointer"] = System(model, SearchConfig(rare_word_reward=0.0))
        differences = [("ibleu", name) for name in names]
        print(bench.table(names | {"pointer and reward": rows["greedy"]}, differences), flush=True)


if __name__ == "__main__":
    main()
