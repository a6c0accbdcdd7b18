"""Forest reranking (Huang 2008): cube pruning with features that do not belong to one edge."""

import collections
import dataclasses
import heapq
import math
from collections.abc import Callable, Mapping

import numpy as np

from semiring.core.checks import check_positive
from semiring.core.derivations import Derivation
from semiring.files import InputError
from semiring.forests.forest import Forest
from semiring.training.corpus import Corpus, Tuned
from semiring.training.online import Update, averages
from semiring.training.oracles import oracles


@dataclasses.dataclass(frozen=True, eq=False)
class RerankItem:
    """A derivation of one node, as a non-local feature function sees it.

    Attributes:
      forest: where it is from; `forest.name` identifies the sentence.
      edge: its top edge.
      children: an item for each tail of that edge.
      words: its whole yield.
    """

    forest: Forest = dataclasses.field(repr=False)
    edge: int
    children: tuple["RerankItem", ...] = dataclasses.field(repr=False)
    words: tuple[str, ...]

    @property
    def is_root(self) -> bool:
        """Whether this is a whole sentence."""
        return bool(self.forest.graph.heads[self.edge] == self.forest.graph.root)

    def parts(self) -> list["RerankItem"]:
        """This item and all below it, in pre-order."""
        parts, stack = [], [self]
        while stack:
            parts.append(stack.pop())
            stack += reversed(parts[-1].children)
        return parts


NonLocal = Callable[[RerankItem], Mapping[str, float]]


def rerank(
    forest: Forest, weights: Mapping[str, float], features: NonLocal, *, beam: int = 15
) -> list[Derivation]:
    """Up to `beam` derivations, best first, scored with the forest's features and `features`.

    `features(item)` returns the values that arise at the item's top edge, and not in its children.
    A derivation has the sum over its items, and a name without a weight weighs 0. Each node keeps
    `beam` items, so the search is exact once no node has more derivations than that.

    >>> forest = Forest.from_edges([("x", [], "a", {"p": 1}), ("x", [], "b"), ("s", ["x", "x"])])
    >>> def repeats(item):
    ...     return {"repeat": len(item.children) == 2 and item.words[0] == item.words[1]}
    >>> forest.words(rerank(forest, {"p": 1, "repeat": -5}, repeats)[0])
    ['a', 'b']
    """
    return [
        Derivation(score, np.array([part.edge for part in item.parts()]), forest.graph.num_edges)
        for score, item in _search(forest, weights, features, beam)
    ]


def train_reranker(
    corpus: Corpus,
    weights: Mapping[str, float],
    features: NonLocal,
    *,
    beam: int = 15,
    learning_rate: float = 0.01,
    epochs: int = 5,
    seed: int = 0,
    progress: bool = False,
) -> Tuned:
    """Weights for `rerank`, by the averaged perceptron against each forest's oracle.

    A sentence counts as right if it has the oracle's words and no greater loss. The history has
    each epoch's number of `mistakes`.
    """
    check_positive(learning_rate=learning_rate, epochs=epochs)
    local = {name: weights.get(name, 0.0) for name in corpus.feature_names}
    targets, start = oracles(corpus, local), {**local, **weights}
    ids, mistakes, history = {name: column for column, name in enumerate(start)}, [], []

    def update(index: int, vector: np.ndarray) -> Update:
        forest, oracle, change = corpus.forests[index], targets[index], collections.Counter[str]()
        current = dict(zip(ids, vector.tolist(), strict=True))
        for _, best in _search(forest, current, features, beam)[:1]:
            right = _replay(forest, oracle)
            loss = corpus.losses[index][[part.edge for part in best.parts()]].sum()
            if best.words != right.words or loss > 1e-9 - oracle.score:
                mistakes.append(index)
                change = _totals(right, features)
                change.subtract(_totals(best, features))
        columns = [ids.setdefault(name, len(ids)) for name in change]
        return np.array(columns, int), learning_rate * np.array(list(change.values()), float)

    vector, label = np.array(list(start.values()), float), "reranker" if progress else None
    for epoch, mean in enumerate(averages(vector, update, len(corpus), epochs, seed, label)):
        history.append({"epoch": epoch, "mistakes": float(len(mistakes))})
        mistakes.clear()
        tuned = dict(zip(ids, mean.tolist(), strict=True))
    return Tuned(tuned, history)


def _search(
    forest: Forest, weights: Mapping[str, float], features: NonLocal, beam: int
) -> list[tuple[float, RerankItem]]:
    check_positive(beam=beam)
    host = forest.graph.host
    local = (forest.features @ [weights.get(name, 0.0) for name in forest.feature_names]).tolist()
    tails = [[tail for tail in row if tail >= 0] for row in host.tails.tolist()]
    kept: list[list[tuple[float, RerankItem]]] = [[] for _ in host.order]
    heap: list[tuple[float, int, tuple[int, ...], RerankItem]] = []
    seen: set[tuple[int, tuple[int, ...]]] = set()

    def push(edge: int, ranks: tuple[int, ...]) -> None:
        places = list(zip(tails[edge], ranks, strict=True))
        if (edge, ranks) in seen or any(rank >= len(kept[tail]) for tail, rank in places):
            return
        seen.add((edge, ranks))
        children = [kept[tail][rank] for tail, rank in places]
        item = _item(forest, edge, tuple(child for _, child in children))
        own = sum(weights.get(name, 0.0) * value for name, value in features(item).items())
        if not math.isfinite(own):
            raise InputError(f"the non-local features of {item} score {own}, but must be finite")
        score = local[edge] + own + sum(score for score, _ in children)
        heapq.heappush(heap, (-score, edge, ranks, item))

    for node in host.order.tolist():
        heap.clear()
        seen.clear()
        for edge in host.incoming[host.offsets[node] : host.offsets[node + 1]].tolist():
            push(edge, (0,) * len(tails[edge]))
        while heap and len(kept[node]) < beam:
            cost, edge, ranks, item = heapq.heappop(heap)
            kept[node].append((-cost, item))
            for position, rank in enumerate(ranks):
                push(edge, (*ranks[:position], rank + 1, *ranks[position + 1 :]))
        kept[node].sort(key=lambda pair: -pair[0])
    return kept[host.roots[0]]


def _item(forest: Forest, edge: int, children: tuple[RerankItem, ...]) -> RerankItem:
    parts = ((s,) if isinstance(s, str) else children[s].words for s in forest.targets[edge])
    return RerankItem(forest, edge, children, tuple(word for part in parts for word in part))


def _replay(forest: Forest, derivation: Derivation) -> RerankItem:
    stack: list[RerankItem] = []
    for edge in reversed(derivation.edges.tolist()):
        children = tuple(stack.pop() for tail in forest.graph.tails[edge] if tail >= 0)
        stack.append(_item(forest, edge, children))
    return stack[0]


def _totals(item: RerankItem, features: NonLocal) -> collections.Counter[str]:
    """A derivation's local and non-local features."""
    parts, totals = item.parts(), collections.Counter[str]()
    rows = item.forest.features[[part.edge for part in parts]]
    for column, value in zip(rows.indices.tolist(), rows.data.tolist(), strict=True):
        totals[item.forest.feature_names[column]] += value
    for part in parts:
        totals.update(features(part))
    return totals
