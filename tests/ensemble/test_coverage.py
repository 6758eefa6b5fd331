"""How often intervals hold the truth, over seeded repeats. `pytest -s` prints the rates.

A repeat takes a study's own samplers, models and estimators, in memory. One test shows that a store gives the same.
"""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import ndtri

import shoal
from shoal.emulators.folder import Residuals, reduce_errors
from shoal.ensemble.estimators.correction import BOUND_FACTOR, compare, correct
from shoal.ensemble.estimators.statistics import Estimator
from shoal.ensemble.estimators.threshold_audit import Boundary, Watched
from shoal.ensemble.methods import tolerance as sizing
from shoal.ensemble.methods.audit import audit_plan, known_error
from shoal.ensemble.methods.setup import set_up_study
from shoal.ensemble.sampling.draws import Stream, generator

REPEATS = 1000
UNIT = {"distribution": "uniform", "low": 0, "high": 1}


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
        ours, theirs = (lambda x, y, row=row: {"q": row[(x * len(row)).astype(int)]} for row in pairs)
        threshold, tolerance, values = 0.53, 3e-4, pairs[1]
    else:
        ours, theirs = (lambda x, y: {"q": truth(x, y) + ERRORS[kind](x, y)}), (lambda x, y: {"q": truth(x, y)})
        axis = (np.arange(3000) + 0.5) / 3000
        threshold, tolerance, values = 1.2, 0.03, truth(axis[:, None], axis)
    ours.cost, theirs.cost = 1e-6, 0.1
    exact = {"mean": values.mean(), "exceedance": (values > threshold).mean(), "quantile": np.quantile(values, 0.9)}
    return ours, theirs, threshold, tolerance, exact


def study_of(kind, design, pairs):
    ours, theirs, threshold, tolerance, _ = case(kind)
    size = {"tolerance": {"q_mean": tolerance}} if design == "tolerance" else {"members": 4096, "design": design}
    return size | {
        "model": ours,
        "inputs": {"x": UNIT, "y": UNIT},
        "exceedance": {"q": threshold},
        "quantiles": 0.9,
        "correct_with": {"model": theirs, "members": pairs},
        "solver_budget": 1000,
    }


def validated(kind, seed):
    if kind == "scinet":
        errors = np.subtract(*levee_rows()[1])
    else:
        errors = ERRORS[kind](*np.random.default_rng([seed, 1]).random((2, 2000)))
    return Residuals.of({"q": reduce_errors(errors, timed=False)})


def everything(plan):
    inputs = next(plan.points.inputs(range(plan.points.count), plan.points.count))
    return inputs, {name: values[:, None] for name, values in plan.evaluate(inputs, "cpu").items()}


def repeat(setup, seed, residuals):
    audit = replace(setup.audit, residuals=residuals)
    setup = replace(setup, draws=replace(setup.draws, seed=seed), audit=audit)
    if setup.study.tolerance:
        setup = sizing.sized(
            setup,
            sizing.decide(setup, lambda plan, names: {name: everything(plan)[1][name] for name in names}, None),
        )
    plan, audit, count = setup.plan, setup.audit, setup.draws.count
    (inputs, members), pairs = everything(plan), everything(audit_plan(setup, audit))[1]
    thresholds, (floor, worst) = plan.thresholds("q"), known_error(plan, audit, "q")
    estimator = Estimator(count, thresholds, [0.9], 0.95, 16 * (setup.draws.design != "random"))
    raw, table = (
        estimator.describe(estimator.summarise(members["q"])),
        compare(pairs["q"], pairs["q_error"], thresholds),
    )
    watched = Watched(members["q"], thresholds, BOUND_FACTOR * np.maximum(worst, table[2]))
    boundary = Boundary.choose([watched], audit.members, generator(seed, Stream.BOUNDARY, 0))
    errors = (members["q"] - audit.solver.evaluate(inputs, ())["q"][:, None])[boundary.chosen]
    worst = np.abs([worst, table[2], *errors]).max(axis=0)
    flips = boundary.flips(watched._replace(reach=BOUND_FACTOR * worst), errors, 0.95)
    return raw, correct(raw, count, table, audit.members, floor, worst, 0.95, flips)


def holds(statistics, name, value):
    return int(statistics[f"{name}_low"].item() <= value <= statistics[f"{name}_high"].item())


@pytest.mark.parametrize("kind", [*ERRORS, "scinet"])
@pytest.mark.parametrize(
    ("design", "pairs", "floor"),
    [
        *((design, 128, True) for design in ("random", "lhs", "sobol", "tolerance")),
        ("sobol", 32, True),
        ("sobol", 256, False),
    ],
)
def test_intervals_cover_the_truth(kind, design, pairs, floor):
    setup, (*_, tolerance, exact), hits = set_up_study(study_of(kind, design, pairs)), case(kind), Counter()
    for seed in range(REPEATS):
        raw, best = repeat(setup, seed, validated(kind, seed) if floor else Residuals())
        hits.update({name: holds(best, name, value) for name, value in exact.items()})
        hits.update(
            raw=holds(raw, "mean", exact["mean"]), narrow=int((best["mean_high"] - best["mean"]).item() <= tolerance)
        )
    print(f"\n{kind}, {design}, {pairs} pairs:", {name: count / REPEATS for name, count in hits.items()})
    assert min(hits[name] for name in exact) >= 0.92 * REPEATS
    if kind == "smooth":
        assert hits["mean"] <= 0.98 * REPEATS
        assert hits["raw"] <= 0.1 * REPEATS
    if design == "tolerance":
        assert hits["narrow"] >= 0.9 * REPEATS


@pytest.mark.parametrize("design", ["sobol", "tolerance"])
def test_a_store_gives_what_a_repeat_does(design, tmp_path):
    study = study_of("skewed", design, 64)
    statistics = shoal.run(study, tmp_path / "study.zarr", workers=0)["statistics"]
    for name, values in repeat(set_up_study(study), 0, Residuals())[1].items():
        if name != "trials":
            assert statistics[f"q_{name}"].item() == pytest.approx(values.item(), rel=1e-12), name


def test_a_rare_event_has_a_narrow_interval():
    def emulator(x, y):
        return {"q": ndtri(x) * 1.02 + 0.05 * np.sin(9 * y)}

    study = study_of("smooth", "random", 128) | {
        "model": emulator,
        "members": 200_000,
        "exceedance": {"q": -ndtri(1e-4)},
    }
    study["correct_with"]["model"] = lambda x, y: {"q": ndtri(x)}
    repeats = [repeat(set_up_study(study), seed, Residuals())[1] for seed in range(40)]
    widths = [(best["exceedance_high"] - best["exceedance_low"]).item() for best in repeats]
    print(f"\nwidths from {min(widths):.2g} to {max(widths):.2g}")
    assert 0 < min(widths) <= max(widths) <= 2e-4
    assert sum(holds(best, "exceedance", 1e-4) for best in repeats) >= 36
