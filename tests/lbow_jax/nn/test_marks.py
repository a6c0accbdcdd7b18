import jax
import numpy as np
import pytest

from lbow_jax.data.edits import as_marks, draw_edits
from lbow_jax.data.vocabulary import END, PAD
from lbow_jax.nn.marks import Nudges, advance


def test_nudges_equal_a_softmax_of_nudged_logits():
    logits = np.random.default_rng(0).normal(size=(1, 1, 9)).astype("float32")
    nudges = Nudges(np.array([[[5, PAD, END]]]), np.array([[[3.0, 0.0, -4.0]]]))
    expected = jax.nn.log_softmax(logits + np.array([[[0, -4, 0, 0, 0, 3, 0, 0, 0]]]))
    scores = jax.nn.log_softmax(logits)
    np.testing.assert_allclose(nudges.for_all(scores), expected, atol=1e-5)
    for label in (5, 7):
        found = nudges.for_labels(np.array([[label]]), scores[..., np.array([label, 5, PAD, END])])
        assert found.item() == pytest.approx(expected[0, 0, label].item(), abs=1e-5)


def test_an_added_word_stays_matched_and_a_removed_one_is_watched_for_again():
    marks = np.array([[[5, 6, PAD]], [[6, 7, PAD]]])[None, None]
    matched, seen = np.zeros((1, 1, 2, 1), int), []
    for word in (5, 8, 5, 5, 6, 7, 6):
        matched = advance(marks, matched, np.array([[word]]))
        seen.append(matched.ravel().tolist())
    assert seen == [[1, 0], [0, 0], [1, 0], [1, 0], [2, 1], [2, 0], [2, 1]]


def test_training_edits_add_the_targets_new_words_and_remove_dropped_ones():
    source, target, bag = [4, 5, 6, 9], [5, 7, 8, 9], [7, 10]
    words = [np.array([row] * 4000) for row in (source, [target], bag)]
    is_content = np.array([False] * 4 + [True] * 4 + [False, True, True])
    edits = draw_edits(np.random.default_rng(0), 0.25, words, is_content)
    assert set(edits[:, 0, 0].ravel()) == {PAD, 7}
    assert set(edits[:, 0, 1].ravel()) == {PAD, 4, 6, 10}
    assert (edits != PAD).any(axis=(1, 2, 3)).mean() == pytest.approx(0.25, abs=0.03)


def test_marks_that_the_targets_pieces_belie_are_dropped():
    pieces = np.array([[PAD, PAD]] * 4 + [[20, 21], [21, 20], [20, PAD], [22, PAD]])
    marks = as_marks(np.array([[[[4, 5], [6, 7]]]]), pieces, np.array([[[20, 21, PAD]]]))
    assert marks.tolist() == [[[[[20, 21], [PAD, PAD]], [[PAD, PAD], [22, PAD]]]]]
