"""A program as a model: its decks, its outputs, its failures, and what survives a kill."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import shoal
from shoal import ShoalError
from support import ROOT, UNIT, eventually, files, grid, program, programs, running, start, write_program

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ECHO = 'echo "y = $(cat deck.in)"'
Y = {"y": {"pattern": r"y = (\S+)"}}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def predict(inputs, model="model.yaml"):
    return shoal.load(model).predict(inputs)


def study(members=6, **keys):
    return {"model": "model.yaml", "inputs": {"x": UNIT}, "members": members} | keys


def counted(count, **keys):
    return {"model": "model.yaml", "inputs": {"x": grid(count)}, "max_failed": 1} | keys


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def filled(deck, **values):
    """The deck as the program finds it."""
    write_program('cp deck.in "$HERE/seen"; echo y = 1', Y, deck)
    predict({name: [value] for name, value in values.items()})
    return Path("seen").read_bytes().decode("latin-1")


def test_ngspice_gives_the_circuits_exact_answers():
    program("ngspice")
    shutil.copytree(ROOT / "examples" / "circuit", "circuit")
    tree = shoal.run("circuit/study.yaml", "circuit.zarr")
    members, statistics = tree["members"].to_dataset(), tree["statistics"]
    gain = members["r2"] / (members["r1"] + members["r2"])
    decay = gain * members["r1"] * members["c"]
    np.testing.assert_allclose(members["gain"], gain, rtol=1e-10)
    np.testing.assert_allclose(members["corner"], 1 / (2 * np.pi * decay), rtol=1e-5)
    np.testing.assert_allclose(members["step"], gain * (1 - np.exp(-members["time"] / decay)), atol=1e-5)
    assert (members["step"].attrs["units"], members["time"].attrs["units"], members.sizes["time"]) == ("V", "s", 20)
    # The corner is (1/r1 + 1/r2) / (2π c), and the mean of 1/U(a, b) is log(b/a) / (b − a).
    exact = 2 * np.log(1050 / 950) / 100 * np.log(1.5) / 0.4e-6 / (2 * np.pi)
    assert statistics["corner_mean_low"] < exact < statistics["corner_mean_high"] < exact + 2


@pytest.mark.parametrize(
    ("deck", "values", "expected"),
    [
        ("{{ x }} {{ n }} {{ 2 * x }}\n", {"x": 0.1 + 0.2, "n": 7}, "0.30000000000000004 7 0.6000000000000001\n"),
        ("{{ x | real(8) }}{{ n | real(6) }}", {"x": -1.23456789e-7, "n": 5}, "-1.23E-7    5."),
        ("{{ x | real(8) }}{{ n | integer(3) }}", {"x": 1234.56789, "n": 12.0}, "1234.568 12"),
        ("{{ '%8.2f' | format(x) }}{{ '%5.1f' % x }}{{ '{:>7.1e}'.format(x) }}", {"x": 2.5}, "    2.50  2.52.5e+00"),
        ("\xef\xbb\xbfa \xb0C\r\n{{ x }}\r\n", {"x": 1.5}, "a \xb0C\n1.5\n"),
        ("${#a[@]} {R1} {{ range }} {{ log10(x) }}", {"x": 100.0, "range": 3}, "${#a[@]} {R1} 3 2.0"),
        (
            "{{ k }}|{% for i in range(2) %}{{ k[i][0] }},{% endfor %}",
            {"k": [[1.5, 2], [3, 4]]},
            "1.5 2.0\n3.0 4.0|1.5,3.0,",
        ),
        ("{{ soil }}", {"soil": "$(touch a); {{ 1 + 1 }}"}, "$(touch a); {{ 1 + 1 }}"),
    ],
)
def test_a_deck_holds_the_members_values(deck, values, expected):
    assert filled(deck, **values) == expected


@pytest.mark.parametrize(
    ("deck", "message"),
    [
        ("{{ '%5.2f' | format(x) }}", "overflows its 5 columns"),
        ("{{ '%5.2f' % x }}", "overflows its 5 columns"),
        ("{{ '{:5.2f}'.format(x) }}", "overflows its 5 columns"),
        ("{{ '%d' % x }}", "not a whole number"),
        ("{{ x | integer }}", "not a whole number"),
        ("{{ (-x) ** 0.5 }}", "not a finite real number"),
        ("{{ x.__class__.__mro__ }}", "unsafe"),
        ("{{ '{0.__class__}'.format(x) }}", "unsafe"),
        ("{{ x }}{% include 'model.yaml' %}", "cannot bring in another"),
        ("{{ [x, x] * 2 }}", "an array is used as one number"),
        ("{{ [x, x] | real(6) }}", "an array is used as one number"),
        ("{{ x }} {{ 3 * '1.5' }}", "'1.5' is text"),
        ("{{ x }}\n{{ x", "deck.in, line 2"),
    ],
)
def test_a_deck_that_would_be_wrong_is_not_run(deck, message):
    with pytest.raises(ShoalError, match=message):
        filled(deck, x=123.456)
    assert not Path("seen").exists()


def test_values_reach_the_command_line_as_they_are():
    command = ["./program", "{{ soil }}", "007", "--x={{ x }}"]
    write_program('printf "%s|" "$@" "$(cat)" > "$HERE/seen"; echo y = 1', Y, command=command, stdin="deck.in")
    Path("model.yaml").write_text(Path("model.yaml").read_text().replace('"007"', "007"))
    predict({"soil": ["a b; $HOME *"], "x": [0.5]})
    assert Path("seen").read_text() == "a b; $HOME *|007|--x=0.5|0.5|"


def read(text, output):
    Path("given").write_bytes(text.encode())
    write_program("cp given out", {"y": {"file": "out", **output}}, files=["given"])
    return predict({"x": [1]})["y"][0]


@pytest.mark.parametrize(
    ("text", "output", "expected"),
    [
        ("y = 1.25D+03, z = 2\r\n", Y["y"], 1250),
        ("y = -0.1234-105\n", Y["y"], -0.1234e-105),
        ("y = 1\ny = 2\n", Y["y"] | {"match": "last"}, 2),
        ("y = 1\ny = 2\n", Y["y"] | {"match": "all"}, [1, 2]),
        ("y = 1", Y["y"] | {"unterminated": True}, 1),
        ("y = 12.50011.250\n", {"pattern": r"y = .{6}(.{6})"}, 11.25),
        ("y,1,2.5\n", {"pattern": r"y,(\d+)"}, 1),
        ("y =\n 12\n", {"pattern": r"y =\n\s*(\S+)"}, 12),
        ("t c\n0.0E+00-1.0E+00\nt c\n1.000-100.000\n", {"column": 2}, [-1, -100]),
        ("t,c\n0,1.0D0\n2,3\n", {"column": "c"}, [1, 3]),
        ("Results\n\nt (s);c (mg/l)\n0;1,5\n2;3,5\n", {"column": "c", "along": "t", "at": 1}, 2.5),
        ("# gauge\n 0 5\n 4 1\n", {"column": 2, "along": 1, "at": [0, 1, 4]}, [5, 4, 1]),
        ("t c\n4 1\n0 5\n", {"column": "c", "along": "t", "at": {"low": 0, "high": 4, "step": 2}}, [5, 3, 1]),
    ],
)
def test_outputs_are_read_as_programs_write_them(text, output, expected):
    np.testing.assert_array_equal(read(text, output), expected)


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("y = 1\ny = 2\n", Y["y"], "matches 2 times"),
        ("y = ******\n", Y["y"], r"has '\*+' where a number"),
        ("y = NaN\n", Y["y"], "NaN"),
        ("y = 1.2", Y["y"], "cut short"),
        ("y = 1.5D+03\n", {"pattern": r"y = ([\d.E+-]+)"}, "takes '1.5' out of '1.5D.03'"),
        ("y = -1.5\n", {"pattern": r"([\d.]+)"}, "takes '1.5' out of '-1.5'"),
        ("y 11.25\n", {"pattern": r"y.*(\d+\.\d+)"}, "out of '11.25'"),
        ("y = 1.25-103\n", {"pattern": r"y = ([\d.]+)"}, "out of '1.25-103'"),
        ("y = 1,250.5\n", {"pattern": r"y = ([\d.]+)"}, "out of '1,250.5'"),
        ("y = \u22121.25\n", {"pattern": r"y = \D*([\d.]+)"}, "takes '1.25'"),
        ("y = 1.#INF\n", {"pattern": r"y = ([\d.]+)"}, "out of '1.#INF'"),
        ("y = 1\ny = NaN\n", {"pattern": r"y = ([\d.]+)", "match": "last"}, "it is NaN"),
        ("y = \n12 steps\n", {"pattern": r"y =\s*(\S+)"}, "no number after 'y ='"),
        ("0.000100.000 5\n1.0 2.0\n", {"column": 2}, "line 1"),
        ("0 1\n1 2\nTotal 3 s\n", {"column": 2}, "line 3"),
        ("t,c\n5,1\n1e7,2\n", {"column": "c", "along": "t", "at": 1}, "runs from 5"),
        ("t,c (g/l)\n0,1\n", {"column": "c", "units": "mg/l"}, "written in g/l"),
        ("t,c\nh,g/l\n0,1\n", {"column": "c", "along": "t", "along_units": "s"}, "written in h"),
        ("t,c\n0,1\n1,2.", {"column": "c"}, "cut short"),
        ("t,c\n0,1\n1\n", {"column": "c"}, "row 3"),
        ("t,c\n0,1\n1,2\n", {"column": "c", "along": "t", "at": [0, 2]}, "runs from 0 to 1"),
        ("t,c\n0,1\n2,2\n1,2\n", {"column": "c", "along": "t", "at": 1}, "does not run one way"),
        ("t,conc\n0,1\n", {"column": "cnoc", "along": "t"}, "no column 'cnoc'"),
        ("rubbish\n", {"variable": "h"}, "not a readable"),
    ],
)
def test_a_doubtful_output_is_never_a_number(text, output, message):
    with pytest.raises(ShoalError, match=message):
        read(text, output)


def test_netcdf_and_functions_give_labelled_outputs():
    times, places = ("time", [0.0, 2.0], {"units": "d"}), ("place", [10, 20, 30], {"units": "m"})
    head = xr.DataArray([[1.0, 2, 3], [3, 6, 9]], {"time": times, "place": places}, attrs={"units": "m"})
    head.to_dataset(name="h").to_netcdf("given.nc", engine="h5netcdf")
    Path("post.py").write_text("def twice(folder):\n    return 2 * float((folder / 'deck.in').read_text())\n")
    outputs = {
        "head": {"file": "out.nc", "variable": "h"},
        "middle": {"file": "out.nc", "variable": "h", "along": "time", "at": 1},
        "twice": {"function": "post:twice", "units": "s"},
    }
    write_program("cp given.nc out.nc", outputs, files=["given.nc"])
    members = shoal.run(study(3), "a.zarr")["members"].to_dataset()
    xr.testing.assert_equal(members["head"][2].rename(None), head)
    assert members["middle"].values.tolist() == [[2, 4, 6]] * 3 and (members["twice"] == 2 * members["x"]).all()
    assert [members[name].attrs["units"] for name in ("head", "time", "place", "twice")] == ["m", "d", "m", "s"]
    Path("post.py").write_text("def twice(folder):\n    return 3\n")
    with pytest.raises(ShoalError, match="different study"):
        shoal.run(study(3), "a.zarr")


def test_a_short_series_fails_alone_even_if_it_comes_first():
    script = 'x=$(cat deck.in); echo y = $x; printf "t c\\n0 0\\n" > out; [ $x = 1 ] || echo 1 $x >> out'
    write_program(script, Y | {"c": {"file": "out", "column": "c", "along": "t"}})
    with pytest.warns(match="member 0.*shape is"):
        answer = predict({"x": range(1, 9)})
    assert answer["y"].values.tolist() == [*range(1, 9)] and answer["status"].values.tolist() == [2] + [0] * 7
    np.testing.assert_array_equal(answer["c"].sel(t=1), [np.nan, *range(2, 9)])
    write_program('printf "t c\\n0 0\\n$(cat deck.in) 1\\n" > out', {"c": {"file": "out", "column": "c", "along": "t"}})
    with pytest.raises(ShoalError, match="other points in each run"):
        predict({"x": range(1, 9)})


def test_an_old_output_among_the_files_is_not_read():
    Path("case").mkdir()
    Path("case/out").write_text("y = 5\n")
    write_program("true", {"y": Y["y"] | {"file": "case/out"}}, files=["case"])
    with pytest.raises(ShoalError, match="wrote no case/out"):
        predict({"x": [1]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"files": ["out"], "outputs": {"y": Y["y"] | {"file": "out"}}}, "an old one could pass for new"),
        ({"outputs": {"y": Y["y"] | {"file": "/tmp/out"}}}, "members would share it"),
        ({"links": ["."], "outputs": {"y": Y["y"] | {"file": "out"}}}, "lies in the link"),
        ({"files": ["mesh"]}, "mesh is not a file"),
        ({"command": "./program < deck.in"}, "no shell reads it"),
        ({"command": ["sh", "-ec", "echo {{ x }}"]}, "would read a value as code"),
        ({"command": ["program"]}, "write ./program"),
        ({"command": ["sh", "program"]}, "if it needs program, add that to 'files'"),
        ({"outputs": {"y": {"pattern": "y"}}}, "needs one group"),
        ({"outputs": {"x": Y["y"]}}, "'x', which is taken"),
        ({"success": {"pattern": "converged"}}, "did not report success"),
        ({"environment": {"X": "{{ x }}"}}, "X is not filled in"),
        ({"outputs": {"y": {"column": "c", "along": "t", "at": ["2020-01-01"]}}}, "is a date"),
        ({"timout": 3}, "did you mean 'timeout'"),
    ],
)
def test_a_mistake_in_the_model_file_is_named(keys, message):
    write_program(ECHO, **{"outputs": Y} | keys)
    with pytest.raises(ShoalError, match=message):
        predict({"x": [1]})


def test_failures_keep_their_reasons_and_folders_and_can_be_run_by_hand():
    script = f"""x=$(cat deck.in); echo $x >> "$HERE/calls"
    case $x in
      2) echo "diverged in $PWD/mesh" >&2; exit 3 ;;
      3) kill -SEGV $$ ;;
      4) (setsid sleep 600 &); sleep 600 ;;
      5) mkdir "$HERE/once" && exit 1 ;;
      6) (sleep 0.1; echo y = 6) & exit ;;
      7) (setsid sleep 600 &) ;;
    esac; {ECHO}"""
    write_program(script, Y, retries=1, keep_failed=2, timeout="1.5 s")
    members = shoal.run(counted(7), "a.zarr")["members"]
    np.testing.assert_array_equal(members["y"], [1, np.nan, np.nan, np.nan, 5, 6, 7])
    assert members["reason"].values[1:4].tolist() == [
        "model.yaml exited with status 3; stderr ends: diverged in mesh",
        "model.yaml crashed with signal 11 (Segmentation fault)",
        "model.yaml ran past the timeout of 1.5 s",
    ]
    assert "".join(sorted(calls())) == "12233445567" and not programs()
    assert len(kept := sorted(path.name for path in Path("a.failed").iterdir())) == 2 and kept[-1] == "members-3"
    assert Path("a.failed/members-3/deck.in").read_text() == "4\n"

    Path("study.yaml").write_text(json.dumps(counted(7)))
    assert "exited with status 3" in start("rerun", "study.yaml", 1).communicate()[1]
    assert subprocess.run(["member-1/shoal-rerun.sh"], capture_output=True).returncode == 3


@pytest.mark.parametrize("edited", ["program", "deck.in", "data/mesh", "big", "outside", "model.yaml"])
def test_a_store_is_refused_once_anything_that_the_program_rests_on_has_changed(edited):
    Path("data").mkdir()
    for name in ("data/mesh", "big", "outside"):
        Path(name).write_text("1\n")
    script = 'test -f data/mesh -a -L big && echo "y = $(head -1 deck.in)"'
    write_program(script, Y, f"{{{{ x }}}}\ninclude {Path('outside').absolute()}\n", files=["data"], links=["big"])
    shoal.run(study(), "a.zarr")
    before = files("a.zarr")
    text = Path(edited).read_text()
    Path(edited).write_text(text.replace("y = (", "y =.(") if edited == "model.yaml" else f"{text}#\n")
    with pytest.raises(ShoalError, match="choose another --out"):
        shoal.run(study(8), "a.zarr")
    assert files("a.zarr") == before


def test_a_study_extends_after_moving_and_after_a_new_timeout():
    Path("old").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("old")
        write_program(ECHO, Y, environment={})
        shoal.run(study(), "a.zarr")
        write_program(ECHO, Y, environment={}, timeout=60, retries=2)
    Path("old").rename("new")
    members = shoal.run(study(9, model="new/model.yaml"), "new/a.zarr")["members"]
    assert (members["x"] == members["y"]).all() and members.sizes["member"] == 9


def test_an_edit_during_a_study_stops_it():
    Path("mesh").write_text("1")
    write_program(f'[ $(cat deck.in) = 3 ] && echo 2 > "$HERE/mesh"; {ECHO}', Y, files=["mesh"])
    with pytest.raises(ShoalError, match="mesh has changed"):
        shoal.run(counted(4), "a.zarr")


def test_a_random_program_runs_anew_for_each_member_and_resumes():
    write_program("sleep 0.05; echo y = $(od -An -N4 -tu4 /dev/urandom)", Y)
    same = {"inputs": {"x": {"distribution": "choice", "values": [1]}}}
    first = shoal.run(study(5, **same), "a.zarr")["members/y"].values
    second = shoal.run(study(8, **same), "a.zarr")["members/y"].values
    assert len(set(second)) == 8 and (second[:5] == first).all()


def test_designs_constants_categories_and_fields_reach_the_deck():
    deck = "{{ (x + width) * scale + (10 if soil == 'silt' else 0) + k | sum }}\n"
    write_program(ECHO, Y, deck, choices={"soil": ["sand", "silt"]})
    inputs = {"x": UNIT, "soil": {"distribution": "choice", "values": ["sand", "silt"]}, "k": [[1.0, 2.0]]}
    own = study(8, inputs=inputs, designs={"width": [1, 2]}, problem={"scale": 3})
    members = shoal.run(own, "a.zarr")["members"].to_dataset()
    exact = (members["x"] + members["width"]) * 3 + 10 * (members["soil"] == "silt") + 3
    np.testing.assert_allclose(members["y"], exact.transpose(*members["y"].dims))
    field = {"distribution": "gaussian_field", "std": 1, "correlation_length": 1, "coords": {"z": [0, 1, 2]}}
    own |= {"model": shoal.load("model.yaml"), "inputs": inputs | {"k": field}}
    members = shoal.run(own, "b.zarr")["members"].to_dataset()
    exact = (members["x"] + members["width"]) * 3 + 10 * (members["soil"] == "silt") + members["k"].sum("z")
    np.testing.assert_allclose(members["y"], exact.transpose(*members["y"].dims))
    with pytest.raises(ShoalError, match="does not take 'clay'"):
        shoal.load("model.yaml", scale=1).predict({"x": [1], "soil": ["clay"], "width": [1], "k": [[1.0]]})


def test_a_program_corrects_and_validates_a_function():
    def biased(x):
        return {"y": x + 0.25}

    write_program(ECHO, Y)
    correction = {"model": "model.yaml", "members": 16}
    tree = shoal.run(study(4096, model=biased, design="sobol", correct_with=correction), "a.zarr")
    assert tree["statistics/y_mean"].item() == pytest.approx(0.5, abs=1e-3)
    results = shoal.validate(biased, "model.yaml", "b.zarr", study={"inputs": {"x": UNIT}}, members=8)
    assert results["error"].item() == pytest.approx(0.25)


def test_ranks_are_launched_with_their_threads():
    launcher = [program("mpiexec.gforker"), "-n", "{{ ranks }}"]
    write_program(
        'echo "y = $PMI_RANK$OMP_NUM_THREADS"', {"y": Y["y"] | {"match": "all"}}, ranks=2, cpus=3, launcher=launcher
    )
    assert sorted(predict({"x": [1]})["y"].values[0]) == [3, 13]
    assert shoal.load("model.yaml").model.needs.cpus == 6


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "supervisor"])
def test_no_process_or_folder_outlives_the_driver(ending):
    escape = "" if ending == "supervisor" else "(setsid sleep 600 &);"
    write_program(f'{escape} sleep 600 & echo $PWD $PPID >> "$HERE/calls"; sleep 600', Y, cost=100)
    Path("study.yaml").write_text(json.dumps(study(1)))
    with running(
        start("run", "study.yaml", "--out", "a.zarr", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    ) as driver:
        folder, supervisor = eventually(lambda: len(programs()) == 3 + bool(escape) and calls())
        if ending == "supervisor":
            os.kill(int(supervisor), signal.SIGKILL)
        else:
            driver.send_signal(ending)
        assert driver.wait(20)
        eventually(lambda: not programs() and not Path(folder).exists(), 10)


def test_a_study_killed_twice_loses_no_finished_run_and_ends_in_the_same_store():
    script = """x=$(cat deck.in)
    case $x in 7) kill -SEGV $$ ;; 16) sleep 600 ;; 25) echo "y = ****"; exit ;; 34) printf "y = 3"; exit ;; esac
    while [ -e "$HERE/hold$x" ]; do echo $x > "$HERE/held"; sleep 0.01; done
    sleep 0.05; echo $x >> "$HERE/calls"; echo y = $x"""
    # All members are in one shard, which is written only at the end.
    write_program(script, Y, timeout=2, cost=0.0001)
    Path("study.yaml").write_text(json.dumps(counted(40)))
    for member in ("12", "30"):
        Path(f"hold{member}").touch()
        with running(start("run", "study.yaml", "--out", "killed.zarr")) as driver:
            eventually(lambda: Path("held").read_text().strip() == member)  # noqa: B023
            driver.kill()
        eventually(lambda: not programs())
        Path(f"hold{member}").unlink()
    shoal.run("study.yaml", "killed.zarr")
    assert sorted(map(int, calls())) == sorted(set(range(1, 41)) - {7, 16, 25, 34})
    shoal.run("study.yaml", "calm.zarr")
    assert files("killed.zarr") == files("calm.zarr")


def test_a_prediction_that_was_killed_goes_on_from_its_finished_runs():
    script = 'read -r x soil < deck.in; [ $x = 4 -a -e "$HERE/hold" ] && { touch "$HERE/held"; sleep 600; }'
    write_program(
        f'{script}; sleep 0.05; echo $soil >> "$HERE/calls"; echo y = $x', Y, "{{ x }} {{ soil }}\n", cpus=1000
    )
    Path("given.csv").write_text("x,soil\n1,a\n2,b\n3,c\n4,d\n")
    Path("hold").touch()
    with running(start("predict", "model.yaml", "given.csv", "--out", "answer.csv")) as driver:
        eventually(Path("held").exists)
        driver.kill()
    Path("hold").unlink()
    assert start("predict", "model.yaml", "given.csv", "--out", "answer.csv").wait() == 0
    assert sorted(calls()) == list("abcd") and Path("answer.csv").read_text().splitlines()[-1] == "4,d,4.0,0"


def test_the_run_that_tried_the_program_is_not_lost():
    write_program(f'sleep 0.05; cat deck.in >> "$HERE/calls"; {ECHO}', Y)
    with pytest.raises(ShoalError, match="has no 'z'"):
        shoal.run(study(3, exceedance={"z": [1]}), "a.zarr")
    assert len(calls()) == 2  # the second shows that `calls` is only a log
    members = shoal.run(study(3), "a.zarr")["members"]
    assert sorted(map(float, calls())) == sorted(members["y"].values) and not list(Path().glob(".*"))
