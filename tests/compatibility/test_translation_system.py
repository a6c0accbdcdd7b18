"""A system that the first release built, from ten made-up pairs, works as it did then.

Never build it again: a new format gets a new folder beside it.
"""

import json
import math
import shutil
from pathlib import Path

import pytest

from semiring import InputError
from semiring.translation import ExtractionSettings, Source, System, Translator

FOLDER = Path(__file__).parent / "format1" / "translation_system"
BEST = {
    "la niña ve una casa roja": {
        "the girl sees a red house": 0.943409,
        "the girl sees a house red": -0.385156,
    },
    "la flor roja de una niña": {
        "a girl 's the red flower": 0.427857,
        "the a girl 's red flower": -0.183491,
    },
    "Ana no ve un café": {"Ana does not see a café": -5.54782, "Ana not see a café": -6.42356},
    "((('la',-2,1),('una',-0.25,1),),(('flor',0,1),('*EPS*',-1,1),),(('roja',0,1),),)": {
        "a red flower": 0.867194,
        "red a flower": -1.355271,
    },
}


@pytest.mark.parametrize("line", BEST)
def test_the_recorded_translations_keep_their_scores(line):
    """A better search may find more, and rank it higher."""
    forest = Translator.load(FOLDER).forest(Source.parse(line))
    listed = forest.k_best(forest.scores(), 100, distinct=True)
    scores = {" ".join(forest.words(d)): d.score for d in listed}
    assert {text: scores.get(text) for text in BEST[line]} == pytest.approx(BEST[line], abs=1e-5)


def test_its_parts():
    system = System.load(FOLDER)
    assert system.settings == ExtractionSettings(300, 10, 5, 2)
    assert system.lm.word_scores("the girl sees a zebra").tolist() == pytest.approx(
        [-0.427401, -0.420816, -0.617061, -0.115219, -2.112605, -0.794542], abs=1e-5
    )
    # The corpus has "casa" five times: four as "house", and one as "home".
    rules = [rule for rule in system.grammar_for("casa") if rule.source == ("casa",)]
    costs = {rule.target[0]: rule.features["EgivenFCoherent"] for rule in rules}
    assert costs == pytest.approx({"house": math.log10(5 / 4), "home": math.log10(5)})


@pytest.mark.parametrize("name", ["system.json", "corpus.safetensors", "lm.safetensors"])
def test_a_newer_version_is_refused_by_name(tmp_path, name):
    path = shutil.copytree(FOLDER, tmp_path / "system") / name
    if name == "system.json":
        path.write_text(json.dumps({"format_version": 9, "unheard_of": True}))
    else:
        path.write_bytes(path.read_bytes().replace(b'"version":"1"', b'"version":"9"'))
    with pytest.raises(InputError, match=f"{name}.* 9.*upgrade"):
        System.load(path.parent)
