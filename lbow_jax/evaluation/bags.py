"""What the planner has learnt: how good its bags are, how they are used, and words' neighbours."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from lbow_jax.data.bags import content_mask, own_bags, target_bags
from lbow_jax.data.vocabulary import PAD, SPECIALS
from lbow_jax.evaluation.scores import Scores
from lbow_jax.nn.seq2seq import Params, Seq2Seq
from lbow_jax.search.generate import BATCH_SIZE, Generated, Scored, Tokens
from lbow_jax.trained import Model
from semiring.files import InputError

TITLES = {
    "mode_precision": "mode precision",
    "mode_recall": "mode recall",
    "bag_precision": "bag precision",
    "bag_recall": "bag recall",
    "modes": "modes",
    "target_modes": "target modes",
    "from_bag": "tokens from the bag, %",
    "content_from_bag": "content words from the bag, %",
}


def reference_bags(model: Model, groups: Sequence[Sequence[Tokens]]) -> list[Scored]:
    """The content words of each group's first reference, as `cheating_bow` is given them."""
    ids = model.vocabulary.encode_padded([group[1] for group in groups], model.most_words)
    bags = own_bags(ids, _is_content(model), model.config.model.bag_size)
    return [[(word, 1.0) for word in words] for words in _words(model, bags)]


def bag_scores(
    model: Model, groups: Sequence[Sequence[Tokens]], generated: Sequence[Generated]
) -> Scores:
    """The scores of `TITLES` that apply to the model, as ratios of sums over the sentences.

    Precision and recall are percentages, against the content words of the references. A mode is a
    word with over half a vote.
    """
    is_content = _is_content(model)
    content = {word for word, kept in zip(model.vocabulary.words, is_content, strict=True) if kept}
    bags = [{word for word, _ in own.bag or ()} for own in generated]
    used = [
        (word in bag, word in content)
        for own, bag in zip(generated, bags, strict=True)
        for word in own.outputs[0]
    ]
    scores = {
        "from_bag": _percent(sum(in_bag for in_bag, _ in used), len(used)),
        "content_from_bag": _percent(sum(map(all, used)), sum(kept for _, kept in used)),
    }
    if not model.network.traits.plans:
        return scores
    sizes = np.array([len(group) for group in groups])
    ids = model.vocabulary.encode_padded([s for group in groups for s in group], model.most_words)
    gold = target_bags(ids, sizes, is_content, model.config.train.target_bag_size)
    targets = _words(model, gold[np.cumsum(sizes) - sizes])
    modes = [set(own.modes or ()) for own in generated]
    wanted = sum(map(len, targets))
    for name, found in (("mode", modes), ("bag", bags)):
        right = sum(len(own.intersection(t)) for own, t in zip(found, targets, strict=True))
        scores[f"{name}_precision"] = _percent(right, sum(map(len, found)))
        scores[f"{name}_recall"] = _percent(right, wanted)
    scores |= {"modes": sum(map(len, modes)) / len(groups), "target_modes": wanted / len(groups)}
    return {name: scores[name] for name in TITLES}


def corpus_neighbours(
    model: Model, sentences: Iterable[Tokens], word: str, most: int = 10
) -> tuple[Scored, int]:
    """A word's likeliest neighbours, and how often it occurs in the sentences.

    A neighbour's score is its mean probability over all the heads at all the occurrences.
    """
    config = model.config.model
    if not model.network.traits.plans:
        raise InputError(f"{model.title} has no planner, and so no neighbours")
    if word.lower() in SPECIALS or word.lower() not in model.vocabulary:
        raise InputError(f"{word!r} is not in the model's vocabulary")
    having = [tokens for tokens in sentences if word.lower() in map(str.lower, tokens)]
    ids = np.pad(
        model.encode(having), [(0, -len(having) % BATCH_SIZE), (0, 0)], constant_values=PAD
    )
    voters = np.zeros(ids.shape, bool)
    for row, tokens in zip(voters, having, strict=False):
        places = zip(tokens, model.codec.positions(tokens), strict=True)
        row[[i for token, i in places if token.lower() == word.lower() and i < len(row)]] = True
    if not (occurrences := int(voters.sum())):
        return [], 0
    votes = np.zeros(len(model.vocabulary))
    for start in range(0, len(ids), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        votes += np.asarray(_summed_votes(model.network, model.params, ids[rows], voters[rows]))
    ranked = np.argsort(-votes[len(SPECIALS) :], kind="stable")[:most] + len(SPECIALS)
    scale = occurrences * config.neighbours
    return [(model.vocabulary.words[i], float(votes[i] / scale)) for i in ranked], occurrences


@functools.partial(jax.jit, static_argnums=0)
def _summed_votes(network: Seq2Seq, params: Params, source: Any, voters: Any) -> jax.Array:
    return network.bind({"params": params}).votes(source, voters).totals.sum(axis=0)


def _is_content(model: Model) -> list[bool]:
    return content_mask(model.vocabulary, model.function_words)


def _words(model: Model, bags: np.ndarray) -> list[list[str]]:
    return [[model.vocabulary.words[i] for i in bag if i != PAD] for bag in bags.tolist()]


def _percent(part: int, whole: int) -> float:
    return 100 * part / max(whole, 1)
