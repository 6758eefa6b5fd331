import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import shoal
from shoal.ensemble.store.group import Group
from shoal.physics.measures import relative_error
from support import NEEDS_FENICS, Interrupt, frames, interrupt_at, start

SHORT = {"times": [0.1, 0.2]}
UNIT = {"inputs": {"x": {"distribution": "uniform", "low": 0, "high": 1}}}


def test_the_figures_are_those_of_the_stored_members(tmp_path):
    results = shoal.validate("burgers/stencil", "burgers/solver", tmp_path / "v.zarr", members=6, study=SHORT)
    initial = results.root["members/initial"]
    ours, true = (
        frames(shoal.load(f"burgers/{name}").predict(initial, [0.1, 0.2])).astype(float)
        for name in ("stencil", "solver")
    )
    errors = relative_error(ours, true).mean(axis=1)
    fits = (1 - np.square(ours - true).mean(axis=(3, 4)) / true.var(axis=(3, 4))).mean(axis=(1, 2))
    np.testing.assert_allclose(results["rmse"], np.sqrt(np.square(ours - true).mean(axis=(0, 2, 3, 4))), rtol=1e-5)
    for name, values, worst in (("relative_error", errors, errors.argmax()), ("r_squared", fits, fits.argmin())):
        found = [results[f"{name}_{key}"].item() for key in ("mean", "variance", "worst", "worst_member")]
        assert found == pytest.approx([values.mean(), values.var(), values[worst], worst], rel=1e-4)
    assert results.attrs["model_seconds"] > 0 < results.attrs["reference_seconds"]


def test_reference_solves_are_kept_resumed_and_shared(tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.ensemble.running.plan.Plan.shard_size", lambda plan: 2)
    written, write, out = [], Group.write, tmp_path / "v.zarr"
    monkeypatch.setattr(Group, "write", lambda store, *rest: (write(store, *rest), written.append(store.name)))
    with pytest.raises(Interrupt):
        shoal.validate("heat/fno", "heat/solver", out, members=6, study=SHORT, progress=interrupt_at("members", 2))
    first = shoal.validate("heat/fno", "heat/solver", out, members=6, study=SHORT)
    second = shoal.validate("heat/resnet", "heat/solver", out, members=4, study=SHORT)
    assert written.count("members") == 3
    assert (first.sizes["member"], second.sizes["member"]) == (6, 4)
    assert {first.name, second.name} < set(xr.open_datatree(out, engine="zarr", consolidated=False))
    with pytest.raises(shoal.ShoalError, match="different study"):
        shoal.validate("heat/fno", "heat/solver", out, members=6, study=SHORT | {"seed": 1})


def test_a_model_is_measured_where_it_would_refuse(tmp_path):
    study = SHORT | {"problem": {"viscosity": 0.02}, "inputs": {"initial": {"distribution": "fourier", "amplitude": 3}}}
    results = shoal.validate("burgers/stencil", "burgers/solver", tmp_path / "v.zarr", members=3, study=study)
    assert results.attrs["outside"] == 3
    assert "viscosity" in results.attrs["beyond"]
    assert 1e-4 < results["error"] < 0.1


def test_failures_count_against_the_model_and_validation_floors_an_audit(tmp_path):
    def solver(x):
        return {"q": np.where(x < 0.9, x, np.nan)}

    def spiky(x):
        return {"q": x + 5.0 * (np.abs(x - 0.5) < 0.002)}

    lost = shoal.validate(
        lambda x: {"q": np.where(x > 0.1, x, np.nan)}, solver, tmp_path / "v.zarr", members=4000, study=UNIT
    )
    assert lost["error"] == np.inf
    assert lost.attrs["model_failed"] == pytest.approx(400, rel=0.2) == lost.attrs["reference_failed"]
    shoal.validate(spiky, solver, tmp_path / "v.zarr", members=4000, study=UNIT)
    study = {"model": spiky, "members": 64, "inputs": {"x": 0.2}}
    audit = {"model": solver, "members": 16, "validation": tmp_path / "v.zarr"}
    statistics = shoal.run(study | {"correct_with": audit}, tmp_path / "s.zarr")["statistics"]
    assert (statistics["q_mean_high"] - statistics["q_mean"]).item() == pytest.approx(
        2.13 * 5 * (0.004 / 0.9 / 16) ** 0.5, rel=0.3
    )


@NEEDS_FENICS
def test_the_command_is_a_gate_and_fenics_runs_under_ray(tmp_path):
    (tmp_path / "study.yaml").write_text("{model: heat/resnet, members: 2, times: [0.1]}")
    common = ["validate", "heat/fno", "--against", "heat/fenics", "--study", "study.yaml", "--out", "v.zarr"]
    passing = start(*common, "--ranks", 2, "--workers", 1, "--max-error", 0.01, cwd=tmp_path)
    output, errors = passing.communicate(timeout=180)
    assert passing.returncode == 0, errors
    assert all(word in output for word in ("RMSE", "R²: mean", "worst", "on 2 ranks"))
    assert next(tmp_path.glob("v-heat_fno_*.png")).stat().st_size > 10_000
    failing = start(*common, "--max-error", 1e-7, cwd=tmp_path)
    assert "over the limit of 1e-07" in failing.communicate(timeout=60)[1]
    assert failing.returncode == 1


@NEEDS_FENICS
def test_fenics_can_audit_a_study(tmp_path):
    study = {
        "model": "heat/resnet",
        "members": 4,
        "times": [0.1],
        "correct_with": {"model": "heat/fenics", "members": 8},
    }
    facts = shoal.run(study, tmp_path / "study.zarr")["statistics"].attrs
    assert facts["intervals_cover"].endswith("heat/fenics")
    assert 0 < facts["relative_errors"]["u"] < 1e-3


def test_without_fenics_all_else_works_and_it_says_how_to_install_it():
    script = "import sys; sys.modules['dolfinx'] = None; import shoal.display, numpy; shoal.display.show_models(); "
    script += "shoal.load('heat/fenics').predict(numpy.zeros((1, 64, 64)))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "heat/solver" in done.stdout
    assert "micromamba install -c conda-forge fenics-dolfinx" in done.stderr.splitlines()[-1]
