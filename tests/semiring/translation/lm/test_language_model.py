import collections
import gzip
import itertools
import math
import pickle
import random

import numba
import numpy as np
import pytest

from semiring.files import InputError, read_lines
from semiring.translation.lm import automaton
from semiring.translation.lm.automaton import EMPTY
from semiring.translation.lm.kneser_ney import estimate_language_model
from semiring.translation.lm.language_model import LanguageModel

advance, lookup, backoff_beyond = map(
    numba.njit(cache=True), (automaton.advance, automaton.lookup, automaton.backoff_beyond)
)

ARPA = """made by hand

\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.25\ta\t-0.125
-2\tb\u00a0c

\\2-grams:
-0.5\t<s> a
-0.75\ta </s>

\\end\\
"""


def pruned_ngrams(seed, order):
    """Random n-grams, many of which lack their prefix or their suffix."""
    rng = random.Random(seed)
    ngrams = {}
    for length in range(1, order + 1):
        for ngram in itertools.product(["<unk>", "<s>", "</s>", "a", "b"], repeat=length):
            if length == 1 or rng.random() < 0.3 or ngram == ("a",) * order:
                backoff = rng.choice([0, 0, -0.5, 0.25]) * (length < order)
                ngrams[ngram] = -rng.randrange(1, 32) / 8, backoff
    return ngrams


def by_definition(ngrams, context, word):
    if (*context, word) in ngrams:
        return ngrams[*context, word][0]
    return ngrams.get(context, (0, 0))[1] + by_definition(ngrams, context[1:], word)


def zipf_sentences(count):
    rng = random.Random(0)
    words, weights = [f"w{rank}" for rank in range(300)], [1 / rank for rank in range(1, 301)]
    return [rng.choices(words, weights, k=rng.randint(1, 6)) for _ in range(count)]


def load(tmp_path, text):
    (tmp_path / "lm.arpa").write_text(text, encoding="utf-8", newline="")
    return LanguageModel.load(tmp_path / "lm.arpa")


@pytest.mark.parametrize("order", [1, 2, 3, 4, 6])
def test_scores_follow_the_definition_of_backing_off(order):
    ngrams = pruned_ngrams(order, order)
    lm, rng = LanguageModel.from_ngrams(ngrams), random.Random(0)
    for _ in range(50):
        words = rng.choices(["a", "b", "new"], k=rng.randrange(9))
        marked = ("<s>", *("<unk>" if word == "new" else word for word in words), "</s>")
        expected = [by_definition(ngrams, marked[:i], marked[i]) for i in range(1, len(marked))]
        assert lm.word_scores(words).tolist() == expected


def test_one_long_ngram_gets_room_for_all_its_parts():
    words = tuple("abcdefghijkl")
    lm = LanguageModel.from_ngrams({(word,): (-1, 0) for word in words} | {words: (-0.5, 0)})
    assert lm.word_scores(words, start=False, end=False).tolist() == [-1] * 11 + [-0.5]


def test_a_minimal_left_state_is_enough_to_join_two_strings():
    lm, rng = LanguageModel.from_ngrams(pruned_ngrams(1, 4)), random.Random(0)
    table, shortened = lm.table, 0

    def scan(state, words):
        total = 0
        for word in lm.ids(words).tolist():
            score, state = advance(table, state, word)
            total += score
        return total, state

    for _ in range(200):
        before, item = (rng.choices(["a", "b", "new"], k=rng.randint(1, 5)) for _ in range(2))
        left = 0
        for word in lm.ids(item).tolist():
            _, row = lookup(table, scan(EMPTY, item[:left])[1], word)
            if table[row]["length"] <= left or not table[row]["extends_left"]:
                break
            left += 1
        (inside, right), context = scan(EMPTY, item), scan(EMPTY, before)[1]
        rescored, state = scan(context, item[:left])
        joined = inside - scan(EMPTY, item[:left])[0] + rescored
        if left < len(item):
            joined, state = joined + backoff_beyond(table, state, left), right
            shortened += left < 3
        assert (joined, state) == scan(context, item)
    assert shortened


@pytest.mark.parametrize(("order", "count"), [(1, 400), (2, 400), (3, 400), (5, 3), (9, 3)])
def test_every_distribution_sums_to_one(order, count):
    sentences = zipf_sentences(count)
    lm = estimate_language_model(sentences, order)
    words = [word for word in lm.words if word != "<s>"]
    contexts = [[], ["new"], ["w0", "new"], ["w0"] * 8, *sentences[:3], sentences[2][1:]]
    for context, start in itertools.product(contexts, [True, False]):
        scores = [lm.word_scores([*context, word], start=start, end=False)[-1] for word in words]
        assert np.sum(10 ** np.array(scores)) == pytest.approx(1, abs=1e-6)


def test_estimation_equals_the_formulas_of_chen_and_goodman():
    sentences = zipf_sentences(400)
    plain = collections.Counter(
        marked[i : i + n]
        for marked in [("<s>", *sentence, "</s>") for sentence in sentences]
        for n in (1, 2, 3)
        for i in range(len(marked) - n + 1)
    )
    preceded = collections.Counter(ngram[1:] for ngram in plain)
    counts = {g: c if len(g) == 3 or g[0] == "<s>" else preceded[g] for g, c in plain.items()}
    del counts["<s>",]
    n = collections.Counter((len(ngram), count) for ngram, count in counts.items())

    def discount(order, count):
        k, y = min(count, 3), n[order, 1] / (n[order, 1] + 2 * n[order, 2])
        return k and k - (k + 1) * y * n[order, k + 1] / n[order, k]

    def probability(ngram):
        if not ngram:
            return 1 / (1 + sum(len(g) == 1 for g in counts))
        seen = [count for g, count in counts.items() if g[:-1] == ngram[:-1]]
        lower, count = probability(ngram[1:]), counts.get(ngram, 0)
        if not seen:
            return lower
        reserved = sum(discount(len(ngram), other) for other in seen)
        return (count - discount(len(ngram), count) + reserved * lower) / sum(seen)

    lm = estimate_language_model([*sentences, ""], 3)
    for sentence in [*sentences[:4], ["w1", "new", "w0", "w0", "w7"]]:
        marked = ("<s>", *sentence, "</s>")
        expected = [probability(marked[max(i - 2, 0) : i + 1]) for i in range(1, len(marked))]
        np.testing.assert_allclose(10 ** lm.word_scores(sentence), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("sentences", "order", "message"),
    [
        (["a", "b </s>"], 2, "line 2: the language model reserves </s>"),
        (["", " "], 2, "no words"),
        ("a b", 2, "not one string"),
        (["a"], 0, "from 1 to 100"),
        (["a"], 10**9, "from 1 to 100"),
    ],
)
def test_estimation_refuses(sentences, order, message):
    with pytest.raises(InputError, match=message):
        estimate_language_model(sentences, order)


@pytest.mark.parametrize(
    "text",
    [
        ARPA,
        "\ufeff" + ARPA.replace("\n", " \r\n"),
        ARPA.replace("\t", "  ").replace("ngram 1=4", "ngram  1=    4").rstrip(),
        ARPA.replace("-99", "-inf").replace("a </s>", "a </s>\t-7"),
        ARPA.replace("2=2", "2=2\nngram 3=0"),
    ],
)
def test_arpa_dialects(tmp_path, text):
    lm = load(tmp_path, text)
    assert lm.word_scores("a").tolist() == [-0.5, -0.75]
    assert lm.word_scores("b\u00a0c a new").tolist() == [-2.5, -0.25, -100.125, -1]


def test_arpa_oddities_are_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("semiring.translation.lm.arpa._logger.handlers", [caplog.handler])
    text = ARPA.replace("b\u00a0c", "<UNK>").replace("a </s>", "a z").replace("-0.25", "1e-7")
    assert load(tmp_path, text).word_scores("new a").tolist() == [-2.5, 0, -1.125]
    assert "line 10: read a positive log probability as 0" in caplog.text
    assert "line 15: skipped an n-gram" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", "ends at line 17 without a .data. line"),
        ("\\end\\\n", "", "ends at line 16 without .end., so it may be cut short"),
        ("ngram 2=2", "ngram 3=2", "line 5: expected the count of 2-grams"),
        ("ngram 2=2", "ngram 2=3", "line 17: the header promises 3 2-grams, but there were 2"),
        ("\\2-grams", "\\3-grams", "line 13: expected .2-grams:"),
        ("-0.25\t", "-0,25\t", "line 10: expected a number such as -1.5, but found '-0,25'"),
        ("-0.125", "nan", "line 10: expected a number"),
        ("<s> a", "<s>", "line 14: expected a log probability, 2 word"),
        ("<s> a", "<s> a b", "line 14: expected a number such as -1.5, but found 'b'"),
        ("a </s>", "<s> a", "line 15: the n-gram '<s> a' is listed twice"),
        ("b\u00a0c", "a", "line 11: the n-gram 'a' is listed twice"),
        ("\\end\\\n", "\\end\\\n\\data\\", "line 18: expected nothing after"),
    ],
)
def test_malformed_arpa_names_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"lm.arpa.*{message}"):
        load(tmp_path, ARPA.replace(old, new))


def test_every_stored_form_gives_the_same_scores(tmp_path):
    sentences = zipf_sentences(60)
    lm = estimate_language_model(sentences[:40], 4)
    lm.save_arpa(tmp_path / "lm.gz")
    lm.save(tmp_path / "lm.bin")
    mapped = LanguageModel.load(tmp_path / "lm.bin")
    copies = [LanguageModel.load(tmp_path / "lm.gz"), mapped]
    for copy in copies + [pickle.loads(pickle.dumps(model)) for model in copies]:
        assert [copy.score(words) for words in sentences] == list(map(lm.score, sentences))
        assert not copy.table.flags.writeable
    assert len(pickle.dumps(mapped)) < 1000 < mapped.table.nbytes


@pytest.mark.parametrize("start", ["iARPA\n", "\niARPA\r\n", "qARPA 2 256 256\n", "blmt 2 5 3\n"])
def test_irstlms_own_formats_are_refused_with_the_command_that_converts_them(tmp_path, start):
    with pytest.raises(InputError, match=r"IRSTLM's .* `compile-lm --text=yes"):
        load(tmp_path, start + ARPA)
    assert load(tmp_path, f"Compiled from an iARPA file.\n{ARPA}").order


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-20], "cut short"),
        (lambda data: data[:40], "cut short"),
        (lambda data: data[:-99] + b"\x7f" + data[-98:], "wrong checksum"),
        (gzip.compress, "compressed"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "version 2.*upgrade"),
        (lambda data: data.replace(b"language model", b"something else"), "not a stored language"),
    ],
)
def test_a_damaged_binary_model_is_refused(tmp_path, damage, message):
    path = tmp_path / "lm.bin"
    load(tmp_path, ARPA).save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        LanguageModel.load(path)


@pytest.mark.parametrize(
    ("ngrams", "message"),
    [({("a", "b"): (-1, 0)}, "'a' has no unigram"), ({("a",): (-math.inf, 0)}, "finite")],
)
def test_from_ngrams_refuses(ngrams, message):
    with pytest.raises(InputError, match=message):
        LanguageModel.from_ngrams(ngrams)


def test_known_answers_of_kenlm(real_data):
    lm = LanguageModel.load(real_data("grammars/tiny.arpa"))
    expected = [-0.484652, -0.348837, -0.0155266, -0.00306122, -4.04005, -1.9889, -2.29666]
    scores = lm.word_scores("looking on a little the biarritz not_found", end=False)
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_estimation_equals_kenlm_on_btec(real_data, btec_lm):
    lm = estimate_language_model(read_lines(real_data("btec/train.en.gz")), 3)
    words = " ".join(read_lines(real_data("btec/dev.references.tsv")))
    np.testing.assert_allclose(lm.word_scores(words), btec_lm.word_scores(words), atol=1e-5)
