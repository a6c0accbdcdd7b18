"""Finds and samples the occurrences of phrases, with or without gaps, in a corpus."""

import math
from typing import Any

import numpy as np

from semiring.translation.compiling import FULL, capacities, helper, kernel

BOUNDARY = -1  # In a corpus, before and after every sentence.
GAP = -1  # In a pattern, one word or more.
PADDING = -4  # After the end of a pattern or a rule's side.
CHUNKS = 3  # The most runs of words in a pattern.

_GOLDEN = (math.sqrt(5) - 1) / 2
_int64: Any = np.int64  # Numba takes its result for an int, but mypy would not.


def sort_suffixes(tokens: np.ndarray) -> np.ndarray:
    """The positions of the words, ordered by the rest of their sentence, by prefix doubling.

    >>> sort_suffixes(np.array([-1, 1, 0, 1, -1, 0, 0, -1])).tolist()
    [6, 5, 2, 3, 1]
    """
    boundaries = np.flatnonzero(tokens == BOUNDARY)
    # Boundaries that all differ end every comparison, so rounds grow with the longest sentence.
    keys = tokens.astype(np.int64) + len(boundaries)
    keys[boundaries] = np.arange(len(boundaries))
    depth = 1
    while True:
        order = np.argsort(keys)
        sorted_ranks = np.cumsum(np.append(False, np.diff(keys[order]) != 0))
        if sorted_ranks[-1] == len(tokens) - 1:
            return order[len(boundaries) :].astype(np.int32)
        ranks = np.empty_like(keys)
        ranks[order] = sorted_ranks
        keys = ranks << 32
        keys[:-depth] |= ranks[depth:]
        depth *= 2


def sample_occurrences(
    tokens: np.ndarray,
    suffixes: np.ndarray,
    patterns: np.ndarray,
    max_span: int,
    sample_size: int,
    max_visits: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `sample_size` occurrences of each pattern, within a sentence and `max_span` words.

    A pattern is a row of up to three runs of words, with a `GAP` between runs and `PADDING` at the
    end. The suffix array lists the places of its rarest run. At most `max_visits` of them are
    visited, in golden-ratio steps, so that the sample is spread evenly wherever the visits stop.
    The cost therefore does not grow with the corpus, but for the binary searches.

    Returns:
      Each occurrence as its pattern, then the start and stop of each run; the runs that a pattern
      lacks are empty, at its end. And for each pattern, whether it certainly occurs nowhere.
    """
    absent = np.zeros(len(patterns), np.bool_)
    begins, lengths = np.zeros(CHUNKS, np.int64), np.zeros(CHUNKS, np.int64)
    nearby = np.empty((max_span * max_span, 2 * CHUNKS), np.int64)
    limits = max_span, sample_size, max_visits
    for capacity in capacities(len(patterns) * sample_size):
        found = np.empty((capacity, 1 + 2 * CHUNKS), np.int64)
        size = _sample(tokens, suffixes, patterns, *limits, begins, lengths, nearby, found, absent)
        if size != FULL:
            break
    return found[:size], absent


@kernel
def _sample(
    tokens: np.ndarray,
    suffixes: np.ndarray,
    patterns: np.ndarray,
    max_span: int,
    sample_size: int,
    max_visits: int,
    begins: np.ndarray,
    lengths: np.ndarray,
    nearby: np.ndarray,
    found: np.ndarray,
    absent: np.ndarray,
) -> int:
    size = 0
    for index in range(len(patterns)):
        pattern, runs = patterns[index], 1
        for run in range(CHUNKS):
            lengths[run] = 0
        for position in range(len(pattern)):
            if pattern[position] >= 0:
                lengths[runs - 1] += 1
            elif pattern[position] == GAP:
                begins[runs] = position + 1
                runs += 1
        anchor, first, places = 0, 0, len(suffixes) + 1
        for run in range(runs):
            low, high = _places(tokens, suffixes, pattern, begins[run], lengths[run])
            if high - low < places:
                anchor, first, places = run, low, high - low
        step = max(int(places * _GOLDEN), 1)
        while math.gcd(step, places) > 1:
            step += 1
        full, place = size + sample_size, places // 2
        absent[index] = places <= max_visits
        for _ in range(min(places, max_visits)):
            start = _int64(suffixes[first + place])
            place = place + step if place + step < places else place + step - places
            # Most places fail this test, which has no unpredictable branch.
            is_possible = True
            for run in range(runs):
                if run != anchor:
                    low = start + 1 if run > anchor else max(start - max_span, 0)
                    high = start if run < anchor else min(start + max_span, len(tokens))
                    word, is_near = pattern[begins[run]], False
                    for position in range(low, high):
                        is_near |= tokens[np.uint64(position)] == word
                    is_possible &= is_near
            if not is_possible:
                continue
            count = _match(tokens, pattern, begins, lengths, anchor, start, max_span, nearby)
            for match in range(min(count, full - size)):
                if size == len(found):
                    return FULL
                absent[index], found[size, 0] = False, index
                for column in range(2 * CHUNKS):
                    found[size, 1 + column] = nearby[match, column]
                size += 1
            if size == full:
                break
    return size


@helper
def _match(
    tokens: np.ndarray,
    pattern: np.ndarray,
    begins: np.ndarray,
    lengths: np.ndarray,
    anchor: int,
    start: int,
    max_span: int,
    matches: np.ndarray,
) -> int:
    """Writes the occurrences that have run `anchor` at `start` to `matches`, and counts them."""
    # The bound matters only if a damaged file has its suffixes out of order.
    left, right = start, min(start + lengths[anchor], len(tokens) - 1)
    while anchor > 0 and tokens[left - 1] != BOUNDARY and start - left < max_span:
        left -= 1
    while lengths[1] and anchor < 2 and tokens[right] != BOUNDARY and right - start < max_span:
        right += 1
    count = 0
    for a in range(left, start + (anchor == 0)):
        if _compare(tokens, a, pattern, begins[0], lengths[0]):
            continue
        a_stop, limit = a + lengths[0], min(right, a + max_span)
        b_low, b_high = _starts(a_stop, limit, lengths[1], start, anchor == 1)
        for b in range(b_low, b_high):
            if _compare(tokens, b, pattern, begins[1], lengths[1]):
                continue
            c_low, c_high = _starts(b + lengths[1], limit, lengths[2], start, anchor == 2)
            for c in range(c_low, c_high):
                if not _compare(tokens, c, pattern, begins[2], lengths[2]):
                    matches[count, 0], matches[count, 1] = a, a_stop
                    matches[count, 2], matches[count, 3] = b, b + lengths[1]
                    matches[count, 4], matches[count, 5] = c, c + lengths[2]
                    count += 1
    return count


@helper
def _starts(previous: int, limit: int, length: int, start: int, is_anchor: bool) -> tuple[int, int]:
    """Where a run may start: after a gap that follows `previous`, and so as to end by `limit`."""
    low, high = previous + 1, limit - length + 1
    if not length:
        return previous, min(previous + 1, high)
    return (max(low, start), min(high, start + 1)) if is_anchor else (low, high)


@helper
def _compare(tokens: np.ndarray, start: int, pattern: np.ndarray, begin: int, length: int) -> int:
    """Negative, zero or positive as the text at `start` sorts before, with or after a run."""
    difference = 0
    for offset in range(length):
        difference = tokens[np.uint64(start + offset)] - pattern[np.uint64(begin + offset)]
        if difference:
            break
    return difference


@helper
def _places(
    tokens: np.ndarray, suffixes: np.ndarray, pattern: np.ndarray, begin: int, length: int
) -> tuple[int, int]:
    """The range of the suffixes that start with a run."""
    first = low = 0
    for least in range(2):
        first, high = low, len(suffixes)
        while low < high:
            middle = (low + high) >> 1
            if _compare(tokens, _int64(suffixes[middle]), pattern, begin, length) < least:
                low = middle + 1
            else:
                high = middle
    return first, low
