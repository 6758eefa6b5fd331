import json
import shutil

import numpy as np
import pytest

import shoal
from shoal.emulators.course import Purpose, generator
from shoal.ensemble.catalogue import shipped
from shoal.ensemble.documents import read
from shoal.ensemble.recipe import Recipe, plan_course, recipe_record
from support import ROOT, Interrupt, files, interrupt_at, states


def test_training_lowers_the_error_and_gives_a_model(recipe, tmp_path):
    trained = shoal.train(recipe | {"steps": 60, "optimizer": "soap"}, tmp_path / "model", workers=0)
    errors = np.loadtxt(tmp_path / "model" / "curves.csv", delimiter=",", skiprows=1)[:, 2]
    assert errors[-1] < 0.85 * errors[0]
    assert trained.model.card.range.settings == {"viscosity": (0.01, 0.02), "grid": (32, 32)}
    answer = shoal.load(tmp_path / "model", viscosity=0.015).predict(states(2, grid=32, modes=1, amplitude=1.9), [0.2])
    assert answer["status"].values.tolist() == [0, 0]


@pytest.mark.parametrize("optimizer", ["adamw", "soap"])
def test_two_steps_a_resume_and_two_more_equal_four(recipe, optimizer, tmp_path):
    recipe["optimizer"] = optimizer
    shoal.train(recipe, tmp_path / "whole", workers=0)
    with pytest.raises(Interrupt):
        shoal.train(recipe, tmp_path / "halves", workers=0, progress=interrupt_at("training", 3))
    with pytest.raises(shoal.ShoalError, match="has finished"):
        shoal.load(tmp_path / "halves")
    seen = []
    shoal.train(recipe, tmp_path / "halves", workers=0, progress=seen.append)
    assert [progress.done for progress in seen if progress.stage == "training"] == [3, 4]
    for name in ("weights.safetensors", "model.json", "curves.csv"):
        assert (tmp_path / "halves" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_unrolls_are_random_and_grow(recipe):
    schedule = plan_course(*read(Recipe, recipe | {"steps": 400, "unroll": [1, 4]})).schedule
    unrolls = [schedule.draw_unroll(step, generator(0, Purpose.SCHEDULE, step)) for step in range(400)]
    assert [set(unrolls[start : start + 100]) for start in (0, 100, 300)] == [{1}, {1, 2}, {1, 2, 3, 4}]


def test_a_folder_in_other_use_is_refused(recipe, tmp_path):
    shoal.train(recipe, tmp_path / "model", workers=0)
    before = files(tmp_path / "model")
    with pytest.raises(shoal.ShoalError, match=r"another recipe \('seed' differs\)"):
        shoal.train(recipe | {"seed": 1}, tmp_path / "model", workers=0)
    with pytest.raises(shoal.ShoalError, match="not a training folder"):
        shoal.train(recipe, tmp_path, workers=0)
    assert files(tmp_path / "model") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": {"kind": "stencl"}}, "did you mean 'stencil'"),
        ({"network": {"kind": "stencil", "pair": 3}}, "did you mean 'pairs'"),
        ({"horizon": 0.22}, "multiple of the step"),
        ({"unroll": [1, 9]}, "up to the horizon's 4 steps"),
        ({"vary": {"grid": [16, 64]}}, "does not take 'grid'"),
    ],
)
def test_bad_recipes_are_refused(recipe, change, message, tmp_path):
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.train(recipe | change, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("damaged", ["model.json", "weights.safetensors"])
def test_a_damaged_folder_is_refused(damaged, tmp_path):
    folder = shutil.copytree(shipped()["burgers/stencil"], tmp_path / "model")
    (folder / damaged).write_bytes((folder / damaged).read_bytes()[:100])
    with pytest.raises(shoal.ShoalError, match="is damaged"):
        shoal.load(folder)


@pytest.mark.parametrize("name", shipped())
def test_shipped_weights_come_from_the_recipe_in_examples(name):
    recipe, base = read(Recipe, ROOT / "examples" / f"{name.replace('/', '_')}.yaml")
    assert json.loads((shipped()[name] / "recipe.json").read_text()) == recipe_record(recipe, plan_course(recipe, base))
