import gzip
import json
import lzma
import math
import os

import numpy as np
import pytest

import semiring as sr
from semiring.files import InputError
from tests.semiring.forests.cases import listing, rounded

# Each holds "a cat" with score -1.5 and "the cat" with score -2.5.
CDEC = (
    '{"rules":[7,"[X] ||| ein ||| a",8,"[X] ||| die ||| the ||| 0-0",'
    '9,"[S] ||| [X] k ||| [1] cat"],'
    '"features":["lm","tm"],"edges":[{"tail":[],"feats":[0,-1],"rule":7},'
    '{"spans":[0,1],"feats":[1,-0.5,0,-15e-1],"rule":8}],"node":{"in_edges":[0,1],"cat":"X"},'
    '"edges":[{"tail":[0],"feats":[1,-0.5],"rule":9,"more":{"tail":[true,null]}}],'
    '"node":{"in_edges":[2]}}\n'
)
SLF = """# A comment.
VERSION=1.0
UTTERANCE="first one"
lmscale=2 wdpenalty=-0.25
N=5 L=5
I=0 W=!NULL
I=1 t=0.1 W=a
I=2 t=0.1 W=the
I=3 t=0.2 W=cat
I=4 t=0.2 W=!NULL
J=0 S=0 E=1 a=-0.5 l=-0.25
J=1 START=0 END=2 acoustic=-1 language=-0.5
J=2 S=1 E=3
J=3 S=2 E=3
J=4 S=3 E=4
"""
SAMPLES = {
    "cdec": CDEC,
    "cdec over several lines": CDEC.replace(",", ",\n  "),
    "plf": "((('a', -1, 1),('the', -2.0, 1),),(('cat', -.5, 1),),)\n",
    "plf from Python": '( (("a", -0.5, -0.5, 2), ("*EPS*", 0, 1)), '
    '(("the", -2e0),), (("cat", -0.5),) )',
    "slf": SLF,
    "slf, words on links": "N=3 L=3\nJ=0 S=2 E=1 W=a a=-1\nJ=1 S=2 E=1 W='the' a=-2\n"
    "J=2 S=1 E=0 W=cat l=-.5\n",
    "openfst acceptor": "5 1 a 1\n5 1 the 2.0\n1 900000000000 cat\n900000000000 0.5\n",
    "openfst weighted acceptor": "0 1 a 1\n0 1 the 2\n0 1 no Infinity\n1 2 cat 0.5\n2\n",
    "openfst transducer": "0\t1\tein\ta\t1.5\n0\t1\tdie\tthe\t2.5\n"
    "1\t2\tk\tcat\n2\t3\tx\t<eps>\n3\n",
    "kaldi": "utt-1 \n0 1 a 0.5,0.5,1_2\n0 1 the 1,1,\n1 2 cat\n2 0.25,0.25,3\n\n",
    "kaldi, not compact": "1001\n0 1 4 a 0.5,1\n0 1 5 the 1,1.5\n1 2 6 cat\n2\n",
    "moses": "0 ||| a cat ||| lm= -1 tm= -2 -3 ||| -1.5\n"
    "0 ||| the cat ||| lm= -4 tm= -5 -6 ||| -2.5 ||| 0-0\n",
}
SAVED_AS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "windows": lambda text: text.replace("\n", " \r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.rstrip().encode("utf-16"),
}
TWO_STRINGS = [(("a", "cat"), -1.5), (("the", "cat"), -2.5)]


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **options):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(sr.read_forests(path, *arguments, **options))

    return read


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_told_from_its_content(read, name):
    for save in SAVED_AS.values():
        (forest,) = read(save(SAMPLES[name]))
        assert listing(forest) == TWO_STRINGS


@pytest.mark.parametrize("name", [name for name in SAMPLES if "openfst" not in name])
def test_files_hold_many_forests(read, name):
    text = SAMPLES[name].strip() + ("\n\n" if "kaldi" in name else "\n")
    second = text.replace("0 |||", "1 |||") if name == "moses" else text
    joined = text.encode("utf-8-sig") + second.encode("utf-8-sig")
    assert [listing(forest) for forest in read(joined)] == [TWO_STRINGS] * 2


@pytest.mark.parametrize("name", ["cdec", "cdec over several lines", "plf"])
def test_every_truncation_of_a_bracketed_format_is_refused(read, name):
    for cut in range(1, len(SAMPLES[name]) - 1):
        with pytest.raises(InputError, match=r"input, line \d+"):
            read(SAMPLES[name][:cut])


def test_empty_lattices_keep_their_place(read, caplog):
    def emptiness(text):
        return [forest.is_empty for forest in read(text)]

    assert emptiness("") == []
    assert emptiness("\n\n") == [True, True]
    assert emptiness("\n()\n" + SAMPLES["plf"] + "\n") == [True, True, False, True]
    assert emptiness('{"rules":[],"features":["f"]}\n{}\n' + CDEC) == [True, True, False]
    assert emptiness("silence\n\n" + SAMPLES["kaldi"]) == [True, False]
    assert "'silence' has no arcs, so it is an empty lattice; if it is a title" in caplog.text
    assert emptiness("N=1 L=0\nI=0 W=!NULL\n" + SLF) == [True, False]
    assert emptiness("N=0 L=0\n.\n" + SLF) == [True, False]
    assert emptiness("0 ||| a ||| 1 ||| 1\n2 ||| b ||| 1 ||| 1\n") == [False, True, False]


def test_features_are_matched_by_name(read, caplog):
    swapped = CDEC.replace('"lm","tm"', '"tm","lm"')
    one, other = read(CDEC + swapped, ["tm", "unused", "lm"])
    assert one.feature_names is other.feature_names
    assert one.features.toarray().tolist() == [[0, 0, -1], [-0.5, 0, -1.5], [-0.5, 0, 0]]
    assert other.features.toarray().tolist() == one.features.toarray()[:, ::-1].tolist()
    assert not caplog.text
    assert read(CDEC, ["lm"])[0].scores([1]).tolist() == [-1, -1.5, 0]
    assert "not listed, such as tm" in caplog.text


def test_numbers_in_json_are_rounded_as_python_rounds_them(read):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)
    texts = [f"{value:.{index % 20}{'egf'[index % 3]}}" for index, value in enumerate(values)]
    texts += ["5e-324", "1E+308", "0." + "0" * 400 + "1e400", "-0", "9007199254740993"]
    feats = ",".join(f"{index},{text}" for index, text in enumerate(texts))
    names = json.dumps(list(map(str, range(len(texts)))))
    (forest,) = read(
        f'{{"features":{names},"edges":[{{"feats":[{feats}]}}],"node":{{"in_edges":[0]}}}}'
    )
    assert forest.features.data.tolist() == list(map(float, texts))


def test_a_cdec_node_with_no_edges_counts_as_one(read):
    text = '{"rules":[1,"[X] ||| [X] ||| [X,1] [2] \\"\\u732b"],"edges":[],"node":{"in_edges":[]},'
    (forest,) = read(text + '"edges":[{"tail":[0],"rule":1}],"node":{"in_edges":[0]}}')
    assert listing(forest) == [(("[2]", '"猫'), 0)]


@pytest.mark.parametrize(
    ("header", "fields", "score"),
    [
        ("acscale=2 lmscale=3 prscale=5 wdpenalty=7", "a=1 l=10 r=100", 539),
        ("base=10 wdpenalty=1", "a=-3", math.log(0.01)),
        ("base=0 lmscale=2", "a=0.5 l=0.1", math.log(0.005)),
    ],
)
def test_slf_scales_and_bases(read, header, fields, score):
    (forest,) = read(f"{header}\nN=2 L=1\nJ=0 S=0 E=1 W=x {fields}\n")
    assert listing(forest) == rounded([(("x",), score)])


@pytest.mark.parametrize(
    ("written", "word"),
    [
        (r"\'EM", "'EM"),
        ("'em", "'em"),
        ("I'M", "I'M"),
        ('"a b"', "a b"),
        (r"\303\251", "é"),
        ("=", "="),
    ],
)
def test_slf_words(read, written, word):
    (forest,) = read(f"N=2 L=1\nI=0 W=so\nI=1 W={written} v=1\nJ=0 S=0 E=1\n")
    assert listing(forest) == [(("so", word), 0)]


def test_slf_names_its_ends_and_direction(read):
    nodes = "N=3 L=2\nI=0 W=a\nI=1 W=b\nI=2 W=c\nJ=0 S=0 E=1\nJ=1 S=0 E=2\n"
    assert listing(read("end=2\n" + nodes)[0]) == [(("a", "c"), 0)]
    assert listing(read("end=1 dir=b\n" + nodes)[0]) == [(("a", "b"), 0)]


def test_integer_labels_and_symbol_tables(read, tmp_path):
    text = "0 1 1 2\n1 2 0 0\n2\n"
    (tmp_path / "words.txt").write_text("<eps> 0\nun 1\ndeux 2\n")
    assert listing(read(text, format="openfst_acceptor")[0]) == [(("1",), -2)]
    (forest,) = read(text, format="openfst_transducer", symbols=tmp_path / "words.txt")
    assert listing(forest) == [(("deux",), 0)]
    assert listing(read("0 1 0\n1 2 degrees\n2\n")[0]) == [(("0", "degrees"), 0)]
    with pytest.raises(InputError, match="line 1: label 1 is not in the symbol table"):
        read("0 1 1\n1\n", symbols={2: "deux"})


@pytest.mark.parametrize(
    ("field", "features"),
    [
        ("LM0= -1 TM0= 2 3", {"LM0": -1, "TM0_0": 2, "TM0_1": 3}),
        ("lm: -1 tm: 2 3", {"lm": -1, "tm_0": 2, "tm_1": 3}),
        ("lm=-1 w_==2", {"lm": -1, "w_=": 2}),
        ("-1 2", {"Feature_0": -1, "Feature_1": 2}),
        ("", {}),
    ],
)
def test_the_features_of_n_best_lists(read, field, features):
    (forest,) = read(f"0 ||| a|||b ||| {field} ||| 9\n")
    assert dict(
        zip(forest.feature_names, forest.features.toarray()[0], strict=True)
    ) == features | {"total": 9}
    assert (forest.name, listing(forest)) == ("0", [(("a|||b",), 9)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dear reader, hello there\n", "line 1: .* starts no known format"),
        (b"\xd6\xfd\xb2\x7e\x06\0\0\0vector", "fstprint"),
        ("# Made today\n" + CDEC, "line 1: .* a title or a comment"),
        ("Results\n" + SAMPLES["kaldi"], "line 2: 'utt-1' is no state.*no title"),
        (SLF.replace("lmscale=2", "lmscale=-inf"), "line 4: lmscale= must be finite"),
        (CDEC.replace("the", "\\ud800"), "half of a character"),
        ("0 ||| a ||| tm= 1 2 tm_0= 3 ||| 1\n", "'tm_0' is given twice"),
        (CDEC + CDEC[:60], "line 2, column 61: the forest is cut short"),
        (CDEC.replace('"tail":[0]', '"tail":[5]'), "edge 2 has tail 5, but there are only 2"),
        (CDEC.replace('"tail":[0]', '"tail":[1]'), "line 1: .*cycle"),
        (CDEC.replace('"tail":[0]', '"tail":"0"'), r"column \d+: this value has the wrong type"),
        ('{"rules":[[],[]]}', "column 11: this value has the wrong type"),
        (CDEC.replace("[0,-1]", "[2,-1]"), "edge 0 has feature 2"),
        (CDEC.replace("[0,-1]", "[0]"), "must alternate ids and values"),
        (CDEC.replace("[0,-1]", "[0,1e999]"), "must be finite"),
        (CDEC.replace("[0,-1]", "[0 -1]"), "not JSON"),
        (CDEC.replace('"rule":9', '"rule":1'), "edge 2 has rule 1, which is not listed"),
        (json.dumps(json.loads(CDEC)), "node 0 lists edge 2.*repeated keys"),
        ('{"images": []}', "not a forest"),
        ("((('a', 0, 999999999999),),)", "leads to node 999999999999, but the last is 1"),
        ("()\n((('a', 0, 0),),)", "line 2, column 3: a distance is 0"),
        ("((('a', __import__('os'), 1),),)", "line 1, column 3: expected"),
        (SLF.replace("L=5", "L=99999999999999"), "line 15: the header declares"),
        (SLF.replace("J=4", "J=3"), "line 15: J=3 is given twice"),
        (SLF.replace("E=4", "E=7"), "line 15: the link joins a node that does not exist"),
        (SLF.replace("a=-0.5", "a=-0,5"), "line 11: expected a finite number"),
        (SLF.replace("S=2 E=3", "S=1 E=3"), "nodes 2, 4 could each be the end"),
        ("SUBLAT=x\n" + SLF, "line 1: sub-lattices"),
        ("0 1 a\n1 2 b\n", "line 2: the lattice has no final state"),
        ("0 1 a\n1 0 b\n1\n", "cycle"),
        ("0 1 a 0,5\n1\n", "line 1: .* could have a decimal comma"),
        ("0 1 a nan\n0 1 b 1\n1\n", "line 1: expected a finite number"),
        ("0 1 3 4\n1\n", "could be a cost or an output label"),
        ("1 ||| a ||| 1 ||| 1\n0 ||| a ||| 1 ||| 1\n", "line 2: sentence 0 follows sentence 1"),
        ("0 ||| a ||| 1 ||| 1\n0 ||| a ||| lm=", "line 2: expected id"),
    ],
)
def test_mistakes_are_named_with_their_position(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs pipes with names")
@pytest.mark.parametrize("name", ["a.plf.gz", "a.forests"])
def test_a_pipe_loses_nothing(read, tmp_path, name):
    sr.write_forests(tmp_path / name, read(SAMPLES["plf"] * 3))
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write((tmp_path / name).read_bytes())
    with open(reader, "rb"):
        assert [listing(f) for f in sr.read_forests(f"/dev/fd/{reader}")] == [TWO_STRINGS] * 3
