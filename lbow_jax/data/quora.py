"""Quora question pairs (2017), from the official TSV, Kaggle's CSV or GLUE's TSV."""

import logging
from pathlib import Path

from lbow_jax.data import download
from lbow_jax.data.groups import Group, read_groups
from lbow_jax.data.settings import DataConfig
from semiring.files import InputError

OFFICIAL = download.Download(
    "http://qim.fs.quoracdn.net/quora_duplicate_questions.tsv",
    "b3350dbb1d98db1f5abca85d736ba514bf4da253fae53939303d79fe921ec7c8",
    "LBOW_QUORA_URL",
)
_OFFICIAL_BYTES = 58_176_133

_log = logging.getLogger(__name__)


def read_duplicates(folder: Path, encoding: str = "utf-8") -> list[Group]:
    """The pairs marked as duplicates."""
    path = download.find(folder, [OFFICIAL.name, "questions.csv", "train.csv"])
    # GLUE divides the labelled pairs between two files.
    glue = [download.find(folder, [name, f"QQP/{name}"]) for name in ("train.tsv", "dev.tsv")]
    paths = [path] if path else [part for part in glue if part]
    if not paths:
        paths = [download.fetch(OFFICIAL, folder, "Kaggle's train.csv or GLUE's QQP/train.tsv")]
    if path and path.name == OFFICIAL.name and (size := path.stat().st_size) < _OFFICIAL_BYTES:
        message = "%s has %s of the official file's %s bytes; delete it to download it whole"
        _log.warning(message, path, f"{size:,}", f"{_OFFICIAL_BYTES:,}")
    layout = DataConfig(
        encoding=encoding, columns=("question1", "question2"), where=("is_duplicate=1",)
    )
    try:
        return [pair for part in paths for pair in read_groups(part, layout)]
    except InputError as error:  # Its suggestion of flags is for `custom` files.
        cause = str(error).partition(". These are its columns")[0]
        raise InputError(
            f"{cause}\nIf this is not Quora's file, delete it to download that."
        ) from None
