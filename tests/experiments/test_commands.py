import gzip
import importlib
import json
import re
import shutil

import pytest

from experiments import (
    benchmark,
    evaluate,
    neighbours,
    paraphrase,
    tune_decoding,
)
from experiments.__main__ import COMMANDS
from experiments.demos import paraphrase as paraphrase_demo
from experiments.studies import constraints as constraint_study
from experiments.support import runtime
from lbow_jax import Paraphraser
from lbow_jax.decoding import tuning
from tests.experiments.commands import run, start

LINES = ["A man rides a motorcycle down the road.", "", "Zoë holds a cup at night."]


@pytest.fixture(autouse=True)
def _leave_the_process_as_it_was(monkeypatch):
    monkeypatch.setattr(runtime, "keep_freed_memory", lambda: None)
    monkeypatch.setattr("experiments.support.cli._log_to_standard_error", lambda: None)


@pytest.fixture
def model_flag(demo_run):
    return f"--model_dir={demo_run() / 'model'}"


def test_standard_input_a_file_and_python_agree(demo_run, model_flag, tmp_path, capsys):
    found = Paraphraser.load(demo_run() / "model").paraphrase(LINES, n=2)
    expected = "".join("\t".join(paraphrases) + "\n" for paraphrases in found)
    output, log = run("paraphrase", model_flag, "--n=2", stdin="\n".join(LINES))
    assert output == expected
    assert "unknown to the model, such as: Zoë" in log
    (tmp_path / "in.gz").write_bytes(gzip.compress("\r\n".join(LINES).encode("utf-16")))
    paraphrase.main([model_flag, "--n=2", f"--input={tmp_path / 'in.gz'}"])
    assert capsys.readouterr().out == expected


def test_explanations_as_text_and_as_json(model_flag, tmp_path, capsys):
    (tmp_path / "in.txt").write_text("\n".join(LINES))
    paraphrase.main([model_flag, "--explain", "--json", f"--input={tmp_path / 'in.txt'}"])
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [result["source"] for result in results] == LINES
    assert "motorbike" in dict(results[0]["plan"]["bag"])
    paraphrase_demo.main([model_flag])
    shown = capsys.readouterr().out
    assert [shown.count(step) for step in ("neighbours:", "output:")] == [3, 6]
    assert shown.count("bag:") > 3


def test_flags_steer_the_output(demo_run, model_flag, tmp_path, capsys):
    (tmp_path / "in.txt").write_text(LINES[0])
    controls = ["--bag=-man", "--require=at night,dog", "--forbid=man", "--forbid=road"]
    paraphrase.main([model_flag, f"--input={tmp_path / 'in.txt'}", *controls])
    [[expected]] = Paraphraser.load(demo_run()).paraphrase(
        LINES[:1], bag=["-man"], require=["at night", "dog"], forbid=["man", "road"]
    )
    assert capsys.readouterr().out == f"{expected}\n"


def test_neighbours_over_the_corpus_include_synonyms(model_flag, capsys):
    neighbours.main([model_flag, "--words=Motorcycle", "--n=5"])
    assert re.fullmatch(r"Motorcycle \([\d,]+ times\): .*motorbike 0.*\n", capsys.readouterr().out)


def test_tuning_plots_its_trials_and_sets_the_default(demo_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tuning, "_BEAM_SIZES", (5,))
    monkeypatch.setattr(tuning, "_LENGTH_PENALTIES", (1.0,))
    folder, plot = shutil.copytree(demo_run() / "model", tmp_path / "model"), tmp_path / "plot.svg"
    tune_decoding.main(
        [f"--model_dir={folder}", f"--plot={plot}", "--sentences=16", "--novelty=0", "--bags=2"]
    )
    decoding = Paraphraser.load(folder).model.decoding
    assert capsys.readouterr().out.endswith(f"The default decoder is now {decoding.default}.\n")
    assert decoding.searches["variational"].bags == 2
    assert "self-BLEU" in plot.read_text()


def test_the_constraint_study_finds_no_violation(model_flag, capsys):
    constraint_study.main([model_flag, "--sentences=40"])
    table = capsys.readouterr().out
    assert re.search(r"require and forbid +\| +40 +\| +40 +\| +40 ", table)
    assert re.search(r"nothing +\| +40 +\| +\d\d? +\| +0 ", table)


def test_a_closed_pipe_ends_quietly(model_flag):
    with start("paraphrase", model_flag) as process:
        process.stdout.close()
        process.stdin.write("\n")
        process.stdin.close()
        assert process.stderr.read() == ""


def test_evaluate_gives_the_scores_of_training(demo_run, model_flag, capsys):
    evaluate.main([model_flag, "--json"])
    assert json.loads(capsys.readouterr().out) == json.loads(
        (demo_run() / "metrics.json").read_text()
    )
    evaluate.main([model_flag, "--decoder=beam", "--part=dev"])
    table = capsys.readouterr().out
    assert "beam search, 200 dev sentences" in table
    assert all(part in table for part in ("self-BLEU", "iBLEU", "copy the source", "tok:13a"))


def test_the_training_benchmark_runs(capsys):
    benchmark.main(["--suite=training", "--presets=tiny", "--quick"])
    header, _, row = capsys.readouterr().out.splitlines()[1:]
    cells = {k.strip(): v for k, v in zip(header.split("|"), row.split("|"), strict=True)}
    assert float(cells["pairs/s"].replace(",", "")) > 0
    assert ("speed ratio" in cells) == (importlib.util.find_spec("torch") is not None)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_an_example_and_the_commands_own_flags(name, capsys):
    command = importlib.import_module(f"experiments.{name}")
    command.main(["--help"])
    shown = capsys.readouterr().out
    assert f"python -m experiments.{name}" in shown
    assert all(f"{flag}:" in shown for flag in command.FLAGS)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("train", ["--datset=demo"], "Did you mean: dataset"),
        ("train", ["mscoco"], "unexpected argument 'mscoco'"),
        ("train", ["--dropout=1"], "dropout must be at least 0 and below 1"),
        ("train", ["--learning_rate=nan"], "learning_rate must be"),
        ("train", ["--dataset=custom"], "needs --train_file"),
        ("train", ["--train_file=a.tsv"], "need --dataset=custom"),
        ("train", ["--dataset=custom", "--train_file=a.tsv"], "cannot read a.tsv"),
        ("train", ["--model=vae", "--copy_from_bag"], "need lbow_topk or lbow_gumbel, not vae"),
        ("train", ["--num_processes=2"], "go together"),
        ("train", ["--coordinator=a", "--num_processes=2", "--process_id=0"], "HOST:PORT"),
        ("train", ["--coordinator=a:1", "--num_processes=2", "--process_id=2"], "below 2"),
        ("train", ["--objective=risk", "--init_from=nowhere"], "nowhere holds no model"),
        ("reproduce", ["--rows=lbow"], "choose from all, copy"),
        ("reproduce", ["--rows=copy:x"], "number of seeds"),
        ("paraphrase", [], "--model_dir"),
        ("evaluate", ["--model_dir=nowhere"], "nowhere holds no model"),
    ],
)
def test_a_mistake_gets_one_message(name, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        importlib.import_module(f"experiments.{name}").main(arguments)
