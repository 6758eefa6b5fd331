"""Inputs, exact solutions and comparisons that several tests share."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

from shoal.emulators.devices import cuda_obstacle
from shoal.physics.random_fields import FourierStates

ROOT = Path(__file__).parent.parent
UNIT = {"distribution": "uniform", "low": 0, "high": 1}
TIMES = [k / 10 for k in range(1, 11)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(bool(cuda_obstacle()), reason="needs a GPU"))]
# CI sets SHOAL_TEST_ALL, under which a missing program fails its tests instead of skipping them.
REQUIRED = bool(os.environ.get("SHOAL_TEST_ALL"))
NEEDS_FENICS = pytest.mark.skipif(not (REQUIRED or find_spec("dolfinx")), reason="needs FEniCSx, from conda-forge")
# Taken before any test starts Ray, whose settings must not leak into the commands under test.
ENVIRONMENT = dict(os.environ)


def program(name):
    path = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if not (path or REQUIRED):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is missing"
    return path


def eventually(condition, seconds=90):
    """The first true value of `condition`. A connection that is refused counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise TimeoutError


@contextlib.contextmanager
def running(process):
    """Ends the process with the block, and then any of its descendants that are left."""
    try:
        yield process
    finally:
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=30)
        process.kill()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def states(count, seed=0, grid=64, modes=4, **settings):
    distribution = FourierStates(grid, modes=tuple(np.broadcast_to(modes, 2)), **settings)
    return distribution.realise(distribution.draw(np.random.default_rng(seed), count))


def frames(answer):
    return np.stack([answer["u"], answer["v"]], axis=2)


def cole_hopf(times, viscosity, grid=64, drift=(0.3, -0.45), steepness=1.0):
    """Exact (time, 2, x, y) frames of u = drift − 2ν ∇φ/φ, where φ solves the heat equation in the drifting frame.

    φ₀ = exp(steepness (cos 2πx + ½ sin 2π(x + y)) / (4πν)) spans many orders of magnitude, so it is spread by
    quadrature against the heat kernel, which unlike a Fourier series stays positive.
    """
    nodes, axis = np.arange(512) / 512, np.arange(grid) / grid

    def potential(x, y):
        return steepness * (np.cos(2 * np.pi * x) + 0.5 * np.sin(2 * np.pi * (x + y))) / (2 * np.pi)

    def kernel(speed, time):
        gap = (axis - speed * time)[:, None, None] - nodes[None, :, None] + np.arange(-4, 5)
        heat = np.exp(-(gap**2) / (4 * viscosity * time))
        return heat.sum(-1), (heat * gap / time).sum(-1)

    def frame(time):
        if time == 0:
            x, y = np.meshgrid(axis, axis, indexing="ij")
            oblique = -0.5 * np.cos(2 * np.pi * (x + y))
            return steepness * np.stack([np.sin(2 * np.pi * x) + oblique, oblique])
        phi = np.exp(potential(nodes[:, None], nodes) / (2 * viscosity))
        (kx, dx), (ky, dy) = kernel(drift[0], time), kernel(drift[1], time)
        return np.stack([dx @ phi @ ky.T, kx @ phi @ dy.T]) / (kx @ phi @ ky.T)

    return np.stack([frame(time) + np.reshape(drift, (2, 1, 1)) for time in times])


def files(folder):
    """Every file under a folder, with its bytes."""
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def start(*arguments, environment=None, **options):
    """The `shoal` command, as a running process."""
    command = [sys.executable, "-m", "shoal", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=ENVIRONMENT | (environment or {}), **pipes, **options)


class Interrupt(Exception):
    pass


def interrupt_at(stage, done):
    """A progress callback that stops a run."""

    def report(progress):
        if progress.stage == stage and progress.done >= done:
            raise Interrupt

    return report


def grid(count):
    """The whole numbers from 1 on, as an input."""
    return {"distribution": "grid", "low": 1, "high": count, "step": 1}


def write_module(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(f"{name}.py").write_text(text)


def write_program(script, outputs, deck="{{ x }}\n", **keys):
    """A shell script, its deck and `model.yaml`, in the working folder, which the script knows as $HERE."""
    Path("program").write_text(f"#!/bin/sh\n{script}\n")
    Path("program").chmod(0o755)
    Path("deck.in").write_bytes(deck.encode("latin-1"))
    model = {"command": ["./program"], "templates": ["deck.in"], "environment": {"HERE": str(Path.cwd())}}
    Path("model.yaml").write_text(json.dumps(model | {"outputs": outputs} | keys))


def programs():
    """The live processes that the script of `write_program` is, or has started."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get("HERE") == str(Path.cwd())]


def calls():
    """The numbers that a function has logged in the working folder since the last look."""
    logged = [float(word) for word in Path("calls.log").read_text().split()]
    Path("calls.log").unlink()
    return logged
