"""Splits a line into its sentences."""

import itertools
from collections.abc import Iterable

import sentencex

from lbow_jax.paraphrasing.spans import Span


def split_sentences(line: str, spans: Iterable[Span]) -> list[tuple[int, int]]:
    """The range of each sentence, without the whitespace around it. No range cuts a span.

    >>> line = "Dr. Lee is out.  Call later? "
    >>> [line[start:end] for start, end in split_sentences(line, [])]
    ['Dr. Lee is out.', 'Call later?']
    """
    inside = {position for span in spans for position in range(span.start + 1, span.end)}
    # The library takes only valid Unicode, which a lone surrogate is not.
    valid = line.encode("utf-8", "replace").decode("utf-8")
    found = (sentence["start_index"] for sentence in sentencex.get_sentence_boundaries("en", valid))
    cuts = sorted({0, len(line), *found} - inside)
    ranges = []
    for start, end in itertools.pairwise(cuts):
        if sentence := line[start:end].strip():
            first = end - len(line[start:end].lstrip())
            ranges.append((first, first + len(sentence)))
    return ranges
