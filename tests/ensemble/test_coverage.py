"""How often the intervals of whole studies hold the truth, over seeded repeats.

`SHOAL_REPEATS=400 pytest -s` prints the rates of more repeats, in every cell.
"""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

import shoal
from shoal.core.free_problem import FreeProblem
from shoal.core.model import Model
from shoal.core.residuals import Residuals, reduce_errors
from support import UNIT

REPEATS = int(os.environ.get("SHOAL_REPEATS", 0))


@dataclass(frozen=True)
class Formula(Model):
    """q(x, y) in this process, as a function's own process would cost each repeat more than its study does."""

    name: str
    formula: Callable
    seconds: float
    known_errors: Residuals | None = None

    problem = FreeProblem.of("formula", {"x": (), "y": ()}, {"q": ()})
    fingerprint = property(lambda self: self.name)

    def cost(self, times):
        return self.seconds

    def evaluate(self, inputs, times, device="cpu"):
        return {"q": self.formula(**inputs), "status": np.zeros(len(inputs["x"]), np.int8)}


def truth(x, y):
    return np.sin(2 * np.pi * x) + y * y + x * y


ERRORS = {
    "smooth": lambda x, y: 0.08 + 0.05 * np.sin(5 * x + 3 * y),
    "skewed": lambda x, y: 0.02 * np.exp(1.2 * ndtri((7 * x + 3 * y) % 1)),
    "localised": lambda x, y: 1.0 * (np.abs(x - 0.37) < 0.01),
}


@cache
def levee_rows():
    """SciNet's and the solver's d* on held-out rows. Half stand for the study, and the other half for validation."""
    model = shoal.load("levee/scinet").model
    rows = {name: values[model.rows["held_out"]] for name, values in model.rows.items()}
    pairs = np.stack([model.evaluate({"a": rows["a"], "n": rows["n"]}, ())["d_star"], rows["d_star"]])
    odd = np.rint(np.abs(rows["a"]) * 100) % 2 == 1
    return pairs[:, odd], pairs[:, ~odd]


@cache
def case(kind):
    """The emulator, the solver, a threshold, a tolerance, and the true mean, exceedance and 0.9 quantile."""
    if kind == "scinet":
        pairs = levee_rows()[0]
        ours, theirs = (lambda x, y, row=row: row[(x * len(row)).astype(int)] for row in pairs)
        threshold, tolerance, values = 0.53, 3e-4, pairs[1]
    else:
        ours, theirs, axis = (lambda x, y: truth(x, y) + ERRORS[kind](x, y)), truth, (np.arange(3000) + 0.5) / 3000
        threshold, tolerance, values = 1.2, 0.03, truth(axis[:, None], axis)
    exact = {"mean": values.mean(), "exceedance": (values > threshold).mean(), "quantile": np.quantile(values, 0.9)}
    return ours, theirs, threshold, tolerance, exact


def validated(kind, seed):
    if kind == "scinet":
        errors = np.subtract(*levee_rows()[1])
    else:
        errors = ERRORS[kind](*np.random.default_rng([seed, 1]).random((2, 2000)))
    return Residuals.of({"q": reduce_errors(errors, timed=False)})


def repeat(ours, theirs, known_errors, pairs, folder, **keys):
    study = {"model": Formula("ours", ours, 1e-6, known_errors), "inputs": {"x": UNIT, "y": UNIT}, "quantiles": 0.9}
    study |= {"correct_with": {"model": Formula("theirs", theirs, 1e-3), "members": pairs}}
    statistics = shoal.run(study | keys, folder / "s.zarr", workers=0)["statistics"]
    found = {name.removeprefix("q_"): values.item() for name, values in statistics.data_vars.items()}
    shutil.rmtree(folder / "s.zarr")
    return found


def holds(statistics, name, value):
    return int(statistics[f"{name}_low"] <= value <= statistics[f"{name}_high"])


def fewest(share, repeats):
    """The hits that a true rate of `share` falls short of once in a thousand times."""
    return stats.binom.ppf(0.001, repeats, share)


KINDS, DESIGNS = [*ERRORS, "scinet"], ["random", "lhs", "sobol", "tolerance"]
CELLS = [(kind, design, 128, True) for kind in KINDS for design in DESIGNS]
SMALL_AUDITS = [(kind, "sobol", *audit) for kind in KINDS for audit in ((32, True), (256, False))]


@pytest.mark.parametrize(
    ("kind", "design", "pairs", "known"), CELLS + SMALL_AUDITS if REPEATS else CELLS[::5] + SMALL_AUDITS[4:6]
)
def test_intervals_cover_the_truth(kind, design, pairs, known, tmp_path):
    (ours, theirs, threshold, tolerance, exact), hits, repeats = case(kind), Counter(), REPEATS or 60
    size = {"tolerance": {"q_mean": tolerance}} if design == "tolerance" else {"members": 4096, "design": design}
    for seed in range(repeats):
        errors = validated(kind, seed) if known else None
        best = repeat(ours, theirs, errors, pairs, tmp_path, seed=seed, exceedance={"q": threshold}, **size)
        half = best["mean_high"] - best["mean"]
        hits.update({name: holds(best, name, value) for name, value in exact.items()})
        hits.update(raw=int(abs(best["mean_raw"] - exact["mean"]) <= half), narrow=int(half <= tolerance))
        hits.update(half_as_wide=int(abs(best["mean"] - exact["mean"]) <= half / 2))
    print(f"\n{kind}, {design}, {pairs} pairs:", {name: count / repeats for name, count in hits.items()})
    assert min(hits[name] for name in exact) >= (0.92 * repeats if REPEATS else fewest(0.95, repeats))
    if kind == "smooth":
        assert hits["half_as_wide"] <= 0.85 * repeats
        assert hits["raw"] <= 0.1 * repeats
    if design == "tolerance":
        assert hits["narrow"] >= 0.9 * repeats


def test_a_rare_event_has_a_narrow_interval(tmp_path):
    models = (lambda x, y: ndtri(x) * 1.02 + 0.05 * np.sin(9 * y)), (lambda x, y: ndtri(x))
    study = {"members": 200_000, "exceedance": {"q": -ndtri(1e-4)}}
    repeats = [repeat(*models, None, 128, tmp_path, seed=seed, **study) for seed in range(40)]
    widths = [best["exceedance_high"] - best["exceedance_low"] for best in repeats]
    print(f"\nwidths from {min(widths):.2g} to {max(widths):.2g}")
    assert 0 < min(widths) <= max(widths) <= 2e-4
    assert sum(holds(best, "exceedance", 1e-4) for best in repeats) >= 36
