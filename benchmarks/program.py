"""A program as a model: the share of the workers' time that is the program's, and the overhead against peers.

    python benchmarks/program.py efficiency
    python benchmarks/program.py overhead [--easyvvuq PYTHON] [--queens PYTHON]
    python benchmarks/program.py disturbed

The program reads a deck, sleeps, and writes a table.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import typer
import xarray as xr

import shoal

PROGRAM = """#!/bin/sh
read -r x < "${2:-deck.in}"
[ "$1" = 0 ] || sleep "$1"
printf 'y\\n%s\\n' "$x" > out.csv
"""
# By its input's third and fourth decimals, one member in twenty crashes, hangs, or writes rubbish or half a file.
UNRELIABLE = """#!/bin/sh
read -r x < deck.in
case $x in
  0.??00*|0.??01*) kill -SEGV $$ ;;
  0.??02*) setsid sleep 4321 & sleep 4321 ;;
  0.??03*) printf 'y\\n*****\\n' > out.csv; exit ;;
  0.??04*) printf 'y\\n0.1' > out.csv; exit ;;
esac
sleep 0.05
printf 'y\\n%s\\n' "$x" > out.csv
echo "$x" >> "$CALLS"
"""
# Each peer runs a study for each line of its input. The clock leaves out imports and the start of any workers.
EASYVVUQ = """
import sys, time, os, chaospy, easyvvuq as uq
from concurrent.futures import ThreadPoolExecutor
from easyvvuq.actions import Actions, CreateRunDirectory, Decode, Encode, ExecuteLocal
open("easyvvuq.in", "w").write("$x\\n")
for line in sys.stdin:
    count, began = int(line), time.perf_counter()
    actions = Actions(
        CreateRunDirectory(os.getcwd()),
        Encode(uq.encoders.GenericEncoder("easyvvuq.in", "$", "deck.in")),
        ExecuteLocal(os.path.abspath("program") + " 0"),
        Decode(uq.decoders.SimpleCSV("out.csv", ["y"])),
    )
    campaign = uq.Campaign("peer", params={"x": {"type": "float", "default": 0.5}}, actions=actions)
    campaign.set_sampler(uq.sampling.RandomSampler({"x": chaospy.Uniform(0, 1)}))
    with ThreadPoolExecutor(1) as pool:
        campaign.execute(nsamples=count, pool=pool).collate()
    table = campaign.get_collation_result()
    assert len(table) == count and abs(table["x"].values - table["y"].values).max() < 1e-12
    print("\\nseconds", time.perf_counter() - began, flush=True)
"""
QUEENS = """
import sys, time, os, pathlib, numpy
from queens.distributions import Uniform
from queens.drivers import Jobscript
from queens.global_settings import GlobalSettings
from queens.models import Simulation
from queens.parameters import Parameters
from queens.schedulers import Local
os.environ["PATH"] += ":" + os.path.dirname(sys.executable)  # for its rsync
script = "cd {{ output_dir }} && {{ executable }} 0 {{ input_file }}"
def read(folder):
    return numpy.array([float(pathlib.Path(folder, "out.csv").read_text().split()[1])])
with GlobalSettings("peer", "."):
    parameters = Parameters(x=Uniform(0, 1))
    driver = Jobscript(parameters, os.path.abspath("deck.in"), script, os.path.abspath("program"), data_processor=read)
    model = Simulation(Local("peer", verbose=False, experiment_base_dir=os.getcwd()), driver)
    for line in sys.stdin:
        began, x = time.perf_counter(), parameters.draw_samples(int(line))
        assert abs(model.evaluate(x)["result"] - x).max() < 1e-12
        print("\\nseconds", time.perf_counter() - began, flush=True)
"""

app = typer.Typer(add_completion=False)


@contextmanager
def in_scratch():
    """On two cores, with all temporary files in one folder."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as tempfile.tempdir, chdir(tempfile.tempdir):
        yield


def write_study(program, pause, members, **settings):
    Path("program").write_text(program)
    Path("program").chmod(0o755)
    Path("deck.in").write_text("{{ x }}\n")
    outputs = {"y": {"file": "out.csv", "column": "y"}}
    model = {"command": [str(Path("program").absolute()), pause], "templates": ["deck.in"], "outputs": outputs}
    Path("model.yaml").write_text(json.dumps(model | settings))
    return {
        "model": "model.yaml",
        "inputs": {"x": {"distribution": "uniform", "low": 0, "high": 1}},
        "members": members,
    }


def study_seconds(pause, members, workers, cpus=1):
    """Of a whole study: its trial, its store and its statistics too."""
    study = write_study(PROGRAM, pause, members, cpus=cpus)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        began = time.perf_counter()
        tree = shoal.run(study, Path(folder, "study.zarr"), workers=workers)
        took = time.perf_counter() - began
        assert (tree["members/x"] == tree["members/y"]).all()
    return took


def bare_seconds(pause, count):
    """Of one run of the program, started by a shell's loop."""
    Path("bare").mkdir(exist_ok=True)
    Path("bare/deck.in").write_text("0.5\n")
    began = time.perf_counter()
    subprocess.run(["sh", "-c", f"for _ in $(seq {count}); do ../program {pause}; done"], cwd="bare", check=True)
    return (time.perf_counter() - began) / count


def cpu_seconds():
    """Of this process, its descendants, Shoal's supervisors, and all that they have waited for."""
    watching = (p for p in psutil.process_iter(["cmdline"]) if str(Path.cwd()) in " ".join(p.info["cmdline"] or ()))
    return sum(sum(p.cpu_times()[:4]) for p in {psutil.Process(), *psutil.Process().children(True), *watching})


def peer_seconds(process, count):
    print(count, file=process.stdin, flush=True)
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("seconds"))


def compare(peers, rounds=3):
    """One member at a time, with the sides in turn. Each gets its best round, by the clock and in CPU time."""
    write_study(PROGRAM, 0, 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    scripts = {"EasyVVUQ": EASYVVUQ, "QUEENS": QUEENS}
    processes = {name: subprocess.Popen([python, "-c", scripts[name]], **pipes) for name, python in peers.items()}
    sides = {"bare": lambda count: count * bare_seconds(0, count), "Shoal": lambda count: study_seconds(0, count, 0, 2)}
    sides |= {name: partial(peer_seconds, process) for name, process in processes.items()}

    def lap(name, members):
        before = cpu_seconds()
        return sides[name](members) / members, (cpu_seconds() - before) / members

    for name in sides:
        lap(name, 4)
    laps = [[lap(name, 40 if name == "QUEENS" else 800) for name in sides] for _ in range(rounds)]
    bare, *each = 1e3 * np.min(laps, axis=0)
    print("The program alone: {:.2f} ms a member, and {:.2f} ms of CPU".format(*bare))
    print("Shoal adds {:.2f} ms, and {:.2f} ms of CPU".format(*(own := each[0] - bare)))
    for (name, process), theirs in zip(processes.items(), each[1:] - bare if peers else (), strict=True):
        figures = (name, *theirs, *own / theirs)
        print("{} adds {:.2f} ms, and {:.2f} ms of CPU. Shoal's are {:.2f} and {:.2f} of those".format(*figures))
        process.communicate()


@app.command()
def efficiency(members: int = 400):
    """Whole studies of a program of 0.1 s, on two workers."""

    def show(name, workers):
        share = members * bare_seconds(0.1, 5) / 2 / study_seconds(0.1, members, workers)
        print(f"{members} runs of 0.1 s on two {name}: {share:.1%} of the time is the program's")

    with in_scratch():
        write_study(PROGRAM, 0, 1)
        show("threads", 0)
        with shoal.pool(2) as pool:
            study_seconds(0, 64, pool)
            show("warm Ray workers", pool)


@app.command()
def overhead(easyvvuq: Path | None = None, queens: Path | None = None):
    """Each option is the Python of an environment that has that peer."""
    peers = {name: python.absolute() for name, python in (("EasyVVUQ", easyvvuq), ("QUEENS", queens)) if python}
    with in_scratch():
        compare(peers)


@app.command()
def disturbed(members: int = 2000, workers: int = 0):
    """A study of which 5% goes wrong, with its driver killed twice, against one that is left alone."""

    def start(out):
        command = [sys.executable, "-m", "shoal", "run", "study.yaml", "--out", out, f"--workers={workers}"]
        environment = os.environ | {"CALLS": str(Path(f"{out}.calls").absolute())}
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def content(store):
        return {path.relative_to(store): path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}

    def calls(out):
        return Path(f"{out}.calls").read_text().split() if Path(f"{out}.calls").exists() else []

    with in_scratch():
        study = write_study(UNRELIABLE, 0, members, timeout=1, cost=0.05)
        Path("study.yaml").write_text(json.dumps(study | {"max_failed": 0.1}))
        calm = start("calm.zarr")
        for share in (0.3, 0.7):
            driver = start("killed.zarr")
            while len(calls("killed.zarr")) < share * members and driver.poll() is None:
                time.sleep(0.01)
            driver.kill()
            assert driver.wait() == -signal.SIGKILL
        assert start("killed.zarr").wait() == calm.wait() == 0
        first, second = (
            xr.open_datatree(f"{name}.zarr", engine="zarr", consolidated=False) for name in ("calm", "killed")
        )
        failed = int((first["members/status"] == 2).sum())
        print(f"{failed} of {members} members failed. The stores are identical: {first.identical(second)}")
        print(f"So are their files: {content('calm.zarr') == content('killed.zarr')}")
        print(
            f"Runs repeated, after a kill or to check the store: {len(calls('killed.zarr')) - len(calls('calm.zarr'))}"
        )
        left = [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "4321"]]
        print(f"Processes left: {len(left)}. Failed folders kept: {len(list(Path('killed.failed').glob('*/')))}")


app()
