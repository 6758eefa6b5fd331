"""A function's outputs with their own dimensions, coordinates and units, from the store to the report."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shoal
from shoal.core.errors import ShoalError
from shoal.ensemble.report import page
from shoal.ensemble.report.pictures import draw_validation
from support import UNIT

pytestmark = pytest.mark.usefixtures("in_tmp_path")

TIME, X, Y = np.arange(-2.0, 38), np.linspace(0, 1, 50) ** 2 * 300, np.linspace(100, 0, 24)
STUDY = {"inputs": {"k": UNIT}, "members": 256, "design": "sobol"}


def declared(k, bias=0.0):
    k = k[:, None] + bias
    return {"c": k * TIME, "h": k[:, None] * X + Y[:, None], "front": k[:, None] * TIME[:, None] * X, "w": k * [1, 2]}


declared.dims = {"c": "time", "h": ("y", "x"), "front": ("time", "x"), "w": "well"}
declared.coords = {"time": TIME, "x": X, "y": Y, "well": ["A", "B"]}
declared.units = {"c": "mg/l", "h": "m", "time": "days", "x": "m", "y": "m"}


def with_xarray(k):
    axes = (("time", TIME, "days"), ("x", X, "m"), ("y", Y, "m"))
    time, x, y = (xr.Dataset(coords={dim: (dim, at, {"units": units})})[dim] for dim, at, units in axes)
    k, well = xr.DataArray(k, dims="member"), xr.DataArray([1, 2], {"well": ["A", "B"]})
    outputs = {"c": time * k, "h": y + k * x, "front": k * time * x, "w": k * well}
    for name, values in outputs.items():
        values.attrs = {"c": {"units": "mg/l"}, "h": {"units": "m"}}.get(name, {})
    return xr.Dataset(outputs)


def charts(tree, title):
    (section,) = [section for section in page._sections(tree) if section.title == title]
    return [axes for figure in section.figures for axes in figure.axes]


@pytest.mark.parametrize("model", [declared, with_xarray])
def test_labels_reach_the_store_the_statistics_and_predictions(model):
    tree = shoal.run(STUDY | {"model": model}, "s.zarr", workers=0)
    answer = shoal.load(model).predict({"k": [k := tree["members/k"].mean().item()]})
    for c, h in ((tree["statistics/c_mean"], tree["statistics/h_mean"]), (answer["c"][0], answer["h"][0])):
        assert (c.dims, c.units, c["time"].units, h.dims, h["x"].units) == (("time",), "mg/l", "days", ("y", "x"), "m")
        np.testing.assert_allclose(c, k * c["time"])
        np.testing.assert_allclose(h, h["y"] + k * h["x"])
    members = tree["members"]
    assert (members["c"].units, members["time"].units, members["front"].dims) == (
        "mg/l",
        "days",
        ("member", "time", "x"),
    )
    np.testing.assert_array_equal(members["w"].sel(well="B"), 2 * members["k"])
    with pytest.raises(ShoalError, match="times of its own"):
        shoal.run(STUDY | {"model": model, "times": [1]})


def test_large_grids_are_fields():
    study = STUDY | {"model": declared, "design": "random", "exceedance": {"h": [150]}, "quantiles": []}
    whole, lean = (shoal.run(study | {"keep": keep}, workers=0) for keep in ("fields", "quantities"))
    assert set(whole["members"]) - set(lean["members"]) == {"h", "front"}
    spread = whole["members/front"].std("member", ddof=1)
    for tree in (whole, lean):
        np.testing.assert_allclose(tree["statistics/front_std"], spread, atol=1e-9)
        np.testing.assert_allclose(tree["statistics/h_exceedance"][0], (whole["members/h"] > 150).mean("member"))


def test_the_report_has_fans_and_maps_with_their_axes():
    tree = shoal.run(STUDY | {"model": declared, "exceedance": {"h": [150]}, "sensitivity": {"members": 64}}, workers=0)
    fans, maps = charts(tree, "Fan charts"), charts(tree, "Maps of h")
    assert [(a.get_xlabel(), a.get_ylabel()) for a in fans] == [("time (days)", "c (mg/l)"), ("well", "w")]
    np.testing.assert_allclose(fans[0].lines[0].get_xydata(), np.c_[TIME, TIME / 2], rtol=0.01)
    assert [axes.get_title() for axes in maps] == ["mean", "spread", "P(h > 150)"]
    assert (maps[0].get_xlabel(), maps[0].get_ylabel()) == ("x (m)", "y (m)")
    np.testing.assert_allclose(maps[0].collections[0].get_array(), Y[::-1, None] + X / 2, rtol=0.01)
    assert charts(tree, "Maps of front")[0].get_xlabel() == "time (days)"


def test_the_report_draws_infinite_intervals_and_lower_limits():
    asked = {"exceedance": {"h": [150], "c": [3]}, "below": {"h": [150], "c": [7]}}
    tree = shoal.run(STUDY | {"model": declared} | asked, workers=0)
    statistics = tree["statistics"].to_dataset()
    statistics["c_mean_low"] = statistics["c_mean_low"] - np.inf
    tree["statistics"] = statistics
    assert charts(tree, "Maps of h")[3].get_title() == "P(h < 150)"
    assert [line.get_xdata()[0] for line in charts(tree, "Distributions")[0].lines] == [3, 7]
    assert 0 < charts(tree, "Convergence")[0].patches[0].get_height() < 100


def test_dates_stay_dates():
    def flow(k):
        return {"q": k[:, None] * np.ones(30)}

    flow.dims, flow.coords = {"q": "time"}, {"time": (dates := pd.date_range("2020-01-01", periods=30, freq="7h"))}
    tree = shoal.run(STUDY | {"model": flow}, workers=0)
    for labelled in (tree["members"], tree["statistics"], shoal.load(flow).predict({"k": 1})):
        np.testing.assert_array_equal(labelled["time"], dates)
    assert "<td>2020-01-09 11:00:00</td>" in shoal.report(tree).html


def test_a_costly_function_resumes_with_the_labels_that_its_store_remembers():
    def slow(k):
        return {"c": k[:, None] * [0.0, 1.0], "d": k[:, None] * [1, 2]}

    slow.cost, slow.dims, slow.coords = 1, {"c": "t", "d": "x"}, {"t": [0.0, 1.0], "x": [3, 4]}
    for count in (2, 4):
        members = shoal.run({"model": slow, "inputs": {"k": UNIT}, "members": count}, "s.zarr", workers=0)["members"]
    assert (members["c"].shape, members["t"].dtype, members["x"].dtype) == ((4, 2), float, int)


def test_labelled_models_are_compared_place_by_place():
    results = shoal.validate(
        shoal.load(declared, bias=0.1), shoal.load(with_xarray), study=STUDY, members=16, workers=0
    )
    assert results["c_rmse"] == pytest.approx(0.1 * np.sqrt(np.mean(TIME**2)))
    assert results["h_rmse"] == pytest.approx(0.1 * np.sqrt(np.mean(X**2)))
    assert draw_validation(results).axes[0].get_xlabel() == "x (m)"
    others = {
        "other places along 'time'": lambda k: with_xarray(k).assign_coords(time=TIME + 1),
        "in g/l": lambda k: (own := with_xarray(k)).assign(c=own["c"].assign_attrs(units="g/l")),
    }
    for message, other in others.items():
        with pytest.raises(ShoalError, match=message):
            shoal.run(STUDY | {"model": declared, "correct_with": other})


def test_a_member_with_other_coordinates_fails():
    def adaptive(k):
        return {"c": xr.DataArray(np.ones((1, 2)), {"t": [0, 1 + (k.item() > 0.5)]}, ("member", "t"))}

    tree = shoal.run({"model": adaptive, "inputs": {"k": [0.1, 0.9, 0.2]}, "max_failed": 0.5}, workers=0)
    assert ["changed the coordinates" in reason for reason in tree["members/reason"].values] == [False, True, False]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"dims": {"c": "k"}}, "'k' for a dimension"),
        ({"dims": {"c": "quantile"}}, "which is taken"),
        ({"dims": {"c": ("t", "x")}}, "name each dimension"),
        ({"dims": {"cc": "t"}}, "'cc' in its dims"),
        ({"dims": {"c": "t"}, "coords": {"t": [0, 1]}}, "3 places along 't', which has 2 labels"),
        ({"dims": {"c": "t"}, "coords": {"t": [0, 1, 1]}}, "repeats a label"),
        ({"coords": {"t": [0, 1, 2]}}, "'t' in its coords"),
        ({"units": "m"}, "give a dict"),
    ],
)
def test_labels_that_do_not_fit_are_refused(attributes, message):
    def f(k):
        return {"c": k[:, None] * [1, 2, 3]}

    vars(f).update(attributes)
    with pytest.raises(ShoalError, match=message):
        shoal.run(STUDY | {"model": f})
