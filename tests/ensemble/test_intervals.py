"""What is not known widens an interval, and a tolerance is met or says why not. Through whole studies."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import shoal
from shoal.ensemble.report.summary import remarks, sobol_table, with_interval
from support import UNIT, Interrupt, files, interrupt_at

pytestmark = pytest.mark.usefixtures("in_tmp_path")
NORMAL = {"distribution": "normal", "std": 1}


def costing(seconds, function):
    function.cost = seconds
    return function


def run(study, out="s.zarr", **options):
    return shoal.run(study, out, workers=0, **options)


def holds(tree, name, value):
    return ((tree[f"statistics/{name}_low"] <= value) & (value <= tree[f"statistics/{name}_high"])).all()


def half(tree, name):
    return (tree[f"statistics/{name}_high"] - tree[f"statistics/{name}_low"]).max().item() / 2


def said(tree):
    return " ".join(remarks(tree))


@pytest.mark.parametrize("emulated", [False, True])
def test_members_that_fail_may_be_the_extreme_ones(emulated):
    def censored(x):
        return {"y": np.where(x > 2.5, np.nan, x)}

    models = {"model": lambda x: {"y": x + 0.01}, "correct_with": censored} if emulated else {"model": censored}
    study = {"members": 100_000, "inputs": {"x": NORMAL}, "exceedance": {"y": [2.4, 3]}, "below": {"y": [-3, 3]}}
    tree = run(study | models | {"quantiles": [0.5, 0.99, 0.999], "max_failed": 0.05})
    assert holds(tree, "y_exceedance", stats.norm.sf([2.4, 3]))
    assert holds(tree, "y_below", stats.norm.cdf([-3, 3]))
    assert holds(tree, "y_quantile", stats.norm.ppf([0.5, 0.99, 0.999]))
    assert holds(tree, "y_mean", stats.truncnorm(-np.inf, 2.5).mean())
    assert np.isinf(tree["statistics/y_quantile_high"][2])
    assert half(tree, "y_exceedance") < 0.008
    assert ("of those that it would answer" if emulated else "only of the members that answered") in said(tree)


@pytest.mark.parametrize("more", [{}, {"designs": {"gain": [1, 1]}}])
def test_a_member_without_one_output_counts_for_the_others(more):
    def flood(a, gain=1):
        return {"wet": gain * (a >= 0.008), "arrival": np.where(a < 0.008, np.nan, a)}

    tree = run({"model": flood, "members": 2048, "design": "sobol", "inputs": {"a": UNIT}} | more)
    np.testing.assert_allclose(tree["statistics/wet_mean"], 0.992, atol=5e-4)
    np.testing.assert_allclose(tree["statistics/arrival_mean"], 0.504, atol=5e-4)
    assert tree["statistics"].attrs["members_with"] == {"wet": 2048, "arrival": tree["statistics"].attrs["members"]}


@pytest.mark.parametrize("emulated", [False, True])
def test_whole_numbers_are_counted_on_the_right_side_of_a_threshold(emulated):
    def count(x):
        return {"n": np.floor(4 * x)}

    models = {"model": lambda x: {"n": 3.9 * x - 0.43}, "correct_with": count} if emulated else {"model": count}
    study = {"members": 4096, "inputs": {"x": UNIT}, "exceedance": {"n": 1}, "below": {"n": 1}, "quantiles": [0.4]}
    tree = run(study | models)
    assert holds(tree, "n_exceedance", 0.5)
    assert holds(tree, "n_below", 0.25)
    assert max(half(tree, "n_exceedance"), half(tree, "n_below")) < 0.06
    assert holds(tree, "n_quantile", 1)
    assert {"n_p<1", "n_p<1_low", "n_p>1_high", "n_std_low", "n_q0.4_high"} <= set(shoal.rank(tree))


def test_a_field_that_is_not_kept_has_both_probabilities_and_an_interval_for_its_spread():
    def plume(x):
        return {"c": x[:, None, None] * np.ones((32, 32))}

    study = {"model": plume, "members": 2000, "inputs": {"x": UNIT}, "keep": "quantities", "below": {"c": 0.2}}
    tree = run(study | {"exceedance": {"c": 0.2}})
    assert "c" not in tree["members"]
    assert holds(tree, "c_below", 0.2) & holds(tree, "c_exceedance", 0.8) & holds(tree, "c_std", 12**-0.5)
    assert half(tree, "c_std") < 0.01


def test_an_emulator_that_knows_nothing_gives_the_audits_own_answer():
    study = {"model": lambda x: {"y": 0 * x}, "correct_with": lambda x: {"y": x}, "exceedance": {"y": 1}}
    tree = run(study | {"members": 4096, "inputs": {"x": NORMAL}})
    assert holds(tree, "y_mean", 0) & holds(tree, "y_std", 1) & holds(tree, "y_exceedance", stats.norm.sf(1))
    assert holds(tree, "y_quantile", stats.norm.ppf([0.05, 0.5, 0.95]))
    assert half(tree, "y_mean") < 1.2 * 1.96 / 256**0.5


def test_an_error_that_follows_the_value_closely_is_not_smoothed_away():
    study = {"model": lambda x: {"y": x + 0.004 * np.sin(80 * x)}, "correct_with": lambda x: {"y": x}}
    levels = np.linspace(0.1, 0.9, 17)
    tree = run(study | {"members": 2**14, "design": "sobol", "inputs": {"x": UNIT}, "quantiles": levels.tolist()})
    assert holds(tree, "y_quantile", levels)


@pytest.mark.parametrize("slope", [0, 1e-3])
def test_a_quantile_at_a_cap_is_the_cap(slope):
    study = {"model": lambda x, z: {"y": np.minimum(x, 0.5) + 0.05 * z}, "inputs": {"x": NORMAL, "z": NORMAL}}
    study["correct_with"] = lambda x, z: {"y": np.minimum(x, 0.5 + slope * x)}
    tree, true = run(study | {"members": 8192, "quantiles": 0.95}), 0.5 + slope * stats.norm.ppf(0.95)
    assert holds(tree, "y_quantile", true)
    assert abs(tree["statistics/y_quantile"] - true) <= slope


def test_no_member_is_solved_twice_when_a_study_asks_for_more():
    study = {"model": lambda x: {"y": 1.01 * x + 0.02 * np.sin(40 * x)}, "correct_with": lambda x: {"y": x}}
    study |= {"inputs": {"x": NORMAL}, "members": 4000, "exceedance": {"y": 2}}
    before = run(study)["boundary/x"].values
    after = run(study | {"members": 5000, "below": {"y": -2}})["boundary/x"].values
    np.testing.assert_array_equal(after[: len(before)], before)
    assert len(set(after)) == len(after) > len(before) > 10


@pytest.mark.parametrize("design", ["sobol", "lhs"])
def test_replicates_that_agree_on_a_jump_by_chance_do_not_make_the_mean_certain(design):
    edges = np.linspace(0.3, 0.7, 300)
    study = {"model": lambda u: {"y": 1.0 * (u[:, None] > edges)}, "inputs": {"u": UNIT}, "members": 1024}
    statistics = run(study | {"design": design})["statistics"]
    for name, true in (("mean", 1 - edges), ("std", np.sqrt(edges * (1 - edges)))):
        assert ((statistics[f"y_{name}_low"] <= true) & (true <= statistics[f"y_{name}_high"])).mean() > 0.93


def test_a_few_listed_members_are_all_solved():
    study = {
        "model": lambda x: {"y": 1 + x},
        "correct_with": lambda x: {"y": np.exp(x)},
        "inputs": {"x": [0, 1, 2, 3.0]},
    }
    tree = run(study)
    assert tree["statistics/y_mean"] == pytest.approx(np.exp(range(4)).mean())
    np.testing.assert_allclose(tree["statistics/y_quantile"], np.quantile(np.exp(range(4)), [0.05, 0.5, 0.95]))
    assert tree["audit"].sizes["member"] + tree["boundary"].sizes["member"] == 12


def test_each_design_has_its_own_indices_in_the_table():
    study = {"model": lambda a, b, d: {"y": d * a + (1 - d) * b}, "designs": {"d": [0, 1]}, "members": 64}
    tree = run(study | {"inputs": {"a": UNIT, "b": UNIT}, "sensitivity": {"members": 1024}})
    table = sobol_table(tree["statistics"].to_dataset())
    assert [round(float(text[:5])) for text in table["total index"]] == [0, 1, 1, 0]
    assert table["design"].tolist() == ["0", "0", "1", "1"]


def test_round_off_is_no_variance():
    def model(a, b):
        return {"mass": (a + 0.1) - a, "single": (np.float32(a) + np.float32(3.1)) - np.float32(a), "y": a + 2 * b}

    tree = run({"model": model, "members": 64, "sensitivity": {"members": 512}, "inputs": {"a": UNIT, "b": UNIT}})
    for name in ("mass", "single"):
        assert tree[f"statistics/{name}_std"] > 0
        assert not tree[f"statistics/{name}_sobol_first_high"].any()
    assert holds(tree, "y_sobol_first", [0.2, 0.8])
    assert "y_sobol_noise" not in tree["statistics"]


@pytest.mark.parametrize("share", [0.5, 0.02])
def test_a_random_functions_noise_belongs_to_no_input(share):
    def model(a, b):
        return {"y": a + (np.random.default_rng().random(len(a)) < share) / np.sqrt(share * (1 - share))}

    tree = run({"model": model, "members": 64, "sensitivity": True, "inputs": {"a": NORMAL, "b": NORMAL}})
    np.testing.assert_allclose(tree["statistics/y_sobol_total"], [0.5, 0], atol=0.2)
    np.testing.assert_allclose(tree["statistics/y_sobol_noise"], 0.5, atol=0.2)
    assert "belongs to no input" in said(tree)


def test_an_input_that_only_the_emulator_feels_has_no_index():
    study = {"model": lambda a, b, c: {"y": a + 2 * b + 0.3 * c}, "correct_with": lambda a, b, c: {"y": a + 2 * b}}
    tree = run(
        study | {"members": 256, "sensitivity": True, "confidence": 0.999, "inputs": dict.fromkeys("abc", NORMAL)}
    )
    assert tree["statistics/y_sobol_total_raw"][2] == pytest.approx(0.09 / 5.09, abs=1e-3)
    for order in ("first", "total"):
        assert holds(tree, f"y_sobol_{order}", [0.2, 0.8, 0])
        np.testing.assert_allclose(tree[f"statistics/y_sobol_{order}"], [0.2, 0.8, 0], atol=0.025)
    assert tree["statistics/y_sobol_total"][2] < 0.003


def test_an_emulator_with_no_reference_allows_for_its_held_out_errors():
    a, b = np.random.default_rng(0).random((2, 400))
    table = pd.DataFrame({"a": a, "b": b, "y": np.sin(6 * a)})
    recipe = {"data": table, "inputs": ["a", "b"], "outputs": ["y"], "network": {"kind": "scinet"}}
    shoal.train(recipe | {"epochs": 60}, "model", workers=0)
    inside = {"distribution": "uniform", "low": 0.1, "high": 0.9}
    study = {"model": "model", "members": 2**14, "design": "sobol", "inputs": {"a": inside, "b": inside}}
    tree, values = (
        run(study | {"sensitivity": True, "exceedance": {"y": 0.5}}),
        np.sin(6 * np.linspace(0.1, 0.9, 10**5)),
    )
    assert holds(tree, "y_mean", values.mean()) & holds(tree, "y_std", values.std())
    assert holds(tree, "y_quantile", np.quantile(values, [0.05, 0.5, 0.95]))
    assert holds(tree, "y_exceedance", (values > 0.5).mean()) & holds(tree, "y_sobol_total", [1, 0])
    assert "held out of its training" in said(tree)
    assert not holds(run(study | {"correct_with": "none"}), "y_mean", values.mean())


@pytest.fixture
def tolerant():
    models = {"model": costing(1e-6, lambda x, z: {"y": x + z + 0.1 + 0.05 * np.sin(9 * x)})}
    models["correct_with"] = costing(0.01, lambda x, z: {"y": x + z})
    tolerance = {"y_mean": 0.004, "y_std": "0.5%", "y_quantile": 0.01, "y_below": "5%"}
    return models | {"inputs": {"x": NORMAL, "z": NORMAL}, "below": {"y": -3}, "tolerance": tolerance}


def test_every_kind_of_tolerance_is_met_and_a_rerun_adds_nothing(tolerant, monkeypatch):
    tree = run(tolerant)
    statistics, sizing = tree["statistics"], tree.attrs["sizing"]
    assert half(tree, "y_mean") <= 0.004
    assert half(tree, "y_quantile") <= 0.01
    assert half(tree, "y_std") <= 0.005 * statistics["y_std"]
    assert half(tree, "y_below") <= 0.05 * statistics["y_below"]
    assert abs(statistics["y_mean"]) < 1.5 * 0.004
    assert statistics["y_below"] == pytest.approx(stats.norm.cdf(-3 / 2**0.5), rel=1.5 * 0.05)
    assert statistics.attrs["tolerance_met"] == dict.fromkeys(tolerant["tolerance"], True)
    assert (tree["members"].sizes["member"], tree["audit"].sizes["member"]) == (sizing["members"], sizing["pairs"])
    monkeypatch.setattr("shoal.ensemble.running.evaluation.run_shard", None)
    before = files("s.zarr")
    assert run(tolerant).attrs["sizing"] == sizing
    assert files("s.zarr") == before


def test_a_tolerance_resumes_to_the_same_answer(tolerant):
    with pytest.raises(Interrupt):
        run(tolerant, "resumed.zarr", progress=interrupt_at("boundary", 8))
    assert run(tolerant, "resumed.zarr")["statistics"].to_dataset().identical(run(tolerant)["statistics"].to_dataset())


def test_a_tolerance_takes_credit_for_a_sobol_design_and_goes_on_when_tightened():
    study = {"model": costing(1e-3, lambda x: {"y": x * x}), "inputs": {"x": UNIT}, "tolerance": {"y_mean": 0.004}}
    sobol, random = run(study), run(study | {"design": "random"}, "random.zarr")
    count = sobol["members"].sizes["member"]
    assert 20 * count < random["members"].sizes["member"] < 1.5 * (1.96 * 0.3 / 0.004) ** 2
    tighter = run(study | {"tolerance": {"y_mean": 1e-4}})
    assert half(tighter, "y_mean") <= 1e-4
    assert tighter["members"].sizes["member"] > count


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        (lambda x: 1e12 * (x > 1 - 1e-10), {"tolerance": {"y_mean": 5}}, "CANNOT be certified: all .* the same value"),
        (lambda x: 1 / x, {"tolerance": {"y_mean": "50%"}}, "CANNOT be certified: a few"),
        (lambda x: x, {"tolerance": {"y_below": "10%"}, "below": {"y": -1}}, "CANNOT be certified: it may be 0"),
        (lambda x: x - 0.5, {"tolerance": {"y_quantile": "5%"}}, "CANNOT be certified: it may be 0"),
        (
            lambda x: np.where(x < 0.008, np.nan, x),
            {"tolerance": {"y_exceedance": 0.002}, "exceedance": {"y": 0.5}},
            "WIDER than the 0.002 asked for: members that failed",
        ),
    ],
)
def test_a_tolerance_that_cannot_be_met_says_so(formula, keys, message, monkeypatch):
    monkeypatch.setattr("shoal.ensemble.methods.tolerance._SEARCH_MEMBERS", 2**17)
    tree = run({"model": costing(1e-6, lambda x: {"y": formula(x)}), "inputs": {"x": UNIT}, "max_failed": 0.05} | keys)
    assert re.search(message, said(tree))
    assert not any(tree["statistics"].attrs["tolerance_met"].values())


def test_a_tolerance_finds_a_rare_loss():
    model = costing(1e-6, lambda x: {"y": np.where(x > 0.9999, 1e6, 0.0)})
    tree = run({"model": model, "inputs": {"x": UNIT}, "tolerance": {"y_mean": 5}})
    assert holds(tree, "y_mean", 100)
    assert 0 < half(tree, "y_mean") <= 5


def test_a_ladder_leaves_out_a_useless_rung_and_spares_the_reference():
    exact = costing(0.1, lambda x, z: {"y": np.sin(3 * x) + z * x})
    good = costing(1e-3, lambda x, z: {"y": np.sin(3 * x) + z * x + 0.002 * np.cos(9 * z)})
    rough = costing(1e-6, lambda x, z: {"y": np.sin(3 * x) + z / 2})
    useless = costing(2e-3, lambda x, z: {"y": np.cos(20 * z)})
    study = {"model": rough, "inputs": {"x": UNIT, "z": UNIT}, "tolerance": {"y_mean": 0.002}, "design": "random"}
    tree = run(study | {"correct_with": [good, useless, {"model": exact, "members": 32}]})
    assert holds(tree, "y_mean", (1 - np.cos(3)) / 3 + 0.25)
    assert half(tree, "y_mean") <= 0.002
    assert tree.attrs["sizing"]["models"] == [0, 1]
    assert tree["audit"].sizes["member"] < 64 < 2000 < tree["rung_1"].sizes["member"] < tree["members"].sizes["member"]
    with pytest.raises(shoal.ShoalError, match="from the cheapest to the reference"):
        run(study | {"correct_with": [exact, good]}, "wrong.zarr")


def test_the_reference_takes_over_when_the_emulator_turns_out_worse_than_its_pilot():
    study = {"model": costing(1e-7, lambda x: {"y": x}), "inputs": {"x": UNIT}, "tolerance": {"y_mean": 5e-4}}
    study["correct_with"] = costing(1e-3, lambda x: {"y": x + (np.abs(x - 0.41) < 0.01)})
    tree = run(study)
    assert {"members_emulated1", "audit"} <= set(tree.children)
    assert "ran alone" in said(tree)
    assert holds(tree, "y_mean", 0.52) & (half(tree, "y_mean") <= 5e-4)
    assert tree["audit"].sizes["member"] == 256
    assert run(study).attrs == tree.attrs


def test_a_coarser_stencil_runs_the_members_of_a_tolerance():
    study = {"model": "burgers/stencil", "times": [1], "keep": "quantities", "tolerance": {"energy_mean": 0.004}}
    tree = run(study)
    assert "refinement 0." in said(tree)
    solver = run(study | {"model": "burgers/solver", "tolerance": {}, "members": 256, "design": "sobol"}, "solver.zarr")
    gap = abs(tree["statistics/energy_mean"] - solver["statistics/energy_mean"]).item()
    assert gap < half(solver, "energy_mean") + half(tree, "energy_mean") < 0.02
    assert abs(tree["statistics/energy_mean"] - tree["statistics/energy_mean_raw"]) > 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tolerance": {"y_exceedance": 0.1}}, "needs a threshold"),
        ({"tolerance": {"y_median": 0.1}}, "has no 'y_median'"),
        ({"tolerance": {"y_mean": "-5%"}}, "greater than 0"),
        ({"tolerance": {"y_mean": "tight"}}, "valid number"),
        ({"tolerance": {"y_quantile": 0.1}, "quantiles": [0, 0.5]}, "between 0 and 1"),
        ({"tolerance": {"y_mean": 1e-9}, "design": "random"}, "widen it"),
        ({"tolerance": {"y_mean": True}}, "give a half-width"),
        ({"members": 10, "correct_with": []}, "empty list"),
        ({"members": 10, "below": {"z": 1}}, "below: .* has no 'z'"),
    ],
)
def test_a_bad_tolerance_is_named(keys, message):
    with pytest.raises(shoal.ShoalError, match=message):
        run({"model": lambda x: {"y": x}, "inputs": {"x": UNIT}} | keys)


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ((2.48213, 2.478, 2.4862), "2.4821 ± 0.0041"),
        ((2.48213, 2.47, 2.6), "2.482 (2.47 to 2.6)"),
        ((3.0912, 2.5, np.inf), "3.09 (2.5 to inf)"),
        ((1.0, 1.0, 1.0), "1 ± 0"),
        ((0.25, np.nan, np.nan), "0.25"),
    ],
)
def test_a_number_is_shown_with_its_interval(ends, text):
    assert with_interval(*ends) == text
