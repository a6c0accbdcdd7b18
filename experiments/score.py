"""Scores any system's paraphrases, with or without references, and compares systems.

    python -m experiments.score --sources=questions.txt --outputs=old.txt --outputs=new.txt

Each file of outputs has a line for each source, with tabs between several paraphrases, or is what
`paraphrase --json` prints. Scores run from 0 to 100. Every system after the first is compared with
the first, with 95% intervals by the paired bootstrap.
"""

import json
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from experiments.support import cli, settings
from lbow_jax.data.settings import DataConfig
from lbow_jax.paraphrasing.meaning import DEFAULT_MODEL, Meaning
from lbow_jax.paraphrasing.spans import compile_patterns
from semiring.files import InputError

if TYPE_CHECKING:
    from lbow_jax.evaluation.systems import SystemScores

FLAGS, define = cli.new_flags()
define.string("sources", None, "File with one source a line.", required=True)
define.strings("outputs", None, "File of one system's outputs.", required=True)
define.strings(
    "references",
    [],
    "File with a line for each source and tabs between references, or a table whose rows hold a "
    "source and its references.",
)
define.strings("protect", [], "Regular expression for more spans to keep.")
define.switch("meaning", True, "Measure meaning, which needs the extra of that name.")
define.string("meaning_model", DEFAULT_MODEL, "Hub id or folder of a sentence embedding model.")
define.integer("seed", 0, "Seed of the bootstrap.", 0)
define.switch("json", False, "Print a list with an object for each --outputs.")
_READING = {"encoding", "columns", "where", "group_by"}
settings.define_flags(DataConfig, FLAGS, without=DataConfig.fields().keys() - _READING)
for _name in _READING:  # There is no --dataset here.
    FLAGS[_name].help = FLAGS[_name].help.replace("custom:", "In a table of references:")

_log = logging.getLogger(__name__)


@cli.command(FLAGS, __doc__)
def main() -> None:
    from lbow_jax.evaluation.system_files import read_aligned

    compile_patterns(FLAGS.protect)
    config = DataConfig.from_dict(settings.given(DataConfig, FLAGS))
    files = read_aligned(FLAGS.sources, FLAGS.outputs, FLAGS.references, config)
    sources, references, outputs = files
    from lbow_jax.evaluation.systems import score_system  # Slow, so bad files are refused first.

    meaning = _load_meaning()

    def score(texts: Sequence[str | Sequence[str]]) -> "SystemScores":
        return score_system(sources, texts, references, meaning=meaning, patterns=FLAGS.protect)

    first, *others = systems = list(map(score, outputs))
    comparisons = [{}, *(system.versus(first, seed=FLAGS.seed) for system in others)]
    records = [
        {
            "outputs": name,
            "sources": len(sources),
            **system.scores,
            "versus_first": {key: value._asdict() for key, value in comparison.items()},
            "signatures": {"clean": system.signature, "meaning": meaning and meaning.model},
        }
        for name, system, comparison in zip(FLAGS.outputs, systems, comparisons, strict=True)
    ]
    if FLAGS.json:
        print(json.dumps(records, indent=2, ensure_ascii=False))
    else:
        print(_format(records, score(sources).scores))


def _load_meaning() -> Meaning | None:
    """Only a measure that was asked for by name is an error when it cannot be taken."""
    try:
        return Meaning(FLAGS.meaning_model) if FLAGS.meaning else None
    except InputError as error:
        if FLAGS["meaning"].present or FLAGS["meaning_model"].present:
            raise
        _log.warning("meaning is left out: %s", error)
        return None


def _format(records: list[dict[str, Any]], copy: dict[str, float | None]) -> str:
    from tabulate import tabulate

    from lbow_jax.evaluation.scores import TITLES

    first, columns = records[0], [*records, {"outputs": "copy the source", **copy}]
    measured = [key for key in copy if any(record[key] is not None for record in records)]
    rows = [[TITLES.get(key, key), *(column[key] for column in columns)] for key in measured]
    header = [f"{first['sources']:,} sources", *(column["outputs"] for column in columns)]
    parts = [tabulate(rows, header, floatfmt=".2f", missingval="-")]
    for record in records[1:]:
        header = [f"{record['outputs']} less {first['outputs']}", "difference", "95% from", "to"]
        rows = [
            [TITLES.get(key, key), found["difference"], found["low"], found["high"]]
            for key, found in record["versus_first"].items()
        ]
        parts.append(tabulate(rows, header, floatfmt="+.2f"))
    signatures = (f"{name}: {value}" for name, value in first["signatures"].items() if value)
    return "\n\n".join([*parts, "\n".join(signatures)])


if __name__ == "__main__":
    main()
