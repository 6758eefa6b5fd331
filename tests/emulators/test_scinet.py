import json

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.emulators.regression.config import random_split
from shoal.ensemble.report.explanations import draw_explanation
from shoal.physics.levee import Levee
from support import Interrupt, files, interrupt_at

ALONG = np.linspace(0, 1, 60)


def sine(a, n):
    return 25 + a * np.sin(np.pi * n * ALONG)


@pytest.mark.parametrize("route", ["shape", "latent"])
def test_both_routes_meet_the_held_out_rows(route):
    predictor = shoal.load("levee/scinet", route=route)
    rows = pd.DataFrame(predictor.model.rows).query("held_out")
    error = predictor.predict(rows[["a", "n"]])["d_star"] - rows["d_star"].to_numpy()
    assert len(rows) == 2000
    assert np.sqrt(np.mean(error**2)) < 1.4e-4


def test_an_answer_does_not_depend_on_its_batch_or_form():
    model, a = shoal.load("levee/scinet"), np.linspace(-10, 10, 5000)
    whole = model.predict({"a": a, "n": 3})["d_star"].values
    assert model.predict({"a": a[4321], "n": 3})["d_star"].item() == whole[4321]
    assert model.predict({"line": sine(a[4321], 3)})["d_star"].item() == pytest.approx(whole[4321], abs=1e-6)
    finer = 25 + a[4321] * np.sin(3 * np.pi * np.linspace(0, 1, 151))
    assert model.predict({"line": finer})["d_star"].item() == pytest.approx(whole[4321], abs=1e-4)


def test_a_peak_at_the_end_is_flagged():
    assert shoal.load("levee/scinet").predict({"a": [0, 6, 10, 5], "n": [1, 1, 6, 2]})[
        "peak_at_end"
    ].values.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ({"a": [1, 12], "n": 1}, {}, "member 1: a is 12"),
        ({"a": 1, "n": [2, 2.5]}, {}, "member 1: n is 2.5"),
        ({"line": [sine(3, 2), 25 + 4 * ALONG]}, {}, "member 1: its shape is"),
        ({"line": [sine(3, 2), sine(3, 2) + 0.1]}, {}, "member 1: its shape is"),
        ({"a": 1, "n": 1, "wave_height": [0.05, 0.06]}, {}, "member 1: wave_height is 0.06"),
        ({"a": [1, 2], "n": 1}, {"grid": 64}, "members 0, 1 .member 0: grid is 64"),
    ],
)
def test_what_was_not_trained_is_refused_or_solved(inputs, settings, message):
    model = shoal.load("levee/scinet", **settings)
    with pytest.raises(shoal.ShoalError, match=f"{message}.*--fallback"):
        model.predict(inputs)
    answer = model.predict(inputs, fallback=True)
    assert answer["status"].values.tolist() == [bool(settings), 1]
    assert answer["d_star"][1] == shoal.load("levee/solver", **settings).predict(inputs)["d_star"][1]


def test_a_study_solves_members_that_were_not_trained(tmp_path):
    study = {"model": "levee/scinet", "inputs": {"a": [2, 12, 3], "n": [1, 1, 3]}, "correct_with": "none"}
    members = shoal.run(study, tmp_path / "study.zarr")["members"]
    assert members["status"].values.tolist() == [0, 1, 0]
    assert members["d_star"][1] == shoal.load("levee/solver").predict({"a": 12, "n": 1})["d_star"]


def test_twins_stay_on_one_side_of_a_split():
    a, n = (values.ravel() for values in np.meshgrid(np.arange(-50, 51) / 5, np.arange(1, 7)))
    for inputs in ({"a": a, "n": n}, {"line": 25 + a[:, None] * np.sin(np.pi * n[:, None] * ALONG)}):
        held = random_split(Levee(), inputs, 200, 0).reshape(6, 101)
        assert 200 <= held.sum() <= 205
        assert np.array_equal(held[1::2], held[1::2, ::-1])
        assert not np.array_equal(held[::2], held[::2, ::-1])
        assert len(set(held[:, 50])) == 1


@pytest.fixture
def table(tmp_path):
    x, k = np.random.default_rng(0).uniform(1, 3, 400), np.arange(400) % 3
    pd.DataFrame({"x": x, "k": k, "y": np.sin(x) + k, "z": 1e-3 * x}).to_csv(tmp_path / "table.csv", index=False)
    columns = {"data": tmp_path / "table.csv", "inputs": ["x", "k"], "outputs": ["y", "z"]}
    return columns | {"network": {"kind": "scinet", "width": 24}, "epochs": 80, "batch": 64}


def test_a_table_of_parameters_trains_and_resumes_to_the_same_model(table, tmp_path):
    model = shoal.train(table, tmp_path / "whole")
    answer = model.predict({"x": 2.0, "k": 1})
    assert [answer["y"].item(), 1e3 * answer["z"].item()] == pytest.approx([np.sin(2) + 1, 2], abs=0.02)
    with pytest.raises(shoal.ShoalError, match=r"k is 0.5, not one of 0 1 2"):
        model.predict({"x": 2, "k": 0.5})
    with pytest.raises(Interrupt):
        shoal.train(table, tmp_path / "resumed", progress=interrupt_at("training", 200))
    assert shoal.train(table, tmp_path / "resumed").model.fingerprint == model.model.fingerprint
    before = files(tmp_path / "whole")
    with pytest.raises(shoal.ShoalError, match="another recipe"):
        shoal.train(table | {"seed": 1}, tmp_path / "whole")
    assert files(tmp_path / "whole") == before
    assert len(draw_explanation(shoal.explain(tmp_path / "whole")).axes) == 3


def test_each_output_has_its_own_error(table, tmp_path):
    """The second output is noise, which no fit can follow."""
    rows = pd.read_csv(table["data"]).assign(noise=np.random.default_rng(1).normal(0, 4, 400))
    rows.to_csv(table["data"], index=False)
    model = shoal.train(table | {"outputs": ["z", "noise"], "epochs": 40}, tmp_path / "model", workers=0)
    explanation = shoal.explain(tmp_path / "model")
    for name, chosen in (("held_out_error", explanation["held_out"]), ("training_error", ~explanation["held_out"])):
        some = rows[chosen.values]
        answer = model.predict(some[["x", "k"]])
        true = {output: np.sqrt(np.mean((answer[output].values - some[output]) ** 2)) for output in ("z", "noise")}
        assert explanation[name].to_series().to_dict() == pytest.approx(true, rel=1e-4)
    errors = explanation["held_out_error"].to_series()
    assert errors["z"] < 1e-3 < 3 < errors["noise"]
    assert model.model.card.error == pytest.approx(errors["noise"], rel=0.01)


def test_beta_draws_the_latent_towards_a_unit_normal(table, tmp_path):
    table["network"] |= {"beta": 1, "noise": 0.1}
    shoal.train(table, tmp_path / "model")
    latent = shoal.explain(tmp_path / "model")["latent"]
    assert abs(latent.mean("row")).max() < 0.3
    assert 0.7 < latent.std("row").max() < 1.3


def test_a_table_of_shapes_trains_a_levee_emulator(tmp_path):
    tilt = np.linspace(-3, 3, 200)
    shapes = pd.DataFrame(25 + np.outer(tilt, np.linspace(0, 1, 12)), columns=[f"Line {k}" for k in range(12)])
    shapes.assign(d_star=0.53 + 0.001 * tilt).to_excel(tmp_path / "shapes.xlsx", index=False)
    recipe = {"equation": "levee", "data": tmp_path / "shapes.xlsx", "network": {"kind": "scinet", "width": 16}}
    model = shoal.train(recipe | {"epochs": 100, "batch": 64}, tmp_path / "model")
    assert model.predict({"line": [25, 26]})["d_star"].item() == pytest.approx(0.531, abs=5e-5)
    with pytest.raises(shoal.ShoalError, match="its shape is"):
        model.predict({"a": 4, "n": 2})


def test_an_emulator_over_wave_height_trains_from_a_store(tmp_path):
    uniform = {"distribution": "uniform"}
    inputs = {"a": uniform | {"low": -2, "high": 2}, "wave_height": uniform | {"low": 0.03, "high": 0.07}}
    inputs["n"] = {"distribution": "choice", "values": [1, 3]}
    shoal.run(
        {"model": "levee/solver", "problem": {"grid": 50}, "inputs": inputs, "members": 256}, tmp_path / "runs.zarr"
    )
    recipe = {"equation": "levee", "data": tmp_path / "runs.zarr", "network": {"kind": "scinet", "width": 32}}
    model = shoal.train(recipe | {"epochs": 200, "batch": 64}, tmp_path / "model")
    assert list(json.loads((tmp_path / "model" / "model.json").read_text())["inputs"]) == ["a", "n", "wave_height"]
    fresh = {"a": [0.7, -1.1], "n": [1, 3], "wave_height": [0.04, 0.065]}
    true = shoal.load("levee/solver", grid=50).predict(fresh)["d_star"]
    assert abs(true[1] - true[0]) > 0.01
    np.testing.assert_allclose(model.predict(fresh)["d_star"], true, atol=1.5e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": ["x", "w"]}, "no column 'w'"),
        ({"outputs": ["x"]}, "no input"),
        ({"outputs": []}, "needs an 'equation' that has a table"),
        ({"held_out": 400}, "hold out fewer"),
        ({"network": {"kind": "scinet", "widht": 3}}, "did you mean 'width'"),
    ],
)
def test_a_bad_recipe_is_named(table, change, message, tmp_path):
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.train(table | change, tmp_path / "model")
    assert not (tmp_path / "model").exists()
