"""The rule for reading a table without flags, and the flags to suggest where it does not hold."""

import re
import shlex
import statistics
from collections.abc import Sequence

from lbow_jax.data.tables import KEYS, SAMPLE_LINES, TOP_ROWS, Row

_SENTENCES = re.compile(
    r"(\d )?((source|src|target|tgt|trg|original|orig|input|output|reference|ref|paraphrased?|para"
    r"|sentence|sent|text|question|caption|phrase|string|rewrite|variant|alternative|first|second"
    r")s? ?){1,4}[0-9ab]{0,2}|[sq] ?\d"
)
_SOURCE = re.compile("s(ou)?rc|orig|input")
_LABEL = re.compile(r"(noisy )?labels?|quality|is (duplicate|paraphrase)")
_ID = re.compile(r"(.* |q)?(id|idx|index|no|nr|number) ?\d*|unnamed 0|date|year")
_REMARK = re.compile("(topic|category|domain|genre|tag|lang(uage)?|author|by|url|note|comment)s?$")
_CONTRAST = re.compile(
    "neg|^no[nt]|contra|oppos|anton|hypoth|answer|respon|reply|completion|instruc|expla|summ|title"
    "|transl|context|intent|topic|categ"
)
_VERDICT = re.compile("label|score|judg|relat|rating|verdict|class|match|simil|valid|correct|^is ")
_POSITIVE = re.compile("(?i)1|y(es)?|true|entail.*|paraphrase|duplicate|same|similar|good|pos.*ive")
_SCORE = re.compile(r"[-+]?(\d*[.,])?\d+(e-?\d+| ?%|/\d+)?$")
_NUMBER = re.compile(r"[-+]?\d[-\d.,:/ ]*")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Two of these characters count as a word.
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")
_END = re.compile(r"[.?!。？！؟।]['\"”»)]?$")
_DIVIDED = re.compile(r"(?s)^\[.*\]$|(\||[.?!] *[;\n]).")
_SENTENCE_WEIGHT = 5
# A list, set, dictionary or tuple, as programs print it.
PRINTED = re.compile(r"""(?s)\[\s*(['"{].*)?\]|\{\s*['"].*\}|\(['"].*['"],(\s*['"].*['"])?\)""")


class Column:
    """What a column's title and a sample of its filled cells show, in a table of `height` rows."""

    def __init__(self, place: int, title: str, cells: Sequence[str], height: int) -> None:
        self.place, self.title, self.name = place, title.strip(), _name(title)
        self.flag = self.title if _WORD.search(title) and "," not in title else str(place + 1)
        self.values = values = cells[:: len(cells) // SAMPLE_LINES + 1]
        firsts = [re.sub(r"""(?s)^[\[({]\s*(['"])(.*?)(?<!\\)\1.*""", r"\2", v) for v in values]
        self.weight = statistics.median_low(map(_weight, firsts or [""]))
        self.repeats = 2 * len(set(values)) <= len(values)
        self.is_choice = 1 < len(set(values)) + (len(cells) < height) < min(6, height)
        self.numbers = [float(v) for v in values if re.fullmatch(r"\d+(\.\d+)?", v)]
        self.is_known, self.is_label = _SENTENCES.fullmatch(self.name), _LABEL.fullmatch(self.name)
        counts = [int(value) for value in values if re.fullmatch(r"\d{1,18}", value)]
        is_count = len(set(counts)) == len(values) and (counts[10:] or counts == sorted(counts))
        is_run = counts[1:] and 1 < counts[-1] == counts[0] + len(counts) - 1
        is_named_id = _ID.fullmatch(self.name) and not _VERDICT.search(self.name)
        self.is_id = is_named_id or (is_count and not place and (is_run or not title))
        # Bars or breaks between sentences make a list under a plural, as do bars in most cells.
        is_plural = self.name.endswith("s") and any(map(_DIVIDED.search, values))
        is_barred = 2 * sum(bool(re.search(r"[.?!] *\|", v)) for v in values) > len(values)
        self.has_lists = is_plural or is_barred or any(map(PRINTED.fullmatch, values))

    def cell(self, row: Row) -> str:
        return row.cells[self.place].strip() if self.place < len(row.cells) else ""

    def holds_sentences(self, beside: Sequence["Column"]) -> bool:
        """Short cells are tags, unless they vary and those beside them are short too."""
        top = max(column.weight for column in beside)
        varies = not self.repeats or self.weight == top
        is_long = self.weight >= _SENTENCE_WEIGHT or (2 * self.weight > top and varies)
        is_text = 50 * sum(bool(_NUMBER.fullmatch(v)) for v in self.values) < len(self.values)
        return is_long and bool(self.is_known or (self.weight > 1 and is_text))

    def may_judge(self) -> bool:
        """Whether it could say which rows are paraphrases, by its name or by its few values."""
        is_named = _VERDICT.search(self.name) or (self.is_choice and not _REMARK.match(self.name))
        return bool(is_named) or any(_SCORE.match(v) or _POSITIVE.fullmatch(v) for v in self.values)


def _name(title: str) -> str:
    return " ".join(re.sub(r"[_#.:-]|(?<=[a-z])(?=I[Dd]\b)", " ", title).lower().split())


def _weight(cell: str) -> int:
    """The number of words, and more for a cell that ends as a sentence does."""
    return len(_WORD.findall(cell)) + 3 * bool(_END.search(cell))


def find_header(rows: Sequence[Row]) -> Row | None:
    """A row of known names, or a first row of a few bare words above rows of sentences."""
    wide = [row for row in rows[:100] if len(row.filled) > 1 or row.place == KEYS]
    for row in wide[:TOP_ROWS]:
        is_given = row.place == KEYS or row.filled == list(map(str, range(len(row.filled))))
        if is_given or sum(bool(_SENTENCES.fullmatch(_name(cell))) for cell in row.filled) > 1:
            return row
        if sum(_weight(cell) >= _SENTENCE_WEIGHT for cell in row.filled) > 1:
            break
    first = [cell for cell in wide[0].filled if _name(cell) not in ("no", "nr")] if wide[1:] else []
    if not first or any(_END.search(cell) or _NUMBER.fullmatch(cell) for cell in first):
        return None
    size = max(map(_weight, first))
    below = [any(_END.search(c) or _weight(c) > 2 * size for c in row.filled) for row in wide[1:]]
    return wide[0] if size <= _SENTENCE_WEIGHT and sum(below) >= 0.9 * len(below) else None


def plain_reading(columns: Sequence[Column], is_json: bool, is_grouped: bool) -> list[Column]:
    """The columns of sentences with the source first, or none if another reading is plausible."""
    columns = [c for c in columns if c.values and not (c.is_id or c.is_label)]
    full = [column for column in columns if column.holds_sentences(columns)]
    if sum(1 + column.has_lists for column in columns if column.is_known) > 1:
        chosen = [column for column in columns if column.is_known or not column.title]
        is_clear = all(column in chosen or not column.may_judge() for column in columns)
    elif is_grouped and len(full) == 1:
        chosen, is_clear = full, True
    else:  # Names that say nothing may head a pair, or a source and its numbered rewordings.
        chosen, names = columns, [column.title.lower() for column in columns if column.title]
        is_clear = all(re.fullmatch(r"[\w-]+( \w)?", n) and not _CONTRAST.search(n) for n in names)
        is_clear &= len({re.sub(r"(?<![a-z])[a-z]$|[ _\d]+$", "", name) for name in names[1:]}) < 2
    if chosen[2:] and len({column.repeats for column in chosen}) > 1:
        return []  # A pair may repeat its source, but a further column that repeats may be a tag.
    if is_clear and all(c.holds_sentences(chosen) and (is_json or not c.has_lists) for c in chosen):
        return sorted(chosen, key=lambda column: (column.has_lists, not _SOURCE.match(column.name)))
    return []


def likely_flags(columns: Sequence[Column]) -> str:
    full = [c for c in columns if c.weight >= _SENTENCE_WEIGHT or c.holds_sentences(columns)]
    known, alike = [c for c in full if c.is_known], [c for c in full if "neg" not in c.name]
    chosen = (known if known[1:] else alike) or [c for c in columns if c.weight] or columns
    if len(varied := [c for c in chosen if c is chosen[0] or not c.repeats]) > 1:
        chosen = varied
    others = [c for c in columns if c not in chosen and not (c.is_id and chosen[1:])]
    marks = [(c, v) for c in others for v in c.values if set(c.numbers) <= {0, 1}]
    extras = [("where", f"{c.flag}={value}") for c, value in marks if _POSITIVE.fullmatch(value)]
    tops = [(c, max(c.numbers)) for c in reversed(others) if c.numbers]
    extras += [("where", f"{c.flag}>={0.8 * top:.2g}") for c, top in tops if top <= 10]
    if len(chosen) == 1 and not chosen[0].has_lists:
        extras = [("group_by", c.flag) for c in others if len(set(c.values)) < len(c.values)]
    flags = [("columns", ",".join(column.flag for column in chosen)), *extras[:1]]
    return " ".join(f"--{flag}={shlex.quote(value)}" for flag, value in flags)
