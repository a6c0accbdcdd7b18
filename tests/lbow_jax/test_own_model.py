"""The manual's model, from outside the package, works with everything that ours do."""

import json
import shutil
import sys

import chex
import numpy as np
import optax
import pytest

from experiments import paraphrase
from lbow_jax import InputError, Model, Paraphraser, make_config, train
from lbow_jax.data import demo
from lbow_jax.evaluation import report
from lbow_jax.nn import models
from lbow_jax.search.settings import Strategy
from tests.lbow_jax.stored import read_tensors
from tests.test_docs import PAGES, ROOT, blocks

SOURCE = blocks(PAGES[ROOT / "docs/own-models.md"], "python")[0]
SENTENCE = "A man rides a motorcycle down the road."


def test_it_trains_resumes_loads_decodes_and_trains_on_risk(tmp_path, monkeypatch, capsys):
    assert len(SOURCE.splitlines()) <= 60
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(models, "_MODELS", dict(models._MODELS))
    monkeypatch.setattr(report, "render_report", lambda *_: "")
    (tmp_path / "gru_bag.py").write_text(SOURCE)
    (tmp_path / "groups.jsonl").write_text("\n".join(map(json.dumps, demo.generate(400))))
    from gru_bag import my_loss

    settings = {"dataset": "custom", "train_file": "groups.jsonl", "model": "gru_bag", "width": 32}
    settings |= {"neighbours": 1, "batch_size": 16, "evaluate_every": 75, "max_length": 16}
    own = {"optimizer": optax.inject_hyperparams(optax.adamw)(0.02), "loss": my_loss}
    for folder, steps in (("whole", 150), ("parts", 75), ("parts", 150)):
        train(make_config("tiny", settings | {"max_steps": steps}), folder, **own)
    arrays, notes = read_tensors("parts/checkpoint.safetensors")
    chex.assert_trees_all_equal(arrays, read_tensors("whole/checkpoint.safetensors")[0])
    first, *_, last = notes["curves"]
    assert last["words"] < first["words"] - 1
    assert last["total"] == pytest.approx(my_loss(last, None, None), rel=1e-5)
    assert (last["learning_rate"], last["gradient_norm"] > 0) == (pytest.approx(0.02), True)
    assert b"dev/samples" in next((tmp_path / "whole/tensorboard").iterdir()).read_bytes()
    with pytest.raises(InputError, match="other optimiser; other loss"):
        train(make_config("tiny", settings), "whole")

    model = Paraphraser.load("whole")
    for decoder in Strategy:
        [[text]] = model.paraphrase([SENTENCE], decoder=decoder)
        assert text != SENTENCE
    fluent, jumbled = model.log_prob([SENTENCE] * 2, [text, " ".join(sorted(text.split()))])
    assert 0 > fluent > jumbled + 5

    risk = {"objective": "risk", "init_from": "whole", "max_steps": 2, "batch_size": 4}
    train(make_config("tiny", risk, model.model.config), "risk", loss=my_loss)
    assert np.isfinite(read_tensors("risk/checkpoint.safetensors")[1]["curves"][-1]["risk"])

    del models._MODELS["gru_bag"], sys.modules["gru_bag"]
    with pytest.raises(InputError, match="no model named 'gru_bag' is registered"):
        Model.load(shutil.copytree("whole/model", "moved"))
    (tmp_path / "in.txt").write_text(SENTENCE)
    paraphrase.main(["--plugin=gru_bag", "--model_dir=moved", "--input=in.txt", "--require=dog"])
    assert "dog" in capsys.readouterr().out.lower()
    del sys.modules["gru_bag"]
