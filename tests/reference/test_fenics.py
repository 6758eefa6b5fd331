import os
import signal
import time

import numpy as np
import psutil
import pytest

import shoal
from shoal.physics.measures import relative_error
from support import NEEDS_FENICS, cole_hopf, frames, start, states

pytestmark = NEEDS_FENICS

SMOOTH = {"viscosity": 0.05, "grid": 16}
X = (np.arange(15 + 1) + 1) / 17
SINES = np.outer(np.sin(np.pi * X), np.sin(2 * np.pi * X)), np.outer(np.sin(3 * np.pi * X), np.sin(np.pi * X))


def burgers_error(**settings):
    initial, exact = cole_hopf([0, 0.2], 0.05, grid=16, steepness=0.5)
    return relative_error(frames(shoal.load("burgers/fenics", **SMOOTH, **settings).predict(initial, 0.2))[0, 0], exact)


def heat_error(**settings):
    exact = SINES[0] * np.exp(-0.05 * 5 * np.pi**2 * 0.4) + SINES[1] * np.exp(-0.05 * 10 * np.pi**2 * 0.4)
    answer = shoal.load("heat/fenics", grid=16, diffusivity=0.05, **settings).predict(sum(SINES)[None], 0.4)
    return relative_error(answer["u"].values[0], exact[None])


@pytest.mark.parametrize(
    ("error", "fixed", "key", "values", "order"),
    [
        (burgers_error, {"step": 0.0005}, "cells", (11, 22), 3),
        (burgers_error, {"step": 0.001, "degree": 1}, "cells", (22, 44), 2),
        (burgers_error, {"cells": 40, "degree": 3}, "step", (0.00625, 0.003125), 2),
        (heat_error, {"step": 0.001}, "cells", (8, 16), 3),
        (heat_error, {"step": 0.001, "degree": 1}, "cells", (16, 32), 2),
        (heat_error, {"cells": 32, "degree": 3}, "step", (0.008, 0.004), 2),
    ],
)
def test_observed_orders(error, fixed, key, values, order):
    coarse, fine = (error(**fixed, **{key: value}) for value in values)
    print(f"\n{error.__name__} {fixed} {key} {values}: {coarse:.2g}, {fine:.2g}, order {np.log2(coarse / fine):.2f}")
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.25)


@pytest.mark.parametrize(
    "settings", [{}, {"boundary": "periodic"}, {"source": 2, "source_width": 0.1}, {"diffusivity": 0.3}]
)
def test_heat_is_the_series_by_default(settings):
    problem = shoal.load("heat/solver", grid=32, **settings).model.problem
    initial = np.stack(
        [problem.bump(np.array([0.3]), np.array([0.6]), 0.1), np.random.default_rng(0).random((1, 32, 32))]
    )
    ours, exact = (
        shoal.load(f"heat/{name}", grid=32, **settings).predict(initial, [0, 0.055, 0.3])
        for name in ("fenics", "solver")
    )
    errors = relative_error(ours["u"].values[:, :, None], exact["u"].values[:, :, None])
    assert errors[0].max() < 1e-3
    assert errors[1].max() < 0.002


def test_any_number_of_ranks_agrees():
    model = {"viscosity": 0.02, "grid": 32, "cells": 24, "step": 0.005}
    one, *more = (
        frames(shoal.load("burgers/fenics", **model, ranks=n).predict(states(1, grid=32), 0.05)) for n in (1, 2, 3)
    )
    for answer in more:
        np.testing.assert_allclose(answer, one, atol=2e-5)


def test_a_bump_keeps_its_shape_through_the_corner():
    gaps = (np.arange(32) / 32 - 0.25) % 1 - 0.5
    initial = 1 + 1e-3 * np.exp(-(gaps[:, None] ** 2 + gaps**2) / 0.02) * np.ones((2, 1, 1))
    answer = frames(shoal.load("burgers/fenics", viscosity=1e-6, grid=32, cells=32, ranks=2).predict(initial, 0.5))[
        0, 0
    ]
    assert relative_error(answer - 1, np.roll(initial, (16, 16), (1, 2)) - 1) < 0.01


def test_a_random_state_agrees_with_the_finite_differences():
    ours, theirs = (
        frames(shoal.load(f"burgers/{name}").predict(states(1, seed=11), [0.1, 0.2])) for name in ("fenics", "solver")
    )
    assert relative_error(ours, theirs).mean() < 0.002


def test_a_failed_solve_is_marked_and_the_rest_go_on():
    initial = states(3, grid=16, modes=2) * np.reshape([0.1, 1e6, 0.1], (3, 1, 1, 1))
    model = shoal.load("burgers/fenics", grid=16, viscosity=0.05, cells=8, step=0.01, iterations=50, ranks=2)
    with pytest.warns(UserWarning, match="failed on member 1"):
        answer = model.predict(initial, 0.1)
    assert answer["status"].values.tolist() == [0, 2, 0]
    assert np.sign(answer["petsc_reason"]).values.tolist() == [0, -1, 0]
    assert answer["energy"].notnull().values.ravel().tolist() == [True, False, True]


def test_the_launcher_is_the_users(tmp_path):
    script = tmp_path / "launch"
    script.write_text(f'#!/bin/sh\necho "$1 $2" > {tmp_path}/asked\nshift 2\nexec mpiexec.gforker -n 2 "$@"\n')
    script.chmod(0o755)
    assert heat_error(ranks=2, launcher=f"{script} --ntasks {{ranks}}") < 1e-3
    assert (tmp_path / "asked").read_text() == "--ntasks 2\n"
    with pytest.raises(shoal.ShoalError, match="'no-such-srun' is not on the PATH"):
        heat_error(launcher="no-such-srun")
    with pytest.raises(shoal.ShoalError, match="ranks ended with status 1"):
        heat_error(launcher="false")


@pytest.mark.parametrize(
    ("ending", "workers", "compiling"),
    [(signal.SIGKILL, 0, True), (signal.SIGINT, 0, False), (signal.SIGKILL, 1, False)],
)
def test_no_rank_and_no_stale_form_outlives_a_run(ending, workers, compiling, tmp_path, monkeypatch):
    (tmp_path / "study.yaml").write_text("{model: burgers/fenics, members: 2, problem: {ranks: 2, cells: 200}}")
    cache = {"XDG_CACHE_HOME": str(tmp_path)} if compiling else {}
    command = start(
        "run", tmp_path / "study.yaml", "--out", tmp_path / "s.zarr", "--workers", workers, environment=cache
    )
    ranks, deadline = [], time.monotonic() + 90
    while len(ranks) < 2 or (compiling and not list(tmp_path.glob("shoal/forms/*.c"))):
        assert command.poll() is None and time.monotonic() < deadline, command.communicate()
        time.sleep(0.02)
        ranks = [
            p
            for p in psutil.process_iter(["cmdline", "name"])
            if "mpi4py" in (p.info["cmdline"] or ())
            and "python" in p.info["name"]
            and command.pid in [q.pid for q in p.parents()]
        ]
    os.kill(command.pid, ending)
    command.communicate(timeout=30)
    assert all(rank.status() == psutil.STATUS_ZOMBIE for rank in psutil.wait_procs(ranks, timeout=10)[1])
    if compiling:
        assert len(list(tmp_path.glob("shoal/forms/*.c"))) > len(list(tmp_path.glob("shoal/forms/*.cached")))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        assert burgers_error(cells=11) < 0.01
