"""A translation system: a folder with a corpus index, a language model and weights."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from semiring.files import (
    InputError,
    PathLike,
    check_version,
    parse_json,
    read_lines,
    write_atomically,
)
from semiring.formats.weights import read_weights, write_weights
from semiring.translation import storage
from semiring.translation.grammar.extraction import CorpusIndex, ExtractionSettings
from semiring.translation.grammar.rules import Grammar
from semiring.translation.lm.language_model import LanguageModel
from semiring.translation.source import Input

_INDEX, _LM, _WEIGHTS, _MANIFEST = _FILES = (
    "corpus.safetensors",
    "lm.safetensors",
    "weights",
    "system.json",
)
_LARGEST_MANIFEST = 2**16
_PARTIAL = ".partial-"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class System:
    """A translation system from `build_system`, mapped into memory so that processes share it.

    It is pickled as its folder, its settings and its weights, so a worker needs the same folder.
    `dataclasses.replace` gives it other settings or weights.

    Attributes:
      folder: where it lies.
      index: the aligned corpus that rules are extracted from.
      lm: the language model.
      weights: by feature name, as they were when it was loaded.
      settings: the limits on its rules.
    """

    folder: Path
    index: CorpusIndex
    lm: LanguageModel
    weights: dict[str, float]
    settings: ExtractionSettings

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Refuses a folder that is incomplete, damaged, or of a newer format version."""
        settings = _read_settings(Path(folder))
        return cls._map(Path(folder).resolve(), read_weights(Path(folder, _WEIGHTS)), settings)

    @classmethod
    def _map(cls, folder: Path, weights: dict[str, float], settings: ExtractionSettings) -> Self:
        index, lm = CorpusIndex.load(folder / _INDEX), LanguageModel.map(folder / _LM)
        return cls(folder, index, lm, weights, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._map, (self.folder, self.weights, self.settings)

    def __repr__(self) -> str:
        return f"System({str(self.folder)!r})"

    @property
    def weights_path(self) -> Path:
        """The file that `load` takes the weights from."""
        return self.folder / _WEIGHTS

    def grammar_for(self, source: Input, span_limit: int = 15) -> Grammar:
        """The rules whose words occur within `span_limit` words of a sentence or a lattice."""
        return self.index.grammar_for(source, self.settings, span_limit)


def _read_settings(folder: Path) -> ExtractionSettings:
    path = folder / _MANIFEST
    if not path.is_file():
        reason = f"it has no {_MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(
            f"{folder} is not a translation system: {reason}. Make one with build_translator"
        )
    if path.stat().st_size > _LARGEST_MANIFEST:
        raise InputError(f"{path} is damaged: it is over {_LARGEST_MANIFEST:,} bytes")
    text = "\n".join(read_lines(path, max_length=_LARGEST_MANIFEST))
    with _blaming(path):
        manifest = parse_json(text)
        version = manifest["format_version"]
    check_version(path, version, storage.VERSION)
    with _blaming(path):
        settings = {**manifest["extraction"]}
        for name in settings.keys() - vars(ExtractionSettings()):
            raise ValueError(f"there is no setting {name[:40]!r}")
        return ExtractionSettings(**settings)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


@dataclasses.dataclass(frozen=True)
class Draft:
    """A system that is being written. Each part is saved when it is ready, to free its memory."""

    folder: Path

    def save_lm(self, lm: LanguageModel) -> None:
        lm.save(self.folder / _LM)

    def save_index(self, index: CorpusIndex, settings: ExtractionSettings) -> None:
        index.save(self.folder / _INDEX)
        manifest = {"format_version": storage.VERSION, "extraction": dataclasses.asdict(settings)}
        with write_atomically(self.folder / _MANIFEST) as stream:
            stream.write(json.dumps(manifest, indent=2).encode() + b"\n")

    def save_weights(self, weights: Mapping[str, float]) -> None:
        write_weights(self.folder / _WEIGHTS, weights)


@contextlib.contextmanager
def drafting(output: Path, *, overwrite: bool) -> Iterator[Draft]:
    """Yields a draft whose files move into `output` once all are whole.

    Its folder lies inside `output`, which may be a mount point or the working directory and so
    cannot be renamed. The manifest goes first and comes last, so two systems never load mixed.
    """
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file, but a system is a folder; choose another name")
    if not overwrite and (taken := [name for name in _FILES if (output / name).exists()]):
        raise InputError(
            f"{output} already has {', '.join(taken)}; choose another folder, or pass --overwrite"
        )
    is_new = not output.exists()
    output.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=output) as partial:
            yield Draft(Path(partial))
            (output / _MANIFEST).unlink(missing_ok=True)
            for name in _FILES:
                Path(partial, name).replace(output / name)
    except OSError as error:
        if _PARTIAL in str(error.filename):  # A name that the user never gave.
            error.filename = str(output)
        raise
    finally:
        if is_new and not any(output.iterdir()):
            output.rmdir()
