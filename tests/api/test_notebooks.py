"""Shoal from a notebook or a Python prompt."""

import os
import pty
import subprocess
import sys
import tempfile
import tomllib

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import shoal
from support import ROOT, UNIT

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SCRIPT = f"import shoal\ntree = shoal.run({{'model': lambda x: {{'y': x}}, 'inputs': {{'x': {UNIT}}}, 'members': 500}})"
STUDY = {"inputs": {"x": UNIT}, "members": 64}


def line(x, slope=1.0):
    return {"y": slope * x}


def test_a_notebook_shows_progress_and_the_report():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in (SCRIPT, "shoal.report(tree)")])
    (bars,), (report,) = (cell.outputs for cell in NotebookClient(notebook, timeout=120).execute().cells)
    assert '<progress value="500" max="500"></progress> members 500/500' in bars.data["text/html"]
    assert report.data["text/html"].startswith("<iframe")
    assert "500 members of &amp;lt;lambda&amp;gt;" in report.data["text/html"]
    assert "data:image/png" in report.data["text/html"]


def test_a_terminal_shows_progress_and_a_log_does_not():
    screen, terminal = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # as a terminal ends
            while True:
                shown += os.read(screen, 65536)
    os.close(screen)
    assert b"500/500" in shown
    assert subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stderr == b""


def test_a_small_study_needs_no_store_and_a_large_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tree = shoal.run(STUDY | {"model": line})
    assert list(tmp_path.iterdir()) == []
    assert tree["members"].equals(shoal.run(STUDY | {"model": line}, "s.zarr")["members"])
    assert shoal.rank(tree)["y_mean"].item() == pytest.approx(tree["members/x"].mean().item())

    def slow(x):
        return {"y": x}

    slow.cost = 60
    for study in (STUDY | {"model": slow}, STUDY | {"model": line, "members": 10**8}):
        with pytest.raises(shoal.ShoalError, match=r"too much .* give an out"):
            shoal.run(study)


def test_loaded_models_are_taken_wherever_a_model_is_named():
    plain, steep = shoal.load(line), shoal.load(line, slope=3)
    for correction in (steep, {"model": steep, "members": 16}):
        tree = shoal.run(STUDY | {"model": plain, "problem": {"slope": 2}, "correct_with": correction})
        np.testing.assert_allclose(tree["members/y"], 2 * tree["members/x"])
        np.testing.assert_allclose(tree["audit/y_error"], -tree["audit/x"])
    results = shoal.validate(steep, plain, study=STUDY)
    assert results["rmse"].item() == pytest.approx(2 * np.sqrt(np.mean(results.root["members/x"].values ** 2)))
    assert shoal.validate(line, plain, study=STUDY | {"problem": {"slope": 2}})["rmse"] == 0
    solver = shoal.load("heat/solver", grid=16)
    assert shoal.run({"model": solver, "members": 2, "times": [0.1]})["members"].sizes["x"] < 20


def test_what_train_returns_can_be_run_corrected_and_validated():
    runs = shoal.run(STUDY | {"model": line})["members"].to_dataset()
    recipe = {"data": runs, "inputs": ["x"], "outputs": ["y"], "network": {"kind": "scinet"}, "epochs": 20}
    emulator = shoal.train(recipe, "emulator", workers=0)
    inputs = {"x": {"distribution": "uniform", "low": 0.2, "high": 0.8}}
    tree = shoal.run({"model": emulator, "inputs": inputs, "members": 256, "correct_with": shoal.load(line)})
    assert tree["statistics/y_mean_low"] < 0.5 < tree["statistics/y_mean_high"]
    results = shoal.validate(emulator, line, study={"inputs": inputs}, members=16)
    x = results.root["members/x"].values
    errors = emulator.predict({"x": x})["y"].values - x
    assert results["rmse"].item() == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


def test_the_version_is_the_project_s():
    assert shoal.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
