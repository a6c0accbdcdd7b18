"""Language model scores of partial translations, whose context to the left is still unknown.

A string is summed up by its *boundary*, four numbers:

- `left`: the model's row for its first words, as many as earlier words could still rescore;
- `closed`: 1 if a word follows those, so that `right` does not depend on what comes before;
- `right`: the model's state after the string;
- `estimate`: what the words of `left` have scored for now, with no context.

These are the minimal states of Heafield et al. (2011), "Left language model state for syntactic
machine translation". Strings with equal boundaries score alike in every context.
"""

from typing import Any

import numpy as np

from semiring.translation.compiling import helper, kernel, record
from semiring.translation.lm.automaton import (
    EMPTY,
    START,
    advance,
    backoff_beyond,
    lookup,
    state_after,
)

BOUNDARY = record("left closed right", "estimate")


@helper
def combine(
    table: np.ndarray,
    symbols: np.ndarray,
    low: int,
    high: int,
    tails: np.ndarray,
    items: np.ndarray,
    words: np.ndarray,
    result: Any,
) -> float:
    """The log10 score that the target `symbols[low:high]` adds to its tails'.

    Its boundary goes in the record `result`. `tails` indexes `items`, which have the fields of a
    `BOUNDARY` too, and `words` is scratch space for one n-gram.
    """
    gain, left, closed, state, estimate = 0.0, EMPTY, 0, EMPTY, 0.0
    for place in range(low, high):
        symbol = symbols[place]
        if symbol == START:
            closed, state = 1, state_after(table, 1 + START)
            continue
        if symbol >= 0:
            words[0], count, is_closed, right = symbol, 1, 0, EMPTY
        else:
            tail = items[tails[~symbol]]
            row, is_closed, right, provisional = tail.left, tail.closed, tail.right, tail.estimate
            if left == EMPTY and not closed:  # Nothing comes before the tail.
                left, closed, state, estimate = row, is_closed, right, provisional
                continue
            gain -= provisional
            count = table[row].length
            for position in range(count - 1, -1, -1):
                words[position], row = table[row].word, table[row].context
        for position in range(count):
            score, row = lookup(table, state, words[position])
            gain, state = gain + score, state_after(table, row)
            if not closed and table[row].context == left and table[row].extends_left:
                left, estimate = row, estimate + score
            else:
                closed = 1
        if is_closed:
            gain += backoff_beyond(table, state, count)
            closed, state = 1, right
    result.left, result.closed, result.right, result.estimate = left, closed, state, estimate
    return gain


def estimates(table: np.ndarray, symbols: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The log10 score of each target's own words, with no context across a nonterminal."""
    scores = np.zeros(len(offsets) - 1)
    _estimate(table, symbols, offsets, scores)
    return scores


@kernel
def _estimate(
    table: np.ndarray, symbols: np.ndarray, offsets: np.ndarray, scores: np.ndarray
) -> None:
    for rule in range(len(scores)):
        state = EMPTY
        for place in range(offsets[rule], offsets[rule + 1]):
            if symbols[place] < 0:
                state = EMPTY
            else:
                score, state = advance(table, state, symbols[place])
                scores[rule] += 0.0 if symbols[place] == START else score
