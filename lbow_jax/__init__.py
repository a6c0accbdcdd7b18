"""Paraphrase generation with a latent bag of words (Fu, Feng and Cunningham 2019)."""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from semiring.lazy import export_lazily

if TYPE_CHECKING:
    from lbow_jax.config import Config, SearchConfig, make_config
    from lbow_jax.controls import Controls
    from lbow_jax.model import Model
    from lbow_jax.paraphraser import Paraphraser
    from lbow_jax.results import Plan, Result
    from lbow_jax.training.loop import OutOfTimeError, train
    from semiring.files import InputError

_EXPORTS = {
    "config": ["Config", "InputError", "SearchConfig", "make_config"],
    "controls": ["Controls"],
    "model": ["Model"],
    "paraphraser": ["Paraphraser"],
    "results": ["Plan", "Result"],
    "training.loop": ["OutOfTimeError", "train"],
}
export_lazily(globals(), _EXPORTS)
