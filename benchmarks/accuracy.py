"""Errors of the Burgers models, and their count of members that are not finite.

python benchmarks/accuracy.py [FOLDER]

FOLDER may hold .npz files of independent solutions: `initial`, `time` and `solution`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import SEED, TIMES, converged, errors, fresh_states, unchecked

import shoal

MODELS = ("burgers/stencil", "burgers/solver")
CASES = {
    "in distribution": (512, {}, {}),
    "out of distribution": (512, {"coefficients": "uniform"}, {}),
    "no mean flow": (128, {"offset": 0}, {}),
    "viscosity 0.002": (64, {}, {"viscosity": 0.002}),
    "viscosity 0.01": (128, {}, {"viscosity": 0.01}),
    "grid 128": (64, {"grid": 128}, {"grid": 128}),
}


def show(label, initial, true, times=TIMES, **settings):
    for name in MODELS:
        error = errors(unchecked(shoal.load(name, **settings), initial, times), true)
        print(f"{label:32}{name:18}{len(error):5} members  mean {error.mean():.5f}  worst {error.max():.5f}")


for label, (count, inputs, settings) in CASES.items():
    initial = fresh_states(count, **inputs)
    show(label, initial, converged(initial, **settings), **settings)

for path in sorted(Path(sys.argv[1]).glob("*.npz")) if sys.argv[1:] else ():
    given = np.load(path)
    show(path.stem, given["initial"], given["solution"], given["time"])
    print(f"{'':32}refinement 2 errs by {errors(converged(given['initial']), given['solution']).mean():.5f}")

for name in MODELS:
    with tempfile.TemporaryDirectory() as folder:
        study = {"model": name, "members": 20_000, "seed": SEED, "keep": "quantities", "correct_with": "none"}
        status = shoal.run(study, Path(folder, "study.zarr"), workers=0)["members/status"].values
    print(f"{name}: of {len(status):,} members, {(status != 0).sum()} went to the solver")
