"""The x from 0 to 1 at which y is largest: a grid, and then a finer one around its best point."""

import numpy as np
import xarray as xr

from shoal.core.progress import note
from shoal.ensemble.methods.method import Method


class Refinement(Method):
    points: int = 5

    adaptive = True

    def run(self, session, setup, statistics):
        best, half = 0.5, 0.5
        for number in (1, 2):
            session.report(note(f"round {number}"))
            runs = session.evaluate("refine", setup.plan_at({"x": np.linspace(best - half, best + half, self.points)}))
            best, half = runs["x"].values[runs["y"].values.argmax()], 2 * half / (self.points - 1)
        return xr.Dataset({"best_x": best})
