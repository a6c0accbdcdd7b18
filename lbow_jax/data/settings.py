"""Which data to read."""

import enum
from dataclasses import dataclass

from lbow_jax.settings import Settings, setting


class DatasetName(enum.StrEnum):
    """`demo` is synthetic, and `custom` is read from files."""

    DEMO = "demo"
    MSCOCO = "mscoco"
    QUORA = "quora"
    CUSTOM = "custom"


class QuoraSplit(enum.StrEnum):
    """What is kept on one side of a split."""

    CLUSTERS = "clusters"
    PAIRS = "pairs"


@dataclass(frozen=True)
class DatasetSettings:
    """The paper's settings for a data set. `max_length` is also the paper protocol's limit."""

    max_length: int
    bag_size: int
    target_bag_size: int
    pairs_per_batch: int


_CAPTIONS = DatasetSettings(max_length=16, bag_size=12, target_bag_size=25, pairs_per_batch=500)
_QUESTIONS = DatasetSettings(max_length=20, bag_size=11, target_bag_size=11, pairs_per_batch=200)
DATASETS = {"demo": _CAPTIONS, "mscoco": _CAPTIONS, "quora": _QUESTIONS, "custom": _QUESTIONS}


@dataclass(frozen=True)
class DataConfig(Settings):
    """Which paraphrases to read, and how to split them."""

    dataset: DatasetName = setting("demo", "The data set.")
    data_dir: str = setting(
        "", "Folder that holds mscoco/ and quora/. Default: $LBOW_DATA_DIR, else the user's cache."
    )
    train_file: str = setting("", "custom: a group of paraphrases a row (TSV, CSV, JSON Lines).")
    dev_file: str = setting("", "custom: development groups. Default: held out of train_file.")
    test_file: str = setting("", "custom: test groups. Default: held out of train_file.")
    encoding: str = setting("utf-8", "Encoding of files without a byte-order mark.")
    split: QuoraSplit = setting(
        "clusters",
        "quora: keep each cluster of duplicates on one side, or draw by pair as the paper did.",
    )
    split_seed: int = setting(0, "Seed of the train, development and test split.")
