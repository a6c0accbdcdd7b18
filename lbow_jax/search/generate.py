"""Runs the jitted search, or the planner alone, over any number of tokenised sentences."""

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from lbow_jax.data.vocabulary import PAD
from lbow_jax.nn.roles import Bag
from lbow_jax.nn.seq2seq import Params, Seq2Seq
from lbow_jax.search.constraints import Automaton, stack_automata
from lbow_jax.search.loop import Query, search
from lbow_jax.search.settings import SearchConfig
from lbow_jax.trained import Model

Tokens = Sequence[str]
Scored = list[tuple[str, float]]

BATCH_SIZE = 32
_MOST_HYPOTHESES = 512


class Request(NamedTuple):
    """One search.

    Attributes:
        source: The sentence.
        draw: Which latent to use. 0 is the model's own; a bag is drawn for each other number.
        bag: Words and votes that take the place of the planned ones.
        automaton: Constraints on the output.
    """

    source: Tokens
    draw: int = 0
    bag: Scored | None = None
    automaton: Automaton | None = None


class Generated(NamedTuple):
    """A search's outputs, best first, the bag behind them, and the words with over half a vote.

    `scores` are the outputs' log probabilities, with the search's penalties and rewards.
    """

    outputs: list[list[str]]
    bag: Scored | None
    modes: list[str] | None
    scores: Sequence[float] = ()


def generate(
    model: Model,
    requests: Sequence[Request],
    config: SearchConfig,
    *,
    width: int = 1,
    readable: bool = False,
) -> list[Generated]:
    """The result of each request."""
    results = {}
    batch_size = max(1, min(BATCH_SIZE, _MOST_HYPOTHESES // width))
    for places, query in _queries(model, requests, config.seed, batch_size):
        found = search(model.network, config, width, readable, model.params, query)
        words, scores, bag, modes = jax.device_get(found)
        for row, place in enumerate(places):
            kept, source = np.isfinite(scores[row]), requests[place].source
            results[place] = Generated(
                [model.vocabulary.decode(ids, source) for ids in words[row][kept].tolist()],
                bag and _scored(model, bag.words[row], bag.votes[row]),
                None if modes is None else _words(model, np.flatnonzero(modes[row])),
                scores[row][kept].tolist(),
            )
    return [results[place] for place in range(len(requests))]


def plan(model: Model, sources: Sequence[Tokens], seed: int) -> list[tuple[list[Scored], Scored]]:
    """For each source, each word's neighbours (one a head), and the bag that `generate` uses."""
    plans = {}
    for places, query in _queries(model, list(map(Request, sources)), seed, BATCH_SIZE):
        planned = _plan(model.network, model.params, query)
        (words, probabilities), bag = jax.device_get(planned)
        for row, place in enumerate(places):
            positions = zip(words[row], probabilities[row], strict=True)
            neighbours = [_scored(model, *position) for position in positions]
            plans[place] = neighbours, _scored(model, bag.words[row], bag.votes[row])
    return [plans[place] for place in range(len(sources))]


def log_probabilities(
    model: Model, requests: Sequence[Request], targets: Sequence[Tokens], seed: int
) -> np.ndarray:
    """log p of each target, under the latent that `generate` uses for its request."""
    scores = np.zeros(len(requests), np.float32)
    for places, query in _queries(model, requests, seed, BATCH_SIZE):
        rows = np.resize(places, BATCH_SIZE)
        ids = model.encode_targets([requests[i].source for i in rows], [targets[i] for i in rows])
        found = score_outputs(model.network, model.params, query, ids[:, None])
        scores[places] = np.asarray(found)[: len(places), 0]
    return scores


@functools.partial(jax.jit, static_argnums=0)
def score_outputs(network: Seq2Seq, params: Params, query: Query, outputs: Any) -> jax.Array:
    bound = network.bind({"params": params})
    return bound.log_prob(query.prepare(bound), outputs)


@functools.partial(jax.jit, static_argnums=0)
def _plan(network: Seq2Seq, params: Params, query: Query) -> tuple[Any, Any]:
    bound = network.bind({"params": params})
    neighbours = bound.votes(query.source, query.source != PAD).neighbours()
    return neighbours, query.prepare(bound).inferred.bag


def _words(model: Model, ids: np.ndarray) -> list[str]:
    return [model.vocabulary.words[index] for index in ids]


def _scored(model: Model, ids: np.ndarray, scores: np.ndarray) -> Scored:
    pairs = zip(_words(model, ids), scores.tolist(), strict=True)
    return [(word, score) for word, score in pairs if score > 0]


def _queries(
    model: Model, requests: Sequence[Request], seed: int, size: int
) -> Iterator[tuple[list[int], Query]]:
    """Batches of requests that need the same program, each with its rows' places in `requests`.

    A request gives the same output in any company, because the shapes of its arithmetic and its
    key depend on itself alone.
    """
    kinds: dict[tuple[int, bool], list[int]] = {}
    for place, request in enumerate(requests):
        kinds.setdefault((_slots(model, request), request.automaton is None), []).append(place)
    for (slots, _), alike in kinds.items():
        alike.sort(key=lambda place: len(requests[place].source))  # So that a batch ends together.
        for start in range(0, len(alike), size):
            places = alike[start : start + size]
            batch = [requests[place] for place in places]
            yield places, _query(model, batch + batch[:1] * (size - len(batch)), seed, slots)


def _slots(model: Model, request: Request) -> int:
    planned = min(model.config.model.bag_size, len(model.vocabulary))
    return 0 if request.bag is None else planned * max(1, math.ceil(len(request.bag) / planned))


def _query(model: Model, batch: Sequence[Request], seed: int, slots: int) -> Query:
    ids = model.encode([request.source for request in batch])
    draws = [request.draw for request in batch]
    names = (
        f"{seed} {row}" + (f" {draw}" if draw else "")
        for row, draw in zip(ids.tolist(), draws, strict=True)
    )
    digests = (hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    query = Query(ids, np.stack([np.frombuffer(digest, "<u4") for digest in digests]))
    if any(draws):
        query = query._replace(draws=np.array(draws) > 0)
    if automata := [request.automaton for request in batch if request.automaton]:
        query = query._replace(automata=stack_automata(automata))
    if slots:
        words = np.full((len(batch), slots), PAD, np.int32)
        votes = np.zeros(words.shape, np.float32)
        for row, bag in enumerate(request.bag or [] for request in batch):
            words[row, : len(bag)] = model.vocabulary.encode(word for word, _ in bag)
            votes[row, : len(bag)] = [vote for _, vote in bag]
        query = query._replace(bag=Bag(*jax.device_put((words, votes))))
    return query
