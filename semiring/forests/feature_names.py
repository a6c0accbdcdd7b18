"""Finds the mistyped names of features, and lists the right ones."""

import difflib
from collections.abc import Collection, Mapping, Sequence

from semiring.files import InputError, PathLike

_MAX_LISTED = 12


def check_weights(
    weights: Mapping[str, float], feature_names: Collection[str], *, source: PathLike = "weights"
) -> None:
    """Refuses a weight other than 0 for a feature that no forest has, which is usually a typo.

    >>> check_weights({"LangaugeModel": 1.0}, ["LanguageModel", "Glue"])
    Traceback (most recent call last):
    semiring.files.InputError: weights: no forest has the feature 'LangaugeModel' (did you mean \
'LanguageModel'?). The forests have LanguageModel, Glue
    """
    known = set(feature_names)
    unknown = [name for name, value in weights.items() if name not in known and value != 0]
    if unknown:
        names = list(feature_names)
        close = difflib.get_close_matches(unknown[0], names[:10_000], 1)
        advice = f" (did you mean {close[0]!r}?)" if close else ""
        more = f", nor {abridged(unknown[1:])}" if unknown[1:] else ""
        raise InputError(
            f"{source}: no forest has the feature {unknown[0]!r}{advice}{more}. "
            f"The forests have {abridged(names) or 'no features'}"
        )


def abridged(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    rest = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
