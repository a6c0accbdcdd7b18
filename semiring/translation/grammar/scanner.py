"""Reads many lines of a grammar file at once, if they are written as extractors write them.

A compiled loop numbers the distinct tokens, so that Python interprets each only once. Whatever is
unusual or wrong is left to `parse_rule`, which defines the format.
"""

import re

import msgspec
import numpy as np
import scipy.sparse

from semiring import limits
from semiring.files import InputError
from semiring.forests.targets import Names
from semiring.translation.compiling import kernel
from semiring.translation.grammar.rules import Grammar, nonterminals

NONTERMINAL = re.compile(r"\[(.+?)(?:,([0-9]{1,9}))?\]")
SLOT = re.compile(r"\[(?:(.+),)?([0-9]{1,9})\]")

# A line's fields, and the kinds of token. The bare value number n is of the kind _BARE + n.
_HEAD, _SOURCE, _TARGET, _FEATURES, _BARE = range(5)
_TAB, _NEWLINE, _RETURN, _SPACE, _COMMENT, _COMMA, _SEMICOLON, _EQUALS, _BAR = b"\t\n\r #,;=|"
_UNSTATED = -1


def bare_name(number: int, joshua_owner: str | None) -> str:
    return f"PhraseModel_{number}" if joshua_owner is None else f"tm_{joshua_owner}_{number}"


def scan(lines: bytes, joshua_owner: str | None) -> Grammar | None:
    """The rules of lines in UTF-8 that each end in a newline, or None if any line is unusual."""
    text, most = np.frombuffer(lines, np.uint8), len(lines) // 2 + 1
    entries, tokens = np.empty((most, 3), np.int32), np.empty((_BARE, most), np.int32)
    offsets, numbers = np.empty((most + 1, _BARE), np.int32), np.empty_like(text)
    table, offsets[:2] = np.zeros(1 << most.bit_length(), np.int32), 0
    room = table, entries, tokens, offsets, numbers
    count, distinct, size = _scan(text, joshua_owner is None, limits.LINE, *room)
    if count <= 0:
        return None
    offsets, entries = offsets[: count + 1].T, entries[:distinct]
    fields = [tokens[field, :end] for field, end in enumerate(offsets[:, -1])]
    try:
        values = msgspec.json.decode(b"[%b]" % bytes(numbers[:size][:-1]), type=list[float])
        return _grammar(lines, entries, fields, offsets, values, joshua_owner)
    except (msgspec.MsgspecError, UnicodeError, InputError):
        return None


def _grammar(
    lines: bytes,
    entries: np.ndarray,
    fields: list[np.ndarray],
    offsets: np.ndarray,
    numbers: list[float],
    joshua_owner: str | None,
) -> Grammar | None:
    heads, source, target, names = fields
    sizes = np.diff(offsets)
    is_short = sizes[_SOURCE : _TARGET + 1].max() <= limits.SIDE_LENGTH
    if not (is_short and (sizes[_HEAD] == 1).all() and len(numbers) == len(names)):
        return None
    (symbols, stated), vocabularies = _interpret(lines, entries, joshua_owner)
    values = np.fromiter(numbers, float, len(numbers))
    if joshua_owner is not None:
        values[entries[names, 0] >= _BARE] *= -1
    shape = len(heads), len(vocabularies[_FEATURES])
    features = scipy.sparse.csr_array((values, symbols[names], offsets[_FEATURES].copy()), shape)
    features.sum_duplicates()
    if features.nnz < len(names) or symbols[heads].min() < 0:
        return None
    features.eliminate_zeros()
    grammar = Grammar(
        *(vocabularies[_HEAD], vocabularies[_SOURCE], vocabularies[_TARGET], symbols[heads]),
        *(symbols[source], offsets[_SOURCE], symbols[target], offsets[_TARGET]),
        *(features, vocabularies[_FEATURES]),
    )
    # The grammar has checked that each target uses each nonterminal of its source once.
    tails, slots = source[grammar.source < 0], target[grammar.target < 0]
    ranks = nonterminals(grammar.source, grammar.source_offsets)[1]
    tail_labels = ~symbols[tails][np.arange(len(slots)) - ranks + ~symbols[slots]]
    in_order = (stated[tails] == _UNSTATED) | (stated[tails] == ranks + 1)
    alike = (stated[slots] == _UNSTATED) | (stated[slots] == tail_labels)
    return grammar if in_order.all() and alike.all() else None


def _interpret(
    lines: bytes, entries: np.ndarray, joshua_owner: str | None
) -> tuple[np.ndarray, list[Names]]:
    """Each token's symbol and what else it states, and each field's vocabulary.

    A source's nonterminal may state its index, and a target's its label.
    """
    vocabularies: list[dict[str, int]] = [{} for _ in range(_BARE)]
    labels, symbols, stated = vocabularies[_HEAD], [], []
    for kind, start, stop in entries.tolist():
        token, detail = lines[start:stop].decode(), _UNSTATED
        if kind >= _BARE:
            token, kind = bare_name(kind - _BARE, joshua_owner), _FEATURES
        if kind == _HEAD:
            match = NONTERMINAL.fullmatch(token)
            symbol = labels.setdefault(match[1], len(labels)) if match and not match[2] else -1
        elif kind == _SOURCE and (match := NONTERMINAL.fullmatch(token)):
            symbol, detail = ~labels.setdefault(match[1], len(labels)), int(match[2] or detail)
        elif kind == _TARGET and (match := SLOT.fullmatch(token)):
            symbol = -(int(match[2]) or limits.SIDE_LENGTH + 1)  # No source has a nonterminal 0.
            detail = labels.get(match[1], len(entries)) if match[1] else detail
        else:
            symbol = vocabularies[kind].setdefault(token, len(vocabularies[kind]))
        symbols.append(symbol)
        stated.append(detail)
    return np.array([symbols, stated], np.int32), list(map(Names, vocabularies))


@kernel
def _scan(
    text: np.ndarray,
    counts_named: bool,
    line_length: int,
    table: np.ndarray,
    entries: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    numbers: np.ndarray,
) -> tuple[int, int, int]:
    """Returns the numbers of rules (-1 to give up), of `entries` and of bytes in `numbers`.

    `entries` gets the kind, start and stop of each distinct token, or of a feature's name, and
    `table` hashes them. `tokens` gets each field's entries, `offsets` where each rule's start, and
    `numbers` the values' text with a comma after each.
    """
    rules = distinct = size = position = line = field = place = 0
    while position < len(text):
        start, equals, byte = position, -1, text[position]
        while byte > _SPACE and (byte != _SEMICOLON or field != _FEATURES):
            if byte == _EQUALS:
                equals = position
            position += 1
            byte = text[np.uint64(position)]  # Unsigned indices skip the test for wrapping around.
        stop, is_open = position, offsets[rules + 1, _HEAD] > offsets[rules, _HEAD]
        if stop == start or field > _FEATURES:
            pass
        elif stop - start == 3 and text[start] == text[start + 1] == text[start + 2] == _BAR:
            if not is_open:
                return -1, 0, 0
            field += 1
        elif text[start] == _COMMENT and not is_open:
            field = _FEATURES + 1
        else:
            kind = field
            if field == _FEATURES:
                if equals == start:
                    return -1, 0, 0
                for each in range(start if equals < 0 else equals + 1, stop):
                    numbers[np.uint64(size)] = text[np.uint64(each)]
                    size += 1
                numbers[size], size = _COMMA, size + 1
                kind, stop = (_BARE + place, start) if equals < 0 else (kind, equals)
                place += counts_named or equals < 0
            code = kind
            for each in range(start, stop):
                code = code * 33 + text[np.uint64(each)]
            slot = (code * 0x1E3779B97F4A7C15 >> 32) & (len(table) - 1)
            while table[slot]:
                entry = table[slot] - 1
                first, differences = entries[entry, 1], 0
                if entries[entry, 0] == kind and entries[entry, 2] - first == stop - start:
                    for each in range(stop - start):
                        differences |= text[np.uint64(first + each)] ^ text[np.uint64(start + each)]
                    if not differences:
                        break
                slot = (slot + 1) & (len(table) - 1)
            if not table[slot]:
                entries[distinct, 0], entries[distinct, 1], entries[distinct, 2] = kind, start, stop
                table[slot] = distinct = distinct + 1
            tokens[field, offsets[rules + 1, field]] = table[slot] - 1
            offsets[rules + 1, field] += 1
        position += 1
        if byte == _NEWLINE:
            is_open = offsets[rules + 1, _HEAD] > offsets[rules, _HEAD]
            if (is_open and field < _FEATURES) or position - line > line_length:
                return -1, 0, 0
            rules, line, field, place = rules + is_open, position, 0, 0
            for each in range(_BARE):
                offsets[rules + 1, each] = offsets[rules, each]
        elif byte < _SPACE and byte != _TAB and (byte != _RETURN or text[position] != _NEWLINE):
            return -1, 0, 0
    return rules, distinct, size
