"""Error against time per member on one core.

    frontier.py [PICTURE]           every Burgers model and Exponax, on 64²
    frontier.py grids [GRID ...]    the stencil against the solver at equal error, on each output grid

Errors are of point values on the output grid. The stencil and the solver run on all members, and the slower ones on the
first few.
"""

import itertools
import math
import sys
import time
from pathlib import Path

import numpy as np
from harness import TIMES, errors, frames, fresh_states, kernel_seconds, seconds, use_one_core

import shoal
from shoal.ensemble.report.pictures import panels, save
from shoal.ensemble.running.catalogue import shipped
from shoal.ensemble.running.guard import guarded
from shoal.ensemble.running.workers import batch_size
from shoal.physics.periodic import resample

FEW = 3
# The members, the truth's refinement, the solver's refinements, and Exponax's and FEniCSx's settings.
CASES = {
    0.005: (
        128,
        2,
        np.arange(0.4, 1.25, 0.05),
        [(80, 2, 30, 1), (80, 3, 25, 1), (96, 4, 25, 1), (112, 4, 25, 1)],
        [(32, 0.004), (64, 0.001)],
    ),
    0.001: (
        64,
        1.15,
        np.arange(0.15, 0.61, 0.05),
        [(160, 3, 70, 2 / 3), (224, 3, 100, 2 / 3), (288, 3, 130, 2 / 3)],
        [(80, 0.002), (128, 0.001)],
    ),
}
DAMPINGS = (0, 0.3, 0.6, 1, 1.5)

OUTPUT_GRIDS = (64, 70, 100, 128, 200, 251, 256)
# For `grids`: the members, the rounds of timing, the truth's refinement, the solver's refinements and dampings, and the
# points per side that the stencil is given at least, so that it errs by less than 0.005.
GRID_CASES = {
    0.005: (64, 7, 1.5, (0.55, 0.6, 0.65, 0.7, 0.75), (0, 0.2, 0.4), 64),
    0.001: (8, 2, 1.15, (0.55, 0.65, 0.75), (0, 0.4), 192),
}


def measure(name, true, **settings):
    """Seconds per member, and the error."""
    model, states = shoal.load(name, **settings).model, fresh_states(128)[: len(true)]
    began = time.perf_counter()
    predicted = frames(model.evaluate({"initial": states}, TIMES))
    took = (time.perf_counter() - began) / len(true)
    if took < 0.005 or name.startswith("burgers/stencil"):
        took = kernel_seconds(name, states[:32], repeats=2, **settings)
    error = errors(predicted, true)
    if failed := np.isnan(error).sum():
        print(f"{name} {settings} fails on {failed} of {len(error)} members, which are left out")
    return took, np.nanmean(error)


def spectral(true, viscosity, grid, *settings):
    from spectral import exponax_rollout

    initial = fresh_states(128)
    roll_out, states = exponax_rollout(viscosity, grid, *settings), [resample(q, grid) for q in initial[: len(true)]]
    predicted = [[resample(np.array(frame), 64) for frame in roll_out(state)] for state in states]
    return seconds(lambda: roll_out(states[0]).block_until_ready(), repeats=1), errors(np.array(predicted), true).mean()


def best(runs):
    """Those that no quicker one matches."""
    runs = sorted(run for run in runs if np.isfinite(run[1]))
    return np.array([run for place, run in enumerate(runs) if all(run[1] < other[1] for other in runs[:place])])


def at_error(runs, error):
    """The seconds of the best curve through (seconds, error) runs at that error, or NaN if none is as accurate."""
    laps, errs = np.log(best(runs)[::-1]).T
    return np.exp(np.interp(np.log(error), errs, laps, left=np.nan))


def all_models(picture):
    initial = fresh_states(128)
    truths = {
        nu: frames(shoal.load("burgers/solver", viscosity=nu, refinement=case[1]).predict(initial[: case[0]]))
        for nu, case in CASES.items()
    }
    use_one_core()
    figure, (row,) = panels(1, 2, 5.6, 4)
    for axes, (nu, (_, _, refinements, spectra, meshes)) in zip(row, CASES.items(), strict=True):
        true, few = truths[nu], truths[nu][:FEW]
        dampings, finer = (DAMPINGS[:2], 2) if nu > 0.002 else (DAMPINGS[2:], 1.5)
        curves = {
            "burgers/stencil": [measure("burgers/stencil", true, viscosity=nu, refinement=r) for r in (1, finer)],
            "burgers/stencil-coarse": [measure("burgers/stencil-coarse", true, viscosity=nu)],
            "burgers/solver": [
                measure("burgers/solver", true, viscosity=nu, refinement=r, damping=d)
                for r, d in itertools.product(refinements, dampings)
            ],
            "Exponax": [spectral(few, nu, *settings) for settings in spectra],
            "burgers/fenics": [
                measure("burgers/fenics", few, viscosity=nu, cells=cells, step=step) for cells, step in meshes
            ],
        }
        for name in (name for name in shipped() if name.startswith(("burgers/fno", "burgers/resnet"))):
            measure(name, few[:1], viscosity=nu)
            curves[name] = [measure(name, few, viscosity=nu)]
        print(f"viscosity {nu}")
        for name, runs in curves.items():
            laps, errs = best(runs).reshape(-1, 2).T
            print(f"  {name:24}", *(f"{1e3 * lap:.3g} ms {error:.2g};" for lap, error in zip(laps, errs, strict=True)))
            axes.loglog(
                1e3 * laps,
                errs,
                "o-" if len(runs) > 1 else "x",
                label=name,
                linewidth=2.5 if "stencil" in name else 1.2,
                markersize=5,
            )
        for took, error in curves["burgers/stencil"] + curves["burgers/stencil-coarse"]:
            theirs = at_error(curves["burgers/solver"], error)
            print(f"  Error {error:.2g}: stencil {1e3 * took:.2f} ms, solver {1e3 * theirs:.2f}, {theirs / took:.1f}x")
        axes.set(title=f"ν = {nu}", xlabel="milliseconds per member, on one core", ylabel="relative error")
        axes.grid(alpha=0.3)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", fontsize=9)
    save(figure, picture)


def cpu_seconds(model, batches):
    began = time.process_time()
    for batch in batches:
        model.evaluate({"initial": batch}, TIMES)
    return (time.process_time() - began) / sum(map(len, batches))


def on_grid(viscosity, grid):
    """The models take turns on a study's batches, bare and then as a study wraps them. Each keeps its best round."""
    count, rounds, finer, refinements, dampings, points = GRID_CASES[viscosity]

    def load(name, **settings):
        return shoal.load(f"burgers/{name}", viscosity=viscosity, grid=grid, **settings).model

    full = grid * math.ceil(load("stencil").architecture.resolution / (viscosity * grid))
    stencil, truth = load("stencil", refinement=max(1, points / full)), load("solver", refinement=finer)
    models = [stencil, *(load("solver", refinement=r, damping=d) for r, d in itertools.product(refinements, dampings))]
    size = batch_size(stencil.cost(TIMES), 8 * grid**2 * (len(TIMES) + 1), stencil.needs, "cpu")
    batches, gaps = np.array_split(fresh_states(count, grid), math.ceil(count / size)), []
    for inputs in ({"initial": batch} for batch in batches):
        true = frames(truth.evaluate(inputs, TIMES))
        gaps.append([errors(frames(model.evaluate(inputs, TIMES)), true) for model in models])
    ours, *theirs = np.concatenate(gaps, axis=1).mean(axis=1)
    report = [f"ν = {viscosity}, {grid}², refinement {stencil.refinement:.3g}: error {ours:.4f}"]
    for label, timed in (("bare", models), ("guarded", [guarded(model) for model in models])):
        took, *laps = np.min([[cpu_seconds(model, batches) for model in timed] for _ in range(rounds)], axis=0)
        solver = at_error(list(zip(laps, theirs, strict=True)), ours)
        report.append(f"{label} {1e3 * took:.2f} ms against {1e3 * solver:.2f}, {solver / took:.2f}x")
    print(*report, sep="; ", flush=True)


if sys.argv[1:2] == ["grids"]:
    use_one_core()
    for case in itertools.product(GRID_CASES, [int(grid) for grid in sys.argv[2:]] or OUTPUT_GRIDS):
        on_grid(*case)
else:
    all_models(Path(sys.argv[1] if sys.argv[1:] else "out/frontier.png"))
