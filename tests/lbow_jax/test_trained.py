import json
import shutil

import chex
import pytest

from lbow_jax import InputError
from lbow_jax.trained import Model


@pytest.fixture
def folder(demo_run, tmp_path):
    return shutil.copytree(demo_run() / "model", tmp_path / "moved")


def edit_config(folder, change):
    description = json.loads((folder / "config.json").read_text())
    change(description)
    (folder / "config.json").write_text(json.dumps(description))


def test_a_model_is_three_plain_files_that_survive_a_round_trip(folder, tmp_path):
    model = Model.load(folder)
    model.save(tmp_path / "again")
    again = Model.load(tmp_path / "again")
    names = sorted(path.name for path in (tmp_path / "again").iterdir())
    assert names == ["config.json", "vocabulary.txt", "weights.safetensors"]
    chex.assert_trees_all_equal(again.params, model.params)
    assert (again.config, again.step) == (model.config, model.step)
    assert again.vocabulary.spellings == model.vocabulary.spellings


def test_the_stored_tokeniser_is_the_one_used(folder):
    edit_config(folder, lambda stored: stored["tokenizer"].update(pattern=r"\S+"))
    assert Model.load(folder).tokenizer.tokenize("A dog's bone.") == ["a", "dog's", "bone."]


@pytest.mark.parametrize("change", [lambda w: w[:-1], lambda w: [*w[:-2], w[-1], w[-2]]])
def test_a_vocabulary_that_does_not_match_is_refused(folder, change):
    path = folder / "vocabulary.txt"
    path.write_text("\n".join(change(path.read_text().split())))
    with pytest.raises(InputError, match="is not the vocabulary"):
        Model.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=3), "format version 3.*upgrade"),
        (lambda stored: stored.pop("format_version"), "no format version"),
        (lambda stored: stored["config"]["model"].update(width=70), "does not fit"),
        (lambda stored: stored["config"]["model"].update(width=-1), "damaged"),
        (lambda stored: stored["tokenizer"].update(pattern="("), "damaged"),
    ],
)
def test_a_wrong_description_is_refused(folder, change, message):
    edit_config(folder, change)
    with pytest.raises(InputError, match=message):
        Model.load(folder)


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors"])
def test_a_truncated_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=name):
        Model.load(folder)
