import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread

import shoal
from shoal.cli import main
from shoal.ensemble.report.summary import with_interval
from support import files, start, states


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a command line in this process. Gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    np.save("initial.npy", states(3))

    def run(line):
        monkeypatch.setattr("sys.argv", ["shoal", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_models_lists_errors_and_ranges_even_in_ascii():
    command = start("models", environment={"PYTHONIOENCODING": "ascii"})
    output, errors = command.communicate(timeout=120)
    assert command.returncode == 0, errors
    assert all(word in output for word in ("burgers/solver", "burgers/stencil", "viscosity"))


def test_predict_reads_and_writes_every_format(command):
    expected = shoal.load("burgers/stencil", viscosity=0.008).predict(states(3), [0.1, 0.5])
    initial = xr.Dataset({"initial": (("member", "component", "x", "y"), states(3))})
    initial.to_netcdf("initial.nc")
    initial.to_zarr("initial.zarr", consolidated=False)
    for source, out in (("nc", "zarr"), ("npy", "zarr"), ("zarr", "nc"), ("npy", "csv")):
        line = f"predict burgers/stencil initial.{source} --out answer.{out} --times 0.1,0.5 --set viscosity=8e-3"
        assert command(line)[0] == 0
    xr.testing.assert_equal(xr.open_dataset("answer.nc"), expected)
    xr.testing.assert_equal(xr.open_zarr("answer.zarr", consolidated=False), expected)
    table = pd.read_csv("answer.csv", index_col=["member", "time"])
    np.testing.assert_allclose(table["energy"].to_xarray(), expected["energy"])


def test_predict_never_replaces_a_study_or_its_input(command, study, tmp_path):
    shoal.run(study | {"members": 2}, "study.zarr")
    xr.Dataset({"initial": (("component", "x", "y"), states(1)[0])}).to_netcdf("initial.nc")
    before = files(tmp_path)
    assert "not an earlier prediction" in command("predict burgers/stencil initial.npy --out study.zarr")[2]
    assert "holds the input" in command("predict burgers/stencil initial.nc --out initial.nc")[2]
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict burgers/stencil initial.npy --out a.nc --times soon", "give numbers"),
        ("predict burgers/stencil initial.npy --out a.nc --set viscosity", "write KEY=VALUE"),
        ("predict burgers/stencil initial.npy --out a.nc --set grid=128", "or set grid=64"),
        ("predict burgers/stencil initial.npy --out a.txt", "use .nc, .zarr or .csv"),
        ("predict burgers/solver initial.npy --out a.nc --device cuda", "CPUs only"),
        ("predict burgers/stencil broken.npy --out a.nc", "not a readable .npy file"),
        ("run absent.yaml --out a.zarr", "is not a file"),
    ],
)
def test_errors_are_one_line(command, line, message, tmp_path):
    (tmp_path / "broken.npy").write_text("1, 2, 3")
    code, output, errors = command(line)
    assert (code, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_run_prints_its_statistics_whole_on_a_narrow_terminal(command, study, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    (tmp_path / "study.yaml").write_text(json.dumps(study | {"exceedance": {"energy": [0.5]}}))
    code, output, errors = command("run study.yaml --out study.zarr")
    statistics = xr.open_zarr("study.zarr", group="statistics", consolidated=False).load()
    assert code == 0
    assert "members 150/150" in errors
    for name, place in (("mean", 1), ("std", 1), ("quantile", (2, 1))):
        assert (
            with_interval(*(statistics[f"energy_{name}{end}"][place].item() for end in ("", "_low", "_high"))) in output
        )
    assert f"P(energy > 0.5) at t = 0.2: {statistics['energy_exceedance'][0, 1].item():.3g}" in output


def test_a_failed_study_names_a_member_and_its_cause(command, tmp_path):
    study = {"model": "burgers/stencil", "times": 0.1, "inputs": {"viscosity": [0.005, 0.004, -0.25]}, "members": 3}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    code, _, errors = command("run study.yaml --out study.zarr")
    assert code == 1
    assert "member 2 (viscosity = -0.25). Reasons: 1 × viscosity is -0.25" in errors


def test_explain_prints_both_stencils_and_draws(command, tmp_path):
    code, output, _ = command("explain heat/resnet --point 0.02 0.5 --out why.png")
    assert code == 0
    assert output.count("with x downwards") == 2
    assert imread(tmp_path / "why.png").std() > 0.1


def test_the_demo_finds_its_uncertainty_at_the_shocks(tmp_path):
    command = start("demo", "--out", tmp_path)
    output, errors = command.communicate(timeout=300)
    assert command.returncode == 0, errors
    assert "4,096 members of burgers/stencil" in output
    assert imread(tmp_path / "demo.png").std() > 0.1
    statistics = xr.open_zarr(tmp_path / "demo.zarr", group="statistics", consolidated=False).sel(time=0.1).load()
    assert statistics.attrs["members_rerouted"] == 0
    steepness = np.hypot(*np.gradient(statistics["u_mean"].values))
    assert np.corrcoef(steepness.ravel(), statistics["u_std"].values.ravel())[0, 1] > 0.7
