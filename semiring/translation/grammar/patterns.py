"""Lists the patterns of a sentence or a lattice: runs of its words, with gaps between them."""

import collections

from semiring import limits
from semiring.files import InputError
from semiring.forests.targets import Names
from semiring.translation.grammar.suffix_array import GAP
from semiring.translation.source import Source

Pattern = tuple[int, ...]
Distances = dict[int, int]  # The fewest words to each of some nodes.


class Patterns:
    """Grows patterns by a word at a time. Each has its least span to every node it ends at."""

    def __init__(self, source: Source, vocabulary: Names, span_limit: int) -> None:
        self._span_limit, self._steps = span_limit, 0
        leaving: dict[int, dict[int, None]] = collections.defaultdict(dict)
        # From each node: the known words that come next, and the nodes that a gap can reach.
        self._words: dict[int, dict[tuple[int, int], None]] = collections.defaultdict(dict)
        self._ahead: dict[int, Distances] = collections.defaultdict(dict)
        for start, end, word, _ in source.arcs:
            leaving[start][end] = None
            if word in vocabulary.ids:
                self._words[start][vocabulary.ids[word], end] = None
        for start in sorted(leaving, reverse=True):
            self._spend(sum(len(self._ahead[end]) for end in leaving[start]))
            for end in leaving[start]:
                for node, distance in (self._ahead[end] | {end: 0}).items():
                    self._reach(self._ahead[start], node, distance + 1)

    def single_words(self) -> dict[Pattern, Distances]:
        return self._with_word((), dict.fromkeys(sorted(self._words), 0))

    def extensions(
        self, pattern: Pattern, ends: Distances, max_symbols: int, max_gaps: int
    ) -> dict[Pattern, Distances]:
        """The patterns of one more word, with or without a gap before it."""
        room = max_symbols - len(pattern)
        longer = self._with_word(pattern, ends) if room > 0 else {}
        if room > 1 and pattern.count(GAP) < max_gaps:
            beyond, steps = Distances(), 0
            for end, span in ends.items():
                steps += len(self._ahead[end])
                for node, distance in self._ahead[end].items():
                    self._reach(beyond, node, span + distance)
            self._spend(steps)
            longer |= self._with_word((*pattern, GAP), beyond)
        return longer

    def _with_word(self, prefix: Pattern, ends: Distances) -> dict[Pattern, Distances]:
        longer, steps = dict[Pattern, Distances](), 0
        for end, span in ends.items():
            steps += len(self._words[end])
            for word, node in self._words[end] if span < self._span_limit else ():
                self._reach(longer.setdefault((*prefix, word), {}), node, span + 1)
        self._spend(steps)
        return longer

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.STEPS:
            raise InputError("it has too many phrases; lower the span limit, or prune the lattice")

    def _reach(self, distances: Distances, node: int, distance: int) -> None:
        if distance < distances.get(node, self._span_limit + 1):
            distances[node] = distance
