import csv
import io
import itertools
import sys

import pytest

from lbow_jax import InputError
from lbow_jax.paraphrasing.table_column import open_table
from tests.lbow_jax.workbooks import xlsx

ROWS = [
    ["id", "Question", "label"],
    ["007", 'Is it "red", Zoë?', "question"],
    ["2", "Costs:\n1,000; or more?", "-3.5"],
    ["3", "", "none"],
]
NEW = [
    ["paraphrase_1", "paraphrase_2"],
    ['IS IT "RED", ZOË?', ""],
    ["COSTS: 1,000; OR MORE?", ""],
    ["", ""],
]


def shout(sentences):
    return ([" ".join(text.upper().split())] if text else [] for text in sentences)


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def augment(tmp_path):
    def write_and_augment(content, column="question", n=1, name="a.csv", encoding="utf-8", **how):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(tmp_path / name, column, encoding) as table:
            return "".join(table.augmented(shout, n, **how))

    return write_and_augment


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(("mark", "ending"), [("\ufeff", "\r\n"), ("", "\n")])
def test_a_table_keeps_its_cells_and_its_dialect(augment, delimiter, mark, ending):
    dialect = {"delimiter": delimiter, "lineterminator": ending}
    titles = [["Question", "", ""], []]
    found = augment(mark + written([*titles, *ROWS, []], **dialect), n=2)
    wider = [row + new for row, new in zip(ROWS, NEW, strict=True)]
    assert found == mark + written([*titles, *wider, []], **dialect)


@pytest.mark.parametrize(("saved", "named"), [("utf-16", "utf-8"), ("cp1252", "cp1252")])
def test_other_encodings_become_utf8_with_a_mark(augment, saved, named):
    found = augment(written(ROWS).encode(saved), encoding=named)
    assert found == "\ufeff" + augment(written(ROWS))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,b\nc,d\n", {"column": "2"}, "a,b,B\nc,d,D\n"),
        ("sep=;\na,b;c\n", {"column": "1"}, "sep=;\na,b;c;A,B\n"),
        ('question\n"Oh, why?"\n', {}, 'question,paraphrase_1\n"Oh, why?","OH, WHY?"\n'),
        ("question\nOh, why?\n", {}, "question;paraphrase_1\nOh, why?;OH, WHY?\n"),
        ("question,x\na\nb,c,,\n,\n", {}, "question,x,paraphrase_1\na,,A\nb,c,B\n,,\n"),
        ("question,paraphrase_1\na,b\n", {}, "question,paraphrase_1,paraphrase_2\na,b,A\n"),
        ('x\tquestion\n1\t"A" b"\n', {}, 'x\tquestion\tparaphrase_1\n1\t"A" b"\t"A" B"\n'),
        ("question,x\na,b\n,c\n", {"as_rows": True}, "question,x,variant\na,b,0\nA,b,1\n,c,0\n"),
    ],
)
def test_layouts(augment, text, options, expected):
    assert augment(text, **options) == expected


def test_quoting_is_recognised_however_late_it_starts(augment):
    rows = [ROWS[0], *[["1", "a", "b"]] * 1500, *ROWS[1:] * 400]
    found = augment(written(rows, delimiter="\t"))
    assert [row[:3] for row in csv.reader(io.StringIO(found, ""), delimiter="\t")] == rows


def test_new_cells_are_never_formulas_and_numbers_stay_numbers(augment, caplog):
    text = "question,x\n=a(),-1.5e3\n@b,+12%\n-1+c,-\n-7,\n"
    assert augment(text).split()[1:] == [
        "'=a(),-1.5e3,'=A()",
        "@b,+12%,'@B",
        "-1+c,-,'-1+C",
        "-7,,-7",
    ]
    assert "4 cell(s)" in caplog.text
    assert "'" not in augment(text, escape_formulas=False)


STAY = ["+1 (555) 010-9999", "+49 30 1234", "@maria_k", "-3 C", "- buy milk", "-5 to +5", "=)"]
STAY += ["- take vitamin B12", "- call me (later)", "-10:30 to 11:00", "+1 for this!", "@jo hi!"]
RUN = ['=HYPERLINK("x")', "@SUM(1)", "+A1", " -2+$B$3", "=cmd|' /C calc'!A0", "-2+3+cmd|'x'!A0"]
RUN += ["=Sheet2!C4", "='my sheet'!A1", "=total", "+log10 (4)", "-A:A", "=1*[b.xlsx]S!A1"]


def test_a_users_cell_changes_only_if_it_would_call_or_refer(augment):
    found = augment(written([["question", "x"], *(["a", cell] for cell in STAY + RUN)]))
    cells = [row[1] for row in csv.reader(io.StringIO(found))][1:]
    assert cells == STAY + [f"'{cell}" for cell in RUN]


def test_a_workbook_becomes_csv(augment):
    found = augment(xlsx(sheet=[["id", "question"], [7, "Oh, why?"]]), name="a.xlsx")
    assert found == '\ufeffid,question,paraphrase_1\r\n7,"Oh, why?","OH, WHY?"\r\n'


def test_endless_input_is_streamed(monkeypatch):
    class Endless(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:4] = b"a,b\n"
            return 4

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    with open_table("-", "2") as table:
        assert list(itertools.islice(table.augmented(shout, 1), 3000)) == ["a,b,B\n"] * 3000


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Title\nid;text\n1;a\n", {}, "no column 'question': line 2 has 'id', 'text'"),
        ("a,b\n", {"column": "3"}, "no column '3'"),
        ("question,Question\n", {}, "several columns 'question': line 1"),
        ("id,question\n1,Oh, why?\n", {}, "line 2: a separator here may be part"),
        ("Oh, why?\nIn 1999, what?\n", {"column": "1"}, "line 1: a separator here"),
        ('id,question\n1,"Why?\n2,How?\n', {}, "line 2: bad quoting"),
        ("question\n", {"n": 10**9}, "lower --n"),
        ("\n", {}, "has no rows"),
    ],
)
def test_mistakes_are_explained(augment, text, options, message):
    with pytest.raises(InputError, match=message):
        augment(text, **options)
