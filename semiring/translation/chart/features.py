"""The decoder's own features and users' feature functions, gathered in one sparse matrix."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from semiring.files import InputError
from semiring.forests.forest import feature_matrix
from semiring.translation.grammar.rules import Rule
from semiring.translation.source import Source

GLUE, SOURCE_PATH, WORD_PENALTY = "Glue", "SourcePath", "WordPenalty"
PER_WORD = -math.log10(math.e)
# Weights that were tuned on sentences should not ignore a lattice's own scores.
IMPLICIT_WEIGHTS = {SOURCE_PATH: 1.0}


class Span(NamedTuple):
    """Where a rule applies: its label, the positions that it covers, and those of its tails."""

    label: str
    start: int
    end: int
    tails: tuple["Span", ...] = ()


RuleFeatures = Callable[[Rule], Mapping[str, float]]
SpanFeatures = Callable[[Source, Span], Mapping[str, float]]


class Columns:
    """Gathers features on one index, which grows as new names appear."""

    def __init__(self, names: Iterable[str]) -> None:
        self.ids = {name: column for column, name in enumerate(names)}
        self._entries: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        """One feature's values in these rows."""
        column, kept = self.ids.setdefault(name, len(self.ids)), values != 0
        self._entries.append((rows[kept], np.full(kept.sum(), column), values[kept]))

    def add_matrix(
        self, names: Sequence[str], rows: np.ndarray, matrix: scipy.sparse.csr_array
    ) -> None:
        """A row of `matrix` for each of these rows."""
        columns = np.array([self.ids.setdefault(name, len(self.ids)) for name in names], int)
        owners = np.repeat(rows, np.diff(matrix.indptr))
        self._entries.append((owners, columns[matrix.indices], matrix.data))

    def add_calls(
        self, function: Callable[..., Mapping[str, float]], rows: np.ndarray, calls: Iterable[tuple]
    ) -> None:
        """What a user's function returns for the arguments of each row."""
        results = [function(*arguments) for arguments in calls]
        name = getattr(function, "__name__", function)
        if not all(isinstance(result, Mapping) for result in results):
            raise InputError(f"the feature function {name} must return a dict, even an empty one")
        matrix, names = feature_matrix(results)
        if not np.isfinite(matrix.data).all():
            raise InputError(f"the feature function {name} returned a value that is not finite")
        if wrong := [n for n in names if not (isinstance(n, str) and re.fullmatch(r"[^ \t]+", n))]:
            raise InputError(f"the feature function {name} needs one word as a name: {wrong[0]!r}")
        self.add_matrix(names, rows, matrix)

    def matrix(self, num_rows: int) -> scipy.sparse.csr_array:
        """All that was added. Values for one row and one name are summed."""
        rows, columns, values = map(np.concatenate, zip(*self._entries, strict=True))
        places = rows.astype(np.int32), columns.astype(np.int32)
        return scipy.sparse.csr_array((values, places), (num_rows, len(self.ids)))
