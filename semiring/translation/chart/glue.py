"""The rules that the decoder adds to a grammar: pass-through, glue, and the rule of the root."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator

from semiring.forests.targets import Names
from semiring.translation.chart.features import GLUE
from semiring.translation.grammar.dialects import Dialect
from semiring.translation.grammar.rules import Grammar, Rule
from semiring.translation.source import Arc, Source

# The sentence's ends, spelt so that no word of an input can be taken for one.
OPENING, CLOSING = "\0<s>", "\0</s>"
_MARKERS = {"<s>": OPENING, "</s>": CLOSING}


def with_markers(grammar: Grammar) -> Grammar:
    """The grammar in which `<s>` and `</s>` are the sentence's ends, not words."""
    source, target = (
        Names(_MARKERS.get(word, word) for word in words)
        for words in (grammar.source_words, grammar.target_words)
    )
    return dataclasses.replace(grammar, source_words=source, target_words=target)


def between_markers(source: Source) -> Source:
    """The same paths, with the sentence's ends as their first and last words."""
    arcs = (Arc(start + 1, end + 1, word, score) for start, end, word, score in source.arcs)
    return Source((Arc(0, 1, OPENING), *arcs, Arc(source.length + 1, source.length + 2, CLOSING)))


def pass_through_rules(words: Iterable[str], label: str, dialect: Dialect) -> Iterator[Rule]:
    """A rule that copies each word, known or not: a known word may occur only in longer rules."""
    return (Rule(label, [word], [word], dialect.pass_through) for word in dict.fromkeys(words))


def glue_rules(labels: Iterable[str], head: str) -> Iterator[Rule]:
    """Rules that join spans of any label from left to right.

    The first span also writes the sentence's opening, so that all that is glued has its context.
    """
    for label in labels:
        yield Rule(head, [0], [OPENING, 0], {}, [label])
        yield Rule(head, [0, 1], [0, 1], {GLUE: 1.0}, [head, label])


def root_rule(head: str, goal: str, written: Collection[str]) -> Rule:
    """The rule above the goal, which writes whichever of the sentence's ends the glue does not."""
    target = [symbol for symbol in (OPENING, 0, CLOSING) if symbol not in written]
    return Rule(head, [0], target, {}, [goal])  # type: ignore[arg-type]


def unused_label(label: str, taken: Collection[str]) -> str:
    """`label`, with as many primes as make it new."""
    while label in taken:
        label += "'"
    return label
