"""Inputs as people have them: correlated, in words, cut off on one side, from SciPy, and random fields."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import shoal
from shoal.core.errors import ShoalError
from shoal.ensemble.sampling import covariance_roots
from support import UNIT, write_module

pytestmark = pytest.mark.usefixtures("in_tmp_path")

NORMAL = {"distribution": "normal", "std": 1}
SOIL = {"distribution": "choice", "values": ["sand", "silt", "007"], "weights": [2, 1, 1]}


def anything(**inputs):
    return {"zero": np.zeros(len(next(iter(inputs.values()))))}


def members(inputs, count=16384, out=None, **keys):
    study = {"model": anything, "inputs": inputs, "members": count, **keys}
    return shoal.run(study, out, workers=0)["members"]


def spearman(group, a, b):
    return stats.spearmanr(group[a], group[b]).statistic


@pytest.mark.parametrize(("design", "tolerance"), [("random", 0.015), ("lhs", 0.015), ("sobol", 0.003)])
def test_rank_correlations_hold_and_marginals_stay(design, tolerance):
    inputs = {
        "a": {"distribution": "lognormal", "median": 12, "sigma": 1.5},
        "b": UNIT,
        "coin": {"distribution": "choice", "values": [1, 0], "weights": [1, 3]},
        "count": stats.poisson(1.5),
        "free": NORMAL,
    }
    pairs = [["a", "b", 0.6], ["b", "coin", -0.3], ["count", "coin", 0.4]]
    drawn = members(inputs, 65536, correlation=pairs, design=design)
    for a, b, rank in [*pairs, ["a", "coin", 0], ["free", "a", 0]]:
        assert spearman(drawn, a, b) == pytest.approx(rank, abs=tolerance)
    assert stats.kstest(drawn["a"], stats.lognorm(1.5, scale=12).cdf).pvalue > 0.001
    assert drawn["coin"].mean() == pytest.approx(0.25, abs=tolerance / 2)
    assert drawn["count"].mean() == pytest.approx(1.5, abs=tolerance)


def test_a_perfect_correlation_makes_one_input_a_function_of_the_other():
    drawn = members({"a": UNIT, "b": UNIT}, 100, correlation=[["a", "b", -1]])
    np.testing.assert_allclose(drawn["a"] + drawn["b"], 1, atol=1e-7)


def test_the_audit_and_the_sobol_indices_know_of_a_correlation():
    """y = a + b + c of unit normals has the variance 3 + 2r, of which the pair causes 2 + 2r."""
    study = {"model": lambda a, b, c: {"y": a + b + c}, "inputs": dict.fromkeys("abc", NORMAL), "members": 64}
    study |= {"correlation": [["c", "a", 0.8]], "sensitivity": {"members": 8192}}
    study |= {"correct_with": {"model": lambda a, b, c: {"y": a + b + c + a * c}, "members": 4096}}
    tree, r = shoal.run(study, workers=0), 2 * np.sin(0.8 * np.pi / 6)
    assert spearman(tree["audit"], "a", "c") == pytest.approx(0.8, abs=0.02)
    assert tree["audit/y_error"].mean() == pytest.approx(-r, abs=0.07)
    assert tree["statistics/input"].values.tolist() == ["a+c", "b"]
    shares = np.array([2 + 2 * r, 1]) / (3 + 2 * r)
    for order in ("first", "total"):
        np.testing.assert_allclose(tree[f"statistics/y_sobol_{order}_raw"], shares, atol=0.02)
        # The reference's term a c adds 1 + r² to the pair's variance.
        true = np.array([3 + 2 * r + r * r, 1]) / (4 + 2 * r + r * r)
        assert (
            (tree[f"statistics/y_sobol_{order}_low"] < true) & (true < tree[f"statistics/y_sobol_{order}_high"])
        ).all()


def test_a_correlation_is_part_of_a_store_and_leaves_other_inputs_alone():
    inputs = dict.fromkeys("abc", UNIT)
    first = members(inputs, 300, "s.zarr", correlation=[["a", "b", 0.5]]).to_dataset().load()
    more = members(inputs, 700, "s.zarr", correlation=[["b", "a", 0.5]])
    np.testing.assert_array_equal(more["a"][:300], first["a"])
    np.testing.assert_array_equal(more["a"], members(inputs, 700, correlation=[["a", "b", 0.5]])["a"])
    np.testing.assert_array_equal(more["c"], members(inputs, 700)["c"])
    for other in ([], [["a", "b", 0.4]]):
        with pytest.raises(ShoalError, match="different study"):
            members(inputs, 700, "s.zarr", correlation=other)


FIELD = {"distribution": "gaussian_field", "std": 1, "correlation_length": 1, "coords": {"x": [0, 1, 3]}}


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([["a", "b", 0.9], ["b", "c", 0.9], ["a", "c", -0.9]], "a, b, c are impossible together, as they contradict"),
        ([["a", "b", 0.9], ["b", "c", 0.9]], "or give one for a and c"),
        ([["a", "b", -0.5], ["b", "c", -0.5], ["a", "c", -0.5]], "too strong for a Gaussian copula"),
        ([["a", "coin", 0.9]], "from -0.866 to 0.866"),  # √3 / 2
        ([["a", "b", 1.2]], "from -1 to 1"),
        ([["a", "a", 0.5]], "with itself"),
        ([["a", "b", 0.5], ["b", "a", 0.4]], "two coefficients"),
        ([["a", "coins", 0.5]], "no uncertain input 'coins'.*coin"),
        ([["a", "fixed", 0.5]], "is not drawn"),
        ([["a", "field", 0.5]], "is a field"),
        (["a", "b", 0.5], "correlation.*a list of pairs"),
    ],
)
def test_impossible_correlations_are_refused(pairs, message):
    others = {"coin": {"distribution": "choice", "values": [0, 1]}, "fixed": 2, "field": FIELD}
    with pytest.raises(ShoalError, match=message):
        members(dict.fromkeys("abc", UNIT) | others, correlation=pairs)


def test_words_reach_the_function_and_the_store_as_text():
    write_module("m", "def f(soil, x):\n    return {'k': [{'sand': 8, 'silt': 2, '007': 0}[s] for s in soil]}")
    study = {"model": "m:f", "inputs": {"soil": SOIL, "x": UNIT}, "members": 1024, "design": "sobol"}
    shoal.run(study, "s.zarr", workers=0)
    tree = shoal.run(study | {"members": 2048, "sensitivity": {"members": 256}}, "s.zarr", workers=0)
    assert tree["members/soil"].to_series().value_counts().to_dict() == {"sand": 1024, "silt": 512, "007": 512}
    assert tree["statistics/k_mean"] == pytest.approx(4.5)
    np.testing.assert_allclose(tree["statistics/k_sobol_total"], [1, 0], atol=0.15)
    Path("runs.csv").write_text("Soil,x\r\nsilt ,1\r\nsand,2\r\n")
    assert shoal.run({"model": "m:f", "inputs": "runs.csv"})["members/k"].values.tolist() == [2, 8]
    for given in ("runs.csv", {"soil": ["silt", "sand"], "x": 1}, pd.DataFrame({"soil": ["silt", "sand"], "x": 1})):
        assert shoal.load("m:f").predict(given)["k"].values.tolist() == [2, 8]
    listed = shoal.run({"model": "m:f", "inputs": {"soil": ["silt", "sand"], "x": 1}}, workers=0)
    assert listed["members/k"].values.tolist() == [2, 8]
    designs = shoal.run({"model": "m:f", "designs": {"soil": ["sand", "silt"]}, "inputs": {"x": UNIT}, "members": 4})
    assert shoal.rank(designs)["soil"].tolist() == ["silt", "sand"]
    with pytest.raises(ShoalError, match=r"soil = clay.*KeyError"):
        shoal.run({"model": "m:f", "inputs": {"soil": {"distribution": "grid", "values": ["sand", "clay"]}, "x": 1}})
    with pytest.raises(ShoalError, match="takes numbers there, not words"):
        shoal.run({"model": "heat/solver", "inputs": {"diffusivity": SOIL}, "members": 4})


def test_words_are_correlated_in_the_order_in_which_they_are_listed():
    drawn = members({"soil": SOIL, "x": UNIT}, correlation=[["soil", "x", 0.7]], design="sobol")
    places = [SOIL["values"].index(word) for word in drawn["soil"].values]
    assert stats.spearmanr(places, drawn["x"]).statistic == pytest.approx(0.7, abs=0.005)


def test_one_sided_truncation_and_a_lognormal_by_its_moments():
    Path("study.yaml").write_text(
        """
        model: m:f
        members: 65536
        design: sobol
        inputs:
          a: {distribution: truncated_normal, mean: 1, std: 1, low: 0, high: .inf}
          b: {distribution: truncated_normal, mean: -1, std: 1, high: 0}
          c: {distribution: lognormal, mean: 3, std: 1.5}
        """
    )
    write_module("m", "def f(a, b, c):\n    return {'y': a}")
    drawn, mean = shoal.run("study.yaml", workers=0)["members"], 1 + stats.norm.pdf(1) / stats.norm.cdf(1)
    np.testing.assert_allclose([drawn["a"].mean(), drawn["b"].mean(), drawn["c"].mean()], [mean, -mean, 3], rtol=1e-3)
    assert drawn["c"].std() == pytest.approx(1.5, rel=0.01)
    assert drawn["a"].min() > 0 > drawn["b"].max()


def test_scipy_objects_are_distributions():
    objects = {
        "frozen": stats.beta(2, 5, scale=7),
        "open": stats.truncnorm(0, np.inf),
        "whole": stats.randint(1, 7),
        "table": stats.rv_discrete(values=([0.5, 4], [0.75, 0.25])),
        "histogram": stats.rv_histogram(([1, 3], [0, 1, 2])),
        "new": stats.truncate(stats.Normal(mu=1, sigma=2), lb=0),
    }
    drawn = members(objects, 4096, "s.zarr", design="sobol")
    for name, given in objects.items():
        assert drawn[name].mean() == pytest.approx(given.mean(), rel=0.003)
    assert drawn["whole"].dtype == np.int64
    named = {"distribution": "beta", "a": 2, "b": 5, "scale": 7}
    assert members(objects | {"frozen": named}, 4096, "s.zarr", design="sobol").sizes["member"] == 4096
    with pytest.raises(ShoalError, match="different study"):
        members(objects | {"histogram": stats.rv_histogram(([1, 4], [0, 1, 2]))}, 4096, "s.zarr", design="sobol")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"distribution": "truncated_normal", "std": 1}, "truncated nowhere"),
        ({"distribution": "truncated_normal", "std": 1, "low": np.inf}, "finite"),
        ({"distribution": "lognormal", "mean": 1, "sigma": 1}, "either 'median'"),
        ({"distribution": "choice", "values": ["a", None]}, "neither a word nor a number"),
        (stats.beta, "lacks its parameters"),
        (stats.norm(0, -1), "valid parameters"),
        (stats.norm([0, 1]), "each one number"),
        (FIELD | {"coords": None}, "either 'coords'"),
        (FIELD | {"coords": [0, 1]}, "no names"),
        (FIELD | {"coords": {"x": [0, np.nan]}}, "finite numbers"),
        (FIELD | {"correlation_length": {"y": 1}}, "its axes are x"),
        (FIELD | {"coords": None, "points": {"x": [0, 1], "y": [0]}}, "as many of each"),
    ],
)
def test_bad_distributions_are_refused(spec, message):
    with pytest.raises(ShoalError, match=f"inputs.a.*{message}"):
        members({"a": spec})


@pytest.mark.parametrize("design", ["random", "sobol"])
def test_a_random_field_has_its_covariance_and_its_coordinates(design):
    x, y = np.linspace(0, 30, 41), np.linspace(0, 5, 26)
    field = {"distribution": "lognormal_field", "median": 3, "sigma": 0.5, "correlation_length": {"x": 10, "y": 1}}
    field |= {"coords": {"x": {"low": 0, "high": 30, "count": 41}, "y": y}, "units": {"x": "m"}}
    drawn = members({"k": field}, 2048, "s.zarr", design=design)["k"]
    assert (drawn.dims, drawn["x"].units) == (("member", "x", "y"), "m")
    scores = np.log(drawn.values / 3).reshape(2048, -1) / 0.5
    points = np.stack(np.meshgrid(x / 10, y, indexing="ij"), -1).reshape(-1, 2)
    errors = scores.T @ scores / 2048 - np.exp(-cdist(points, points))
    assert np.sqrt(np.mean(errors**2)) < 1.3 / np.sqrt(2048)
    np.testing.assert_array_equal(members({"k": field}, 5, design=design)["k"], drawn[:5])
    assert "k" not in members({"k": field}, 5, keep="quantities")


def test_scattered_points_come_from_a_table():
    Path("wells.csv").write_text("name,x,y\nA,0,0\nB,3,4\nC,0,0\n")
    field = FIELD | {
        "coords": None,
        "points": "wells.csv",
        "correlation_length": 5,
        "covariance": "gaussian",
        "mean": 2,
    }
    drawn = members({"k": field}, 4096, design="sobol")["k"]
    np.testing.assert_allclose(np.cov(drawn.T)[0], [1, np.exp(-0.5), 1], atol=0.01)
    np.testing.assert_allclose(drawn.mean("member"), 2, atol=0.01)
    Path("wells.csv").write_text("x,depth\n0,0\n3,4\n")
    with pytest.raises(ShoalError, match="no column 'y'"):
        members({"k": field})


@pytest.mark.parametrize(
    ("axes", "covariance", "tolerance"),
    [
        ([np.linspace(0, 12, 30), np.linspace(9, 0, 20)], "matern52", 1e-4),
        ([np.linspace(0, 10, 600)], "gaussian", 1e-4),
        ([np.linspace(0, 3, 30) ** 2, np.linspace(0, 9, 20)], "gaussian", 1e-7),
        ([np.linspace(0, 3, 30) ** 2, np.linspace(0, 9, 20)], "matern32", 1e-7),
        ([np.linspace(0, 3, 70) ** 2, np.linspace(0, 9, 60)], "exponential", 5e-3),
    ],
)
def test_each_way_of_making_a_field_gives_its_covariance(axes, covariance, tolerance):
    """A field is linear in its noise, so its covariance is a sum over the unit vectors."""
    root, points = covariance_roots.grid_root(axes, covariance), np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    some = points.reshape(-1, len(axes))[::23]
    rows = np.array([root.apply(np.eye(1, root.size, place)[0])[::23].copy() for place in range(root.size)])
    np.testing.assert_allclose(rows.T @ rows, covariance_roots.KERNELS[covariance](cdist(some, some)), atol=tolerance)
