"""The decoder's modes and settings, which load without Numba or JAX."""

import dataclasses
import enum
from typing import NoReturn

from semiring.files import InputError


class Mode(enum.StrEnum):
    """A choice that a string can make too."""

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InputError(f"unknown {cls.__name__} {value!r}; choose from {', '.join(cls)}")


class InputFormat(Mode):
    AUTO = enum.auto()
    TEXT = enum.auto()
    PLF = enum.auto()
    MOSES_PLF = enum.auto()  # Its scores are probabilities.


class SearchMethod(Mode):
    CUBE_PRUNING = enum.auto()
    CUBE_GROWING = enum.auto()
    BEAM = enum.auto()


@dataclasses.dataclass(frozen=True)
class Search:
    """How the decoder prunes as it integrates the language model.

    `Search(method, pop_limit=None)` prunes nothing, and is exact.

    Attributes:
      method: `cube_pruning`, `cube_growing` or `beam`.
      pop_limit: the most edges to keep for each label over each span, and the most rules to try
        for one source side.
      beam_width: drop what scores this far below the best for its label and span. By default it is
        infinite; but for `beam` under a pop limit, 4 times the language model's weight, since
        tuning can change the scale of the scores.
    """

    method: str = SearchMethod.CUBE_PRUNING
    pop_limit: int | None = 200
    beam_width: float | None = None

    def __post_init__(self) -> None:
        vars(self)["method"] = SearchMethod(self.method)
        if self.pop_limit is not None and self.pop_limit < 1:
            raise InputError("pop_limit must be 1 or more, or None for no limit")
        if self.beam_width is not None and not self.beam_width >= 0:
            raise InputError(f"beam_width must be 0 or more, not {self.beam_width}")
