"""Users' functions as they are really written: with scratch files, whole numbers, errors, crashes and hangs."""

import ctypes
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

import shoal
from support import UNIT, calls, eventually, grid, running, start, write_module

pytestmark = pytest.mark.usefixtures("in_tmp_path")

WRAPPERS = {
    "file": "Path('in.txt').write_text(f'{v}'); text = check_output('sleep 0.003; cat in.txt', shell=True)",
    "absolute": "(p := Path(__file__).with_name('in.txt')).write_text(f'{v}'); sleep(0.003); text = p.read_text()",
    "shell": "text = check_output(f'echo {v} > in.txt; sleep 0.003; cat in.txt', shell=True)",
    "compiled": "c_write(b'in.txt', f'{v}'.encode()); sleep(0.003); text = Path('in.txt').read_text()",
    "compiled, then a program": "c_write(b'in.txt', f'{v}'.encode()); text = check_output(['cat', 'in.txt'])",
    "global": "state['v'] = v; sleep(0.003); text = state['v']",
    "folder": "os.chdir(tempfile.mkdtemp(dir='.')); Path('in').write_text(f'{v}'); sleep(0.003); "
    "text = Path('in').read_text(); os.chdir('..')",
}
WRAPPER = """
import ctypes, os, tempfile
from pathlib import Path
from subprocess import check_output
from time import sleep

state, libc = {{}}, ctypes.CDLL(None)

def c_write(name, text):
    descriptor = libc.creat(name, 0o644)
    libc.write(descriptor, text, len(text))
    libc.close(descriptor)

def f(x):
    y = []
    for v in x:
        {}
        y.append(2 * float(text))
    return {{"y": y}}
"""


@pytest.mark.parametrize(("kind", "workers"), [*((kind, 0) for kind in WRAPPERS), ("file", 2)])
def test_calls_do_not_trample_each_other(kind, workers):
    write_module("m", WRAPPER.format(WRAPPERS[kind]))
    Path("in.txt").write_text("left from a trial by hand")
    study = {"model": "m:f", "inputs": {"x": UNIT}, "members": 120}
    members = shoal.run(study, "s.zarr", workers=workers)["members"]
    np.testing.assert_array_equal(members["y"], 2 * members["x"])
    assert shoal.run(study | {"members": 130}, "s.zarr", workers=0).attrs["complete"]
    assert not list(Path().glob(".*"))


@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="needs two cores")
@pytest.mark.parametrize("private", [True, False])
def test_calls_overlap_only_in_folders_of_their_own(private):
    def f(x):
        with tempfile.TemporaryDirectory() as own:
            Path(folder := own if private else ".", "in.txt").write_text("0")
            began = time.time()
            subprocess.run(["sleep", "0.1"], cwd=folder, check=True)
            return {"began": [began], "ended": [time.time()]}

    f.cost, notes = 0.1, []
    tree = shoal.run({"model": f, "inputs": {"x": UNIT}, "members": 24}, "s.zarr", progress=notes.append)
    runs = tree["members"].to_dataset().sortby("began")
    assert (runs["began"].values[1:] < runs["ended"].values[:-1]).any() == private
    assert any("writes in.txt, so its calls take turns" in progress.note for progress in notes) != private


def beam(load, length, modulus, inertia):
    return {"y": load * length**3 / (3 * modulus * inertia)}


def beam_in_a_frame(load, length, modulus, inertia):
    return beam(**pd.DataFrame({"load": load, "length": length, "modulus": modulus, "inertia": inertia}))


def beam_with_a_count(load, length, modulus, inertia):
    assert [len(range(count)) for count in modulus]
    return beam(np.asarray(load), np.asarray(length), modulus, inertia)


def beam_through_a_deck(load, length, modulus, inertia):
    Path("deck").write_text(" ".join(f"{value[0]}" for value in (load, length, modulus)))
    assert Path("deck").read_text() == "2000000 200000 210000"
    moment = load[0] * length[0]
    for side in length:
        moment *= side * side
    return {"y": (moment + np.prod(np.stack([load, length, length, length]), axis=0)) / (6 * modulus * inertia)}


@pytest.mark.parametrize("model", [beam, beam_in_a_frame, beam_with_a_count, beam_through_a_deck])
def test_whole_numbers_do_not_overflow(model):
    inputs = {"load": 2_000_000, "length": 200_000, "modulus": 210_000, "inertia": 9e13}
    assert shoal.run({"model": model, "inputs": inputs}, "s.zarr")["statistics/y_mean"] == pytest.approx(282.187)
    assert shoal.load(model).predict(inputs)["y"].item() == pytest.approx(282.187)


def test_whole_numbers_serve_as_indices_counts_and_seeds():
    def f(k, n, seed):
        draws = [np.random.default_rng(value).random() for value in seed]
        late = [len(range(count)) if index == 2 else 0 for index, count in zip(k, n, strict=True)]
        return {
            "picked": np.array([5.0, 6.0, 7.0])[k],
            "draw": draws,
            "late": late,
            "huge": 10 ** (10 * k),
            "part": 2**-k,
        }

    seeds = [2**60 + 1, 2**60 + 2, 7]
    answer = shoal.load(f).predict({"k": [0, 1, 2], "n": [4000, 5000, 6000], "seed": seeds})
    assert answer["picked"].values.tolist() == [5, 6, 7]
    assert answer["draw"].values.tolist() == [np.random.default_rng(seed).random() for seed in seeds]
    assert answer["late"].values.tolist() == [0, 0, 6000]
    assert answer["huge"].values.tolist() == [1, 1e10, 1e20]
    assert answer["part"].values.tolist() == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: np.asarray(n) ** 8,
        lambda n: np.full_like(n, 0.5) * n,
        lambda n: np.piecewise(n, [n < 300, n >= 300], [lambda v: v / 700, lambda v: v / 1000]),
    ],
)
def test_small_whole_numbers_are_not_truncated(formula):
    answer = shoal.load(lambda n: {"y": formula(n)}).predict({"n": [200, 500, 900]})
    np.testing.assert_allclose(answer["y"], formula(np.array([200.0, 500, 900])))


@pytest.mark.parametrize("text", [lambda n: [f"{v}" for v in n], lambda n: map(str, n), lambda n: map(str, n.tolist())])
def test_whole_numbers_print_as_they_were_given(text):
    answer = shoal.load(lambda n: {"y": [len(word) for word in text(n)]}).predict({"n": [500, 20200315]})
    assert answer["y"].values.tolist() == [3, 8]


def congruential(seed):
    for _ in range(3):
        seed = (seed * 1103515245 + 12345) % 2**31
    return seed


def congruential_in_place(seed):
    for _ in range(3):
        seed *= 1103515245
        seed += 12345
        seed %= 2**31
    return seed


@pytest.mark.parametrize("formula", [congruential, congruential_in_place, lambda seed: [*map(congruential, seed)]])
def test_remainders_of_large_whole_numbers_are_exact(formula):
    answer = shoal.load(lambda seed: {"y": formula(seed)}).predict({"seed": [7, 8]})
    assert answer["y"].values.tolist() == [congruential(7), congruential(8)]


def test_calls_that_read_their_own_log_take_turns():
    def f(x):
        with Path("results.txt").open("a") as log:
            print(2 * x.item(), file=log)
        time.sleep(0.01)
        return {"y": [float(Path("results.txt").read_text().split()[-1])]}

    f.cost, x = 0.1, np.arange(32) + 0.5
    np.testing.assert_array_equal(shoal.run({"model": f, "inputs": {"x": x}}, "s.zarr", workers=0)["members/y"], 2 * x)


POOLED = """
import multiprocessing, shoal

def double(v):
    return 2 * v

def f(x):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return {"y": pool.map(double, x)}

print(shoal.load(f).predict({"x": [1.5, 2.5]})["y"].values.tolist())
"""


def test_a_scripts_function_may_use_a_pool():
    Path("script.py").write_text(POOLED)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "[3.0, 5.0]\n"


FAILURES = {
    "{}['soil']": r"raised KeyError: 'soil' \(m.py, line 6\)",
    "open('missing.dat')": "raised FileNotFoundError.*missing.dat",
    "subprocess.run('echo no licence >&2; false', shell=True, check=True, capture_output=True)": "status 1. no licence",
    "sys.exit(0)": r"called sys.exit\(0\)",
    "os._exit(3)": "ended its process with status 3",
    "ctypes.string_at(0)": "crashed with signal 11",
    "subprocess.run(['sleep', '600'])": "ran past the timeout of 1 s",
    "return None": "returned NoneType",
    "return {'z': 1.0 * a}": "changed the names or shapes",
    "return {'y': np.ma.masked_equal(a, 137)}": "gave 'y' as NaN, infinite or masked",
    "return {'y': [None if v == 137 else v for v in a]}": "gave 'y' as NaN",
}
FAILING = """import ctypes, os, subprocess, sys
import numpy as np

def f(a):
    if (a == 137).any():
        {}
    return {{"y": 1.0 * a}}
"""


@pytest.mark.parametrize("line", FAILURES)
def test_a_failure_costs_that_member_alone(line):
    write_module("m", FAILING.format(line.replace("return {'z'", "return 1 / (len(a) == 1) and {'z'")))
    tree = shoal.run({"model": "m:f", "inputs": {"a": grid(400)}, "timeout": "1 s"}, "s.zarr")
    assert np.flatnonzero(tree["members/status"] == 2).tolist() == [136]
    assert tree["statistics/y_mean"] == pytest.approx((400 * 401 / 2 - 137) / 399)
    reasons = pd.Series(tree["members/reason"].values, dtype=str)
    assert np.flatnonzero(reasons != "").tolist() == [136]
    assert reasons.str.contains(FAILURES[line])[136], reasons[136]
    assert not [child for child in psutil.Process().children(recursive=True) if child.name() == "sleep"]


def test_a_crash_on_ray_costs_one_member_and_the_reason_is_printed():
    write_module("m", FAILING.format("ctypes.string_at(0)"))
    Path("s.yaml").write_text(f"model: m:f\ninputs: {{a: {grid(400)}}}")
    printed, _ = (process := start("run", "s.yaml", "--out", "s.zarr", "--workers", 2)).communicate()
    assert process.returncode == 0
    assert "399 members" in printed
    assert "1 × m:f crashed with signal 11" in printed


LICENSED = """
import os, time

def f(a):
    with open("calls.log", "a") as log:
        log.writelines(f"{value}\\n" for value in a)
    time.sleep(0.01 * len(a))
    if os.path.exists("outage") and (a % 20 == 1).any():
        raise OSError(f"no licence for run {a[0]}")
    return {"y": 1.0 * a}
"""


def test_a_costly_function_runs_each_member_once_and_failed_ones_again():
    write_module("m", LICENSED)
    study = {"model": "m:f", "inputs": {"a": grid(60)}, "max_failed": "5%"}
    Path("outage").touch()
    tree = shoal.run(study, "s.zarr")
    assert sorted(calls()) == [1, *range(1, 61)]  # the first, which fails, is tried as an integer too
    assert list(tree["statistics"].attrs["failure_reasons"].values()) == [3]
    with pytest.raises(shoal.ShoalError, match=r"of 60 members failed, over the max_failed of 1%.* × m:f raised OSE"):
        shoal.run(study | {"max_failed": 0.01}, "s.zarr")
    Path("outage").unlink()
    calls()
    tree = shoal.run(study, "s.zarr")
    assert {1, 21, 41} <= set(again := calls())
    assert len(again) <= 5
    assert tree["statistics/y_mean"] == 30.5
    assert not tree["members/status"].any()
    assert set(tree["members/reason"].values) == {""}


def test_a_study_that_its_failures_stopped_still_serves_for_training():
    study = {"model": lambda a: {"y": np.where(a % 80 == 0, np.nan, a / 256)}, "inputs": {"a": grid(256)}}
    with pytest.raises(shoal.ShoalError, match="3 of 256 members failed"):
        shoal.run(study, "s.zarr")
    recipe = {"data": "s.zarr", "inputs": ["a"], "outputs": ["y"], "network": {"kind": "scinet"}, "epochs": 100}
    assert shoal.train(recipe, "model", workers=0).predict({"a": 80})["y"] == pytest.approx(80 / 256, abs=0.02)


def test_failures_at_the_head_of_a_list_do_not_condemn_the_function():
    def f(a):
        assert (a > 20).all()
        return {"y": 1.0 * a}

    assert shoal.run({"model": f, "inputs": {"a": grid(4000)}}, "s.zarr")["statistics"].attrs["members_failed"] == 20


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
def test_one_signal_ends_a_hung_function_and_its_program(sign):
    write_module("m", FAILING.format("subprocess.run('touch hung; sleep 600', shell=True)"))
    Path("s.yaml").write_text(f"model: m:f\ninputs: {{a: {grid(400)}}}")
    with running(start("run", "s.yaml", "--out", "s.zarr")) as process:
        eventually(Path("hung").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sign)
        assert process.wait(30)
        assert eventually(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family), 30)


def test_a_function_without_a_pickle_runs():
    libc = ctypes.CDLL(None)

    def f(a):
        return {"y": [libc.abs(-int(value)) for value in a]}

    study = {"model": f, "inputs": {"a": grid(9)}}
    assert shoal.run(study, "s.zarr")["statistics/y_mean"] == shoal.run(study, "s.zarr")["statistics/y_mean"] == 5


def test_names_with_units_go_from_a_function_through_training_to_the_store():
    def f(**inputs):
        return {"speed (m/s)": 2 * inputs["length/time"]}

    name, stored = "speed (m/s)", "speed (m%2Fs)"
    study = {"model": f, "inputs": {"length/time": UNIT}, "members": 64, "exceedance": {name: 1}, "sensitivity": True}
    tree = shoal.run(study | {"correct_with": f, "design": "sobol"}, "s.zarr")
    assert tree[f"statistics/{stored}_mean"] == pytest.approx(1, abs=0.03)
    assert shoal.rank(tree, f"{name}_mean")[f"{name}_p>1"].item() == 0.5
    shoal.report(tree, "s.html")
    assert f"<td>{name}</td>" in Path("s.html").read_text()

    recipe = {"data": "s.zarr", "inputs": ["length/time"], "outputs": [name], "network": {"kind": "scinet"}}
    shoal.train(recipe | {"epochs": 200}, "model", workers=0)
    Path("given.csv").write_text("length/time\n0.25\n0.75\n")
    emulated = shoal.run({"model": "model", "inputs": "given.csv"}, "e.zarr")
    assert emulated[f"statistics/{stored}_mean"] == pytest.approx(1, abs=0.03)
    assert start("predict", "model", "given.csv", "--out", "o.nc").wait() == 0
    np.testing.assert_allclose(xr.load_dataset("o.nc")[stored], [0.5, 1.5], atol=0.03)
    assert shoal.validate("model", f, "v.zarr", study=study, members=8)["error"] < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"timeout": "soon"}, "'soon' is not a duration"),
        ({"max_failed": 5}, "max_failed: input should be less than or equal to 1"),
        ({"model": "heat/solver", "inputs": {}, "timeout": 5}, "timeout is for your own function"),
        ({"model": lambda x: {"reason": x}}, "which is taken"),
        ({"model": lambda x: {"..": x}}, "a store cannot hold"),
        ({"model": "burgers/stencil", "inputs": {}, "designs": {"viscosity": [0.005] * 10_000}}, "10,000 designs"),
    ],
)
def test_what_cannot_be_run_is_refused_at_once(change, message):
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.run({"model": lambda x: {"y": x}, "inputs": {"x": UNIT}, "members": 4} | change, "s.zarr")
    assert not list(Path().iterdir())
