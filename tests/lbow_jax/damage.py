"""Seeded ways to damage bytes and JSON."""

import copy
import functools
import operator
import random

_PIECES = [*(bytes([c]) for c in b'",;\t\n\r[]{}\\ 0-=|\0\xff'), b'""', b"\xef\xbb\xbf", b"sep="]
_PIECES += [b"label", b"source", b"\\ud800", b"\\u0000", b"null", b"9" * 5000, b"[" * 2000]
WRONG_VALUES = [None, True, -1, 10**9, 10**400, 0.5, float("nan"), "x", [], [[]], {}, {"x": 1}]


def damaged_bytes(data, count, seed=0):
    """Copies with a few pieces inserted, replaced, removed or repeated."""
    rng = random.Random(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(changed) + 1)
            span = slice(start, start + rng.choice([0, 1, 1, 5, 40]))
            changed[span] = rng.choice([b"", changed[span] * 2, rng.randbytes(1), *_PIECES])
        yield bytes(changed)


def damaged_json(value, each, seed=0):
    """Copies in which one member is absent, or has one of `each` wrong values."""
    rng, paths = random.Random(seed), [()]
    for path in paths:  # Grows as it is read.
        node = functools.reduce(operator.getitem, path, value)
        if isinstance(node, dict | list):
            paths += [
                (*path, key) for key in (node if isinstance(node, dict) else [0][: len(node)])
            ]
    yield from WRONG_VALUES
    for *path, key in paths[1:]:
        for wrong in [..., *rng.sample(WRONG_VALUES, each)]:
            changed = copy.deepcopy(value)
            parent = functools.reduce(operator.getitem, path, changed)
            if wrong is ...:
                del parent[key]
            else:
                parent[key] = wrong
            yield changed
