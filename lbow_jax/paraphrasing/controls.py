"""What a user may ask of a paraphrase: another bag, and words to require or forbid."""

import itertools
import logging
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lbow_jax.data.vocabulary import SPECIALS, telling_forms
from lbow_jax.search.constraints import UNREACHABLE, Automaton, Phrase, build_automaton
from lbow_jax.search.generate import Scored, Tokens
from lbow_jax.trained import Model
from semiring.files import InputError

BagSpec = str | Iterable[str] | Mapping[str, float]
Phrases = str | Iterable[str]

_log = logging.getLogger(__name__)
_COMMA = re.compile(r"(?<!\d),|,(?!\d{3})")  # Not that of 1,000.
_MOST_VOTES = 1_000_000
_MOST_TRANSITIONS = 2**21
_MOST_NAMES = 6  # Each one doubles the automaton.


@dataclass(frozen=True)
class Controls:
    """Steers the paraphrases of a sentence. Case does not matter.

    Attributes:
        bag: Words that make up the whole bag (`"dog ball park"`), edits of the planned one
            (`"+dog -cat man=woman"`), or a mapping from each word of the bag to its votes. A new
            word gets the votes of the plan's top word, and a replacement those of the old word.
            A bag makes words likelier and guarantees nothing.
        require: Words or phrases that every output contains. A string is split at commas.
        forbid: Words or phrases that no output contains. A string is split at commas.
        keep_names: Require each sentence's own names and numbers, if the model was trained with
            `copy_from_source` and none of the above is given.
    """

    bag: BagSpec | None = None
    require: Phrases = ()
    forbid: Phrases = ()
    keep_names: bool = True


class BagEdit:
    """A `Controls.bag`, checked against a model."""

    def __init__(self, bag: BagSpec, model: Model) -> None:
        self._model = model
        name, parts = model.title, model.network.traits
        if not (parts.plans or parts.needs_bag):
            raise InputError(f"{name} has no bag to set: use --require and --forbid instead")
        # A word's votes, or None if they come from the plan.
        self._whole: dict[str, float | None] | None = None
        self._edits: list[tuple[str | None, str | None]] = []
        if isinstance(bag, Mapping):
            self._whole = {self._word(word): _votes(word, votes) for word, votes in bag.items()}
            return
        items = _COMMA.sub(" ", bag).split() if isinstance(bag, str) else _strings(bag, "bag")
        edits = [self._edit(item) for item in items]
        if not any(edits):
            self._whole = dict.fromkeys(map(self._word, items), None if parts.plans else 1.0)
        elif parts.needs_bag:
            raise InputError(f"{name} plans no bag to edit: list the bag's words instead")
        elif not all(edits):
            plain = items[edits.index(None)]
            raise InputError(
                f"the bag mixes edits with the plain word {plain!r}: write +{plain} to add it"
            )
        self._edits = [edit for edit in edits if edit]

    @property
    def needs_plan(self) -> bool:
        return self._whole is None or None in self._whole.values()

    def apply(self, planned: Scored) -> tuple[Scored, list[str]]:
        """The new bag, and the words to remove or replace that were not in it."""
        votes, absent = dict(planned), []
        top = max(votes.values(), default=1.0)
        if self._whole is not None:
            given = self._whole.items()
            return [(word, votes.get(word, top) if v is None else v) for word, v in given], []
        for old, new in self._edits:
            if old is not None and old not in votes:
                absent.append(old)
                continue
            moved = top if old is None else votes.pop(old)
            if new is not None:
                votes[new] = max(moved, votes.get(new, 0))
        return list(votes.items()), absent

    def _edit(self, item: str) -> tuple[str | None, str | None] | None:
        old, _, new = item.partition("=")
        if old and new:
            return self._word(old), self._word(new)
        if len(item) > 1 and item[0] in "+-":
            word = self._word(item[1:])
            return (None, word) if item[0] == "+" else (word, None)
        return None

    def _word(self, text: str) -> str:
        whole = isinstance(text, str) and text.lower() in self._model.vocabulary
        words = [text.lower()] if whole else self._model.tokenizer.tokenize(str(text))
        if len(words) != 1 or words[0] in SPECIALS or words[0] not in self._model.vocabulary:
            raise InputError(f"the bag's word {text!r} is not in the model's vocabulary")
        return words[0]


class Constraints:
    """`Controls.require` and `Controls.forbid`, checked against a model."""

    def __init__(self, require: Phrases, forbid: Phrases, model: Model) -> None:
        self.required = _phrases(require, "require", model)
        self.forbidden = _phrases(forbid, "forbid", model)
        self._model = model
        distinct = {word for phrase in self.required for word in phrase}
        self._check_length(max([len(distinct), *map(len, self.required)]))
        self._forbidden = set(map(tuple, self.forbidden))
        self._lengths = sorted({len(phrase) for phrase in self.forbidden})
        for phrase in self.required:
            if clash := self._first_forbidden(phrase):
                raise InputError(f"cannot require {_quoted(phrase)} and forbid {_quoted(clash)}")
        phrases = self.required + self.forbidden
        unknown = [word for phrase in phrases for word in phrase if word not in model.vocabulary]
        # Only a model that copies can write an unknown word, and only one of its source's.
        self._depends_on_source = bool(unknown) and model.config.model.copy_from_source
        self._automaton = None if self._depends_on_source else self._compile({})
        if unknown and not self._depends_on_source:
            listed = ", ".join(map(repr, unknown[:5]))
            _log.warning("no need to forbid what the model does not know: %s", listed)

    def automaton_for(self, source: Tokens) -> Automaton | None:
        if not self._depends_on_source:
            return self._automaton
        words = (token.lower() for token in source)
        return self._compile(dict(zip(words, self._model.encode([source])[0], strict=False)))

    def _compile(self, copyable: Mapping[str, int]) -> Automaton | None:
        vocabulary, config = self._model.vocabulary, self._model.config.model

        def missing(phrase: Tokens) -> list[str]:
            return [word for word in phrase if word not in vocabulary and word not in copyable]

        def encode(phrase: Tokens) -> tuple[int, ...]:
            known = zip(phrase, vocabulary.encode(phrase), strict=True)
            return tuple(int(copyable.get(word, index)) for word, index in known)

        for phrase in filter(missing, self.required):
            also = ", nor does it read it in the sentence" if config.copy_from_source else ""
            raise InputError(
                f"cannot require {_quoted(phrase)}: the model does not know "
                f"{missing(phrase)[0]!r}{also}"
            )
        required = list(map(encode, self.required))
        possible = (phrase for phrase in self._forbidden if len(phrase) <= config.max_length)
        forbidden = sorted(encode(phrase) for phrase in possible if not missing(phrase))
        if not (required or forbidden):
            return None
        _check_size(required, forbidden)
        words = len(vocabulary) + config.copy_from_source * self._model.most_words
        automaton = build_automaton(required, forbidden, words)
        if automaton.distances[0] >= UNREACHABLE:
            raise InputError("no sentence has all that is required and nothing that is forbidden")
        self._check_length(int(automaton.distances[0]))
        return automaton

    def hold_for(self, tokens: Tokens) -> bool:
        return all(contains(tokens, phrase) for phrase in self.required) and not (
            self._first_forbidden(tokens)
        )

    def _first_forbidden(self, tokens: Tokens) -> Tokens | None:
        spans = (
            tuple(tokens[start : start + length])
            for length in self._lengths
            for start in range(len(tokens) - length + 1)
        )
        return next((span for span in spans if span in self._forbidden), None)

    def _check_length(self, needed: int) -> None:
        if needed > (most := self._model.config.model.max_length):
            raise InputError(
                f"the required phrases take at least {needed} tokens, and this model writes at "
                f"most {most}"
            )


def names_in(source: Tokens, model: Model) -> list[str]:
    """The runs of names and numbers in the part of a sentence that the model reads.

    A known word is a name if it has capitals both here and in its usual form.
    """
    vocabulary, telling = model.vocabulary, set(telling_forms(source))

    def is_name(token: str) -> bool:
        word = token.lower()
        if any(map(str.isdigit, word)):
            return True
        if token == word or word in model.function_words:
            return False
        return word not in vocabulary or (token in telling and vocabulary.spell([word]) != [word])

    runs = (
        list(run) for kept, run in itertools.groupby(source[: model.most_words], is_name) if kept
    )
    names = (" ".join(run) for run in runs if model.tokenizer.split(" ".join(run)) == run)
    return list(dict.fromkeys(names))[:_MOST_NAMES]


def _check_size(required: Sequence[Phrase], forbidden: Sequence[Phrase]) -> None:
    """Refuses at once what would take the automaton minutes."""
    tracked = {*required, *(phrase for phrase in forbidden if len(phrase) > 1)}
    prefixes = 1 + sum(len(phrase) - 1 for phrase in tracked)
    words = len({word for phrase in tracked for word in phrase})
    if 2 ** min(len(set(required)), 20) * prefixes * words > _MOST_TRANSITIONS:
        raise InputError(
            f"{len(required)} required and {len(tracked) - len(set(required))} forbidden phrases "
            "are too many to track: join required words into phrases, or drop some"
        )


def contains(tokens: Tokens, phrase: Tokens) -> bool:
    size = len(phrase)
    return any(list(tokens[i : i + size]) == list(phrase) for i in range(len(tokens) - size + 1))


def _phrases(given: Phrases, name: str, model: Model) -> list[list[str]]:
    texts = _COMMA.split(given) if isinstance(given, str) else _strings(given, name)
    return [tokens for tokens in map(model.tokenizer.tokenize, texts) if tokens]


def _strings(items: Iterable[str], name: str) -> Sequence[str]:
    items = list(items) if isinstance(items, Iterable) else [items]
    for item in items:
        if not isinstance(item, str):
            advice = ": write dict(plan.bag) to give votes" if name == "bag" else ""
            raise InputError(f"{name} must list strings, not {item!r}{advice}")
    return items


def _votes(word: str, votes: float) -> float:
    if not isinstance(votes, numbers.Real) or not 0 <= votes <= _MOST_VOTES:  # type: ignore[operator]
        raise InputError(
            f"the votes of {word!r} must be a number from 0 up to {_MOST_VOTES:,}, not {votes!r}"
        )
    return float(votes)


def _quoted(phrase: Tokens) -> str:
    return repr(" ".join(phrase))
