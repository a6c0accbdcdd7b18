"""Where cdec's conventions and Joshua's differ."""

import re
from collections.abc import Iterable
from typing import Any, Self

from semiring.translation.settings import Mode

_JOSHUA_ESCAPES = {"[": "-lsb-", "]": "-rsb-", "|": "-pipe-"}


class Dialect(Mode):
    """The names of the decoder's own features, and how grammars spell some characters."""

    language_model: str
    unknown_word: str
    pass_through: dict[str, float]
    escapes: dict[str, str]

    CDEC = "cdec", "LanguageModel", "LanguageModel_OOV", {"PassThrough": 1.0}, dict[str, str]()
    JOSHUA = "joshua", "lm_0", "lm_0_oov", {"OOVPenalty": -100.0}, _JOSHUA_ESCAPES

    def __new__(cls, name: str, *conventions: Any) -> Self:
        self = str.__new__(cls, name)
        self._value_ = name
        self.language_model, self.unknown_word, self.pass_through, self.escapes = conventions
        return self

    def escape(self, word: str) -> str:
        for character, spelling in self.escapes.items():
            word = word.replace(character, spelling)
        return word

    def unescape(self, word: str) -> str:
        for character, spelling in self.escapes.items():
            word = word.replace(spelling, character)
        return word


def joshua_owners(names: Iterable[str]) -> list[str]:
    """The grammars that weights such as `tm_pt_0` speak of, in order.

    >>> joshua_owners(["lm_0", "tm_pt_0", "tm_pt_1", "tm_glue_0"])
    ['pt', 'glue']
    """
    matches = (re.fullmatch(r"tm_(.+)_[0-9]+", name) for name in names)
    return list(dict.fromkeys(match[1] for match in matches if match))
