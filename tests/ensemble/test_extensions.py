"""A new model, statistic or method is one file in `extensions/` and one line in a table, and needs nothing more."""

import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from extensions import plume, refinement, skewness
from scipy import stats

import shoal
from shoal.cli import app
from shoal.ensemble.estimators.statistics import STATISTICS, Statistic
from shoal.ensemble.methods.study import METHODS
from shoal.ensemble.running.catalogue import PROBLEMS, SOLVERS
from support import ROOT, UNIT, calls, write_module

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def with_plume(monkeypatch):
    monkeypatch.setitem(PROBLEMS, "plume", f"{plume.__name__}:Plume")
    monkeypatch.setitem(SOLVERS, "plume/solver", f"{plume.__name__}:Exact")
    monkeypatch.setitem(SOLVERS, "plume/rough", f"{plume.__name__}:Rough")


@pytest.mark.usefixtures("with_plume")
@pytest.mark.parametrize("keep", ["fields", "quantities"])
def test_a_new_model_is_guarded_corrected_and_reported(keep):
    study = {"model": "plume/rough", "members": 1024, "design": "sobol", "keep": keep, "sensitivity": {"members": 64}}
    study |= {"exceedance": {"concentration": 0.5}, "problem": {"width": {**UNIT, "low": 1, "high": 2}}}
    tree = shoal.run(study, "s.zarr")
    statistics = tree["statistics"]
    assert statistics["concentration_mean"].dims == ("lat", "lon")
    assert ("concentration" in tree["members"]) == (keep == "fields")
    np.testing.assert_array_equal(tree["members/status"], tree["members/rate"] > 0.9)
    assert statistics["peak_mean_raw"] > statistics["peak_mean_high"] > 0.5 > statistics["peak_mean_low"]
    assert statistics["concentration_mean"].sel(lat=0, lon=0) == pytest.approx(statistics["peak_mean"].item())
    assert statistics["peak_sobol_total"].sel(input="width") == pytest.approx(0, abs=1e-9)
    shoal.report("s.zarr", "s.html")
    for text in ("Maps of concentration", "relative to plume/solver", "The largest peak is"):
        assert text in Path("s.html").read_text()


@pytest.mark.usefixtures("with_plume")
def test_a_new_model_predicts_and_is_validated(capsys):
    assert shoal.load("plume/rough").predict({"rate": [0.5, 1]}, fallback=True)["peak"].values.tolist() == [0.55, 1]
    with pytest.raises(shoal.ShoalError, match=r"does not cover member 1.*--fallback"):
        shoal.load("plume/rough").predict({"rate": [0.5, 1]})
    app(["validate", "plume/rough", "--against=plume/solver", "--members=8", "--out=v.zarr"], standalone_mode=False)
    assert "Relative error: mean 0.1," in capsys.readouterr().out


def test_a_new_statistic_is_stored_ranked_and_reported(monkeypatch):
    study = {"model": lambda x: {"y": x**3}, "inputs": {"x": UNIT}, "members": 500}
    assert "y_skewness" not in shoal.run(study, "s.zarr")["statistics"]
    monkeypatch.setitem(STATISTICS, "skewness", skewness.SKEWNESS)
    tree = shoal.run(study, "s.zarr")
    assert shoal.rank(tree)["y_skewness"].item() == pytest.approx(expected := stats.skew(tree["members/y"]))
    shoal.report(tree, "s.html")
    assert f"<td>{expected:.5g}</td>" in Path("s.html").read_text()


def test_an_edited_statistic_is_worked_out_again_and_may_have_an_axis(monkeypatch):
    study = {"model": lambda x: {"y": x}, "inputs": {"x": [1.5, 2.5, 4.5]}, "exceedance": {"y": [2, 3]}}
    for ends in ([0], [0, -1]):
        monkeypatch.setitem(STATISTICS, "ends", Statistic(lambda s, ends=ends: {"ends": np.sort(s.values, 0)[ends]}))
        tree = shoal.run(study, "s.zarr")
    assert tree["statistics/y_ends"].to_series().to_dict() == {0: 1.5, 1: 4.5}
    assert len(shoal.rank(tree)) == 1


def test_a_method_that_is_switched_on_or_off_changes_a_finished_store():
    study = {"model": lambda x, z: {"y": x + z}, "inputs": {"x": UNIT, "z": UNIT}, "members": 64}
    for asked in (True, False, True):
        assert ("y_sobol_total" in shoal.run(study | {"sensitivity": asked}, "s.zarr")["statistics"]) == asked


@dataclass(frozen=True)
class Careless(plume.Exact):
    gain: float = 1.0

    def evaluate(self, inputs, times, device="cpu"):
        outputs = super().evaluate(inputs, times)
        outputs["concentration"][inputs["rate"] == 0.1] = np.nan
        outputs["status"][inputs["rate"] == 0.2] = 2
        return outputs


def test_a_new_models_failures_and_own_settings_are_noticed():
    study = {"model": Careless(plume.Plume()), "inputs": {"rate": [0.1, 0.2, 0.5, 0.7]}, "max_failed": 0.5}
    statistics = shoal.run(study, "s.zarr")["statistics"]
    assert (statistics.attrs["members_failed"], statistics["peak_mean"].item()) == (2, pytest.approx(1.3 / 3))
    assert statistics["concentration_mean"].max() == pytest.approx(0.6)
    with pytest.raises(shoal.ShoalError, match="model: they differ"):
        shoal.run(study | {"model": Careless(plume.Plume(), 5.0)}, "s.zarr")


def test_an_adaptive_method_may_not_leave_an_input_out(monkeypatch):
    monkeypatch.setitem(METHODS, "refine", refinement.Refinement)
    study = {"model": lambda x, k=1: {"y": k * x}, "inputs": {"x": UNIT, "k": -3.0}, "members": 4, "refine": True}
    with pytest.raises(shoal.ShoalError, match="gives no 'k'"):
        shoal.run(study, "s.zarr")


COUNTED = """
def f(x):
    print(*x, file=open("calls.log", "a"))
    return {"y": 1 - (x - 0.3) ** 2}

f.cost = 60
"""
KILLED = """
import os, shoal
from extensions.refinement import Refinement
from shoal.ensemble.methods.study import METHODS

def kill_between_rounds(progress):
    if progress.note == "round 2":
        os.kill(os.getpid(), 9)

METHODS["refine"] = Refinement
shoal.run("s.yaml", "s.zarr", workers=0, progress=kill_between_rounds)
"""


def test_a_new_adaptive_method_is_killed_between_rounds_and_repeats_no_run(monkeypatch):
    write_module("m", COUNTED)
    Path("s.yaml").write_text(f"model: m:f\ninputs: {{x: {UNIT}}}\nmembers: 3\nrefine: {{points: 9}}")
    script = f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n{KILLED}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(first := calls()) == 3 + 9

    monkeypatch.setitem(METHODS, "refine", refinement.Refinement)
    tree = shoal.run("s.yaml", "s.zarr", workers=0)
    # The second round's ends and middle are points of the first.
    assert len(second := calls()) == 9 - 3
    assert not set(first) & set(second)
    assert sorted(tree["refine/x"].values) == sorted(first[3:] + second)
    assert tree["statistics/best_x"] == 0.3125
    shoal.report(tree, "s.html")
    assert "best_x: 0.3125" in Path("s.html").read_text()

    assert shoal.run("s.yaml", "s.zarr", workers=0)["statistics/best_x"] == 0.3125
    assert not Path("calls.log").exists()
