"""What a paraphraser returns, and the tally of what it could not do."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from lbow_jax.data.vocabulary import SPECIALS
from lbow_jax.paraphrasing.checks import Cause
from lbow_jax.search.generate import Scored, Tokens

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What the planner makes of a sentence.

    Attributes:
        neighbours: For each token that was read, the token and its heads' likeliest words, each
            with its probability.
        bag: The planned words with their votes: probability summed over positions and heads.
    """

    neighbours: list[tuple[str, Scored]]
    bag: Scored

    @classmethod
    def of(cls, source: Tokens, neighbours: Sequence[Scored], bag: Scored) -> "Plan":
        """From the planner's output for a padded source."""
        pairs = zip(source, map(shown, neighbours), strict=False)
        return cls(list(pairs), shown(bag) if source else [])

    @classmethod
    def joined(cls, plans: Sequence["Plan"]) -> "Plan":
        """The plan of a text of several sentences."""
        bag = shown([word for plan in plans for word in plan.bag])
        return cls([own for plan in plans for own in plan.neighbours], bag)

    def __str__(self) -> str:
        width = max((len(token) for token, _ in self.neighbours), default=0)
        lines = [f"  {token:<{width}}  {listing(near)}" for token, near in self.neighbours]
        return "\n".join(["neighbours:", *lines, f"bag: {listing(self.bag)}"])


def shown(words: Scored) -> Scored:
    """Each word once, with its highest score, best first, and without the special symbols."""
    highest = dict(sorted(words, key=lambda item: item[1]))
    ranked = sorted(highest.items(), key=lambda item: -item[1])
    return [(word, score) for word, score in ranked if word not in SPECIALS]


def listing(words: Scored) -> str:
    return ", ".join(f"{word} {score:.2f}" for word, score in words)


@dataclass(frozen=True)
class Result:
    """A text's paraphrases, and what the model could not read of it.

    Attributes:
        source: The text, as it was given.
        paraphrases: Ordinary text. There may be fewer than were asked for, or none.
        tokens: How many tokens the text has.
        unknown: Those of them that are not in the vocabulary.
        shortened: Whether a sentence was too long for the model, and so stays as it is.
        plan: With `explain`, the neighbours and the first bag.
        bags: With `explain`, the bag behind each paraphrase.
        scores: Each paraphrase's mean log probability for a token, in nats.
        cause: Why there is no paraphrase, if the text is not blank.
    """

    source: str
    paraphrases: list[str]
    tokens: int
    unknown: list[str]
    shortened: bool
    plan: Plan | None = None
    bags: list[Scored] | None = None
    scores: list[float] = field(default_factory=list)
    cause: Cause | None = None

    def __str__(self) -> str:
        lines = [f"source: {self.source}", *([str(self.plan)] if self.plan else [])]
        last = self.plan.bag if self.plan else []
        for paraphrase, bag in itertools.zip_longest(self.paraphrases, self.bags or ()):
            if bag is not None and listing(bag) != listing(last):
                lines.append(f"bag: {listing(last := bag)}")
            lines.append(f"output: {paraphrase}")
        return "\n".join(lines + ([f"no paraphrase: {self.cause}"] if self.cause else []))


@dataclass
class Coverage:
    """Tallies, at constant memory, how much of the input the model could not read."""

    sentences: int = 0
    tokens: int = 0
    unknown: int = 0
    shortened: int = 0
    unanswered: Counter[Cause] = field(default_factory=Counter)
    unedited: Counter[str] = field(default_factory=Counter)
    first_unknown: dict[str, None] = field(default_factory=dict)
    first_shortened: list[int] = field(default_factory=list)

    def add(self, result: Result, absent_from_bag: Sequence[str] = ()) -> None:
        self.unedited.update(absent_from_bag)
        self.sentences += 1
        self.tokens += result.tokens
        self.unknown += len(result.unknown)
        self.shortened += result.shortened
        self.unanswered.update([result.cause] if result.cause else [])
        if len(self.first_unknown) < 5:
            self.first_unknown |= dict.fromkeys(token[:30] for token in result.unknown[:5])
        if result.shortened and len(self.first_shortened) < 5:
            self.first_shortened.append(self.sentences)

    def warn(self) -> None:
        if self.unknown:
            _log.warning(
                "%d of %d input tokens (%.1f%%) are unknown to the model, such as: %s",
                *(self.unknown, self.tokens, 100 * self.unknown / self.tokens),
                ", ".join(self.first_unknown),
            )
        if self.shortened:
            _log.warning(
                "%d input(s) kept a sentence that is too long for the model, such as number %s",
                *(self.shortened, ", ".join(map(str, self.first_shortened))),
            )
        for word, count in self.unedited.most_common(5):
            _log.warning("%d input(s) had no %r in their bag to remove or replace", count, word)
        if self.unanswered:
            causes = ", ".join(f"{count} {cause}" for cause, count in self.unanswered.most_common())
            _log.warning("%d input(s) got no paraphrase: %s", self.unanswered.total(), causes)
