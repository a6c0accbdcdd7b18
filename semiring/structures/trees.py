"""Charts over the spans of a sentence: binary bracketings and projective dependency trees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from semiring.core.checks import check_size
from semiring.structures.structure import Builder, Structure, splits


class SpanChart(Structure):
    """The binary trees over `length` words, with one of `num_labels` labels on every span.

    Single words are spans too. Without `num_labels`, the scores have no axis of labels.

    >>> import semiring as sr
    >>> sr.count(SpanChart(5).graph)  # A Catalan number.
    14
    """

    def __init__(self, length: int, num_labels: int | None = None) -> None:
        check_size(length, "length")
        labels = () if num_labels is None else (num_labels,)
        builder = Builder({"spans": (length, length, *labels)})
        whole = builder.spans(length)
        first, middle, last = splits(length)
        left, right, words = whole[first, middle], whole[middle + 1, last], np.arange(length)
        if num_labels is None:
            builder.edges(whole[words, words], spans=(words, words))
            builder.edges(whole[first, last], left, right, spans=(first, last))
        else:
            # Choosing the label apart from the split adds their numbers instead of multiplying.
            check_size(num_labels, "num_labels")
            unlabelled = builder.spans(length, shortest=2)
            builder.edges(unlabelled[first, last], left, right)
            i, j = (index[:, None] for index in np.triu_indices(length))
            builder.edges(whole[i, j], unlabelled[i, j], spans=(i, j, np.arange(num_labels)))
        super().__init__(builder, int(whole[0, -1]))

    def scores(self, spans: Any) -> jax.Array:
        """`spans[first, last]` or `spans[first, last, label]`, with the last word included.

        Entries with `first > last` are never read.
        """
        return self._gather(spans)

    def decode(self, derivation: Any) -> list[tuple[int, ...]]:
        """The spans in pre-order, as `(first, last)` or `(first, last, label)`."""
        return list(
            zip(*(index.tolist() for index in self._used(derivation, "spans")), strict=True)
        )


class DependencyTrees(Structure):
    """The projective dependency trees over `length` words, by Eisner's (1996) chart.

    With `single_root`, exactly one word attaches to the root; otherwise one or more do.

    >>> import semiring as sr
    >>> sr.count(DependencyTrees(3).graph), sr.count(DependencyTrees(3, single_root=False).graph)
    (7, 12)
    """

    def __init__(self, length: int, *, single_root: bool = True) -> None:
        check_size(length, "length")
        builder = Builder({"arcs": (length, length), "roots": (length,)})
        # A rightward span has its head on its first word, and a leftward one on its last. An open
        # span ends in the head's dependent, which still lacks its dependents on the far side.
        rightward, leftward = builder.spans(length), builder.spans(length)
        facing, open_right, open_left = (builder.spans(length, shortest=2) for _ in range(3))
        builder.edges(rightward.diagonal())
        builder.edges(leftward.diagonal())
        first, middle, last = splits(length)
        after = middle + 1
        builder.edges(facing[first, last], rightward[first, middle], leftward[after, last])
        builder.edges(rightward[first, last], open_right[first, after], rightward[after, last])
        builder.edges(leftward[first, last], leftward[first, middle], open_left[middle, last])
        i, j = np.triu_indices(length, 1)
        builder.edges(open_right[i, j], facing[i, j], arcs=(i, j))
        builder.edges(open_left[i, j], facing[i, j], arcs=(j, i))

        root, words = builder.nodes(), np.arange(length)
        if single_root:
            builder.edges(root, leftward[0], rightward[:, -1], roots=(words,))
        else:
            # Whole trees cover the words up to `covered`; `rooted` is a root with all to its left.
            rooted, covered = builder.nodes(length), np.append(builder.nodes(length - 1), root)
            i, j = np.triu_indices(length)
            builder.edges(rooted[j], np.append(-1, covered)[i], leftward[i, j], roots=(j,))
            builder.edges(covered[j], rooted[i], rightward[i, j])
        super().__init__(builder, int(root))

    def scores(self, arcs: Any, roots: Any = None) -> jax.Array:
        """`arcs[head, dependent]` and `roots[word]`, which defaults to the diagonal of `arcs`."""
        if roots is None:
            arcs = jnp.asarray(arcs)
            roots = arcs.diagonal() if arcs.ndim == 2 else arcs
        return self._gather(arcs, roots)

    def decode(self, derivation: Any) -> list[int]:
        """Each word's head, or -1 for the root."""
        heads = np.full(self.shapes["roots"], -1)
        governors, dependents = self._used(derivation, "arcs")
        heads[dependents] = governors
        return heads.tolist()
