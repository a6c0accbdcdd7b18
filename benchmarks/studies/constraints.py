"""Counts how often a model obeys --require and --forbid, and edits of its bag, on test sentences.

    python -m benchmarks.studies.constraints --model_dir=runs/mscoco/model

Each sentence must use a content word of its references that its plain paraphrase lacks, and a word
pair from them, and must avoid the plain paraphrase's first content word.
"""

import itertools
import random
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from experiments.support import cli, plugins, runtime, settings
from lbow_jax.data.settings import DataConfig

if TYPE_CHECKING:
    from lbow_jax.trained import Model

FLAGS = flags.FlagValues()
plugins.define_flag(FLAGS)
flags.DEFINE_string("model_dir", None, "The model/ folder of a run.", FLAGS, required=True)
flags.DEFINE_integer("sentences", 1000, "How many test sentences.", 1, flag_values=FLAGS)
settings.define_flags(DataConfig, FLAGS, dict.fromkeys(vars(DataConfig())))


class _Task(NamedTuple):
    source: str
    word: str
    phrase: str
    forbidden: str


def _task(model: "Model", group: Sequence[str], plain: Sequence[str]) -> _Task | None:
    def is_usable(word: str) -> bool:
        return word.isalpha() and word in model.vocabulary

    def content(tokens: Sequence[str]) -> list[str]:
        return [word for word in tokens if is_usable(word) and word not in model.function_words]

    used = content(model.tokenizer.tokenize(" ".join(plain)))
    references = list(map(model.tokenizer.tokenize, group[1:]))
    words = [word for tokens in references for word in content(tokens) if word not in used]
    pairs = [
        " ".join(pair)
        for tokens in references
        for pair in itertools.pairwise(tokens)
        if all(map(is_usable, pair)) and used and used[0] not in pair
    ]
    choose = random.Random(group[0]).choice
    return _Task(group[0], choose(words), choose(pairs), used[0]) if words and pairs else None


def _has(text: str, phrase: str) -> bool:
    """Whether a reader would find the phrase in the text, as whole words."""
    return re.search(rf"(?<![\w/&-]){phrase}(?!(?!n't)\w|[/&-]\w)", text.lower()) is not None


def _study() -> None:
    runtime.cache_compilations()
    plugins.load(FLAGS)
    from tabulate import tabulate

    from lbow_jax import Controls, Paraphraser
    from lbow_jax.data.datasets import load_dataset

    paraphraser = Paraphraser.load(FLAGS.model_dir)
    model = paraphraser.model
    groups = load_dataset(settings.data_of(model.config.data, FLAGS), model.tokenizer).test
    plain = paraphraser.stream(group[0] for group in groups)
    possible = (_task(model, g, own.paraphrases) for g, own in zip(groups, plain, strict=True))
    tasks = list(itertools.islice(filter(None, possible), FLAGS.sentences))
    methods = {"nothing": [Controls()] * len(tasks)}
    if model.network.traits.plans:
        methods["bag"] = [
            Controls([*(f"+{word}" for word in (t.word, *t.phrase.split())), f"-{t.forbidden}"])
            for t in tasks
        ]
    methods["require and forbid"] = [Controls(None, [t.word, t.phrase], t.forbidden) for t in tasks]
    rows = []
    for name, controls in methods.items():
        results = paraphraser.stream([task.source for task in tasks], controls=controls)
        answered = [
            (task, text)
            for task, result in zip(tasks, results, strict=True)
            for text in result.paraphrases
        ]
        required = sum(_has(text, task.word) and _has(text, task.phrase) for task, text in answered)
        avoided = sum(not _has(text, task.forbidden) for task, text in answered)
        rows.append([name, len(answered), required, avoided])
    print(f"Of {len(tasks):,} test sentences:")
    print(tabulate(rows, ["Control", "Answered", "Has both", "Avoids the word"], "github"))


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_study, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
