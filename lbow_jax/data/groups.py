"""Reads groups of paraphrases from TSV, CSV or JSON, and reports what it leaves out."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lbow_jax.data.limits import MAX_CELLS, load_lines, parse_json
from lbow_jax.data.tables import Row, split_table
from lbow_jax.data.tokenizer import is_word
from semiring.files import InputError, PathLike, write_atomically

Group = tuple[str, ...]

_log = logging.getLogger(__name__)
_SENTENCE_COLUMN = re.compile(
    r"((source|src|target|tgt|trg|original|orig|input|output|reference|ref|paraphrased?|para"
    r"|sentence|sent|text|question|caption|phrase|string|rewrite|variant|alternative|first|second"
    r"|group)s? ?){1,4}[0-9ab]{0,2}|[sq] ?\d"
)
_SOURCE_COLUMN = re.compile("s(ou)?rc|orig|input")
_LABEL_COLUMN = re.compile(r"label|quality|is (duplicate|paraphrase)")
_ID_COLUMN = re.compile(r"(.* |q)?(id|idx|index|no|number) ?\d*")
_LABELS = {"1": True, "1.0": True, "true": True, "yes": True}
_LABELS |= {"0": False, "0.0": False, "false": False, "no": False}
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_TITLE_ROWS = 10


def read_groups(
    path: PathLike, *, encoding: str = "utf-8", columns: Sequence[str] = ()
) -> list[Group]:
    """One group of two or more sentences for each row.

    A header must name all of `columns`, and the first of them leads each group.
    """
    name, suffixes = str(path), {suffix.lower() for suffix in Path(path).suffixes}
    lines = load_lines(path, encoding, one_long_line=".json" in suffixes)
    first = next((line.strip() for line in lines if line.strip()), "")
    if not first:
        raise InputError(f"{name} is empty: expected two or more paraphrases in a row")
    if suffixes & {".jsonl", ".ndjson", ".json"} or re.fullmatch(r'[\[{]\s*".*[\]}]', first):
        records = _json_records(_json_values(lines, name), name)
    else:
        records = _table_records(split_table(lines, name, is_csv=".csv" in suffixes), name, columns)
    return keep_groups(_apply_labels(records, name), name)


def write_groups(path: PathLike, groups: Iterable[Group]) -> None:
    with write_atomically(path) as stream:
        stream.writelines(("\t".join(group) + "\n").encode() for group in groups)


def keep_groups(candidates: Iterable[tuple[str, Sequence[str]]], name: str) -> list[Group]:
    """Tidies spacing, and drops what has fewer than two sentences. Each comes with its place."""
    groups, skipped = [], []
    for place, texts in candidates:
        group = tuple(" ".join(text.split()) for text in texts if is_word(text))
        if "\0" in "".join(group):
            raise InputError(f"{name}, {place}: a sentence holds the null character")
        if len(group) > MAX_CELLS:
            raise InputError(f"{name}, {place}: over the limit of {MAX_CELLS:,} sentences a group")
        if len(group) > 1:
            groups.append(group)
        else:
            skipped.append(place)
    if len(skipped) > len(groups) or not groups:
        raise InputError(
            f"{name}{f', {skipped[0]}' if skipped else ''}: expected two or more paraphrases in a "
            f"row, and found them in {len(groups)} of {len(groups) + len(skipped)}. Separate them "
            "with tabs, or name the file .csv if they are separated by commas or semicolons."
        )
    _report(name, skipped, "with fewer than two sentences")
    return groups


# A place in the file, its sentences, and its label if the file has labels.
_Record = tuple[str, list[str], str | None]


def _apply_labels(records: Iterable[_Record], name: str) -> Iterator[tuple[str, list[str]]]:
    negative, unlabelled = [], []
    for place, texts, label in records:
        mark = "1" if label is None else label.strip().lower()
        if not mark:
            unlabelled.append(place)
        elif mark not in _LABELS:
            raise InputError(f"{name}, {place}: the label must be 1 or 0, not {label!r:.40}")
        elif _LABELS[mark]:
            yield place, texts
        else:
            negative.append(place)
    _report(name, negative, "labelled as no paraphrase")
    _report(name, unlabelled, "without a label")


def _report(name: str, places: Sequence[str], reason: str) -> None:
    if places:
        shown = ", ".join(places[:3]) + (", ..." if len(places) > 3 else "")
        _log.warning("%s: skipped %d row(s) %s (%s)", name, len(places), reason, shown)


def _column_name(cell: str) -> str:
    return " ".join(re.sub(r"[_#.:-]", " ", cell.lower()).split())


def _table_records(rows: list[Row], name: str, required: Sequence[str]) -> Iterator[_Record]:
    place = _find_header(rows)
    header = [] if place is None else [_column_name(cell) for cell in rows[place].cells]
    if missing := [column for column in required if _column_name(column) not in header]:
        raise InputError(
            f"{name}: expected a header with the columns {', '.join(missing)}, separated by tabs "
            "unless the file is named .csv"
        )
    if place is not None:
        _report(name, [f"line {row.line}" for row in rows[: place + 1]], "of header")
        repeats = [row for row in rows[place + 1 :] if row.cells == rows[place].cells]
        _report(name, [f"line {row.line}" for row in repeats], "that repeat the header")
        rows = [row for row in rows[place + 1 :] if row.cells != rows[place].cells]
    label = next((i for i, column in enumerate(header) if _LABEL_COLUMN.fullmatch(column)), None)
    ignored = _other_columns(header) | _numbering(rows, name, header)
    if named := [
        header[i] or str(i + 1) if header else str(i + 1) for i in sorted(ignored - {label})
    ]:
        _log.info("%s: ignored the column(s) %s", name, ", ".join(named))
    sources = {i for i, column in enumerate(header) if _SOURCE_COLUMN.match(column)}
    sources |= {header.index(_column_name(column)) for column in required[:1]}
    for row in rows:
        order = sorted(range(len(row.cells)), key=lambda i: i not in sources)
        texts = [row.cells[i] for i in order if i not in ignored]
        yield f"line {row.line}", texts, None if label is None else _cell(row, label)


def _find_header(rows: Sequence[Row]) -> int | None:
    """A row of known column names, or a first row of single words above rows of sentences."""
    filled = [[cell for cell in row.cells if cell.strip()] for row in rows[:100]]
    for place, cells in enumerate(filled[:_TITLE_ROWS]):
        if sum(bool(_SENTENCE_COLUMN.fullmatch(_column_name(cell))) for cell in cells) > 1:
            return place
    wide = [place for place, cells in enumerate(filled) if len(cells) > 1]
    if len(wide) > 1 and all(
        re.fullmatch(r"[^\W\d][\w-]*( \d+)?", c.strip()) for c in filled[wide[0]]
    ):
        with_sentences = sum(any(len(c.split()) > 2 for c in filled[place]) for place in wide[1:])
        if with_sentences >= 0.9 * len(wide[1:]):
            return wide[0]
    return None


def _other_columns(header: Sequence[str]) -> set[int]:
    """The columns whose names show that they hold no sentences."""
    sentences = {i for i, column in enumerate(header) if _SENTENCE_COLUMN.fullmatch(column)}
    if len(sentences) > 1:
        return {i for i, column in enumerate(header) if column} - sentences
    return {
        i for i, c in enumerate(header) if _LABEL_COLUMN.fullmatch(c) or _ID_COLUMN.fullmatch(c)
    }


def _numbering(rows: Sequence[Row], name: str, header: Sequence[str]) -> set[int]:
    """The columns that number the rows. Other numbers might be labels, so they are refused."""
    rows = [row for row in rows if len(row.cells) > 1]
    found = set()
    for column in set(range(max((len(r.cells) for r in rows), default=0))) - _other_columns(header):
        if not all(_NUMBER.fullmatch(_cell(row, column)) for row in rows):
            continue
        if column > 0 or len({_cell(row, column) for row in rows}) < len(rows):
            raise InputError(
                f"{name}, line {rows[0].line}: column {column + 1} holds numbers. Remove it, or "
                'add a header that calls it "id", or "label" if 1 marks the paraphrases.'
            )
        found.add(column)
    return found


def _cell(row: Row, column: int) -> str:
    return row.cells[column].strip() if column < len(row.cells) else ""


def _json_values(lines: Sequence[str], name: str) -> Iterator[tuple[str, Any]]:
    """The value on each line, or the items of a file that is one list of them."""
    start = "".join(itertools.islice(filter(str.strip, lines), 2))
    if re.match(r"\s*\[\s*[\[{]", start):
        items = parse_json("\n".join(lines), name)
        return ((f"item {number}", item) for number, item in enumerate(items, 1))
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return ((f"line {number}", parse_json(line, name, number)) for number, line in filled)


def _json_records(values: Iterable[tuple[str, Any]], name: str) -> Iterator[_Record]:
    """A value is a list of sentences, or an object whose keys are read as column names."""
    ignored: dict[str, None] = {}
    for place, value in values:
        label = None
        if isinstance(value, dict):
            fields = {_column_name(key): field for key, field in value.items()}
            label = next((str(v) for k, v in fields.items() if _LABEL_COLUMN.fullmatch(k)), None)
            value = _sentences_of(fields, ignored)
        if not isinstance(value, list) or not all(isinstance(text, str | None) for text in value):
            raise InputError(f'{name}, {place}: expected sentences, as in ["One.", "Two."]')
        yield place, [text for text in value if text], label
    if ignored:
        _log.info("%s: ignored the key(s) %s", name, ", ".join(list(ignored)[:20]))


def _sentences_of(fields: dict[str, Any], ignored: dict[str, None]) -> list[Any]:
    lists = {key: field if isinstance(field, list) else [field] for key, field in fields.items()}
    keys = [key for key in lists if _SENTENCE_COLUMN.fullmatch(key)]
    if sum(len(lists[key]) for key in keys) < 2:
        others = _other_columns(list(lists))
        keys = [key for index, key in enumerate(lists) if index not in others]
    # The source leads its group, even where a writer has sorted the keys.
    keys.sort(key=lambda key: (isinstance(fields[key], list), not _SOURCE_COLUMN.match(key)))
    ignored |= dict.fromkeys(sorted(lists.keys() - keys))
    return [text for key in keys for text in lists[key]]
