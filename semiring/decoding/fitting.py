"""Tunes a decoder's scale and interpolation weights on development forests.

Each pass splits a forest once, decodes it at every scale, and adds the best strings to a pool. The
weights then climb on the pools alone. Only settings that a real pass has scored can be chosen.
"""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from semiring.core.checks import check_size
from semiring.decoding.batches import Scored, map_forests, with_scores
from semiring.decoding.decoder import Decoder
from semiring.decoding.methods import Method
from semiring.decoding.searches import part_counts
from semiring.files import InputError
from semiring.forests.forest import Forest
from semiring.forests.yields import Words
from semiring.training.metrics import BLEU, Metric
from semiring.workers import Workers

SCALES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_POOLED = 15  # The strings that each scale adds to a sentence's pool in a pass.
_FINALISTS = 3  # The scales that go on after the weights have been tried once.
_SWEEPS = 4
_STEPS = np.sinh(np.linspace(-3.5, 3.5, 41)) / 8  # Relative to the spread of the present totals.
_WINDOW = np.array([1, 2, 3, 2, 1]) / 9
_logger = logging.getLogger(__name__)


class TunedDecoder(NamedTuple):
    """The best decoder, its score on the development forests, and every decoder that was tried."""

    decoder: Decoder
    score: float
    trials: list[tuple[Decoder, float]]


class _Pool(NamedTuple):
    """One sentence's strings, their terms (scales, strings, terms) and their statistics."""

    strings: list[Words]
    terms: np.ndarray
    statistics: np.ndarray


def tune_decoder(
    decoder: Decoder,
    forests: Iterable[Scored],
    references: Sequence[Any],
    *,
    metric: Metric = BLEU,
    scales: Sequence[float] = SCALES,
    rounds: int = 3,
    seed: int = 0,
    jobs: int = 1,
    progress: bool = False,
) -> TunedDecoder:
    """The best scale and weights that were found, which never score worse than `decoder`'s.

    Args:
      decoder: where to start. The terms that its `interpolation` lists are those that can move.
      forests: (forest, scores) pairs, or forests with their own scores.
      references: for each forest, its references; or whatever `metric.scorer` takes.
      metric: what to optimise.
      scales: those to try, besides the decoder's own.
      rounds: how often to move the weights, at one pass over the forests each. 0 tunes the scale.
      seed: for the directions of the search.
      jobs: worker processes.
      progress: show bars.
    """
    pairs = list(map(with_scores, forests))
    if len(pairs) != len(references) or not pairs:
        raise InputError(
            f"tuning needs references for each forest, but there are {len(pairs):,} forests and "
            f"references for {len(references):,}"
        )
    check_size(rounds, "rounds", 0)
    grid = dict.fromkeys([decoder.scale, *(() if decoder.method == Method.VITERBI else scales)])
    current = [dataclasses.replace(decoder, scale=scale) for scale in grid]
    rounds = rounds if len(decoder.interpolation) > 1 else 0
    generator, pools = np.random.default_rng(seed), [None] * len(pairs)
    trials: list[tuple[Decoder, float]] = []
    with Workers(jobs) as workers:
        for done in range(rounds + 1):
            work = functools.partial(_explore, current, metric, done < rounds)
            arguments = [(*f, r, p) for f, r, p in zip(pairs, references, pools, strict=True)]
            label = f"tuning {decoder.method}, pass {done + 1}" if progress else None
            results = list(map_forests(work, arguments, jobs=workers, label=label, quiet=done > 0))
            scores = metric.score(np.sum([statistics for statistics, _ in results], axis=0))
            trials += zip(current, scores.tolist(), strict=True)
            if done == rounds:
                break
            kept = np.argsort(-metric.sign * scores, kind="stable")[: _FINALISTS if done else None]
            grown = [pool._replace(terms=pool.terms[kept]) for _, pool in results]
            if done and _size(grown) == _size(pools):
                break
            pools = grown
            current = [
                _improved(current[i], pools, at, metric, generator) for at, i in enumerate(kept)
            ]
    best, score = max(trials, key=lambda trial: metric.sign * trial[1])
    if len(grid) > 2 and best.scale != decoder.scale and best.scale in (min(grid), max(grid)):
        _logger.warning("the best scale, %g, is the last of those tried; try more", best.scale)
    return TunedDecoder(best, score, trials)


def _size(pools: list[Any]) -> int:
    return sum(len(pool.strings) for pool in pools)


def _explore(
    decoders: list[Decoder],
    metric: Metric,
    grow: bool,
    forest: Forest,
    scores: Any,
    references: Any,
    pool: _Pool | None,
) -> tuple[tuple[np.ndarray, _Pool | None], bool]:
    """The statistics of each decoder's output, and the pool with the strings that came close."""
    search, names = decoders[0].search(forest, scores), list(decoders[0].interpolation)
    measure = functools.cache(metric.scorer(references))
    matrices = [search.matrix(decoder.scale, names) for decoder in decoders]
    totals = [matrix @ _vector(d) for matrix, d in zip(matrices, decoders, strict=True)]
    answers = [search.answer(each, d.scale) for each, d in zip(totals, decoders, strict=True)]
    statistics = np.array([measure(words) for words in answers])
    if not grow:
        return (statistics, None), search.pruned
    if pool is None:
        pool = _Pool([], np.zeros((len(decoders), 0, len(names))), statistics[:0])
        if "viterbi" in names:
            totals.append(matrices[0][:, names.index("viterbi")])
    new: dict[Words, np.ndarray] = {}
    for each in totals:
        new = dict(zip(*search.best(each, _POOLED), strict=True)) | new
    for words in pool.strings:
        new.pop(words, None)
    if new:
        counts = part_counts(list(new.values()), len(matrices[0]))
        terms = np.concatenate([pool.terms, [counts @ matrix for matrix in matrices]], axis=1)
        measured = np.concatenate([pool.statistics, [measure(words) for words in new]])
        pool = _Pool([*pool.strings, *new], terms, measured)
    return (statistics, pool), search.pruned


def _vector(decoder: Decoder) -> np.ndarray:
    return np.array(list(decoder.interpolation.values()))


def _improved(
    decoder: Decoder, pools: list[Any], at: int, metric: Metric, generator: np.random.Generator
) -> Decoder:
    """Climbs from the decoder's weights, and from Viterbi's, along axes and random directions.

    Each line's scores are averaged over neighbouring steps, so that a broad rise beats a lucky
    spike. Directions are whitened, because the terms differ in size and are strongly correlated.
    """
    terms = np.concatenate([pool.terms[at] - pool.terms[at].mean(axis=0) for pool in pools])
    statistics = np.concatenate([pool.statistics for pool in pools]).astype(np.float64)
    ends = np.cumsum([len(pool.strings) for pool in pools])
    _, spreads, axes = np.linalg.svd(terms, full_matrices=False)
    varied = spreads > 1e-6 * max(spreads[0], 1e-3)
    whitening = axes[varied].T / spreads[varied][None]
    names, middle = list(decoder.interpolation), len(_STEPS) // 2
    viterbi = np.array([name == "viterbi" for name in names], float)
    never_negative = np.isin(names, ["gain", "viterbi"])

    def climb(weights: np.ndarray) -> tuple[float, np.ndarray]:
        heights = []
        for _ in range(_SWEEPS):
            draws = generator.normal(size=(len(names), whitening.shape[1]))
            for direction in [*np.eye(len(names)), *draws @ whitening.T]:
                totals, slopes = terms @ weights, terms @ direction
                if np.linalg.norm(slopes) < 1e-9:
                    continue
                steps = _STEPS * (np.linalg.norm(totals) or 1.0) / np.linalg.norm(slopes)
                line = metric.sign * metric.score(_along(totals, slopes, steps, ends, statistics))
                padded = np.pad(line, len(_WINDOW) // 2, mode="edge")
                smooth = np.convolve(padded, _WINDOW, "valid")
                moved = weights[None] + np.outer(steps, direction)
                smooth[(moved[:, never_negative] < 0).any(axis=1)] = -np.inf
                step = np.argmax(smooth) if smooth.max() > smooth[middle] + 1e-9 else middle
                weights = moved[step]
                heights.append(smooth[step])
        return (np.mean(heights[-len(names) :]) if heights else 0.0), weights

    starts = [_vector(decoder), viterbi] if viterbi.any() else [_vector(decoder)]
    weights = max(map(climb, starts), key=lambda result: result[0])[1]
    weights = weights / np.abs(weights).max()
    return dataclasses.replace(decoder, interpolation=dict(zip(names, weights, strict=True)))


@numba.njit(cache=True)
def _along(
    totals: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    ends: np.ndarray,
    statistics: np.ndarray,
) -> np.ndarray:
    """(steps, statistics) the sum over the sentences of the statistics of each one's winner."""
    sums, start = np.zeros((len(steps), statistics.shape[1])), 0
    for end in ends:
        for index, step in enumerate(steps):
            winner, best = start, -np.inf
            for string in range(start, end):
                if totals[string] + step * slopes[string] > best:
                    winner, best = string, totals[string] + step * slopes[string]
            for column in range(statistics.shape[1]):
                sums[index, column] += statistics[winner, column]
        start = end
    return sums
