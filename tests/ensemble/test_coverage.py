"""How often the intervals of whole studies hold the truth, over seeded repeats.

`SHOAL_REPEATS=200 pytest -s` prints the rates of more repeats, in every cell.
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
from support import UNIT, states

REPEATS = int(os.environ.get("SHOAL_REPEATS", 0))
FIRST_SEED = int(os.environ.get("SHOAL_FIRST_SEED", 0))
LEVELS = [0.05, 0.5, 0.95]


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


def plain(x, y):
    return np.sin(2 * np.pi * x) + y * y + x * y


def normal(x, y):
    return 0.8 * ndtri(x) + 0.6 * ndtri(y)


def erring(error):
    return (lambda x, y: plain(x, y) + error(x, y)), plain, 1.2


# An emulator, its reference, and a threshold.
CASES = {
    "smooth": erring(lambda x, y: 0.08 + 0.05 * np.sin(5 * x + 3 * y)),
    "skewed": erring(lambda x, y: 0.02 * np.exp(1.2 * ndtri((7 * x + 3 * y) % 1))),
    "local": erring(lambda x, y: 1.0 * (np.abs(x - 0.37) < 0.01)),
    "tail": (normal, lambda x, y: normal(x, y) + 5 * np.maximum(normal(x, y) - 2.5, 0), 4.0),
}


@cache
def levee_rows():
    """SciNet's and the solver's d* on held-out rows. Half stand for the study, and the other half for validation."""
    model = shoal.load("levee/scinet").model
    rows = {name: values[model.rows["held_out"]] for name, values in model.rows.items()}
    pairs = np.stack([model.evaluate({"a": rows["a"], "n": rows["n"]}, ())["d_star"], rows["d_star"]])
    odd = np.rint(np.abs(rows["a"]) * 100) % 2 == 1
    order = np.lexsort((rows["a"][odd], rows["n"][odd]))
    return pairs[:, odd][:, order], pairs[:, ~odd]


@cache
def stencil_tables():
    """The stencil's and the solver's peak speed at t = 0.1, where they differ most, by viscosity and state."""
    initial, viscosities = states(1024), np.linspace(0.003, 0.01, 8)
    models = [[shoal.load(f"burgers/{name}", viscosity=v).model for v in viscosities] for name in ("stencil", "solver")]
    tables = np.array([[m.evaluate({"initial": initial}, [0.1])["peak_speed"][:, 0] for m in row] for row in models])
    return tables[..., np.isfinite(tables).all(axis=(0, 1))].astype(float)


@cache
def case(kind):
    """The emulator, the reference, a threshold, and the true statistics by quadrature.

    The real emulators' answers are looked up in tables, in which each input picks a row or a column.
    """
    if kind in ("scinet", "stencil"):
        pairs = levee_rows()[0]
        tables = pairs[:, : pairs.shape[1] // 6 * 6].reshape(2, 6, -1) if kind == "scinet" else stencil_tables()
        ours, theirs = (lambda x, y, t=t: t[(y * len(t)).astype(int), (x * t.shape[1]).astype(int)] for t in tables)
        threshold, values = 0.53 if kind == "scinet" else 3.0, tables[1].T
    else:
        (ours, theirs, threshold), axis = CASES[kind], (np.arange(4000) + 0.5) / 4000
        values = theirs(axis[:, None], axis)
    first = np.array([values.mean(axis=1).var(), values.mean(axis=0).var()]) / values.var()
    exact = {"mean": values.mean(), "std": values.std(), "exceedance": (values > threshold).mean()}
    exact |= {"quantile": np.quantile(values, LEVELS, method="inverted_cdf")}
    return ours, theirs, threshold, exact | {"sobol_first": first, "sobol_total": 1 - first[::-1]}


def validated(kind, seed):
    if kind == "stencil":
        known = shoal.load("burgers/stencil").model.known_errors
        return Residuals((), {"q": known.spread["peak_speed"][:1]}, {"q": known.worst["peak_speed"][:1]})
    if kind == "scinet":
        errors = np.subtract(*levee_rows()[1])
    else:
        points = np.random.default_rng([seed, 1]).random((2, 2000))
        errors = CASES[kind][0](*points) - CASES[kind][1](*points)
    return Residuals.of({"q": reduce_errors(errors, timed=False)})


def repeat(folder, **study):
    study = {"inputs": {"x": UNIT, "y": UNIT}, "quantiles": LEVELS} | study
    statistics = shoal.run(study, folder / "s.zarr", workers=0)["statistics"]
    found = {name.removeprefix("q_"): values.values for name, values in statistics.data_vars.items()}
    shutil.rmtree(folder / "s.zarr")
    return found, statistics.attrs


def corrected(ours, theirs, known_errors=None, pairs=None):
    reference = {"model": Formula("theirs", theirs, 1e-3), "members": pairs}
    return {"model": Formula("ours", ours, 1e-6, known_errors), "correct_with": reference}


def holds(statistics, name, value):
    return np.mean((statistics[f"{name}_low"] <= value) & (value <= statistics[f"{name}_high"]))


def fewest(share, repeats):
    """The hits that a true rate of `share` falls short of once in a thousand times."""
    return stats.binom.ppf(0.001, repeats, share)


def seeds(quick):
    return range(FIRST_SEED, FIRST_SEED + (REPEATS or quick))


def assert_covered(hits, repeats, label):
    print(f"\n{label}:", {name: round(100 * float(count) / repeats, 1) for name, count in hits.items()})
    assert min(hits.values()) >= (0.92 * repeats if REPEATS else fewest(0.95, repeats))


KINDS = [*CASES, "scinet", "stencil"]
CELLS = [(kind, design, None, True) for kind in KINDS for design in ("random", "sobol")]
OTHER_AUDITS = [(kind, "sobol", *audit) for kind in KINDS for audit in ((32, True), (None, False))]


@pytest.mark.parametrize(
    ("kind", "design", "pairs", "known"), CELLS + OTHER_AUDITS if REPEATS else [*CELLS[1::4], OTHER_AUDITS[7]]
)
def test_intervals_cover_the_truth(kind, design, pairs, known, tmp_path):
    (ours, theirs, threshold, exact), hits, near, raw = case(kind), Counter(), 0, 0
    study = {"members": 4096, "design": design, "exceedance": {"q": threshold}, "sensitivity": {"members": 2048}}
    for seed in seeds(16):
        models = corrected(ours, theirs, validated(kind, seed) if known else None, pairs)
        best, _ = repeat(tmp_path, seed=seed, **study, **models)
        hits.update({name: holds(best, name, value) for name, value in exact.items()})
        half = (best["mean_high"] - best["mean_low"]) / 2
        near, raw = (
            near + (abs(best["mean"] - exact["mean"]) <= half / 3),
            raw + (abs(best["mean_raw"] - exact["mean"]) <= half),
        )
    assert_covered(hits, repeats := len(seeds(16)), f"{kind}, {design}, {pairs or 'usual'} pairs, validated {known}")
    if kind == "smooth" and not pairs:
        assert near <= 0.8 * repeats
        assert raw <= 0.1 * repeats
        assert not REPEATS or max(hits.values()) <= 0.99 * repeats


@pytest.mark.parametrize("kind", KINDS if REPEATS else ["skewed"])
def test_a_tolerance_is_met_and_covers_the_truth(kind, tmp_path):
    (ours, theirs, threshold, exact), hits = case(kind), Counter()
    half = 0.015 * exact["std"]
    tolerance = {"q_mean": half, "q_quantile": 3 * half, "q_exceedance": "20%" if kind in ("tail", "stencil") else "4%"}
    for seed in seeds(12):
        models = corrected(ours, theirs, validated(kind, seed))
        best, facts = repeat(tmp_path, seed=seed, tolerance=tolerance, exceedance={"q": threshold}, **models)
        hits.update({name: holds(best, name, exact[name]) for name in ("mean", "std", "quantile", "exceedance")})
        hits.update(met=int(all(facts["tolerance_met"].values())))
        assert facts["tolerance_met"]["q_mean"] == (best["mean_high"] - best["mean_low"] <= 2 * half)
    assert_covered(hits, len(seeds(12)), f"{kind}, tolerance")


def test_a_ladder_covers_the_truth_in_narrower_intervals(tmp_path):
    (ours, theirs, threshold, exact), hits, gains = case("smooth"), Counter(), []
    rough = Formula("rough", lambda x, y: 0.8 * ours(x, y) + 0.3 * np.cos(7 * x * y), 1e-7)
    reference, middle = {"model": Formula("theirs", theirs, 1e-2), "members": 64}, Formula("ours", ours, 1e-5)
    study = {"model": rough, "members": 2**14, "design": "sobol", "exceedance": {"q": threshold}}
    for seed in seeds(16):
        best, facts = repeat(tmp_path, seed=seed, correct_with=[middle, reference], **study)
        hits.update({name: holds(best, name, exact[name]) for name in ("mean", "std", "quantile", "exceedance")})
        assert [label for label, _ in facts["ladder"]] == ["rough", "ours"]
        if len(gains) < 3:
            direct, _ = repeat(tmp_path, seed=seed, correct_with=reference, **study)
            gains.append((direct["mean_high"] - direct["mean_low"]) / (best["mean_high"] - best["mean_low"]))
    assert_covered(hits, len(seeds(16)), "ladder")
    assert min(gains) > 2.5


def test_the_mean_of_a_long_tail_is_covered(tmp_path):
    model, hits = Formula("wild", lambda x, y: np.exp(3 * ndtri(x)), 1e-6), Counter()
    for seed in seeds(40):
        hits.update(mean=holds(repeat(tmp_path, model=model, members=10_000, seed=seed)[0], "mean", np.exp(4.5)))
    assert_covered(hits, len(seeds(40)), "lognormal")


@pytest.mark.parametrize(
    ("ours", "theirs", "threshold", "truth", "widest"),
    [
        (lambda x, y: ndtri(x) * 1.02 + 0.05 * np.sin(9 * y), lambda x, y: ndtri(x), -ndtri(1e-4), 1e-4, 1.6e-4),
        (
            lambda x, y: ndtri(x),
            lambda x, y: ndtri(x) + 5 * np.maximum(ndtri(x) - 3, 0),
            4.5,
            stats.norm.sf(3.25),
            6e-4,
        ),
        # The error is in the tail of an input that the emulator all but ignores.
        (lambda x, y: x + 0.01 * y, lambda x, y: x + 3 * (y > 0.999), 2.0, 1e-3, 1.5e-3),
    ],
    ids=["smooth", "tail of the output", "tail of an input"],
)
def test_a_rare_event_has_a_narrow_interval(ours, theirs, threshold, truth, widest, tmp_path):
    study = {"members": 200_000, "exceedance": {"q": threshold}} | corrected(ours, theirs)
    repeats = [repeat(tmp_path, seed=seed, **study)[0] for seed in seeds(16)]
    widths = [(best["exceedance_high"] - best["exceedance_low"]).item() for best in repeats]
    hits = {"exceedance": sum(holds(best, "exceedance", truth) for best in repeats)}
    assert_covered(hits, len(repeats), f"rare, of widths from {min(widths):.2g} to {max(widths):.2g}")
    assert 0 < min(widths) <= np.median(widths) <= widest
