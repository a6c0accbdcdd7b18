"""Times building a translation system on BTEC, and compares its parts with other tools' output.

The `btec/` folder holds the corpus with what fast_align, KenLM and cdec made of it.
"""

import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.clock import timed
from semiring.files import read_lines
from semiring.translation.alignment.aligner import align
from semiring.translation.alignment.corpus import ParallelCorpus
from semiring.translation.grammar.extraction import FEATURE_NAMES, CorpusIndex, ExtractionSettings
from semiring.translation.grammar.files import read_grammar
from semiring.translation.grammar.rules import Grammar
from semiring.translation.lm.kneser_ney import estimate_language_model
from semiring.translation.lm.language_model import LanguageModel

_FAST_ALIGN_TENSION = 4.0
_QUICK_PAIRS, _QUICK_SENTENCES = 1000, 10


def run(data_dir: Path | None, *, quick: bool) -> None:
    """Prints a table of times and, unless `quick`, one of agreement."""
    if data_dir is None or not (data_dir / "btec").is_dir():
        print("To time building a translation system, give a --data_dir that has btec/.")
        return
    folder = data_dir / "btec"
    paths = [folder / f"train.{name}.gz" for name in ("zh", "en", "align")]
    sentences = [line for name in ("dev", "test") for line in read_lines(folder / f"{name}.zh")]
    _compile_everything()

    corpus, reading = timed(lambda: ParallelCorpus.read(*paths[:2]))
    if quick:
        corpus = corpus.select(np.arange(len(corpus)) < _QUICK_PAIRS)
        sentences = sentences[:_QUICK_SENTENCES]
    aligned, aligning = timed(lambda: align(corpus))
    lm, estimating = timed(lambda: estimate_language_model(corpus.target, 3))
    index, indexing = timed(lambda: CorpusIndex.build(aligned))
    rules, extracting = timed(lambda: sum(len(index.grammar_for(line)) for line in sentences))
    building = reading + aligning + estimating + indexing

    rows = [
        [f"read {len(corpus):,} pairs", reading],
        ["align", aligning],
        ["estimate a 3-gram model", estimating],
        ["index", indexing],
        ["all of the above", building],
        [f"extract {rules:,} rules for {len(sentences):,} sentences", extracting],
    ]
    print(tabulate(rows, ["step", "CPU seconds"], "github", floatfmt=".1f"), end="\n\n")
    if not quick:
        given = ParallelCorpus.read(paths[0], paths[1], paths[2])
        agreement = [
            *_link_agreement(align(corpus, tension=_FAST_ALIGN_TENSION), given),
            *_model_agreement(lm, folder),
            *_rule_agreement(CorpusIndex.build(given), sentences, folder),
        ]
        print(tabulate(agreement, ["agreement", "value"], "github", disable_numparse=True))


def _compile_everything() -> None:
    corpus = ParallelCorpus.from_sentences(["a"], ["b"])
    CorpusIndex.build(align(corpus)).grammar_for("a")
    LanguageModel.from_ngrams({})


def _link_agreement(ours: ParallelCorpus, theirs: ParallelCorpus) -> Iterator[tuple[str, str]]:
    our, their = ({*map(tuple, corpus.required_links().tolist())} for corpus in (ours, theirs))
    yield "our links, at fast_align's tension, that it has", f"{len(our & their) / len(our):.1%}"
    yield "fast_align's links that we have", f"{len(our & their) / len(their):.1%}"


def _model_agreement(lm: LanguageModel, folder: Path) -> Iterator[tuple[str, str]]:
    lines = read_lines(folder / "dev.references.tsv")
    references = [reference for line in lines for reference in line.split("\t")]
    ours, theirs = (
        np.concatenate([model.word_scores(reference) for reference in references])
        for model in (lm, LanguageModel.load(folder / "en.3gram.arpa.xz"))
    )
    perplexities = f"{10 ** -ours.mean():.4f}, {10 ** -theirs.mean():.4f}"
    yield "perplexity of the development references: ours, KenLM's", perplexities
    yield "largest difference in a word's log10 probability", f"{abs(ours - theirs).max():.0e}"


def _rule_agreement(
    index: CorpusIndex, sentences: list[str], folder: Path
) -> Iterator[tuple[str, str]]:
    """Under fast_align's links. Sampled rules are left out, because the samples differ."""
    ours = theirs = shared = 0
    with (
        tarfile.open(folder / "dev.first50.grammars.tar.xz") as archive,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for member in archive:
            if (stream := archive.extractfile(member)) is None:
                continue
            Path(scratch, "grammar").write_bytes(stream.read())
            their = unsampled_rules(read_grammar(Path(scratch, "grammar")))
            our = unsampled_rules(index.grammar_for(sentences[int(member.name.split(".")[-1])]))
            ours, theirs = ours + len(our), theirs + len(their)
            shared += sum(abs(our[rule] - their[rule]).max() < 1e-4 for rule in our.keys() & their)
    counts = f"{ours:,}, {theirs:,}, {shared:,}"
    yield "unsampled rules: ours, cdec's, equal in all features", counts


def unsampled_rules(grammar: Grammar) -> dict[tuple[str, str, str], np.ndarray]:
    """The features of the rules whose source pattern is too rare to fill a sample."""
    features = grammar.features.toarray()[:, [grammar.feature_names.ids[n] for n in FEATURE_NAMES]]
    sampled = np.rint(10 ** features[:, FEATURE_NAMES.ids["SampleCountF"]] - 1)
    rules = np.flatnonzero(sampled < ExtractionSettings().sample_size)
    return {grammar.sides(rule): features[rule] for rule in rules.tolist()}
