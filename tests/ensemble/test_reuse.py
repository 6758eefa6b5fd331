"""A store or a model folder is reused only for the model that made it, as it is now."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from ruamel.yaml import YAML

import shoal
from support import ROOT, UNIT, Interrupt, calls, files, interrupt_at, write_module

pytestmark = pytest.mark.usefixtures("in_tmp_path")

STUDY = {"model": "m:f", "inputs": {"x": UNIT}, "members": 64, "design": "sobol"}


def mean(study=STUDY, out="s.zarr"):
    return pytest.approx(shoal.run(study, out, workers=0)["statistics/y_mean"].item(), rel=0.02)


def assert_refused(study, message):
    before = files("s.zarr")
    for change in ({}, {"members": 128}):
        with pytest.raises(shoal.ShoalError, match=message):
            shoal.run(study | change, "s.zarr")
    assert files("s.zarr") == before


def write_hdf5(k):
    with h5py.File("k.h5", "w") as file:
        file["k"] = k


def write_program(k):
    Path("sim").write_text(f"#!/bin/sh\necho {k}")
    Path("sim").chmod(0o755)


def write_mesh(k):
    Path("mesh.dat").write_text(f"{k}")
    Path("sim.sh").exists() or Path("sim.sh").write_text("cat mesh.dat")


# How the factor k reaches the function: the module's head, the expression, how k is set, and the refusal.
SOURCES = {
    "helper": ("import h", "h.K", lambda k: write_module("h", f"K = {k}"), "h.py has changed"),
    "late helper": ("", "__import__('h').K", lambda k: write_module("h", f"K = {k}"), "h.py has changed"),
    "data": ("", "np.loadtxt('k.txt')", lambda k: np.savetxt("k.txt", [k]), "k.txt has changed"),
    "data at import": ("K = np.load('k.npy')", "K", lambda k: np.save("k.npy", k), "k.npy has changed"),
    "mapped": ("", "np.memmap('k.bin', float)[0]", lambda k: np.array([k], float).tofile("k.bin"), "k.bin has changed"),
    "program": ("", "float(subprocess.check_output('./sim'))", write_program, "sim has changed"),
    "compiled reader": ("import h5py", "h5py.File('k.h5')['k'][()]", write_hdf5, "another 'y'"),
    "program's data": ("", "float(subprocess.check_output(['sh', 'sim.sh']))", write_mesh, "another 'y'"),
    "environment": ("", "float(os.getenv('GAIN'))", None, "another 'y'"),
}


@pytest.mark.parametrize("cost", [1e-4, 100])
@pytest.mark.parametrize("source", SOURCES)
def test_a_change_in_anything_that_a_function_reads_is_noticed(source, cost, monkeypatch):
    head, factor, put, message = SOURCES[source]
    put = put or (lambda k: monkeypatch.setenv("GAIN", str(k)))
    write_module(
        "m", f"import os, subprocess, numpy as np\n{head}\ndef f(x): return {{'y': x * {factor}}}\nf.cost={cost}"
    )
    study = STUDY | {"inputs": {"x": [0.25, 0.75]}, "members": 2, "design": "random"}
    put(2)
    assert mean(study) == mean(study) == 1
    put(8)
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.run(study, "s.zarr")
    assert mean(study, "new.zarr") == 4
    put(2)
    assert mean(study) == 1


def test_an_edit_is_noticed_in_the_same_process_and_a_comment_is_not():
    write_module("m", "def f(x): return {'y': 2 * x}")
    model = shoal.load("m:f")
    assert (mean(), model.predict({"x": 1.0})["y"]) == (1, 2)
    write_module("m", "def f(x): return {'y': 8 * x}")
    assert_refused(STUDY, "model: they differ")
    assert (mean(out="new.zarr"), model.predict({"x": 1.0})["y"]) == (4, 8)
    write_module("m", "# as it was\ndef f(x):\n    return {'y': 2*x}")
    assert mean() == 1


def test_an_edit_that_only_reaches_the_tail_is_noticed():
    write_module("m", "import h\ndef f(x): return {'y': x + (x > 0.9999) * h.K}")
    write_module("h", "K = 1")
    mean()
    write_module("h", "K = 2")
    assert_refused(STUDY, "h.py has changed")


def test_studies_in_two_folders_each_run_their_own_module_and_may_move():
    for folder, k in (("a", 2), ("b", 8)):
        write_module(f"{folder}/m", "import h\ndef f(x): return {'y': h.K * x}")
        write_module(f"{folder}/h", f"K = {k}")
        YAML().dump(STUDY, Path(folder, "s.yaml"))
    assert (mean("a/s.yaml", "a/s.zarr"), mean("b/s.yaml", "b/s.zarr")) == (1, 4)
    with pytest.raises(shoal.ShoalError, match=r"h\.py has changed"):
        shoal.run("b/s.yaml", "a/s.zarr")
    Path("a").rename("c")
    assert mean("c/s.yaml", "c/s.zarr") == 1


def test_closures_globals_and_constants_are_part_of_a_function(monkeypatch):
    def scaled(k):
        return lambda x, c=1: {"y": k["value"] * c * x}

    assert mean(STUDY | {"model": scaled({"value": 2})}) == mean(STUDY | {"model": scaled({"value": 2})}) == 1
    assert_refused(STUDY | {"model": scaled({"value": 8})}, "model: they differ")
    assert_refused(STUDY | {"model": scaled({"value": 2}), "problem": {"c": 2}}, "they differ")

    write_module("held", "K = 2\nclass Gain:\n    def of(self): return K\ndef f(x): return {'y': Gain().of() * x}")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "held", held := importlib.import_module("held"))
    shutil.rmtree("s.zarr")
    model = shoal.load(held.f)
    assert (mean(STUDY | {"model": held.f}), model.predict({"x": 1.0})["y"]) == (1, 2)
    held.K = 8
    assert_refused(STUDY | {"model": held.f}, "model: they differ")
    assert (mean(STUDY | {"model": held.f}, "new.zarr"), model.predict({"x": 1.0})["y"]) == (4, 8)


SCRIPT = """
import dataclasses, functools, sys
import numba, numpy as np, pandas as pd, scipy.interpolate, shoal

@dataclasses.dataclass
class Soil:
    names: set
    table: pd.DataFrame

soil, rng = Soil({"sand", "silt", "clay"}, pd.DataFrame({"k": [1.0, 2.0]})), np.random.default_rng()
curve, twice = scipy.interpolate.CubicSpline([0, 1], [0, 1]), numba.njit(lambda x: 2 * x)

@functools.cache
def gain():
    return len(soil.names) * soil.table["k"].sum() / 9

def f(x):
    return {"y": gain() * twice(curve(x)) + 0 * rng.random()}

f.cost = 1e-3
study = {"model": f, "inputs": {"x": {"distribution": "uniform", "low": 0, "high": 1}}, "members": MEMBERS}
print(shoal.run(study, "s.zarr")["statistics"].attrs["members"])
"""


def test_a_script_extends_its_own_store_from_another_process():
    for members in (8, 16):
        Path("script.py").write_text("\n" * members + SCRIPT.replace("MEMBERS", str(members)))
        assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == [str(members)]


@pytest.mark.parametrize(
    "noise",
    [
        "np.random.default_rng().normal(size=len(x))",
        "rng.normal(size=len(x))",
        "np.random.normal(size=len(x))",
        "[random.gauss(0, 1) for _ in x]",
        "np.random.default_rng(0).normal(size=len(x))",
    ],
)
def test_a_random_function_runs_and_resumes(noise, monkeypatch):
    monkeypatch.setattr("shoal.ensemble.running.plan.Plan.shard_size", lambda plan: 50)
    seeded = "import random, numpy as np\nrng = np.random.default_rng(0); np.random.seed(0); random.seed(0)"
    write_module("m", f"{seeded}\ndef f(x): return {{'y': {noise}, 'same': x}}")
    study = STUDY | {"members": 400}
    with pytest.raises(Interrupt):
        shoal.run(study, "s.zarr", progress=interrupt_at("members", 50))
    first = shoal.run(study, "s.zarr")["members/y"].values
    assert len(set(first)) == (50 if "(0)" in noise else 400)
    np.testing.assert_array_equal(shoal.run(study | {"members": 420}, "s.zarr")["members/y"][:400], first)


def test_a_change_to_a_few_members_is_noticed():
    body = "def f(x): return {'y': np.where(x > 0.9, h5py.File('k.h5')['k'][()], x)}\nf.cost = 0.02"
    write_module("m", f"import h5py, numpy as np\n{body}")
    write_hdf5(2)
    shoal.run(STUDY, "s.zarr", workers=0)
    write_hdf5(20)
    assert_refused(STUDY, "another 'y'")


def test_a_random_functions_shift_is_noticed():
    body = "def f(x): return {'y': np.random.normal(h5py.File('k.h5')['k'][()], size=len(x))}\nf.cost = 0.02"
    write_module("m", f"import h5py, numpy as np\n{body}")
    write_hdf5(0)
    shoal.run(STUDY, "s.zarr", workers=0)
    write_hdf5(2.5)
    assert_refused(STUDY, "another 'y'")


@pytest.mark.parametrize("script", ["cat ../sim/k.txt", "echo $GAIN"])
def test_what_a_costly_program_reads_elsewhere_raises_a_doubt(script, monkeypatch):
    for folder in ("sim", "case"):
        Path(folder).mkdir()
    monkeypatch.chdir("case")
    Path("../sim/run.sh").write_text(script)
    Path("../sim/k.txt").write_text("2")
    monkeypatch.setenv("GAIN", "2")

    def f(x):
        return {"y": x * float(subprocess.check_output("sh ../sim/run.sh", shell=True))}

    f.cost, study = 60, STUDY | {"model": f, "members": 2, "design": "random"}
    shoal.run(study, "s.zarr", workers=0)
    monkeypatch.setenv("GAIN", "20") if "GAIN" in script else Path("../sim/k.txt").write_text("20")
    with pytest.raises(shoal.ShoalError, match="another 'y'"):
        shoal.run(study, "s.zarr", workers=0)


def test_a_very_costly_function_is_not_run_again_for_nothing():
    write_module("m", "def f(x):\n    print(*x, file=open('calls.log', 'a'))\n    return {'y': x}\nf.cost = 60")
    for members in (4, 4, 6):
        shoal.run(STUDY | {"members": members}, "s.zarr", workers=0)
    assert len(ran := calls()) == len(set(ran)) == 6


def test_a_changed_reference_is_audited_again():
    write_module("r", "import h\ndef f(x, shift=0): return {'y': x + h.K + shift}")
    write_module("m", "def f(x): return {'y': x}")
    write_module("h", "K = 1")
    study = STUDY | {"correct_with": {"model": "r:f"}, "exceedance": {"y": 1.5}}
    assert mean(study) == 1.5
    assert mean(study | {"correct_with": {"model": "r:f", "settings": {"shift": 2}}}) == 3.5
    write_module("h", "K = 5")
    assert mean(study) == 5.5
    assert shoal.run(study, "s.zarr")["statistics/y_exceedance"] > 0.9
    assert shoal.validate("m:f", "r:f", "v.zarr", study=STUDY)["error"] == pytest.approx(5)
    write_module("h", "K = 1")
    with pytest.raises(shoal.ShoalError, match=r"h\.py has changed"):
        shoal.validate("m:f", "r:f", "v.zarr", study=STUDY)
    with pytest.raises(shoal.ShoalError, match=r"h\.py has changed"):
        shoal.run(study | {"correct_with": {"model": "r:f", "validation": "v.zarr"}}, "s.zarr")


def test_a_solvers_settings_and_a_retrained_folder_are_noticed(recipe):
    study = {"model": "burgers/solver", "problem": {"grid": 16, "refinement": 0.5}, "members": 2, "times": 0.1}
    shoal.run(study, "s.zarr")
    assert_refused(study | {"problem": {"grid": 16, "refinement": 2}}, "model: they differ")
    shutil.rmtree("s.zarr")
    shoal.train(recipe, "model", workers=0)
    study |= {"model": "model", "problem": {}, "correct_with": "none"}
    shoal.run(study, "s.zarr")
    shutil.rmtree("model")
    shoal.train(recipe | {"seed": 1}, "model", workers=0)
    assert_refused(study, "model: they differ")


def test_a_floor_must_be_of_the_same_model_problem_and_times():
    study = {"model": "burgers/stencil", "members": 2, "times": [0.1]}
    shoal.validate("burgers/stencil", "burgers/solver", "v.zarr", study=study)
    shoal.validate("burgers/stencil", "burgers/stencil", "self.zarr", study=study)
    study["correct_with"] = {"validation": "v.zarr", "members": 8}
    assert shoal.run(study, "s.zarr").attrs["complete"]
    for change, message in [
        ({"model": "burgers/stencil-coarse"}, "holds no validation"),
        ({"problem": {"viscosity": 0.002}}, "on another problem"),
        ({"times": [0.5]}, "up to t = 0.1 only"),
        ({"correct_with": {"validation": "self.zarr"}}, "against another model"),
    ]:
        with pytest.raises(shoal.ShoalError, match=message):
            shoal.run(study | change, "other.zarr")


def test_an_edited_equation_is_solved_as_it_is_now_and_its_emulator_refused():
    recipe = YAML(typ="safe").load(ROOT / "examples" / "own" / "allen_cahn.yaml") | {"equation": "decay:rate"}
    recipe |= {"problem": {"grid": 16}, "steps": 2, "validation_members": 2, "covers": {"members": 2}}
    study = {"model": "decay:rate/solver", "problem": {"grid": 16}, "inputs": {"initial": np.ones((1, 16, 16))}}
    write_module("decay", "import speed\ndef rate(q, derivatives): return -speed.K * q")
    write_module("speed", "K = 1")
    shoal.train(recipe, "model", workers=0)
    assert shoal.run(study, "s.zarr")["statistics/peak_mean"][-1] == pytest.approx(np.exp(-1), rel=1e-3)
    write_module("speed", "K = 2")
    assert shoal.run(study, "new.zarr")["statistics/peak_mean"][-1] == pytest.approx(np.exp(-2), rel=1e-3)
    assert_refused(study, "model: they differ")
    with pytest.raises(shoal.ShoalError, match="trained from another recipe or equation"):
        shoal.train(recipe, "model", workers=0)
    with pytest.raises(shoal.ShoalError, match="decay:rate has changed since model was trained"):
        shoal.load("model")
    write_module("speed", "K = 3 - 2")
    assert shoal.train(recipe, "model", workers=0)


def test_a_finished_store_holds_no_drafts():
    def leave_a_draft(progress):
        if progress.stage == "members":
            Path("s.zarr/members/y/0.abc.partial").touch()

    shoal.run(STUDY | {"model": lambda x: {"y": x}}, "s.zarr", progress=leave_a_draft)
    assert not list(Path("s.zarr").rglob("*.partial"))


def test_data_that_change_during_a_study_stop_it():
    write_module("m", "import numpy as np\ndef f(x): return {'y': x * np.loadtxt('k.txt')}\nf.cost = 0.1")
    np.savetxt("k.txt", [2])

    def edit(progress):
        if progress.stage == "members" and progress.done:
            np.savetxt("new.txt", [8])
            Path("new.txt").replace("k.txt")

    with pytest.raises(shoal.ShoalError, match=r"k\.txt changed while m:f ran"):
        shoal.run(STUDY | {"members": 1024}, "s.zarr", workers=0, progress=edit)
    np.savetxt("k.txt", [2])
    assert mean(STUDY | {"members": 1024}) == 1
