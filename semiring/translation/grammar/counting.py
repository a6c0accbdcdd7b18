"""Turns occurrences of source patterns into counted Hiero rules, by following the word links."""

import numpy as np

from semiring.translation.compiling import helper, kernel
from semiring.translation.grammar.suffix_array import CHUNKS, PADDING

LEADING, TRAILING = 1, 2  # A rule's form: has it a nonterminal before its pattern, and after it?
FORMS = 4
_UNLINKED = np.iinfo(np.int32).max, -1


def link_ranges(positions: np.ndarray, partners: np.ndarray, size: int) -> np.ndarray:
    """(size, 2): where each position's partners start and stop. Without any, it stops at -1."""
    ranges = np.tile(np.array(_UNLINKED, np.int32), (size, 1))
    np.minimum.at(ranges[:, 0], positions, partners.astype(np.int32))
    np.maximum.at(ranges[:, 1], positions, partners.astype(np.int32) + 1)
    return ranges


def count_rules(
    source_ranges: np.ndarray,
    target_ranges: np.ndarray,
    target: np.ndarray,
    occurrences: np.ndarray,
    room: np.ndarray,
    max_span: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rules of `sample_occurrences`' result, and how many occurrences give each.

    An occurrence gives at most one rule of each form: every phrase pair that holds it gives
    the same, so the smallest is taken. `room` says how many nonterminals each pattern may gain.
    A rule is a row: its pattern times `FORMS` plus its form, and then its target side, padded,
    where `~k` is the k-th nonterminal.
    """
    most = FORMS * len(occurrences)
    rules, counts = np.empty((most, 1 + max_span), np.int32), np.empty(most, np.int64)
    slots = np.zeros(2 * most + 1, np.int64)  # A hash table of rule numbers, counted from 1.
    holes = np.zeros((CHUNKS + 1, 2), np.int64)  # The target spans of the nonterminals.
    corpus = source_ranges, target_ranges, target
    size = _count(*corpus, occurrences, room, slots, holes, rules, counts)
    return rules[:size], counts[:size]


@kernel
def _count(
    source_ranges: np.ndarray,
    target_ranges: np.ndarray,
    target: np.ndarray,
    occurrences: np.ndarray,
    room: np.ndarray,
    slots: np.ndarray,
    holes: np.ndarray,
    rules: np.ndarray,
    counts: np.ndarray,
) -> int:
    size, max_span = 0, rules.shape[1] - 1
    for index in range(len(occurrences)):
        occurrence = occurrences[index]
        pattern, start, stop = occurrence[0], occurrence[1], occurrence[-1]
        is_linked, gaps, is_sound = False, 0, True
        for run in range(CHUNKS):
            run_start, run_stop = occurrence[1 + 2 * run], occurrence[2 + 2 * run]
            for position in range(run_start, run_stop):
                is_linked |= source_ranges[position, 1] >= 0
            if run and run_start < run_stop and is_sound:
                gaps += 1
                span = _partner(source_ranges, target_ranges, occurrence[2 * run], run_start)
                holes[gaps, 0], holes[gaps, 1] = span
                is_sound = span[1] >= 0
        if not (is_linked and is_sound):
            continue
        for form in range(FORMS):
            leading, trailing = form & LEADING, (form & TRAILING) >> 1
            if leading + trailing > room[pattern]:
                continue
            low, high = start - leading, stop + trailing
            if source_ranges[low, 1] < 0 or source_ranges[high - 1, 1] < 0:
                continue
            low, high, first, last = _closure(source_ranges, target_ranges, low, high, max_span)
            if last < 0 or (low < start) != leading or (high > stop) != trailing:
                continue
            if leading:
                holes[0, 0], holes[0, 1] = _partner(source_ranges, target_ranges, low, start)
            if trailing:
                span = _partner(source_ranges, target_ranges, stop, high)
                holes[gaps + 1, 0], holes[gaps + 1, 1] = span
            if (leading and holes[0, 1] < 0) or (trailing and holes[gaps + 1, 1] < 0):
                continue
            rules[size, 0] = code = pattern * FORMS + form
            for column in range(1, 1 + max_span):
                symbol = PADDING
                if first < last:
                    symbol, following = target[first], first + 1
                    for hole in range(1 - leading, 1 + gaps + trailing):
                        if holes[hole, 0] == first:
                            symbol, following = ~(hole - 1 + leading), holes[hole, 1]
                    code, first = (code * 1_000_003 + symbol) & 0xFFFFFFFFFF, following
                rules[size, column] = symbol
            slot = code * 48271 % len(slots)
            while slots[slot] and not _same(rules, slots[slot] - 1, size):
                slot = (slot + 1) % len(slots)
            if not slots[slot]:
                counts[size] = 0
                slots[slot] = size = size + 1
            counts[slots[slot] - 1] += 1
    return size


@helper
def _closure(
    source_ranges: np.ndarray, target_ranges: np.ndarray, low: int, high: int, limit: int
) -> tuple[int, int, int, int]:
    """The smallest source and target spans that hold `low:high` and that no link leaves.

    The last number is -1 if either is longer than `limit`.
    """
    while True:
        first, last = _projection(source_ranges, low, high)
        if max(high - low, last - first) > limit:
            return low, high, first, -1
        back_low, back_high = _projection(target_ranges, first, last)
        if low <= back_low and back_high <= high:
            return low, high, first, last
        low, high = min(low, back_low), max(high, back_high)


@helper
def _partner(
    source_ranges: np.ndarray, target_ranges: np.ndarray, low: int, high: int
) -> tuple[int, int]:
    """The target span that makes a tight phrase pair with `low:high`, or one that stops at -1."""
    if source_ranges[low, 1] < 0 or source_ranges[high - 1, 1] < 0:
        return 0, -1
    first, last = _projection(source_ranges, low, high)
    back_low, back_high = _projection(target_ranges, first, last)
    return first, last if low <= back_low and back_high <= high else -1


@helper
def _projection(ranges: np.ndarray, low: int, high: int) -> tuple[int, int]:
    first, last = _UNLINKED
    for position in range(low, high):
        first = min(first, ranges[np.uint64(position), 0])
        last = max(last, ranges[np.uint64(position), 1])
    return first, last


@helper
def _same(rows: np.ndarray, one: int, other: int) -> bool:
    differences = 0
    for column in range(rows.shape[1]):
        differences |= rows[one, column] ^ rows[other, column]
    return differences == 0
