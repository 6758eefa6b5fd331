"""Stores and model folders that a release wrote, by `released/write.py`, still open whole and give what they gave."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import xarray as xr
from released.contents import contents

import shoal
from support import ROOT, files

RELEASES = ["0.2.0"]
FIXTURES = ROOT / "tests" / "released"
EXPECTED = {version: json.loads((FIXTURES / f"{version}.json").read_text()) for version in RELEASES}
# Single-precision sums differ in their last digits between kinds of CPU.
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def each(section):
    """Runs a test on every entry of a section of the expected values, in every release."""
    cases = [
        pytest.param(version, name, pinned, id=f"{version}-{name}")
        for version in RELEASES
        for name, pinned in EXPECTED[version][section].items()
    ]
    return pytest.mark.parametrize(("version", "name", "pinned"), cases)


every_release = pytest.mark.parametrize("version", RELEASES)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for version in RELEASES:
        with tarfile.open(FIXTURES / f"{version}.tar.xz") as archive:
            archive.extractall(folder / version, filter="data")
    return folder


@pytest.fixture
def release(unpacked, version, monkeypatch):
    """A release's files, which tests share: copy a store before running into it."""
    monkeypatch.syspath_prepend(unpacked / version)
    return unpacked / version


def copy_store(release, name, tmp_path):
    return shutil.copytree(release / "stores" / f"{name}.zarr", tmp_path / "released.zarr")


def assert_same_study(tree, fresh):
    """A fresh store may have variables that a released one lacks."""
    assert tree.attrs["complete"]
    for group in ("members", "statistics"):
        numbers = [name for name, values in tree[group].data_vars.items() if values.dtype.kind in "if"]
        xr.testing.assert_allclose(tree[group].to_dataset()[numbers], fresh[group].to_dataset()[numbers], **CLOSE)


@each("contents")
def test_plain_xarray_reads_every_group_and_variable(release, name, pinned):
    assert contents(release / name) == pinned


@each("rankings")
def test_a_store_is_ranked_and_reported_as_it_was(release, name, pinned, tmp_path):
    store = release / "stores" / f"{name}.zarr"
    before = files(store)
    ranking = shoal.rank(store)
    for column, values in pinned.items():
        expected = values if isinstance(values[0], str) else pytest.approx(values, rel=1e-9, nan_ok=True)
        assert ranking[column].tolist() == expected, column
    shoal.report(store, tmp_path / "report.html")
    cells = re.findall(r"<td[^>]*>(-?\d[\d.]*(?:e[-+]\d+)?) [±(]", (tmp_path / "report.html").read_text())
    means = [mean for column, values in pinned.items() if column.endswith("_mean") for mean in values]
    assert means
    for mean in means:
        # The page rounds a mean to three digits or more.
        assert pytest.approx(mean, rel=5e-3) in map(float, cells)
    assert files(store) == before


@each("rankings")
def test_a_rerun_gives_a_fresh_studys_members_or_is_refused_and_harms_nothing(release, name, pinned, tmp_path):
    study, store = release / f"{name}.study.yaml", copy_store(release, name, tmp_path)
    before = files(store)
    try:
        members = shoal.run(study, store, workers=0)["members"].to_dataset()
    except shoal.ShoalError:
        assert files(store) == before
    else:
        fresh = shoal.run(study, tmp_path / "fresh.zarr", workers=0)["members"].to_dataset()
        names = list(xr.open_zarr(release / "stores" / f"{name}.zarr", group="members", consolidated=False))
        xr.testing.assert_allclose(members[names], fresh[names], **CLOSE)


@every_release
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("solver", {}),
        ("solver", {"members": 11}),
        ("solver", {"quantiles": [0.3], "exceedance": {"v": [0]}}),
        ("solver_quantities", {"members": 11}),
        ("unfinished", {}),
    ],
    ids=["rerun", "extended", "new statistics", "moments extended", "resumed"],
)
def test_a_solvers_store_goes_on_to_what_a_fresh_study_gives(release, name, change, tmp_path):
    study = json.loads((release / f"{name}.study.yaml").read_text()) | change
    tree = shoal.run(study, copy_store(release, name, tmp_path), workers=0)
    assert_same_study(tree, shoal.run(study, tmp_path / "fresh.zarr", workers=0))


@every_release
def test_an_unfinished_store_is_not_taken_for_an_answer(release):
    with pytest.raises(shoal.ShoalError, match="finish"):
        shoal.rank(release / "stores" / "unfinished.zarr")


@every_release
def test_a_validation_serves_as_a_floor(release, tmp_path):
    validation = release / "stores" / "validation.zarr"
    tree = xr.open_datatree(validation, engine="zarr", consolidated=False)
    (prediction,) = (node for name, node in tree.children.items() if name.startswith("prediction_"))
    errors = abs(prediction["energy"] - tree["members/energy"]).sel(time=0.2).values
    # The audit sees the best member alone, and the folder has no residuals, so only the validation knows the worst.
    folder = shutil.copytree(release / "models" / "stencil", tmp_path / "model")
    (folder / "residuals.json").unlink()
    study = {
        "model": folder,
        "inputs": {"initial": tree["members/initial"].values[[errors.argmin()] * 8]},
        "times": [0.2],
        "correct_with": {"members": 8, "validation": validation},
    }
    bound = shoal.run(study, tmp_path / "study.zarr", workers=0)["statistics/energy_quantile_bound"]
    # It is 1.5 times the largest error seen, which is kept to three digits.
    np.testing.assert_allclose(bound, 1.5 * errors.max(), rtol=0.01)


@every_release
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("levee_solver", {"equation": "levee", "inputs": ["a", "n"], "outputs": ["d_star"]}),
        ("function_sobol", {"inputs": ["load", "length"], "outputs": ["deflection"]}),
        ("function_corrected", {"inputs": ["x"], "outputs": ["y"]}),
    ],
)
def test_a_store_serves_as_training_data(release, name, keys, tmp_path):
    store = release / "stores" / f"{name}.zarr"
    recipe = {"data": store, "network": {"kind": "scinet", "width": 8}, "epochs": 100, "learning_rate": 0.01}
    model = shoal.train(recipe | keys, tmp_path / "model", workers=0)
    rows = xr.open_zarr(store, group="members", consolidated=False)[keys["inputs"] + keys["outputs"]].to_dataframe()
    # Rows that were held out may lie beyond the trained ones, so the extremes are left out.
    rows = rows.dropna().loc[lambda rows: rows[keys["inputs"]].rank(pct=True).sub(0.5).abs().max(axis=1) < 0.35]
    (output,) = keys["outputs"]
    error = model.predict(rows[keys["inputs"]])[output].values - rows[output]
    assert np.sqrt(np.mean(error**2)) < 0.7 * rows[output].std()


def assert_pinned(answer, pinned):
    answer = answer.thin({"x": 5, "y": 5}) if "x" in answer.dims else answer
    for output, values in pinned["outputs"].items():
        np.testing.assert_allclose(answer[output], values, err_msg=output, **CLOSE)


@each("models")
def test_a_model_predicts_what_it_did(release, name, pinned):
    inputs = dict(np.load(release / "inputs" / f"{name}.npz"))
    assert_pinned(shoal.load(release / "models" / name).predict(inputs, **pinned["options"]), pinned)


@each("models")
def test_a_model_gives_the_same_in_a_study(release, name, pinned, tmp_path):
    inputs = dict(np.load(release / "inputs" / f"{name}.npz"))
    study = {"model": release / "models" / name, "inputs": inputs, "correct_with": "none", **pinned["options"]}
    assert_pinned(shoal.run(study, tmp_path / "study.zarr", workers=0)["members"].to_dataset(), pinned)


@every_release
def test_unfinished_training_resumes_from_its_checkpoint(release, tmp_path):
    recipe, seen = release / "unfinished.recipe.yaml", []
    folder = shutil.copytree(release / "models" / "unfinished", tmp_path / "resumed")
    shoal.train(recipe, folder, workers=0, progress=seen.append)
    assert [progress.done for progress in seen if progress.stage == "training"] == [3, 4]
    shoal.train(recipe, tmp_path / "fresh", workers=0)
    curves = [np.loadtxt(tmp_path / run / "curves.csv", delimiter=",", skiprows=1) for run in ("resumed", "fresh")]
    np.testing.assert_allclose(curves[0][:, :3], curves[1][:, :3], rtol=1e-2)
