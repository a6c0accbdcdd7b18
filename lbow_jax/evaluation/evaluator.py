"""Scores a model's own output under both protocols, beside the score of copying the source."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from lbow_jax.data.datasets import Dataset
from lbow_jax.data.groups import Group
from lbow_jax.evaluation import bags, clean
from lbow_jax.evaluation.paper import PaperProtocol
from lbow_jax.evaluation.scores import TITLES, Scores
from lbow_jax.nn.seq2seq import count_parameters
from lbow_jax.search.decoders import decode
from lbow_jax.search.generate import BATCH_SIZE, Generated, Request, Tokens
from lbow_jax.search.settings import SearchConfig
from lbow_jax.trained import Model
from lbow_jax.training.settings import Protocol

_UNKNOWN_WORDS = (
    "of {in_references:,} unknown source words that a reference has, {recall:.1f}% are kept, "
    "at a precision of {precision:.1f}%"
)
_CHUNK = 64 * BATCH_SIZE
UNAIDED = SearchConfig(rare_word_reward=0.0)  # Training judges the network alone.
ROWS = {
    "clean": ("clean", "model"),
    "copy_source": ("clean", "copy the source"),
    "paper": ("paper", "model"),
    "copy_source_paper": ("paper", "copy the source"),
}


class Evaluator:
    """Scores models on one data set."""

    def __init__(self, dataset: Dataset, *, progress: bool = False) -> None:
        self.dataset, self._progress = dataset, progress
        sentences = (tokens for group in dataset.train_tokens for tokens in group)
        self.paper = PaperProtocol.from_training(sentences, dataset.max_length)
        self._copy_scores: dict[str, dict[str, Scores]] = {}

    def development_bleu(self, model: Model) -> tuple[Scores, list[list[str]]]:
        """Greedy search's scores under the protocol that picks the weights, and its outputs."""
        groups = self.tokens("dev")
        outputs = [own.outputs[0] for own in generate_for(model, groups, UNAIDED)]
        if model.config.train.select_protocol is Protocol.PAPER:
            return self.paper.score(outputs, groups, rouge=False), outputs
        return clean.bleu_scores(list(map(clean.written, outputs)), self._texts("dev")), outputs

    def evaluate(
        self, model: Model, search: SearchConfig, part: str = "test"
    ) -> tuple[dict[str, Any], list[list[str]]]:
        """The object of `metrics.json` for the part `test` or `dev`, and the outputs."""
        groups = self.tokens(part)
        generated: list[Generated] = []
        with tqdm(None, part, len(groups), False, disable=not self._progress or None) as bar:
            for start in range(0, len(groups), _CHUNK):
                generated += generate_for(model, groups[start : start + _CHUNK], search)
                bar.update(len(generated) - bar.n)
        outputs = [own.outputs[0] for own in generated]
        clean_scores, signature = clean.score(list(map(clean.written, outputs)), self._texts(part))
        traits = model.network.traits
        metrics = {
            "clean": clean_scores,
            "paper": self.paper.score(outputs, groups),
            **self.copy_scores(part),
            "signatures": {"clean": signature, "paper": self.paper.signature},
            "model": {
                "name": model.config.model.model,
                "upper_bound": traits.needs_bag,
                "step": model.step,
                "parameters": count_parameters(model.network),
            },
            "data": {"part": part, "sentences": len(groups)},
            "search": search.to_dict(),
        }
        metrics["unknown_words"] = unknown_word_scores(model, groups, outputs)
        if traits.plans or traits.needs_bag:
            metrics["bag"] = bags.bag_scores(model, groups, generated)
        return metrics, outputs

    def copies(self, part: str) -> list[list[str]]:
        """The sources, as outputs under the paper's protocol."""
        return [group[0][: self.paper.max_length - 1] for group in self.tokens(part)]

    def copy_scores(self, part: str) -> dict[str, Scores]:
        if part not in self._copy_scores:
            texts = self._texts(part)
            self._copy_scores[part] = {
                "copy_source": clean.score([group[0] for group in texts], texts)[0],
                "copy_source_paper": self.paper.score(self.copies(part), self.tokens(part)),
            }
        return self._copy_scores[part]

    def tokens(self, part: str) -> list[list[list[str]]]:
        tokenize = self.dataset.tokenizer.tokenize
        return [[tokenize(text) for text in group] for group in self._texts(part)]

    def _texts(self, part: str) -> list[Group]:
        return {"test": self.dataset.test, "dev": self.dataset.dev}[part]


def generate_for(
    model: Model, groups: Sequence[Sequence[Tokens]], search: SearchConfig
) -> list[Generated]:
    """The model's own output for the source of each group."""
    cheats = model.network.traits.needs_bag
    given = bags.reference_bags(model, groups) if cheats else [None] * len(groups)
    requests = [Request(group[0], bag=bag) for group, bag in zip(groups, given, strict=True)]
    return decode(model, requests, search, width=search.width)


def unknown_word_scores(
    model: Model, groups: Sequence[Sequence[Tokens]], outputs: Sequence[Tokens]
) -> Scores:
    """Of the sources' unknown words: how many a reference has, and how well outputs keep those."""
    wanted = kept = right = 0
    for (source, *references), output in zip(groups, outputs, strict=True):
        unknown = {word for word in source if not model.codec.knows(word)}
        shared = unknown & {word for reference in references for word in reference}
        wanted, kept = wanted + len(shared), kept + len(unknown.intersection(output))
        right += len(shared.intersection(output))
    recall, precision = (100 * right / max(count, 1) for count in (wanted, kept))
    return {"in_references": wanted, "recall": recall, "precision": precision}


def format_metrics(metrics: dict[str, Any]) -> str:
    """A table for people, with the signatures below it."""
    rows = [[*labels, *(metrics[key][name] for name in TITLES)] for key, labels in ROWS.items()]
    bag = [f"{bags.TITLES[name]} {value:.2f}" for name, value in metrics.get("bag", {}).items()]
    kept = metrics.get("unknown_words", {})
    return "\n".join(
        [
            "{} at step {step}, {decoder} search, {sentences:,} {part} sentences".format(
                metrics["model"]["name"] + " (upper bound)" * metrics["model"]["upper_bound"],
                **metrics["model"] | metrics["search"] | metrics["data"],
            ),
            tabulate(rows, ["protocol", "output", *TITLES.values()], floatfmt=".2f"),
            *(["; ".join(bag)] if bag else []),
            *([_UNKNOWN_WORDS.format(**kept)] if kept.get("recall") else []),
            *(f"{name}: {signature}" for name, signature in metrics["signatures"].items()),
        ]
    )
