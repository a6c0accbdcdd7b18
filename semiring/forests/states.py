"""The compiled loop that splits each node by what its neighbours need to know of its yield.

A node that always begins the sentence writes the start symbol itself and needs no left state, and
likewise at the end. So a lattice is split by history alone, and the root is never split.

N-grams are the rows of a trie, held in one flat list. Row 0 is the empty n-gram.
"""

import enum
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from semiring.core.hashing import Table, lookup, new_table, store
from semiring.core.topology import Topology

START, END, FIRST_WORD = 0, 1, 2  # Word i of the vocabulary has the code FIRST_WORD + i.
PREFIX, SUFFIX, WORD, LENGTH, _GROWS, _SLOT, WIDTH = range(7)  # The trie's columns.
_LEFTWARD, _RIGHTWARD, _BOTH_WAYS = 1, 2, 4  # The sides on which an n-gram is part of a longer one.


class Mode(enum.Enum):
    """The loop's three jobs, which differ only in what a state holds."""

    FULL = 0  # The yield's first and last words, so that every n-gram belongs to one edge.
    MATCHING = 1  # As much of those words as could still be part of an n-gram of a given text.
    EXACT = 2  # Where the yield first occurs in a given text. One that does not occur is dropped.


class Templates(NamedTuple):
    """The arrays of `Targets`, in a form that Numba takes."""

    ids: np.ndarray
    offsets: np.ndarray
    symbols: np.ndarray


class States(NamedTuple):
    """The new edges, in topological order of their heads. The root is the last node.

    Attributes:
      progress: the share of the old edges that were done when the budget ran out; else 1.
      regrets: how far each edge's best derivation scores below the best of all.
      offsets, ngrams, counts: the n-grams that each edge introduces, as sparse rows.
    """

    progress: float
    heads: np.ndarray
    tails: np.ndarray
    origin: np.ndarray
    regrets: np.ndarray
    offsets: np.ndarray
    ngrams: np.ndarray
    counts: np.ndarray
    trie: np.ndarray


@numba.njit(cache=True)
def split_states(
    host: Topology,
    templates: Templates,
    mode: Mode,
    order: int,
    text: np.ndarray,
    regrets: np.ndarray,
    beam: float,
    budget: int,
) -> tuple[Any, ...]:
    """The fields of `States`: a new edge for each old edge and choice of its tails' states.

    Scores do not depend on states, so a new edge's regret is known as it is made: the old edge's,
    plus what each tail loses by being in its state. Those above `beam` are never visited.
    In `text`, a negative code is a word that no edge writes.
    """
    arity = host.tails.shape[1]
    begins, ends = _anchors(host, templates, regrets)
    trie, children = _trie_of(text if mode == Mode.MATCHING else text[:0], order, mode == Mode.FULL)
    spans = np.zeros((len(host.order), 2), np.int64)  # Each old node's range of new nodes.
    lefts, rights, ranked, losses = [0][:0], [0][:0], [0][:0], [0.0][:0]
    heads, tails, origin, new_regrets = [0][:0], [0][:0], [0][:0], [0.0][:0]
    offsets, ngrams, counts = [0], [0][:0], [0][:0]
    longest = 0
    for template in templates.ids:
        longest = max(longest, templates.offsets[template + 1] - templates.offsets[template])
    symbols = np.empty(longest + 2, np.int64)
    ranks, slots = np.empty(arity, np.int64), np.empty(arity, np.int64)
    chosen, fragment = np.empty((arity, 3), np.int64), np.empty(order, np.int64)
    ids = new_table()  # The latest new node with each state.
    done, total, full = 0, 0, False

    for node in host.order:
        first, outside = len(lefts), np.inf
        for slot in range(host.offsets[node], host.offsets[node + 1]):
            outside = min(outside, regrets[host.incoming[slot]])
        for slot in range(host.offsets[node], host.offsets[node + 1]):
            edge = host.incoming[slot]
            if regrets[edge] > beam or regrets[edge] == np.inf:
                continue
            total += 1
            if full:
                continue
            size, used = _bounded_template(host, templates, edge, begins, ends, symbols, slots)
            ranks[:] = 0
            chosen[:] = -1
            while not full:
                # An odometer over the tails' states, best first. `turn` is the wheel to advance.
                regret, turn, ready = regrets[edge], used - 1, True
                for wheel in range(used):
                    tail = host.tails[edge, slots[wheel]]
                    ready = spans[tail, 0] + ranks[wheel] < spans[tail, 1]
                    if ready:
                        state = ranked[spans[tail, 0] + ranks[wheel]]
                        regret += losses[state]
                        chosen[slots[wheel], 0] = state
                        chosen[slots[wheel], 1] = lefts[state]
                        chosen[slots[wheel], 2] = rights[state]
                    if not ready or regret > beam:
                        turn, ready = wheel - 1, False
                        break
                if ready:
                    if mode == Mode.EXACT:
                        left, right = _locate(text, symbols[:size], chosen)
                        turn = turn if left >= 0 else right - 1
                    else:
                        left, right = _scan(
                            trie, children, order, mode == Mode.FULL, symbols[:size], chosen,
                            fragment, ngrams, counts,
                        )  # fmt: skip
                        left = 0 if begins[node] else left & ~1 if ends[node] else left
                        right = 0 if ends[node] else right
                    if left >= 0:
                        head = lookup(ids, left << 31 | right)
                        if head < first:
                            head = len(lefts)
                            store(ids, left << 31 | right, head)
                            lefts.append(left)
                            rights.append(right)
                            losses.append(np.inf)
                        losses[head] = min(losses[head], regret - outside)
                        heads.append(head)
                        for position in range(arity):
                            tails.append(chosen[position, 0])
                        origin.append(np.int64(edge))  # type: ignore[arg-type]
                        new_regrets.append(regret)
                        offsets.append(len(ngrams))
                        full = len(heads) > budget
                if turn < 0:
                    break
                ranks[turn] += 1
                ranks[turn + 1 :] = 0
            done += 1
        spans[node, 0], spans[node, 1] = first, len(lefts)
        for rank in np.argsort(np.array(losses[first:])):
            ranked.append(first + rank)

    progress = (done - 0.5) / total if full else 1.0
    # To return a named tuple, Numba runs Python code, and it crashes if Ctrl-C lands there.
    return (
        progress, _packed(heads), _packed(tails).reshape(-1, arity), _packed(origin),
        np.array(new_regrets), _packed(offsets), _packed(ngrams), _packed(counts),
        _packed(trie).reshape(-1, WIDTH),
    )  # fmt: skip


@register_jitable
def _packed(values: list[int]) -> np.ndarray:
    array = np.empty(len(values), np.int32)
    for index, value in enumerate(values):
        array[index] = value
    return array


@register_jitable
def _anchors(
    host: Topology, templates: Templates, regrets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each node begins the sentence wherever it is used, and whether it ends it."""
    begins, ends = np.ones(len(host.order), np.bool_), np.ones(len(host.order), np.bool_)
    for node in host.order[::-1]:
        for edge in host.incoming[host.offsets[node] : host.offsets[node + 1]]:
            template = templates.ids[edge]
            low, high = templates.offsets[template], templates.offsets[template + 1]
            for index in range(low, high):
                if templates.symbols[index] < 0 and regrets[edge] < np.inf:
                    tail = host.tails[edge, ~templates.symbols[index]]
                    begins[tail] &= begins[node] and index == low
                    ends[tail] &= ends[node] and index == high - 1
    return begins, ends


@register_jitable
def _bounded_template(
    host: Topology,
    templates: Templates,
    edge: int,
    begins: np.ndarray,
    ends: np.ndarray,
    symbols: np.ndarray,
    slots: np.ndarray,
) -> tuple[int, int]:
    """Fills in an edge's symbols with the boundaries that it writes, and its tails' positions."""
    template, head = templates.ids[edge], host.heads[edge]
    own = templates.symbols[templates.offsets[template] : templates.offsets[template + 1]]
    size = used = 0
    if begins[head] and not (len(own) and own[0] < 0 and begins[host.tails[edge, ~own[0]]]):
        symbols[0], size = START, 1
    for symbol in own:
        symbols[size] = symbol + FIRST_WORD if symbol >= 0 else symbol
        size += 1
        if symbol < 0:
            slots[used] = ~symbol
            used += 1
    if ends[head] and not (len(own) and own[-1] < 0 and ends[host.tails[edge, ~own[-1]]]):
        symbols[size] = END
        size += 1
    return size, used


@register_jitable
def _trie_of(text: np.ndarray, order: int, is_open: bool) -> tuple[list[int], Table]:
    """The n-grams of `text`. An open trie will take any other n-gram too."""
    trie, children = [0, 0, -1, 0, _room(0, order), -1], new_table()
    context = 0
    for word in text:
        context = _extend(trie, children, context, word, order, True) if word >= 0 else 0
        if trie[context * WIDTH + LENGTH] == order:
            context = trie[context * WIDTH + SUFFIX]
    if not is_open:
        for row in range(0, len(trie), WIDTH):
            trie[row + _GROWS] = 0
        for row in range(WIDTH, len(trie), WIDTH):
            prefix = trie[row + PREFIX] * WIDTH
            trie[prefix + _GROWS] |= _RIGHTWARD
            trie[trie[row + SUFFIX] * WIDTH + _GROWS] |= _LEFTWARD
            if prefix:
                trie[trie[prefix + SUFFIX] * WIDTH + _GROWS] |= _BOTH_WAYS
    return trie, children


@register_jitable
def _room(length: int, order: int) -> int:
    return (length < order) * (_LEFTWARD | _RIGHTWARD) + (length + 1 < order) * _BOTH_WAYS


@register_jitable
def _extend(
    trie: list[int], children: Table, context: int, word: int, order: int, is_open: bool
) -> int:
    """The longest suffix of `context` + `word` in the trie. An open trie first adds them all."""
    longest = previous = 0
    while True:
        key, unused = context << 31 | word, len(trie) // WIDTH
        ngram = max(lookup(children, key), 0)
        if is_open and not ngram:
            ngram = unused
            store(children, key, ngram)
            length = trie[context * WIDTH + LENGTH] + 1
            for value in [context, 0, word, length, _room(length, order), -1]:
                trie.append(value)
        if previous:
            trie[previous * WIDTH + SUFFIX] = ngram
        longest, previous = longest if longest else ngram, ngram
        if 0 < ngram < unused or not context:
            break
        context = trie[context * WIDTH + SUFFIX]
    return longest


@register_jitable
def _scan(
    trie: list[int],
    children: Table,
    order: int,
    is_open: bool,
    symbols: np.ndarray,
    chosen: np.ndarray,
    fragment: np.ndarray,
    ngrams: list[int],
    counts: list[int],
) -> tuple[int, int]:
    """Appends the n-grams that an edge introduces, and returns its state.

    The state is the longest prefix of the yield that can grow leftward, and the longest suffix that
    can grow rightward. The prefix is doubled, plus 1 if an n-gram can span the whole yield.
    """
    first, left, context, whole = len(ngrams), 0, 0, True
    for symbol in symbols:
        size, spanned = 1, True
        if symbol >= 0:
            fragment[0] = symbol
        else:
            prefix, spanned = chosen[~symbol, 1] >> 1, chosen[~symbol, 1] & 1 == 1
            if not context and not (whole and left):  # No n-gram reaches into this tail.
                left, context = prefix if whole else left, chosen[~symbol, 2]
                whole &= spanned
                continue
            size = trie[prefix * WIDTH + LENGTH]
            for index in range(size - 1, -1, -1):
                fragment[index], prefix = trie[prefix * WIDTH + WORD], trie[prefix * WIDTH + PREFIX]
        for index in range(size):
            context = ngram = _extend(trie, children, context, fragment[index], order, is_open)
            row = ngram * WIDTH
            whole &= trie[row + LENGTH] > trie[left * WIDTH + LENGTH]
            whole &= trie[row + _GROWS] & _LEFTWARD > 0
            left = ngram if whole else left
            # The tail has already introduced the n-grams that lie inside it.
            while trie[row + LENGTH] > (index + 1 if symbol < 0 else 0):
                if trie[row + _SLOT] < first:
                    trie[row + _SLOT] = len(ngrams)
                    ngrams.append(row // WIDTH)
                    counts.append(0)
                counts[trie[row + _SLOT]] += 1
                row = trie[row + SUFFIX] * WIDTH
            while context and not trie[context * WIDTH + _GROWS] & _RIGHTWARD:
                context = trie[context * WIDTH + SUFFIX]
        if not spanned:
            context, whole = chosen[~symbol, 2], False
    return 2 * left + (whole and trie[left * WIDTH + _GROWS] & _BOTH_WAYS > 0), context


@register_jitable
def _locate(text: np.ndarray, symbols: np.ndarray, chosen: np.ndarray) -> tuple[int, int]:
    """Where an edge's yield first starts in `text`, and its length; or -1 and the tails tried."""
    start = length = tried = 0
    for symbol in symbols:
        source, size = (0, 1) if symbol >= 0 else (chosen[~symbol, 1], chosen[~symbol, 2])
        tried += symbol < 0
        for place in range(start, len(text) - length - size + 1):
            found = (
                text[place + length] == symbol
                if symbol >= 0
                else _same(text, place + length, source, size)
            )
            if found and _same(text, place, start, length):
                start, length = place, length + size
                break
        else:
            return -1, tried
    return start, length


@register_jitable
def _same(text: np.ndarray, one: int, other: int, size: int) -> bool:
    index = size if one == other else 0
    while index < size and text[one + index] == text[other + index]:
        index += 1
    return index == size
