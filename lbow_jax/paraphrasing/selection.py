"""A user's own say in which of the paraphrases that pass the checks are returned."""

import functools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lbow_jax.paraphrasing.lines import Version
from lbow_jax.paraphrasing.meaning import DEFAULT_MODEL, Meaning
from semiring.files import InputError

Keep = Callable[[str, str], bool]
Rerank = Callable[[str, list[str]], Sequence[float]]

_SPARE = 4  # Further candidates to choose from.


@dataclass(frozen=True)
class Selection:
    """Filters and reorders a text's paraphrases, of which a few more than are wanted are found.

    Attributes:
        keep: From a source and a paraphrase, whether to keep it.
        rerank: From a source and its paraphrases, a number for each. The highest come first.
        min_similarity: The least cosine of the sentence embeddings of a source and its paraphrase.
        meaning_model: The hub id or the folder of the model that gives those embeddings.
    """

    keep: Keep | None = None
    rerank: Rerank | None = None
    min_similarity: float | None = None
    meaning_model: str = DEFAULT_MODEL

    def __post_init__(self) -> None:
        least = self.min_similarity
        if least is not None and not (isinstance(least, numbers.Real) and -1 <= least <= 1):
            raise InputError(f"min_similarity is a cosine, such as 0.8, and cannot be {least!r}")
        if least is not None:
            _meaning(self.meaning_model)  # A missing model is found before any search.

    def pool(self, n: int) -> int:
        """How many paraphrases to find in order to return `n`."""
        return n + _SPARE if self.keep or self.rerank or self.min_similarity is not None else n

    def choose(
        self, sources: Sequence[str], found: list[list[Version]], n: int
    ) -> list[list[Version]]:
        """Each source's best `n`."""
        if self.min_similarity is not None:
            repeated = [source for source, own in zip(sources, found, strict=True) for _ in own]
            texts = [version.text for own in found for version in own]
            close = iter(
                _meaning(self.meaning_model).similarity(repeated, texts) >= self.min_similarity
            )
            found = [[version for version in own if next(close)] for own in found]
        return [self._own(source, own)[:n] for source, own in zip(sources, found, strict=True)]

    def _own(self, source: str, versions: list[Version]) -> list[Version]:
        kept = [own for own in versions if not self.keep or self.keep(source, own.text)]
        if not (self.rerank and kept):
            return kept
        values = list(self.rerank(source, [version.text for version in kept]))
        if len(values) != len(kept):
            raise InputError(f"rerank gave {len(values)} numbers for {len(kept)} paraphrases")
        return [kept[i] for i in sorted(range(len(kept)), key=lambda i: -values[i])]


_meaning = functools.lru_cache(maxsize=1)(Meaning)
