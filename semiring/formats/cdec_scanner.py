"""A compiled scanner that takes the numbers of cdec's JSON straight into arrays.

Python's `json` makes an object for every number and edge, which costs several times as much as
all the rest of reading. Strings are still left to it: the scanner only says where they lie.
"""

import numba
import numpy as np
from numba.extending import register_jitable

from semiring import limits

KEYS = ("tail", "feats", "rule", "in_edges", "cat", "rules", "features", "edges", "node")
TAIL, FEATS, RULE, IN_EDGES, CAT, RULES, FEATURES, EDGES, NODE, OTHER = range(10)
PROBLEMS = ("", "the forest is cut short", "this is not JSON", "this value has the wrong type")
_FINE, _CUT_SHORT, _NOT_JSON, _WRONG_TYPE = range(4)

_KEY_BYTES = np.array([list(key.encode().ljust(9, b'"')) for key in KEYS], np.uint8)
_LITERALS = np.array([list(word.ljust(9, b'"')) for word in (b"true", b"false", b"null")], np.uint8)
_POWERS = np.array([float(10**power) for power in range(23)])
_OBJECT, _ARRAY, _QUOTE, _COMMA, _COLON, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO = b'{[",:\\-+.0'
_EXPONENT, _SPACE = b"e "
_VALUE, _KEY, _AFTER_KEY, _AFTER_VALUE = range(4)


@numba.njit(cache=True)
def scan(
    text: np.ndarray, position: int, values: np.ndarray, owners: np.ndarray
) -> tuple[int, int, np.ndarray, list[tuple[int, int, int, int]]]:
    """Scans the object that starts at `position`.

    The numbers under the keys `TAIL` to `IN_EDGES` go to those rows of `values`, with their edges
    or nodes in `owners`. Returns an index into `PROBLEMS`; where the scan stopped; how many of
    each key's numbers, and how many edges and nodes, there are; and the spans left to decode, as
    (key, index, start, end). A number is left where it has too many digits to convert exactly.
    """
    counts = np.zeros(OTHER + 1, np.int64)
    spans = [(0, 0, 0, 0)][:0]
    containers = np.zeros(limits.NESTING + 1, np.uint8)
    depth, state, may_close = 0, _VALUE, False
    section = field = OTHER
    section_start = 0
    while position < len(text):
        start, byte = position, text[position]
        position += 1
        if byte <= _SPACE:
            continue
        # Edges are objects within an array, while a node is an object by itself.
        record_depth = 3 if section == EDGES else 2
        if may_close and byte == containers[depth] + 2:
            depth, state = depth - 1, _AFTER_VALUE
            if depth == 0:
                return _FINE, position, counts, spans
            if depth == 1 and RULES <= section <= FEATURES:
                spans.append((section, 0, section_start, position))
            continue
        if state in (_AFTER_KEY, _AFTER_VALUE):
            if byte != (_COLON if state == _AFTER_KEY else _COMMA):
                return _NOT_JSON, start, counts, spans
            in_object = state == _AFTER_VALUE and containers[depth] == _OBJECT
            state, may_close = _KEY if in_object else _VALUE, False
            continue

        if byte == _QUOTE:
            while position < len(text) and text[position] != _QUOTE:
                position += 2 if text[position] == _BACKSLASH else 1
            position += 1
            if position > len(text):
                break
        if state == _KEY:
            if byte != _QUOTE:
                return _NOT_JSON, start, counts, spans
            key = _find(text, start + 1, position - 1, _KEY_BYTES)
            if depth == 1:
                section, field = key if key >= RULES else OTHER, OTHER
            elif depth == record_depth:
                of_edge = section == EDGES and TAIL <= key <= RULE
                field = key if of_edge or (section == NODE and IN_EDGES <= key <= CAT) else OTHER
            state, may_close = _AFTER_KEY, False
            continue

        wanted = -1  # Anything; or a first byte, with _ZERO for any number.
        if depth == 0 or (EDGES <= section <= NODE and depth == record_depth - 1):
            wanted = _OBJECT
            counts[section] += 1
            field = OTHER
        elif depth == 1 and section != OTHER:
            wanted, section_start = _ARRAY, start
        elif field != OTHER:
            listed = depth == record_depth and field != RULE
            wanted = _QUOTE if field == CAT else _ARRAY if listed else _ZERO
        numeric = byte == _MINUS or _ZERO <= byte <= _ZERO + 9
        nested = depth > 1 and RULES <= section <= FEATURES and byte in (_OBJECT, _ARRAY)
        if nested or (wanted >= 0 and wanted != (_ZERO if numeric else byte)):
            return _WRONG_TYPE, start, counts, spans

        state, may_close = _AFTER_VALUE, True
        if numeric:
            position, value = _number(text, start)
            if position < 0:
                return _NOT_JSON, start, counts, spans
            if wanted == _ZERO:
                values[field, counts[field]] = value
                owners[field, counts[field]] = counts[section] - 1
                if np.isnan(value):
                    spans.append((field, counts[field], start, position))
                counts[field] += 1
        elif byte in (_OBJECT, _ARRAY) and depth < limits.NESTING:
            depth, state = depth + 1, _KEY if byte == _OBJECT else _VALUE
            containers[depth] = byte
        elif wanted == _QUOTE:
            spans.append((CAT, counts[NODE] - 1, start, position))
        elif byte != _QUOTE:
            while position < len(text) and ord("a") <= text[position] <= ord("z"):
                position += 1
            if _find(text, start, position, _LITERALS) < 0:
                return _NOT_JSON, start, counts, spans
    return _CUT_SHORT, len(text), counts, spans


@register_jitable(forceinline=True)
def _find(text: np.ndarray, start: int, end: int, words: np.ndarray) -> int:
    """Which of `words`, each padded with quotation marks, is `text[start:end]`; or -1."""
    for index in range(len(words)):
        if end - start < words.shape[1] and words[index, end - start] == _QUOTE:
            size = 0
            while start + size < end and text[start + size] == words[index, size]:
                size += 1
            if start + size == end:
                return index
    return -1


@register_jitable
def _number(text: np.ndarray, position: int) -> tuple[int, float]:
    """Where the number ends, or -1 if it is malformed; and its value, or NaN if that is inexact.

    Fifteen digits and a power of ten up to 22 are both exact in float64, so that one
    multiplication or division rounds correctly.
    """
    sign = -1.0 if text[position] == _MINUS else 1.0
    position += sign < 0
    mantissa, digits, point = 0.0, 0, -1
    while position < len(text):
        if _ZERO <= text[position] <= _ZERO + 9:
            mantissa, digits = 10 * mantissa + (text[position] - _ZERO), digits + 1
        elif text[position] == _POINT and point < 0:
            point = digits
        else:
            break
        position += 1
    power = 0
    if position + 1 < len(text) and text[position] | _SPACE == _EXPONENT:
        negative = text[position + 1] == _MINUS
        position = first = position + 1 + (negative or text[position + 1] == _PLUS)
        while position < len(text) and _ZERO <= text[position] <= _ZERO + 9:
            power, position = min(10 * power + (text[position] - _ZERO), 10**9), position + 1
        power, digits = -power if negative else power, digits if position > first else 0
    if not digits:
        return -1, 0.0
    power -= digits - point if point >= 0 else 0
    if mantissa >= 1e15 or abs(power) >= len(_POWERS):
        return position, np.nan
    return position, sign * (mantissa * _POWERS[power] if power > 0 else mantissa / _POWERS[-power])
