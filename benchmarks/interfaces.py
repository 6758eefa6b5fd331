"""Each model and feature through Python, the command line, a submitted job and HTTP. Times are in seconds."""

import contextlib
import io
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import requests
from harness import SEED, fresh_states, seconds

import shoal
from shoal.cluster.access import free_port
from shoal.ensemble.running import catalogue
from shoal.ensemble.sampling.draws import Draws

SHOAL = [sys.executable, "-m", "shoal"]
BUDGET = 3.0
places = (f"out{number}" for number in itertools.count())


def once(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def command(*arguments, **environment):
    subprocess.run([*SHOAL, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment)


@contextlib.contextmanager
def started(*arguments):
    """A command that prints its address and stays."""
    with subprocess.Popen([*SHOAL, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(word for word in process.stdout.readline().split() if "://" in word).rstrip(";")
        finally:
            process.terminate()


def models():
    """Through warm `predict`: one member, and each of as many of 1,000 as take a few seconds."""
    for name, grid in itertools.product(catalogue.names(), (64, 96, 256)):
        if (
            "fenics" in name
            or (grid > 64 and not name.endswith(("stencil", "burgers/fno", "solver")))
            or (grid > 64 and "levee" in name)
        ):
            continue
        model = shoal.load(name, **{} if "levee" in name else {"grid": grid})
        problem = model.model.problem
        count = int(np.clip(BUDGET / model.model.cost(problem.default_times), 2, min(1000, 3e6 / grid**2)))
        one, many = (next(Draws(problem.default_inputs(), {}, n, SEED).inputs(range(n), n)) for n in (1, count))
        laps = (
            seconds(lambda m=model, i=one: m.predict(i, fallback=True), 1),
            once(lambda m=model, i=many: m.predict(i, fallback=True)) / count,
        )
        print(f"{name:24}{problem.grid:4}²  one {laps[0]:.2g}  each of {count:,}: {laps[1]:.2g}")


def start_up():
    np.save("one.npy", fresh_states(1))
    predict = ("predict", "burgers/stencil", "one.npy", "--out", "one.nc")
    print(f"shoal --help {seconds(lambda: command('--help')):.2f}")
    cold = once(lambda: command(*predict, NUMBA_CACHE_DIR=str(Path("cold").resolve())))
    print(f"shoal predict, compiling its kernels {cold:.1f}")
    warm, named = seconds(lambda: command(*predict), 5), "numpy, numba, xarray, h5netcdf, pydantic, typer, safetensors"
    for label, modules in (
        ("its libraries", named),
        ("with what they import on first use", f"{named}, scipy.linalg, dask.array"),
    ):
        bare = seconds(lambda m=modules: subprocess.run([sys.executable, "-c", f"import {m}"], check=True), 5)
        print(f"shoal predict, warm {warm:.2f}; importing {label} {bare:.2f} ({warm / bare:.2f}x)")


def features():
    plain, stencil = {"correct_with": "none", "keep": "quantities", "seed": SEED}, {"model": "burgers/stencil"}
    studies = {f"stencil, {n:,} members": stencil | plain | {"members": n} for n in (1, 1000)}
    studies |= {f"scinet, {n:,} members": plain | {"model": "levee/scinet", "members": n} for n in (1000, 100_000)}
    studies["stencil, 1,000, corrected"] = studies["stencil, 1,000 members"] | {"correct_with": None}
    studies["scinet, 1,000, sensitivity"] = studies["scinet, 1,000 members"] | {"sensitivity": True}
    studies["validation, 100 members"] = stencil | {"against": "burgers/solver", "members": 100}
    studies["training, 50 epochs"] = {"equation": "levee", "network": {"kind": "scinet"}, "epochs": 50}
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(16)
    ports = ("--port", free_port("127.0.0.1", 0), "--metrics-port", free_port("127.0.0.1", 0), "--prometheus-port", 0)
    with started("cluster", *ports) as address, started("serve", "burgers/stencil", "levee/scinet", "--port", 0) as url:

        def job(study):
            assert shoal.submit(study, next(places), address=address).wait() == "succeeded"

        def http(study):
            followed = f"{url}/studies/{requests.post(f'{url}/studies', json=study).json()['id']}"
            while (status := requests.get(followed).json()["status"]) in ("pending", "running"):
                time.sleep(0.02)
            assert status == "succeeded"
            return followed

        http(studies["stencil, 1,000, corrected"] | {"members": 2})
        print(f"{'':28}Python  command    job    HTTP")
        for label, study in studies.items():
            Path("file.yaml").write_text(json.dumps(study))
            if "against" in study:
                ways = [lambda: shoal.validate("burgers/stencil", "burgers/solver", next(places), members=100)]
                ways.append(
                    lambda: command(
                        "validate",
                        "burgers/stencil",
                        "--against=burgers/solver",
                        "--members=100",
                        "--out",
                        next(places),
                    )
                )
            else:
                verb = "train" if "network" in study else "run"
                ways = [
                    lambda v=verb: getattr(shoal, v)("file.yaml", next(places)),
                    lambda v=verb: command(v, "file.yaml", "--out", next(places)),
                ]
            laps = [seconds(ways[0], 1), once(ways[1]), once(lambda s=study: job(s))]
            laps += [once(lambda s=study: http(s))] if "members" in study and "against" not in study else []
            print(f"{label:26}", *(f"{lap:7.2f}" for lap in laps))

        shoal.run(study := studies["stencil, 1,000, corrected"], "shown")
        ways = (lambda: shoal.report("shown", "r.html"), lambda: command("report", "shown", "--out", "r.html"))
        print(
            f"{'report':26}",
            *(f"{seconds(way, 1):7.2f}" for way in ways),
            f"{'':7}",
            f"{seconds(lambda: requests.get(f'{http(study)}/report'), 1):7.2f}",
        )
        for count in (1, 100):
            np.savez(body := io.BytesIO(), initial=fresh_states(count))
            headers = dict.fromkeys(("Content-Type", "Accept"), "application/x-npz")
            took = seconds(
                lambda b=body, h=headers: requests.post(
                    f"{url}/models/burgers/stencil/predict", b.getvalue(), headers=h
                ).raise_for_status()
            )
            print(f"{count} stencil members over HTTP, as .npz: {took:.4f}")
    took = once(lambda: shoal.run(stencil | plain | {"members": 100_000}, next(places)))
    print(f"stencil, 100,000 members, Python: {took:.1f}")


with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
    for part in sys.argv[1:] or ("models", "start_up", "features"):
        globals()[part]()
