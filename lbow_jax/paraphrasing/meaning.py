"""How alike two texts are in meaning, by the cosine of their sentence embeddings."""

import os
from collections.abc import Sequence

import numpy as np

from semiring.files import InputError, PathLike

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_PAIRS_AT_ONCE = 8192  # Bounds the memory that embeddings take.


class Meaning:
    """A sentence-transformers model, from a hub id or a folder. It needs the extra `meaning`.

    It runs on the CPU unless `device` names another, since JAX takes most of a GPU's memory.
    """

    def __init__(self, model: PathLike = DEFAULT_MODEL, *, device: str = "cpu") -> None:
        self.model = os.path.expanduser(model)
        if not self.model:
            raise InputError("the model of meaning must be a hub id or a folder, not empty")
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise InputError(
                f"measuring meaning needs an extra: pip install 'lbow-jax[meaning]' ({error})"
            ) from None
        try:
            self._encoder = SentenceTransformer(self.model, device=device)
        except Exception as error:  # The hub, the weights and the tokeniser each have their own.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot load {self.model} as a sentence embedding model, from a folder or from "
                f"the hub: {cause}"
            ) from error

    def similarity(self, sources: Sequence[str], outputs: Sequence[str]) -> np.ndarray:
        """The cosine of each source and its output, from -1 to 1. With a blank text it is 0."""
        if isinstance(sources, str) or isinstance(outputs, str) or len(sources) != len(outputs):
            raise InputError("expected a list of sources, and a list with an output for each")
        pairs = list(zip(sources, outputs, strict=True))
        cosines = np.zeros(len(pairs))
        filled = [i for i, pair in enumerate(pairs) if all(map(str.strip, pair))]
        for start in range(0, len(filled), _PAIRS_AT_ONCE):
            chosen = filled[start : start + _PAIRS_AT_ONCE]
            rows: dict[str, int] = {}
            indices = [[rows.setdefault(text, len(rows)) for text in pairs[i]] for i in chosen]
            vectors = self._encoder.encode(
                list(rows), normalize_embeddings=True, show_progress_bar=False
            )
            cosines[chosen] = vectors[indices].astype(float).prod(axis=1).sum(axis=-1)
        return cosines.clip(-1, 1)
