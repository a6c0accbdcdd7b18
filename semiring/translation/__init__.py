"""Hierarchical translation: from parallel text to forests."""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from semiring.lazy import export_lazily

# Modules load on first use, so that workers can start before JAX has. List a name in both places.
if TYPE_CHECKING:
    from semiring.translation.alignment import align
    from semiring.translation.building import build_system
    from semiring.translation.corpus import ParallelCorpus
    from semiring.translation.extraction import ExtractionSettings
    from semiring.translation.features import Span
    from semiring.translation.grammar import Grammar, Rule
    from semiring.translation.grammar_files import parse_rule, read_grammar, write_grammar
    from semiring.translation.kneser_ney import estimate_language_model
    from semiring.translation.language_model import LanguageModel
    from semiring.translation.retuning import tune_translator
    from semiring.translation.search import Search
    from semiring.translation.source import Arc, Source
    from semiring.translation.streaming import Translation, translate_lines
    from semiring.translation.subsampling import subsample
    from semiring.translation.system import System
    from semiring.translation.translator import Translator
    from semiring.translation.workers import Workers

_EXPORTS = {
    "alignment": ["align"],
    "building": ["build_system"],
    "corpus": ["ParallelCorpus"],
    "extraction": ["ExtractionSettings"],
    "features": ["Span"],
    "grammar": ["Grammar", "Rule"],
    "grammar_files": ["parse_rule", "read_grammar", "write_grammar"],
    "kneser_ney": ["estimate_language_model"],
    "language_model": ["LanguageModel"],
    "retuning": ["tune_translator"],
    "search": ["Search"],
    "source": ["Arc", "Source"],
    "streaming": ["Translation", "translate_lines"],
    "subsampling": ["subsample"],
    "system": ["System"],
    "translator": ["Translator"],
    "workers": ["Workers"],
}
export_lazily(globals(), _EXPORTS)
