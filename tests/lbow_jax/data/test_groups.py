import bz2
import gzip
import json
import lzma

import pytest

from lbow_jax import InputError
from lbow_jax.data.groups import read_groups
from lbow_jax.data.settings import DataConfig
from tests.lbow_jax.workbooks import xlsx

GROUPS = [("A cat sat, purring.", 'The "cat" sat.'), ("Zoë runs; fast.", "She is running.")]
TSV = 'A cat sat, purring.\tThe "cat" sat.\nZoë runs; fast.\tShe is running.\n'
CSV = '"A cat sat, purring.","The ""cat"" sat."\nZoë runs; fast.,She is running.\n'
SEMICOLONS = 'A cat sat, purring.;"The ""cat"" sat."\n"Zoë runs; fast.";She is running.\n'


def jsonl(make):
    return "".join(json.dumps(make(*group)) + "\n" for group in GROUPS)


def numbered(text, separator):
    return "".join(f"{i}{separator}{line}\n" for i, line in enumerate(text.splitlines()))


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_groups(tmp_path / name, DataConfig(**options))

    return write_and_read


ORDINARY = {
    "plain.tsv": TSV,
    "bom.tsv": TSV.encode("utf-8-sig"),
    "crlf.tsv": TSV.replace("\n", "\r\n"),
    "cr.txt": TSV.replace("\n", "\r"),
    "excel.txt": TSV.replace('The "cat" sat.', '"The ""cat"" sat."').encode("utf-16"),
    "big-endian.tsv": ("\ufeff" + TSV).encode("utf-16-be"),
    "blank.tsv": "\n\t\n" + TSV.replace("\n", "\t\t\n\n"),
    "header.tsv": "Source\tTarget\n" + TSV,
    "swapped.tsv": "target\tsource\n" + "".join(f"{b}\t{a}\n" for a, b in GROUPS),
    "tab-in-cell.tsv": TSV.replace('The "cat" sat.', '"The ""cat""\tsat."'),
    "plain-tab-in-cell.tsv": TSV.replace('The "cat" sat.', '"The ""cat"" sat."').replace(
        "She is running.", '"She is\trunning."'
    ),
    "own-header.tsv": "Frage\tUmschreibung\n" + TSV,
    "title.tsv": "My data\nExported\t2024-01-01\n\nsentence_1\tsentence_2\n" + TSV,
    "numbered.tsv": numbered(TSV, "\t"),
    "extra-columns.tsv": "id\ttext\tparaphrase\ttopic\n"
    + numbered(TSV, "\t").replace("\n", "\tpets\n"),
    "labels.tsv": "s1\ts2\tlabel\n" + TSV.replace("\n", "\t1\n") + "Yes it is.\tNo way.\t0\n",
    "packed.tsv.gz": gzip.compress(TSV.encode()),
    "packed.csv.xz": lzma.compress(CSV.encode()),
    "packed.csv.bz2": bz2.compress(CSV.encode()),
    "stray-cr.tsv": TSV.replace("sat, purring", "sat,\rpurring"),
    "plain.xlsx": xlsx(pairs=GROUPS),
    "labels.xlsx": xlsx(
        notes=[["Read me first."]],
        pairs=[
            ["id", "source", "target", "label"],
            *([1, *GROUPS[0], True], [2, "Yes it is.", "No way.", 0], [3, *GROUPS[1], 1]),
        ],
    ),
    "all-quoted.csv": '"0","1"\n"A cat sat,\npurring.","The ""cat"" sat."\n' + CSV.split("\n")[1],
    "own-numbering.tsv": "Zeile\tFrage\tUmschreibung\n"
    + "".join(f"{i}\t{a}\t{b}\n" for i, (a, b) in enumerate(GROUPS, 1)),
    "plain.csv": CSV,
    "tabs.csv": TSV,
    "pandas.csv": ",source,target\n" + numbered(CSV, ","),
    "wrapped.csv": CSV.replace("sat, purring", "sat,\npurring"),
    "spaced.csv": CSV.replace('","', '", "').replace(".,", "., "),
    "semicolons.csv": SEMICOLONS,
    "declared.csv": "sep=;\n" + SEMICOLONS,
    "lists.jsonl": jsonl(lambda *group: group),
    "list.json": json.dumps(GROUPS),
    "records.json": json.dumps([{"source": a, "target": b} for a, b in GROUPS], indent=2),
    "lists.txt": jsonl(lambda *group: group),
    "objects.jsonl": jsonl(lambda a, b: {"id": "k7", "paraphrases": [b], "text": a, "by": "me"}),
    "own-keys.jsonl": jsonl(lambda a, b: {"id": 3, "frage": a, "umschreibung": b}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_give_the_same_groups(read, name):
    assert read(name, ORDINARY[name]) == GROUPS


@pytest.mark.parametrize(
    "rows",
    [
        [('"An open mark', "stays."), ("So does", 'a closing one"')],
        [('"An open mark', "stays."), ('A 5"', "screen too.")],
        [("One", '"two'), ('three"', "four"), ("five", "six")],
        [('"An open mark', 'and a closing one"'), ("five", "six")],
        [('"Whole" words', '"Whole cell"')],
    ],
)
def test_stray_quotation_marks_in_tsv_are_text(read, rows):
    assert read("stray.tsv", "\n".join("\t".join(row) for row in rows), columns="1,2") == rows


def test_rows_of_unequal_length_are_kept_and_lone_sentences_are_counted(read, caplog):
    text = "a b\tc d\te f\nalone\ng h\t\ti j\nk l\tm n\n\talso alone\n"
    assert read("ragged.tsv", text) == [("a b", "c d", "e f"), ("g h", "i j"), ("k l", "m n")]
    assert "skipped 2 row(s) with fewer than two sentences (line 2, line 5)" in caplog.text


def test_the_manuals_rows(read):
    record = '{"source": "One.", "paraphrases": ["Another."]}'
    assert (
        read("a.jsonl", record) == read("b.jsonl", '["One.", "Another."]') == [("One.", "Another.")]
    )
    assert read("a.csv", '"Well, one.",Another.') == [("Well, one.", "Another.")]


def test_json_lists_have_no_header(read):
    groups = [("Good morning", "Hello there"), *GROUPS]
    assert read("a.json", json.dumps(groups)) == groups


def test_a_wrapped_cell_may_hold_separators(read):
    text = 'id,source,target\n1,"Find x:\nf(x,y)=2,g(x)=3.",What is x here?\n'
    assert read("a.csv", text) == [("Find x: f(x,y)=2,g(x)=3.", "What is x here?")]


def test_another_encoding_is_read_when_it_is_named(read):
    assert read("old.tsv", TSV.encode("cp1252"), encoding="cp1252") == GROUPS


BROKEN = {
    "old.tsv": (TSV.encode("cp1252"), "line 2: not utf-8"),
    "no-bom.tsv": (TSV.encode("utf-16-le"), "line 1: not utf-8"),
    "cut.tsv.gz": (gzip.compress(TSV.encode())[:-12], "truncated"),
    "empty.tsv": ("", "two or more paraphrases"),
    "sentences.txt": ("Well, one.\nWell, two.\n", "line 1: expected two or more"),
    "unclosed.csv": (CSV + 'One.,"Two.\nThree.,Four.\n', "line 3: bad quoting"),
    "joined.csv": (CSV + '"One.,Two.\nThree.,Four."\n', "line 3: .*a quotation mark opens"),
    "comma.csv": (CSV + "Well, hello.,Hi there.\n", "line 3: a separator here may be part"),
    "clauses.csv": ("If it rains today, we stay at home.\n" * 2, "line 1: a separator here"),
    "amount.csv": (CSV + "It cost us 1,000 pounds.,It was dear.\n", "line 3: a separator here"),
    "two.xlsx": (xlsx(old=GROUPS, new=GROUPS), r"several tables \(old, new\)"),
    "cut.xlsx": (xlsx(pairs=GROUPS)[:200], "as a workbook"),
    "pairs.parquet": (b"PAR1\x15\x04\x15\xa0", "is a Parquet file"),
    "unnamed-labels.tsv": (TSV.replace("\n", "\t0\n"), "with line 1"),
    "odd-label.tsv": ("s1\ts2\tlabel\na b\tc d\t3.8\n", "a label must be 1 or 0, not 3.8.* line 2"),
    "cut.jsonl": ('["a", "b"]\n["c", "d', "line 2: expected one JSON"),
    "numbers.jsonl": ('["a", "b"]\n["c", 4]', "not clear"),
    "mixed.jsonl": ('["a", "b"]\n{"c": "d"}', "line 1: expected all objects"),
    "half.jsonl": ('["a \\ud83d", "b"]', "line 1: .*half of a character"),
    "null.jsonl": ('["a \\u0000 b", "c d"]', "line 1: .*null character"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_or_ambiguous_files_are_refused_with_their_line(read, name):
    content, message = BROKEN[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)
