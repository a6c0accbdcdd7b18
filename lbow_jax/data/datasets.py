"""Each data set as train, development and test groups."""

import functools
import hashlib
import json
from dataclasses import dataclass

from lbow_jax.data import demo, mscoco, quora
from lbow_jax.data.download import data_folder
from lbow_jax.data.groups import Group, read_groups
from lbow_jax.data.settings import DATASETS, DataConfig
from lbow_jax.data.splits import split_at_random, split_by_cluster
from lbow_jax.data.tokenizer import Tokenizer
from semiring.files import InputError

_PAPER_TRAIN_PAIRS, _TEST_PAIRS, _DEV_PAIRS, _DEV_IMAGES = 50_000, 20_000, 3_000, 2_000


@dataclass(frozen=True)
class Dataset:
    """In a held-out group the first sentence is the source and the others are its references."""

    train: list[Group]
    dev: list[Group]
    test: list[Group]
    max_length: int  # The paper protocol's limit, which belongs to the data and not to a model.
    tokenizer: Tokenizer

    @functools.cached_property
    def train_tokens(self) -> list[list[list[str]]]:
        """The training groups, split in their original case."""
        return [[self.tokenizer.split(sentence) for sentence in group] for group in self.train]

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.train, self.dev, self.test]).encode()).hexdigest()


def load_dataset(config: DataConfig, tokenizer: Tokenizer | None = None) -> Dataset:
    """Reads and splits a data set, downloading it if it is absent."""
    if config.dataset != "custom" and (config.train_file or config.dev_file or config.test_file):
        raise InputError("--train_file, --dev_file and --test_file need --dataset=custom")
    if config.dataset != "quora" and config.split != "clusters":
        raise InputError(f"--split={config.split} needs --dataset=quora")
    load = {"demo": _demo, "mscoco": _mscoco, "quora": _quora, "custom": _custom}[config.dataset]
    train, dev, test = load(config)
    if not (train and dev and test):
        raise InputError(
            f"too few unrelated groups to split: {len(train)} for training, {len(dev)} for "
            f"development and {len(test)} for testing. Add data, or a --dev_file and --test_file."
        )
    return Dataset(train, dev, test, DATASETS[config.dataset].max_length, tokenizer or Tokenizer())


def _share(groups: list[Group], fraction: float, most: int) -> int:
    return min(most, max(1, round(fraction * len(groups))))


def _demo(config: DataConfig) -> list[list[Group]]:
    dev, test, train = split_by_cluster(demo.generate(), [200, 300], config.split_seed)
    return [train, dev, test]


def _mscoco(config: DataConfig) -> list[list[Group]]:
    folder = data_folder(config.data_dir, "mscoco")
    images = mscoco.read_captions(folder, mscoco.TRAIN)
    dev, train = split_at_random(images, [_share(images, 0.1, _DEV_IMAGES)], config.split_seed)
    return [train, dev, mscoco.read_captions(folder, mscoco.VALIDATION)]


def _quora(config: DataConfig) -> list[list[Group]]:
    pairs = quora.read_duplicates(data_folder(config.data_dir, "quora"), config.encoding)
    if config.split == "clusters":
        sizes = [_share(pairs, 0.05, _DEV_PAIRS), _share(pairs, 0.15, _TEST_PAIRS)]
        dev, test, train = split_by_cluster(pairs, sizes, config.split_seed)
        return [train, dev, test]
    sizes = [_PAPER_TRAIN_PAIRS, _DEV_PAIRS, _TEST_PAIRS]
    if len(pairs) < sum(sizes):
        raise InputError(f"--split=pairs needs {sum(sizes):,} pairs, and there are {len(pairs):,}")
    return split_at_random(pairs, sizes, config.split_seed)[:3]


def _custom(config: DataConfig) -> list[list[Group]]:
    if not config.train_file:
        raise InputError("--dataset=custom needs --train_file")
    train, dev, test = (
        read_groups(path, encoding=config.encoding) if path else []
        for path in (config.train_file, config.dev_file, config.test_file)
    )
    if dev and test:
        return [train, dev, test]
    sizes = [
        0 if dev else _share(train, 0.05, _DEV_PAIRS),
        0 if test else _share(train, 0.1, _TEST_PAIRS),
    ]
    held_dev, held_test, train = split_by_cluster(train, sizes, config.split_seed)
    return [train, dev or held_dev, test or held_test]
