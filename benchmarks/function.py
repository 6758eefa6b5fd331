"""Whole studies of a cheap vectorised function, in one process: its start, the store and the statistics included."""

import tempfile
import time
from pathlib import Path

import numpy as np

import shoal

UNIT = {"distribution": "uniform", "low": 0, "high": 1}


def model(x, y):
    return {"q": np.sin(x) + y * y}


def seconds(members):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        began = time.perf_counter()
        study = {"model": model, "inputs": {"x": UNIT, "y": UNIT}, "members": members}
        shoal.run(study, Path(folder, "study.zarr"), workers=0)
        return time.perf_counter() - began


for members in (4096, 4_000_000, 10_000_000):
    best = min(seconds(members) for _ in range(3))
    print(f"{members:>10,} members  {best:.2f} s  {members / best:,.0f} a second")
