"""Error against time per member on one core, for every Burgers model and Exponax: `frontier.py [PICTURE]`.

Errors are of point values on 64². The stencil and the solver run on all members, and the slower ones on the first few.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
from harness import TIMES, errors, frames, fresh_states, kernel_seconds, seconds, use_one_core

import shoal
from shoal.ensemble.report.pictures import panels, save
from shoal.ensemble.running.catalogue import shipped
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

initial = fresh_states(128)
truths = {
    nu: frames(shoal.load("burgers/solver", viscosity=nu, refinement=case[1]).predict(initial[: case[0]]))
    for nu, case in CASES.items()
}
use_one_core()

from spectral import exponax_rollout  # noqa: E402


def measure(name, true, grid=64, **settings):
    """Seconds per member, and the error. A finer `grid` is charged for, and sampled back to 64²."""
    model, states = (
        shoal.load(name, grid=grid, **settings).model,
        np.array([resample(q, grid) for q in initial[: len(true)]]),
    )
    began = time.perf_counter()
    predicted = frames(model.evaluate({"initial": states}, TIMES))[..., :: grid // 64, :: grid // 64]
    took = (time.perf_counter() - began) / len(true)
    if took < 0.005 or name.startswith("burgers/stencil"):
        took = kernel_seconds(name, states[:32], repeats=2, grid=grid, **settings)
    error = errors(predicted, true)
    if failed := np.isnan(error).sum():
        print(f"{name} {settings} fails on {failed} of {len(error)} members, which are left out")
    return took, np.nanmean(error)


def spectral(true, viscosity, grid, *settings):
    roll_out, states = exponax_rollout(viscosity, grid, *settings), [resample(q, grid) for q in initial[: len(true)]]
    predicted = [[resample(np.array(frame), 64) for frame in roll_out(state)] for state in states]
    return seconds(lambda: roll_out(states[0]).block_until_ready(), repeats=1), errors(np.array(predicted), true).mean()


def best(runs):
    """Those that no quicker one matches."""
    runs = sorted(run for run in runs if np.isfinite(run[1]))
    return np.array([run for place, run in enumerate(runs) if all(run[1] < other[1] for other in runs[:place])])


figure, (row,) = panels(1, 2, 5.6, 4)
for axes, (nu, (_, _, refinements, spectra, meshes)) in zip(row, CASES.items(), strict=True):
    true, few = truths[nu], truths[nu][:FEW]
    dampings = DAMPINGS[:2] if nu > 0.002 else DAMPINGS[2:]
    curves = {
        "burgers/stencil": [
            measure("burgers/stencil", true, grid, viscosity=nu) for grid in ((64, 128) if nu > 0.002 else (64, 192))
        ],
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
    solver = np.log(best(curves["burgers/solver"])[::-1])
    for took, error in curves["burgers/stencil"] + curves["burgers/stencil-coarse"]:
        theirs = np.exp(np.interp(np.log(error), solver[:, 1], solver[:, 0], left=np.nan))
        print(f"  Error {error:.2g}: stencil {1e3 * took:.2f} ms, solver {1e3 * theirs:.2f}, {theirs / took:.1f}x")
    axes.set(title=f"ν = {nu}", xlabel="milliseconds per member, on one core", ylabel="relative error")
    axes.grid(alpha=0.3)
figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", fontsize=9)
save(figure, Path(sys.argv[1] if sys.argv[1:] else "out/frontier.png"))
