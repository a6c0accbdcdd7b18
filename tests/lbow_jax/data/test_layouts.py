"""Tables that need flags: the public layouts, with sentences of our own, and their refusals."""

import json
import shlex

import pytest

from lbow_jax import InputError
from lbow_jax.data.groups import read_groups
from lbow_jax.data.settings import DataConfig

A, B = "The kettle has boiled.", "The water in the kettle is hot."
C, D = '" Sit down , " she said .', "She asked us to sit."
X, Y = "A fox crossed the road.", "Nobody likes cold soup."
PAIRS = [(A, B), (C, D)]
QUOTED_C = '"' + C.replace('"', '""') + '"'


def tabs(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, text, flags=""):
        (tmp_path / name).write_text(text, "utf-8")
        pairs = [flag[2:].split("=", 1) for flag in shlex.split(flags)]
        options = dict(pairs) | {"where": [value for key, value in pairs if key == "where"]}
        return read_groups(tmp_path / name, DataConfig(**options))

    return write_and_read


MRPC = "\ufeff" + tabs(
    ["Quality", "#1 ID", "#2 ID", "#1 String", "#2 String"],
    *([1, 71, 72, A, B], [0, 73, 74, X, Y], [1, 75, 76, C, D]),
)
PAWS = tabs(["id", "sentence1", "sentence2", "label"], [1, A, B, 1], [2, X, Y, 0], [3, C, D, 1])
SNLI = tabs(
    ["gold_label", "sentence1_parse", "sentence2_parse", "sentence1", "sentence2", "pairID"],
    ["entailment", f"(ROOT {A})", f"(ROOT {B})", A, B, "1.jpg#0r1e"],
    ["-", f"(ROOT {X})", f"(ROOT {Y})", X, Y, "2.jpg#0r1n"],
    ["entailment", f"(ROOT {C})", f"(ROOT {D})", C, D, "3.jpg#0r1e"],
)
# Each has a name, its text, and the flags that its refusal must suggest.
NEED_FLAGS = {
    "sts-train.csv": (
        tabs(
            ["main-captions", "MSRvid", "2012test", "0001", "5.000", A, B],
            ["main-news", "headlines", "2014", "0193", "0", X, Y],
            ["main-forum", "deft", "2014", "0007", "4.000", C, D, "credit.txt", "credit.txt"],
        ),
        "--columns=6,7 --where='5>=4'",
    ),
    "glue-sts.tsv": (
        tabs(
            ["index", "genre", "source1", "source2", "sentence1", "sentence2", "score"],
            *([0, "news", "none", "none", A, B, 5.0], [1, "news", "none", "none", X, Y, 0.4]),
            [2, "forum", "none", "none", C, D, 4.2],
        ),
        "--columns=sentence1,sentence2 --where='score>=4'",
    ),
    "SICK.txt": (
        tabs(
            ["pair_ID", "sentence_A", "sentence_B", "relatedness_score", "entailment_judgment"],
            *([1, A, B, 4.5, "ENTAILMENT"], [2, X, Y, 1.2, "NEUTRAL"], [3, C, D, 5, "ENTAILMENT"]),
        ),
        "--columns=sentence_A,sentence_B --where=entailment_judgment=ENTAILMENT",
    ),
    "snli.txt": (SNLI, "--columns=sentence1,sentence2 --where=gold_label=entailment"),
    "snli.jsonl": (
        "\n".join(
            json.dumps({"votes": [label], "gold_label": label, "sentence1": a, "sentence2": b})
            for a, b, label in [(A, B, "entailment"), (X, Y, "neutral"), (C, D, "entailment")]
        ),
        "--columns=sentence1,sentence2 --where=gold_label=entailment",
    ),
    "tapaco.txt": (
        tabs(
            [4, 90, A, "907", ""], [4, 91, B, "", "OK"], [6, 95, C, "", ""], [6, 97, D, "1;2", ""]
        ),
        "--columns=3 --group_by=1",
    ),
    "intents.csv": (
        f"text,label\n{A},hot water\n{QUOTED_C},take a seat\n{B},hot water\n{D},take a seat\n",
        "--columns=text --group_by=label",
    ),
    "python-list.tsv": (
        tabs(["text", "paraphrases", "source"], [A, [B], "web"], [C, [D], "book"]),
        "--columns=text,paraphrases",
    ),
    "triplets.tsv": (tabs(["query", "pos", "neg"], [A, B, X], [C, D, Y]), "--columns=query,pos"),
    "own-names.tsv": (
        tabs(["What was said", "Another way"], *PAIRS),
        "--columns='What was said,Another way'",
    ),
    "topics.tsv": (tabs([A, B, "in the kitchen"], [C, D, "good manners"]), "--columns=1,2"),
    "gaps.tsv": (tabs([5, A, B], ["", X, Y], [4.5, C, D]), "--columns=2,3 --where='1>=4'"),
    "verdicts.tsv": (
        tabs(["source", "target", "same"], [A, B, "yes"], [X, Y, "no"], [C, D, "yes"]),
        "--columns=source,target --where=same=yes",
    ),
    "named-as-sentences.tsv": (
        tabs(["text_a", "text_b", "target"], [A, B, 1], [X, Y, 0], [C, D, 1]),
        "--columns=text_a,text_b --where=target=1",
    ),
    "credits.tsv": (tabs(*([*pair, "Made by our own team."] for pair in PAIRS)), "--columns=1,2"),
    "label-ids.tsv": (
        tabs(["s1", "s2", "label_id"], [A, B, 1], [X, Y, 0], [C, D, 1]),
        "--columns=s1,s2 --where=label_id=1",
    ),
    "three-labels.tsv": (
        tabs(["s1", "s2", "label"], [A, B, "entails"], [X, Y, "neutral"], [C, D, "entails"]),
        "--columns=s1,s2 --where=label=entails",
    ),
}


@pytest.mark.parametrize("name", NEED_FLAGS)
def test_a_doubtful_table_is_refused_with_flags_that_read_it(read, name):
    text, flags = NEED_FLAGS[name]
    with pytest.raises(InputError, match=r"(?s)These are its columns.*The kettle") as refusal:
        read(name, text)
    assert str(refusal.value).endswith(f"add: {flags}")
    assert read(name, text, flags) == PAIRS


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (MRPC, ""),
        (MRPC, "--columns=4,5 --where=1=1"),
        (MRPC, "--columns='#1 string,#2 STRING' --where=quality=1.0"),
        (PAWS, ""),
        (PAWS, "--columns=sentence1,sentence2"),
        (PAWS, "--where=id>0"),
        (PAWS.replace("label", "labels"), ""),
        (PAWS.replace("label", "mark"), "--where=mark=true"),
        (SNLI, "--columns=4,5 --where=gold_label!=- --where=pairid!="),
        (tabs(["Other way", "What was said"], [B, A], [D, C]), "--columns=2,1"),
        (tabs(["s1", "s2", "label"], [A, B, 0], [X, Y, 1], [C, D, 0]), "--where=label=0"),
        (tabs(["s1", "s2", "x"], [A, B, "4,5"], [X, Y, "0,5"], [C, D, 10]), "--where=x>=4"),
        (
            tabs(["set", "text", "tags"], *zip("1122", [A, B, C, D], "wxyz", strict=True)),
            "--group_by=set",
        ),
        (tabs(["source", "target"], [A, B], [C, D], [A, B]), "--group_by=source"),
        (tabs(["Tea", A], ["aB1", C], ["tea.", B], ["aB1", D], ["Ab1", X]), "--group_by=1"),
        (tabs(["text", "rewrite", "written by"], [A, B, "Team red"], [C, D, "Team blue"]), ""),
        (tabs(["No.", "Satz", "Anders"], [1, A, B], [2, C, D]), ""),
    ],
    ids=range(17),
)
def test_flags_and_labels(read, text, flags):
    assert read("a.tsv", text, flags) == PAIRS


@pytest.mark.parametrize(
    "cell",
    [
        str([B, "It's \U0001f375 time."]),
        json.dumps([B, "It's \U0001f375 time."]),
        f"['{B}' \"It's \U0001f375 time.\"]",  # As NumPy prints it.
        str((B, "It's \U0001f375 time.")),
        f"{{'{B}', \"It's \U0001f375 time.\"}}",
        f"{B} | It's \U0001f375 time.",
        f"{B}; It's \U0001f375 time.",
    ],
)
def test_a_list_in_a_cell(read, cell):
    text = tabs(["text", "paraphrases"], [A, cell], [C, D])
    with pytest.raises(InputError, match="--columns=text,paraphrases"):
        read("a.tsv", text)
    assert read("a.tsv", text, "--columns=1,2") == [(A, B, "It's \U0001f375 time."), (C, D)]


def test_a_joined_group_past_the_limit_is_dealt_into_several(read):
    text = tabs(*(["greet", f"Hello to number {i}."] for i in range(1001)))
    assert list(map(len, read("a.tsv", text, "--group_by=1"))) == [501, 500]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (PAWS, "--columns=sentence1,sentense2", "no column 'sentense2'"),
        (PAWS, "--columns=2,9", "no column '9'"),
        (PAWS, "--where=label", "in quotes --where='score>=4'"),
        (PAWS, "--where=label=2", "no row has label=2"),
        (PAWS, "--where=sentence1>1", "line 2: 'the kettle.* is not a number"),
        (PAWS.replace("\t0\n", "\t2\n"), "--columns=2,3", "a label must be 1 or 0"),
        (tabs([A, B, "1,000"]), "--columns=1,2 --where=3>2", "'1,000' is not a number"),
        (tabs(["a", A], ["", B]), "--columns=2 --group_by=1", "line 2: fill in column 1"),
        (tabs([A, [B]], [C, "['Cut"]), "--columns=1,2", "line 2: .* is no list"),
        (tabs(["question", "answer"], *PAIRS), "", "not clear"),
        (tabs(["first", "alike", "unlike"], [A, B, X], [C, D, Y]), "", "not clear"),
        (tabs(["s1", "s2", "Urteil"], [A, B, "ja"], [X, Y, "nein"], [C, D, "ja"]), "", "not clear"),
        (tabs(["big", "large"], ["small", "tiny"]), "", "--columns=1,2"),
        (tabs(["Total", 2], *PAIRS, *PAIRS), "", "--columns=1,2"),
        (tabs(["s1", "s2", "keep"], [A, B, "x"], [X, Y, ""], [C, D, "x"]), "", "not clear"),
        (tabs(["prompt", "completion"], *PAIRS), "", "not clear"),
        (tabs(["text", "rewrite"], [A, f"{B}|{X}"], [C, f"{D}|{Y}"]), "", "not clear"),
        (tabs(["text", "rewrites"], [A, f"[{B}, {X}]"]), "--columns=1,2", "is no list"),
        (tabs(["text", "rewrite"], [A, [{"text": B}]]), "--columns=1,2", "is no list"),
        (tabs(["text", "rewrite"], [A, {"en": B}]), "--columns=1,2", "is no list"),
        (PAWS, "--columns=2,sentence1", "expected two or more"),
    ],
    ids=range(21),
)
def test_mistakes_are_explained(read, text, flags, message):
    with pytest.raises(InputError, match=message):
        read("a.tsv", text, flags)


@pytest.mark.parametrize(
    "rows",
    [
        [("a dog runs", "the dog is running fast"), ("two men talk", "a pair of men chat")],
        [("水开了，可以泡茶。", "水已经烧开了。"), ("请坐下来", "请您就座吧")],
        [(A, B), (A, D), (A, X), (A, Y)],
    ],
)
def test_sentences_need_no_flags_however_they_are_written(read, rows):
    assert read("a.tsv", tabs(*rows)) == rows
