"""Where cdec's conventions and Joshua's differ."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Dialect(NamedTuple):
    """The names of the decoder's own features, and how grammars spell some characters."""

    language_model: str
    unknown_word: str
    pass_through: str
    pass_through_value: float
    escapes: tuple[tuple[str, str], ...] = ()

    def escape(self, word: str) -> str:
        for character, spelling in self.escapes:
            word = word.replace(character, spelling)
        return word

    def unescape(self, word: str) -> str:
        for character, spelling in self.escapes:
            word = word.replace(spelling, character)
        return word


DIALECTS = {
    "cdec": Dialect("LanguageModel", "LanguageModel_OOV", "PassThrough", 1.0),
    "joshua": Dialect(
        "lm_0", "lm_0_oov", "OOVPenalty", -100.0, (("[", "-lsb-"), ("]", "-rsb-"), ("|", "-pipe-"))
    ),
}


def joshua_owners(names: Iterable[str]) -> list[str]:
    """The grammars that weights such as `tm_pt_0` speak of, in order.

    >>> joshua_owners(["lm_0", "tm_pt_0", "tm_pt_1", "tm_glue_0"])
    ['pt', 'glue']
    """
    matches = (re.fullmatch(r"tm_(.+)_[0-9]+", name) for name in names)
    return list(dict.fromkeys(match[1] for match in matches if match))
