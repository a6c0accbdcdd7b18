import itertools

import pytest
from hypothesis import given

from lbow_jax.paraphrasing.sentences import split_sentences
from lbow_jax.paraphrasing.spans import Kind, find_spans, locate
from semiring.files import InputError
from tests.lbow_jax.paraphrasing.texts import QUICK, odd_text, sentences

EXAMPLES = {
    Kind.NUMBER: "-3 °C|$1,200.50|5 mg|+44 20 7946 0958|(555) 010-4477|10-15%|3 – 4 days|1 1/2 cups"
    "|2.0.1|21st|20€|€ 20|1 000 000|$2.5 million|USD 40|Rs. 500|60 km/h|9 miles per hour|.5|1e-8"
    "|5'10\"|twenty-one|two hundred and five|one week|third|5-year-old|±0.3|½|18+|1920x1080",
    Kind.TIME: "9:30|9:30 pm|5 p.m.|23:59:59 UTC|7am|six o'clock",
    Kind.DATE: "2024-02-29|31/12/1999|4 July 1976|March 3rd, 2021|may 5|friday|Jan. 2020",
    Kind.EMAIL: "bo.li+x@mail.example.org",
    Kind.ADDRESS: "221B Baker Street|12 N. Main St., Apt 4, Dayton, OH 45402|7 elm road",
    Kind.URL: "https://example.org/a_(b)?c=1&d=2#e|www.example.org|example.org/help?a=1",
    Kind.PATH: r"/etc/hosts|~/.config/app|../b|C:\Program Files\App\a.exe",
    Kind.HANDLE: "@bo_li|#tbt",
    Kind.CODE: "`git rebase -i`|max_length|os.path.join(a, f(b))|--dry-run|-rf|--level=3|C++|F#"
    "|.NET|node.js|a[i] += g(a, b)|x^2 - y = 0|[math]a b[/math]",
    Kind.SLOT: "{user name}|{{ a.b }}|${HOME}|%s|%(name)s|[city : rome]|$name",
    Kind.TAG: '<br/>|<a href="x y">|&amp;',
    Kind.ENTITY: '[New York](city)|[two]{"entity": "count"}',
    Kind.NAME: "Oslo|New York|NASA|U.S.|iPhone|Dr. J. Smith|Bank of America|O'Brien|AT&T|Zoë"
    "|Windows 10|World War I|Москва|The Hague|COVID-19|anti-Trump",
    Kind.SYMBOL: "€|👍🏽|→",
}


def texts(text, patterns=()):
    return [span.text for span in find_spans(text, patterns)]


@pytest.mark.parametrize("kind", EXAMPLES)
def test_each_kind_is_found_whole(kind):
    for example, frame in itertools.product(
        EXAMPLES[kind].split("|"), ["we saw {} there", "is it {}?", "we saw it ({}), then"]
    ):
        found = [(span.text, span.kind) for span in find_spans(frame.format(example))]
        assert found == [(example, kind)], frame


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("How do I know what I'm doing, e.g. here?", []),
        ("One of them may march first, and/or wait a second.", []),
        ("Cats sleep. Running helps! Luckily, it's well-known. Stop", []),
        ("Where is it, and Why?", []),
        ("London is big. Italy isn't.", ["London", "Italy"]),
        ("New York's parks", ["New York"]),
        ("New\u00a0York is 5\u00a0km off", ["New\u00a0York", "5\u00a0km"]),
        ("Visit Paris and Rome", ["Paris", "Rome"]),
        ("Will Smith acts.", ["Will Smith"]),
        ("Will Smith win?", ["Smith"]),
        ("Windows is slow in May", ["Windows", "May"]),
        ("In Oslo I work", ["Oslo"]),
        ("Take plan B. It works.", ["B"]),
        ("Zorbing is fun, so try zorbing", []),
        ("How To Fly From Oslo To New York", ["Oslo", "New York"]),
        ("WHY IS MY FLIGHT TO OSLO LATE", ["OSLO"]),
        ("Is IT big in the US?", ["IT", "US"]),
        ("我想学Python和3个", ["Python", "3"]),
        ("It is 5. Then 6, 7 in all.", ["5", "6", "7"]),
        ("See https://example.org/a.", ["https://example.org/a"]),
        ("it costs $ 5 , or 3 % more .", ["$ 5", "3 %"]),
        ("don`t say can`t", []),
    ],
)
def test_what_is_protected(text, expected):
    assert texts(text) == expected


def test_a_users_match_takes_in_the_words_and_spans_that_it_touches():
    assert texts("the gold plans cost 5 euros net", ["old plan", r"euros net\s*", "x*"]) == [
        *("gold plans", "5 euros net")
    ]
    assert find_spans("a gold plan", " gold ")[0] == (2, 6, Kind.PATTERN, "gold")


@pytest.mark.parametrize("pattern", ["(", "a{2,1}", 5])
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(InputError, match=r"regular expression|string"):
        find_spans("", [pattern])


def test_locating_takes_the_longest_and_cuts_no_word():
    text = "New York, Yorkshire, York"
    assert list(locate(text, ["York", "New York", "New"])) == [(0, 8), (21, 25)]


@QUICK
@given(sentences())
def test_planted_spans_are_found(case):
    text, planted = case
    assert texts(text) == planted


@QUICK
@given(odd_text)
def test_spans_are_disjoint_and_sentences_hold_all_the_text_and_cut_none(text):
    spans = find_spans(text)
    assert all(
        span.text == text[span.start : span.end] == span.text.strip() != "" for span in spans
    )
    assert all(a.end < b.start for a, b in itertools.pairwise(spans))
    ranges = split_sentences(text, spans)
    parts = [text[start:end] for start, end in ranges]
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(part == part.strip() != "" for part in parts)
    assert all(any(a <= span.start and span.end <= b for a, b in ranges) for span in spans)


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Li left the U.S. in Jan. 2020.", "Why??", "Nobody knows"],
        ["where is it?", "i looked."],
        ["see fig . 3 in li et al . ( 2003 ) .", "we agree ."],
        ["Say {Hi. Bye} now.", "Run `a? B` too."],
        ["Zoë 😀 left \ud83d.", "We stayed."],
        [],
    ],
)
def test_sentences(expected):
    line = f" {'  '.join(expected)} "
    assert [line[a:b] for a, b in split_sentences(line, find_spans(line))] == expected
