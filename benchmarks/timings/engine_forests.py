"""The forests that the engine is timed on: cdec's where they are at hand, else generated ones."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import semiring as sr

_logger = logging.getLogger(__name__)
_FORESTS = ("bengali_1k", "bengali_8k", "btec_47k", "bengali_153k", "australia_244k")


class Workload(NamedTuple):
    name: str
    graph: sr.Hypergraph
    scores: np.ndarray


def load(data_dir: Path | None, *, quick: bool, union: bool = True) -> Iterator[Workload]:
    """Forests of rising size, then with `union` a union of many small ones."""
    if data_dir is None or not (data_dir / "forests").is_dir():
        _logger.info("no forests/ under --data_dir, so the forests are generated")
        for size in (1_000,) if quick else (1_500, 10_000, 150_000, 1_000_000):
            yield generate(size)
        sizes = np.linspace(200, 3_600, 3 if quick else 1_006, dtype=int)
        if union:
            yield _union("generated", [generate(size) for size in sizes])
        return
    for name in _FORESTS[:1] if quick else _FORESTS:
        stem = data_dir / "forests" / name
        yield from _read(name, stem.with_suffix(".json.xz"), stem.with_suffix(".weights"))
    if quick:
        return
    with np.load(data_dir / "forests/btec_1100k.npz") as arrays:
        graph = sr.Hypergraph.from_edges(arrays["heads"], arrays["tails"], arrays["heads"].max())
        yield Workload("btec_1100k", graph, arrays["scores"].astype(float))
    files = [data_dir / f"btec/{split}.forests.jsonl.xz" for split in ("dev", "test")]
    weights = data_dir / "btec/initial.weights"
    if union and weights.exists():
        yield _union("BTEC", [each for path in files for each in _read("", path, weights)])


def generate(num_edges: int) -> Workload:
    """A chart like a pruned decoder's: several states for each span, with uneven in-degrees."""
    rng = np.random.default_rng(num_edges)
    length = int(np.clip(num_edges**0.3, 4, 40))
    first, last = np.triu_indices(length)
    states = max(1, num_edges // (8 * len(first)))
    first, last = (ends[np.argsort(last - first, kind="stable")] for ends in (first, last))
    first_node = np.zeros((length + 1, length), np.int32)
    first_node[first, last] = states * np.arange(len(first))
    root = states * len(first)
    popularity = rng.lognormal(sigma=1.3, size=root)
    degrees = 1 + rng.multinomial(num_edges - root - states, popularity / popularity.sum())
    heads = np.arange(root).repeat(degrees)
    start, end = first[heads // states], last[heads // states]
    middle = start + (rng.random(len(heads)) * (end - start)).astype(int)
    tails = np.stack([first_node[start, middle], first_node[middle + 1, end]], axis=1)
    tails += rng.integers(states, size=tails.shape, dtype=np.int32)
    tails[rng.random(len(heads)) < 0.25, 1] = -1
    tails[start == end] = -1
    into_root = np.stack([np.arange(root - states, root), np.full(states, -1)], axis=1)
    graph = sr.Hypergraph.from_edges(
        np.append(heads, [root] * states), np.concatenate([tails, into_root]), root
    )
    return Workload("generated", graph, rng.normal(scale=2, size=num_edges))


def _read(name: str, path: Path, weights_path: Path) -> Iterator[Workload]:
    weights = sr.read_weights(weights_path)
    for forest in sr.read_forests(path):
        yield Workload(name, forest.graph, forest.scores(weights))


def _union(name: str, parts: Sequence[Workload]) -> Workload:
    graph = sr.union([part.graph for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    return Workload(f"union of {len(parts):,} {name}", graph, scores)
