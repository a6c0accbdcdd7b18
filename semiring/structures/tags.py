"""Which sequences of chunk tags are well formed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semiring.files import InputError

_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


class TagConstraints(NamedTuple):
    """Scores of 0 or -inf, to add to the scores of the same names of a `LinearChain`."""

    transitions: np.ndarray
    start: np.ndarray
    end: np.ndarray


def tag_constraints(tags: Sequence[str]) -> TagConstraints:
    """Forbids the ill-formed sequences of BIO tags, such as I-PER after O or after B-LOC.

    If some tag marks a chunk's end or a chunk of one word, as in BIOES, BILOU and BMES, then every
    chunk must be closed. `tags` names the states in order.

    >>> print(tag_constraints(["O", "B-PER", "I-PER"]).transitions[:, 2])
    [-inf   0.   0.]
    """
    roles, kinds = np.array([_parsed(tag) for tag in tags]).reshape(-1, 2).T
    is_open, continues = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])
    may_stop = ~is_open | ~np.isin(roles, ["E", "S"]).any()
    goes_on = is_open[:, None] & (kinds[:, None] == kinds)
    allowed = np.where(continues, goes_on, may_stop[:, None]), ~continues, may_stop
    return TagConstraints(*(np.where(each, 0, -np.inf).astype(np.float32) for each in allowed))


def _parsed(tag: str) -> tuple[str, str]:
    prefix, _, kind = str(tag).partition("-")
    if tag != "O" and prefix not in _ROLES:
        raise InputError(f"the tag {tag!r} is neither O nor a prefix such as B or I, as in B-PER")
    return _ROLES.get(prefix, "O"), kind
