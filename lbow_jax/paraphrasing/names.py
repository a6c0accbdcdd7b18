"""Finds names by their capitals."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from lbow_jax.paraphrasing.shapes import WORD


def _read_lists() -> list[frozenset[str]]:
    text = Path(__file__).with_name("common_words.txt").read_text("utf-8")
    return [frozenset(part.split()) for part in regex.split(r"(?m)(?:^#.*\n)+", text)[1:]]


_GRAMMATICAL, _LEADING, _COMMON = _read_lists()
_TITLES = {"Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Gen", "Sen", "Gov", "Rev", "Lt", "Capt"}
_LINKS = {"of", "the", "de", "da", "del", "der", "di", "du", "la", "van", "von", "bin", "al"}
_LOWER_IN_HEADLINES = _LINKS | {"a", "an", "and", "or", "to", "in", "on", "at", "for", "with", "by"}
_ALSO_NAMES = {"Will", "May"}
_INFLECTED_NAMES = {"windows", "reading", "jobs", "wells", "banks", "woods", "waters", "manning"}
_ENDINGS = (
    *(("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ied", "y")),
    *(("ing", ""), ("ing", "e"), ("ly", ""), ("ily", "y"), ("ally", "")),
)
_DOUBLED = regex.compile(r"(?<=(\w))\1(?:ing|ed)$")
_BREAK = regex.compile(r"[.?!:…。？！\n•]")
_BARE_NUMBER = regex.compile(r"\d[\d.]*+[A-Za-z]?")


class _Word(NamedTuple):
    text: str
    start: int
    end: int
    gap: str  # What stands between it and the word before.


def find_names(text: str) -> Iterator[tuple[int, int]]:
    """The ranges of capitalised runs, acronyms and words in mixed case.

    Where a capital says nothing, at the start of a sentence and all through a headline, a word is
    a name unless it is a common one.
    """
    if text.islower():
        return
    sentences = list(_sentences(text))
    lower = {word.text for words in sentences for word in words if word.text.islower()}
    for words in sentences:
        is_question = "?" in text[words[-1].end : words[-1].end + 3]
        for run in _runs(words, _marks(words, lower, is_question)):
            yield run[0].start, run[-1].end


def _sentences(text: str) -> Iterator[list[_Word]]:
    words: list[_Word] = []
    end = 0
    for match in WORD.finditer(text):
        gap = text[end : match.start()].replace("\u00a0", " ")
        word = _Word(match[0], match.start(), match.end(), gap)
        if words and word.gap in ("'", "’"):  # A clitic.
            continue
        if words and _starts_sentence(words[-1], word, len(words)):
            yield words
            words = []
        words.append(word)
        end = word.end
    if words:
        yield words


def _starts_sentence(previous: _Word, word: _Word, position: int) -> bool:
    if previous.text.endswith(".") or _is_abbreviated(previous, word):
        return word.text.istitle() and word.text.lower() in _GRAMMATICAL
    is_item = position == 1 and ")" in word.gap
    return is_item or _BREAK.search(word.gap) is not None


def _is_abbreviated(previous: _Word, word: _Word) -> bool:
    is_initial = len(previous.text) == 1 and previous.text.isupper()
    return word.gap == ". " and (is_initial or previous.text in _TITLES)


def _marks(words: Sequence[_Word], lower: set[str], is_question: bool) -> list[bool]:
    """Whether each word of a sentence belongs to a name."""
    texts = [word.text for word in words]
    is_headline = _is_headline(texts)
    shouts = is_headline and "".join(texts).isupper()
    marks = [False] * (len(words) + 1)
    for i, text in reversed(list(enumerate(texts))):
        plain = text.lower().replace("’", "'")
        leads_name = marks[i + 1] and words[i + 1].gap == " "
        if text == plain or text == "I" or not any(map(str.isupper, text)):
            continue
        if not shouts and any(map(str.isupper, text[1:])):
            marks[i] = True
        elif text in _ALSO_NAMES and not is_headline:
            marks[i] = i > 0 or (leads_name and not is_question)
        elif i > 0 and not is_headline:
            follows_name = i > 1 and words[i].gap == " " and texts[i - 1].istitle()
            is_stray = plain in _GRAMMATICAL and len(text) > 1 and not (leads_name or follows_name)
            marks[i] = not is_stray
        elif not (plain in _GRAMMATICAL or _is_listed(plain, _LEADING)):
            marks[i] = leads_name or not (plain in lower or _is_listed(plain, _COMMON))
    return marks[:-1]


def _is_headline(texts: Sequence[str]) -> bool:
    """Whether even words such as "is" and "your" have capitals."""
    if len(texts) < 4 or any(text.islower() and text not in _LOWER_IN_HEADLINES for text in texts):
        return False
    telling = (text for text in texts[1:] if text not in ("I", "A", "US", "IT", "The"))
    return any(text[0].isupper() and text.lower() in _GRAMMATICAL for text in telling)


def _is_listed(word: str, listed: frozenset[str]) -> bool:
    if word in listed or word in _INFLECTED_NAMES:
        return word in listed
    word = word.partition("-")[0].partition("/")[0]
    stems = (word.removesuffix(end) + stem for end, stem in _ENDINGS if word.endswith(end))
    return not listed.isdisjoint([word, _DOUBLED.sub("", word), *stems])


def _runs(words: Sequence[_Word], marks: Sequence[bool]) -> Iterator[list[_Word]]:
    """Joins the words of one name, as in "Dr. J. Smith", "Bank of America" and "Windows 10"."""
    run: list[_Word] = []
    links = 0
    for word, marked in zip(words, marks, strict=True):
        joins = bool(run) and (word.gap in (" ", " & ") or _is_abbreviated(run[-1], word))
        if joins and word.text in _LINKS and (links or word.text != "the") and links < 2:
            links += 1
            continue
        numbers_it = (joins and not links and word.gap == " ") and (
            _BARE_NUMBER.fullmatch(word.text)
            or (word.text == "I" and (run[-1].text == "War" or word is words[-1]))
        )
        if run and not (joins and (marked or numbers_it)):
            yield run
            run = []
        if marked or numbers_it:
            run.append(word)
        links = 0
    if run:
        yield run
