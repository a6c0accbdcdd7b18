import json
import sys
from pathlib import Path

import pytest

from experiments import score

A, B = "How do I get to Oslo?", "It is not far from here."
A1, A2, B1 = "How can I get to Oslo?", "Which way is Oslo, please?", "It is not a long way."
FILES = {
    "sources.txt": f"{A}\n\n{B}\n\n",
    "good.txt": f"{A2}\t{A1}\r\n\r\n{B1}",
    "bad.txt": "How do I get there?\n\n\n",
    "first.txt": f"{A1}\n\n{B1}\n",
    "second.txt": f"{A2}\n\n\n",
    "both.tsv": f"{A1}\t{A2}\n\n{B1}\n",
    "groups.tsv": f"{B}\t{B1}\n{A}\t{A1}\n{A}\t{A2}\n",
    "groups.jsonl": f"{json.dumps([A, A1, A2])}\n{json.dumps([B, B1])}\n",
    "pairs.csv": f'new,old,stars\n{A1},{A},5\n"{A2}",{A},4\n{B1},{B},3\n',
    "two.txt": f"{A2}\n{B1}\n",
}


@pytest.fixture(autouse=True)
def _files_and_no_extra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())


@pytest.fixture
def scores(capsys):
    def run(flags, sources="sources.txt"):
        score.main([f"--sources={sources}", "--json", *flags.split()])
        return json.loads(capsys.readouterr().out)

    return run


def test_without_references(scores):
    bad, good = scores("--outputs=bad.txt --outputs=good.txt")
    expected = {"sources": 2, "meaning": None, "kept": 0, "unchanged": 0, "empty": 50}
    assert bad.items() >= expected.items()
    assert "bleu4" not in good
    assert good["versus_first"]["kept"] == {
        "difference": 100,
        "low": 100,
        "high": 100,
        "p_value": 0,
    }
    assert scores("--outputs=good.txt --protect=far")[0]["kept"] == pytest.approx(200 / 3)


def test_the_table_has_the_copy_baseline_and_says_why_meaning_is_absent(capsys):
    score.main(["--sources=sources.txt", "--outputs=bad.txt", "--outputs=good.txt"])
    output, log = capsys.readouterr()
    rows = [line.split() for line in output.splitlines() if line.startswith("kept")]
    assert rows == [["kept", "0.00", "100.00", "100.00"], ["kept", *["+100.00"] * 3]]
    assert "lbow-jax[meaning]" in log


@pytest.mark.parametrize(
    "flags",
    [
        "--references=second.txt --references=first.txt",
        "--references=both.tsv",
        "--references=groups.tsv",
        "--references=groups.jsonl",
        "--references=pairs.csv --columns=old,new",
        "--references=pairs.csv --columns=2,1 --group_by=old",
    ],
)
def test_every_form_of_references_counts_in_full(scores, flags):
    [found] = scores(f"--outputs=good.txt {flags}")
    assert (found["bleu4"], found["rougeL"]) == pytest.approx((100, 100))
    assert scores("--outputs=sources.txt " + flags)[0]["bleu4"] < 60


def test_where_leaves_out_the_sources_that_it_leaves_no_reference(scores):
    [found] = scores("--outputs=good.txt --references=pairs.csv --columns=old,new --where=stars=5")
    [alone] = scores("--outputs=good.txt --references=pairs.csv --columns=old,new --where=stars=4")
    assert (found["sources"], alone["sources"]) == (1, 1)
    assert found["bleu4"] < 50 < alone["bleu4"]


def test_one_table_gives_sources_and_references(scores):
    [found] = scores("--outputs=two.txt --references=groups.jsonl", sources="groups.jsonl")
    assert (found["bleu4"], found["kept"]) == pytest.approx((100, 100))


def test_json_from_paraphrase_scores_as_its_plain_output_does(scores):
    results = [(A, [A1, A2]), ("", []), (B, [])]
    lines = (json.dumps({"source": source, "paraphrases": texts}) for source, texts in results)
    Path("out.jsonl").write_text("\n".join(lines))
    Path("out.txt").write_text(f"{A1}\t{A2}\n\n{B}\n")
    plain, other = scores("--outputs=out.txt --outputs=out.jsonl")
    assert plain["unchanged"] == pytest.approx(100 / 3)
    assert {found["difference"] for found in other["versus_first"].values()} == {0}


@pytest.mark.parametrize(
    ("sources", "flags", "message"),
    [
        ("sources.txt", "--outputs=two.txt", "two.txt has 2 line.s. and the sources have 3"),
        ("sources.txt", "--outputs=good.txt --references=second.txt", "line 3: found no reference"),
        ("sources.txt", "--outputs=good.txt --references=two.txt", "--columns"),
        ("sources.txt", "--outputs=good.txt --columns=a,b", "table of --references"),
        ("sources.txt", "--outputs=good.txt --protect=(", "no regular expression"),
        ("sources.txt", "--outputs=good.txt --meaning_model=mine", r"lbow-jax\[meaning\]"),
        ("groups.tsv", "--outputs=good.txt", "groups.tsv is a table"),
        ("-", "--outputs=-", "only one file"),
    ],
)
def test_mistakes_are_named(scores, sources, flags, message):
    with pytest.raises(SystemExit, match=message):
        scores(flags, sources)
