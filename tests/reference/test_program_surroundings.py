"""A program's members stay apart and comparable, whatever it does outside its folder or writes into its files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import shoal
from shoal import ShoalError
from support import UNIT, grid, start, write_program

pytestmark = pytest.mark.usefixtures("in_tmp_path")

Y = {"y": {"pattern": r"y = (\S+)"}}


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def run(members, inputs=UNIT, out="a.zarr"):
    return shoal.run({"model": "model.yaml", "inputs": {"x": inputs}, "members": members}, out)["members"]


def predict(values):
    return shoal.load("model.yaml").predict({"x": values})


@pytest.mark.parametrize(("ending", "keys"), [("", {}), ("rm -f scratch", {"cost": 1})])
def test_runs_that_share_a_file_take_turns(ending, keys):
    script = f"x=$(cat deck.in); cd $(dirname $0); echo y = $x > scratch; sleep 0.1; cat scratch; {ending}"
    write_program(script, Y, environment={}, **keys)
    members = run(6)
    assert (members["y"] == members["x"]).all()


def test_a_log_makes_no_run_wait():
    write_program('cat deck.in >> "$HERE/calls"; [ -e "$HERE"/.shoal-*-program.lock ]; echo y = $?', Y)
    assert (run(6)["y"] == 1).all()


def test_an_outputs_function_cannot_move_the_working_folder():
    Path("post.py").write_text("import os\ndef read(folder):\n    os.chdir(folder)\n    return 1\n")
    write_program("true", {"y": {"function": "post:read"}})
    with pytest.raises(ShoalError, match="may not change the working folder"):
        predict([1])
    assert Path("post.py").exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("cat $(dirname $0)/data/answer", "answer has changed"),
        ("cat {here}/data/answer", "answer has changed"),
        ('cat "$HERE"/data/*', "now gives another 'y'"),
    ],
)
def test_a_slow_programs_store_is_refused_once_what_it_reads_has_changed(script, message):
    Path("data").mkdir()
    Path("data/answer").write_text("y = 1\n")
    write_program(script.format(here=Path.cwd()), Y, cost=100)
    run(2)
    Path("data/answer").write_text("y = 2\n")
    with pytest.raises(ShoalError, match=message):
        run(3)


def test_an_edit_of_a_named_file_stops_a_study():
    (mesh := Path("mesh").absolute()).write_text("y = 1\n")
    write_program(f"[ $(cat deck.in) = 3 ] && echo y = 2 > {mesh}; cat {mesh}", Y)
    with pytest.raises(ShoalError, match="mesh has changed during the study"):
        run(4, grid(4))


def test_background_work_that_sleeps_is_waited_for_or_fails_its_member():
    write_program("echo y = 1; (sleep $(cat deck.in); echo y = 2) &", {"y": Y["y"] | {"match": "last"}})
    with pytest.warns(match="left 'sleep' waiting in the background"):
        np.testing.assert_array_equal(predict([0.6, 600])["y"], [2, np.nan])


def head(values=(0.0, 10.0), units="d", **coords):
    return xr.Dataset({"h": ("t", list(values))}, {"t": ("t", [0.0, 1.0], {"units": units}), **coords})


@pytest.mark.parametrize(
    ("first", "second", "keys", "expected", "message"),
    [
        (head(), head(units="h"), {"along": "t", "at": 0.5}, 5, "'t' in h"),
        (head(z=("t", [1, 2])), head(z=("t", [1, 3])), {}, [0, 10], "coordinate 'z'"),
        (head(z=("t", [1, 2])), head(z=("t", [3, 4])), {"along": "z", "at": 1.5}, 5, "runs from 3"),
        (head([np.nan, 10]), head([0, np.nan]), {"fill": -1}, [-1, 10], "a mask of 1"),
    ],
)
def test_members_that_are_not_comparable_fail(first, second, keys, expected, message):
    first.to_netcdf("1.nc", engine="h5netcdf")
    second.to_netcdf("2.nc", engine="h5netcdf")
    write_program(
        "cp $(cat deck.in).nc out.nc", {"y": {"file": "out.nc", "variable": "h"} | keys}, files=["1.nc", "2.nc"]
    )
    with pytest.warns(match=f"member 2.*{message}"):
        answer = predict([1, 1, 2])["y"]
    np.testing.assert_array_equal(answer[1], expected)
    assert answer[2].isnull().all()


def test_a_predictions_table_has_its_series_and_only_failed_runs_are_repeated():
    script = 'x=$(cat deck.in); echo $x >> "$HERE/calls"; sleep 0.06; [ $x != 03 ] && printf "t,c\\n0,0\\n5,$x\\n"'
    write_program(script, {"c": {"column": "c", "along": "t"}}, choices={"x": ["01", "02", "03"]})
    Path("given.csv").write_text("x\n01\n02\n03\n")
    for _ in range(2):
        assert start("predict", "model.yaml", "given.csv", "--out", "answer.csv").wait() == 1
    np.testing.assert_array_equal(pd.read_csv("answer.csv")["c[t=5.0]"], [1, 2, np.nan])
    assert [call for call in sorted(Path("calls").read_text().split()) if call != "03"] == ["01", "02"]


def test_a_shifted_discrete_input_keeps_its_fraction():
    write_program("echo y = $(cat deck.in)", Y)
    assert (run(8, stats.poisson(3, loc=0.5))["y"] % 1 == 0.5).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 2, "3.5O"], "'3.5O' is no number"),
        ({"distribution": "choice", "values": [0.1, "0.3O"]}, "'0.3O' is no number"),
        ("sand", r"write \[sand\]"),
    ],
)
def test_a_slip_among_the_inputs_is_named(given, message):
    write_program("echo y = 1", Y)
    with pytest.raises(ShoalError, match=message):
        run(3, given)
