"""Checks of the numbers that users pass as sizes and settings."""

import math
import operator

from semiring.files import InputError


def check_size(value: int, name: str, least: int = 1) -> int:
    """`value` as a Python integer, if it is a whole number of at least `least`."""
    try:
        size = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if size < least:
        raise InputError(f"{name} must be {least} or more, not {value}")
    return size


def check_positive(**values: float) -> None:
    """Refuses a setting that is not a finite number above 0."""
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0, not {value}")
