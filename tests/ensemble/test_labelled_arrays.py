"""Labelled arrays give the answer of the plain array that they stand for, or are refused."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import shoal
from support import frames, states

NODES = np.arange(64) / 64
WALLED = np.arange(1, 65) / 65
PLAIN = states(3)
STATE = xr.DataArray(PLAIN, {"component": ["u", "v"], "x": NODES, "y": NODES}, ("member", "component", "x", "y"))
FIELDS = STATE.to_dataset("component")
SHUFFLE = np.random.default_rng(0).permutation(64)


def read_as(given, model="burgers/solver", **settings):
    """The state that a model starts from."""
    predictor = shoal.load(model, **settings)
    answer = predictor.predict(predictor.read(given) if hasattr(given, "suffix") else given, [0])
    return frames(answer)[:, 0] if "v" in answer else answer["u"].values[:, 0]


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-5)


def with_attributes(array, **attributes):
    return array.assign_coords({name: array[name].assign_attrs(a) for name, a in attributes.items()})


def same(a):
    return {"b": a * 1.0}


@pytest.mark.parametrize(
    "given",
    [
        FIELDS.rename(x="X", y="Y").transpose("member", "Y", "X"),
        FIELDS.rename(x="lon", y="Latitude", u="U", v="V").transpose("Latitude", "member", "lon"),
        with_attributes(STATE.rename(x="p", y="q"), p={"axis": "X"}, q={"standard_name": "latitude"}).T,
        STATE.rename(x="i", y="j").drop_vars(["i", "j"]).assign_coords(x=("i", NODES), y=("j", NODES)).T,
        STATE.isel(x=SHUFFLE, y=slice(None, None, -1)),
        STATE.isel(component=[1, 0]),
        STATE.isel(component=[1, 0]).rename(component="quantity"),
        STATE.assign_coords(component=[0, 1]).isel(component=[1, 0]),
        STATE.rename(member="realization").transpose("x", "y", "component", "realization"),
        STATE.expand_dims(time=[0.0]),
        STATE.assign_coords(x=NODES.astype("f4"), y=NODES.round(4)),
        STATE.assign_coords(x=np.arange(64), y=np.arange(1, 65)).isel(x=SHUFFLE),
        xr.DataArray(PLAIN),
        [member.T for member in STATE],
        {"v": FIELDS["v"].T, "u": FIELDS["u"]},
        {"u": FIELDS["u"].assign_coords(member=[4, 5, 6]), "v": FIELDS["v"].assign_coords(member=[4, 5, 6])[::-1]},
        xr.Dataset({"velocity": STATE, "x_bounds": (("x", "ends"), np.zeros((64, 2)))}),
    ],
)
def test_labels_decide_the_layout(given):
    assert_same(read_as(given), PLAIN)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (STATE.rename(x="p", y="q"), "dimensions .*p: 64, q: 64.*name them x and y"),
        (STATE.rename(member="depth"), "depth: 3"),
        (STATE.rename(member="time"), "3 times: select one"),
        (with_attributes(STATE, x={"axis": "Y"}), "labelled as x and as y"),
        (STATE.assign_coords(component=["u", "w"]), "label them u, v"),
        (STATE.assign_coords(x=2 * np.pi * NODES), "'x' runs from 0 to 6.185.*rescale"),
        (FIELDS.assign_coords(y=np.linspace(0, 1, 64)), "repeats the periodic end point"),
        (STATE.assign_coords(x=NODES + 0.5 / 64), "cell centres"),
        (STATE.assign_coords(x=NODES**1.1), "unevenly"),
        (STATE.assign_coords(x=np.arange(64.0)), "runs from 0 to 63"),
        (STATE.assign_coords(x=WALLED), "nodes at i/N"),
        ({"u": PLAIN[:, 0], "v": PLAIN[:, 1], "x": 2 * np.pi * NODES}, "runs from 0 to 6.185"),
        ({"u": np.ma.masked_greater(PLAIN[:, 0], 1), "v": PLAIN[:, 1]}, "masked"),
        (list(np.ma.masked_greater(PLAIN, 1)), "masked"),
        (FIELDS.assign(viscocity=("member", [0.01] * 3)), "'viscocity' nearly .* mean 'viscosity'"),
        (FIELDS.assign(viscosity=("case_of", [0.01] * 3)), "'viscosity' runs along 'case_of'"),
        (FIELDS.isel(member=0).assign(viscosity=("x", np.full(64, 0.01))), "'viscosity' runs along 'x'"),
        (FIELDS[["u"]], "give 'initial', or u and v"),
    ],
)
def test_labels_that_do_not_fit_are_named(given, message):
    with pytest.raises(shoal.ShoalError, match=message) as caught:
        read_as(given)
    assert "\n" not in str(caught.value)


def write_hdf5(path, arrays, labels=()):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
            for dim, label in zip(file[name].dims, labels, strict=False):
                dim.label = label


MESH = dict(zip("xy", np.meshgrid(NODES, NODES), strict=True))
SWAPPED = PLAIN.swapaxes(2, 3)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("s.nc4", lambda path: FIELDS.transpose().to_netcdf(path, engine="h5netcdf")),
        ("s.nc", lambda path: STATE.T.isel(component=[1, 0]).to_netcdf(path, engine="scipy")),
        ("s.nc", lambda path: FIELDS.transpose().to_netcdf(path, engine="h5netcdf", group="run/start")),
        ("s.zarr", lambda path: FIELDS.transpose().to_zarr(path, consolidated=False)),
        ("s.h5", lambda path: write_hdf5(path, {"initial": PLAIN, "about": "a test"})),
        ("s.hdf5", lambda path: write_hdf5(path, {"a/b/U": PLAIN[:, 0], "a/b/V": PLAIN[:, 1], "grid/x": NODES})),
        ("s.h5", lambda path: write_hdf5(path, {"u": SWAPPED[:, 0], "v": SWAPPED[:, 1]}, ("sample", "y", "x"))),
        ("s.npz", lambda path: np.savez(path, PLAIN)),
        ("s.npz", lambda path: np.savez_compressed(path, u=SWAPPED[:, 0], v=SWAPPED[:, 1], **MESH)),
    ],
)
def test_each_kind_of_file_is_read_by_predict_and_by_a_study(name, write, tmp_path):
    write(path := tmp_path / name)
    assert_same(read_as(path), PLAIN)
    for number, inputs in enumerate((path, {"initial": str(path)})):
        study = {"model": "burgers/solver", "inputs": inputs, "times": [0]}
        assert_same(shoal.run(study, tmp_path / f"{number}.zarr", workers=0)["members/initial"].values, PLAIN)


@pytest.mark.parametrize("name", ["s.nc", "s.h5", "s.npz", "s.npy", "s.zarr"])
def test_a_broken_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"no array")
    with pytest.raises(shoal.ShoalError, match=f"{name} is not a readable"):
        read_as(tmp_path / name)


def test_an_archive_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "s.npz", initial=np.array([{}]))
    with pytest.raises(shoal.ShoalError, match="Object arrays"):
        read_as(tmp_path / "s.npz")


def test_a_perturbed_state_a_store_and_a_prediction_are_read_by_their_labels(tmp_path):
    FIELDS.isel(member=0).rename(x="lon", y="lat").transpose().to_netcdf(tmp_path / "s.nc")
    inputs = {"initial": {"distribution": "perturbed", "state": tmp_path / "s.nc", "scale": 0}}
    shoal.run(
        {"model": "burgers/solver", "inputs": inputs, "members": 2, "times": [0.1]}, tmp_path / "s.zarr", workers=0
    )
    assert_same(read_as(tmp_path / "s.zarr"), PLAIN[[0, 0]])
    answer = shoal.load("burgers/solver").predict(PLAIN, [0.1])
    assert_same(read_as(answer), frames(answer)[:, 0])


def test_a_scalar_field_needs_no_component_axis():
    fields = PLAIN[:, 0]
    assert_same(read_as(fields, "heat/solver"), fields)
    assert_same(read_as(fields[0], "heat/solver"), fields[:1])
    temperature = xr.DataArray(fields[0].T, {"y": WALLED, "x": WALLED}).to_dataset(name="temperature")
    assert_same(read_as(temperature, "heat/solver"), fields[:1])
    with pytest.raises(shoal.ShoalError, match="nodes at i/N"):
        read_as(temperature, "heat/solver", boundary="periodic")


def test_a_field_at_periodic_nodes_is_moved_to_those_between_walls():
    def hill(x):
        return np.outer(np.sin(np.pi * x), np.sin(2 * np.pi * x))

    with pytest.warns(UserWarning, match="interpolated"):
        found = read_as(xr.DataArray(hill(NODES), {"x": NODES, "y": NODES}), "heat/solver")
    assert np.abs(found - hill(WALLED)).max() < 0.002 < 0.05 < np.abs(hill(NODES) - hill(WALLED)).max()


FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i1": -127, "i2": -32767, "i4": -2147483647}
MORE_FILLS = {"u1": 255, "u2": 65535, "u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}


@pytest.mark.parametrize(
    ("engine", "values", "attributes"),
    [
        *(("scipy", np.array([1, 2, fill], kind), {}) for kind, fill in FILLS.items()),
        *(("h5netcdf", np.array([1, 2, fill], kind), {}) for kind, fill in (FILLS | MORE_FILLS).items()),
        ("h5netcdf", np.array([1, 2, -32767], "i2"), {"scale_factor": np.float32(0.01), "add_offset": np.float32(5)}),
        ("h5netcdf", np.array([1, 2, -999.0]), {"missing_value": -999.0}),
        ("h5netcdf", np.array([1, 2, 101], "i2"), {"valid_range": np.int16([0, 100]), "scale_factor": 0.5}),
        ("scipy", np.array([1, 2, -1.0]), {"valid_min": 0.0}),
    ],
)
def test_a_value_that_netcdf_marks_as_missing_is_refused(engine, values, attributes, tmp_path):
    runs = xr.Dataset({"a": ("member", values, attributes)})
    runs.to_netcdf(tmp_path / "runs.nc", engine=engine, encoding={"a": {"_FillValue": None}})
    with pytest.raises(shoal.ShoalError, match="fill values in member 2"):
        shoal.run({"model": same, "inputs": tmp_path / "runs.nc"}, tmp_path / "s.zarr", workers=0)
    for options in ({}, {"mask_and_scale": False}):
        with xr.open_dataset(tmp_path / "runs.nc", **options) as opened:
            with pytest.raises(shoal.ShoalError, match="fill values in member 2"):
                shoal.load(same).predict(opened)
            expected = values[:2] * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
            np.testing.assert_allclose(shoal.load(same).predict(opened.isel(member=[0, 1]))["b"], expected, 1e-6)


def weigh(profile, load):
    return {"total": profile @ np.arange(1.0, 4) * load}


def test_members_are_paired_by_their_labels(tmp_path):
    profile = xr.DataArray(np.eye(3)[:, [1, 2, 0]], {"sample": [7, 8, 9]}, ("depth", "sample"), name="profile")
    load = xr.DataArray([100.0, 1, 10], {"member": [9, 7, 8]}, name="load")
    expected = [2, 30, 100]
    for loads in (load, load.to_series()):
        assert shoal.load(weigh).predict({"profile": profile, "load": loads})["total"].values.tolist() == expected
    for array in (profile, load):
        array.to_netcdf(tmp_path / f"{array.name}.nc")
    for number, inputs in enumerate(
        (
            {"profile": profile, "load": load},
            {name: str(tmp_path / f"{name}.nc") for name in ("profile", "load")},
            xr.Dataset({"profile": profile.rename(sample="case_of"), "load": ("case_of", [1.0, 10, 100])}),
        )
    ):
        tree = shoal.run({"model": weigh, "inputs": inputs}, tmp_path / f"{number}.zarr", workers=0)
        assert tree["members/total"].values.tolist() == expected
    with pytest.raises(shoal.ShoalError, match="label their members differently"):
        shoal.load(weigh).predict({"profile": profile, "load": load.assign_coords(member=[1, 2, 3])})


def test_an_array_without_members_serves_them_all():
    given = xr.Dataset({"profile": ("depth", [0, 0, 1.0]), "load": ("member", [1.0, 2])})
    assert shoal.load(weigh).predict(given)["total"].values.tolist() == [3, 6]


def test_a_line_is_read_along_its_points():
    model, along = shoal.load("levee/scinet"), np.linspace(0, 1, 31)
    lines = 25 + np.outer([3, -5], np.sin(2 * np.pi * along))
    expected = model.predict({"line": lines})["d_star"].values
    given = xr.DataArray(100 * lines, {"y": along}, ("run", "y"), attrs={"units": "cm"}).T[::-1]
    np.testing.assert_allclose(model.predict({"line": given})["d_star"], expected, 1e-9)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"line": list(lines)}))["d_star"], expected, 1e-9)


def scaled(a, weights):
    return {"b": a * np.sum(np.asarray(weights))}


@pytest.mark.parametrize("kind", [np.array, pd.Series])
def test_an_array_under_problem_is_a_constant_that_the_store_knows(kind, tmp_path):
    study = {"model": scaled, "inputs": {"a": [1.0, 2.0]}, "problem": {"weights": kind([1.0, 2.0])}}
    for _ in range(2):
        assert shoal.run(study, tmp_path / "s.zarr", workers=0)["members/b"].values.tolist() == [3, 6]
    with pytest.raises(shoal.ShoalError, match="problem"):
        shoal.run(study | {"problem": {"weights": kind([1.0, 3.0])}}, tmp_path / "s.zarr", workers=0)
    assert shoal.load(scaled, weights=kind([4.0])).predict({"a": [2.0]})["b"].item() == 8


def test_a_built_in_problem_takes_an_array_only_where_it_means_something():
    bed = [[26, 0], [30, 0.4]]
    assert (
        shoal.load("levee/solver", bed=np.array(bed)).model.problem == shoal.load("levee/solver", bed=bed).model.problem
    )
    with pytest.raises(shoal.ShoalError, match=r"^burgers: viscosity: input should be a valid number, not [^\n]*$"):
        shoal.load("burgers/solver", viscosity=np.ones((3, 3)))


def test_predict_and_read_take_a_path_or_its_text(tmp_path):
    np.save(path := tmp_path / "s.npy", PLAIN)
    model = shoal.load("burgers/solver")
    for given in (path, str(path), model.read(str(path))):
        assert_same(frames(model.predict(given, [0]))[:, 0], PLAIN)
    with pytest.raises(shoal.ShoalError, match="does not exist"):
        model.predict(str(tmp_path / "other.npy"))


@pytest.mark.parametrize(("kind", "attributes"), [("f8", {}), ("i2", {}), ("f4", {"scale_factor": 0.1})])
def test_a_value_that_was_never_written_to_hdf5_is_refused(kind, attributes, tmp_path):
    with h5py.File(path := tmp_path / "runs.h5", "w") as file:
        file.create_dataset("runs/a", (2,), kind, fillvalue=-9999).attrs.update(attributes)
        file["runs/a"][0] = 0
    with h5py.File(path) as file:
        for given in (path, file["runs"]):
            with pytest.raises(shoal.ShoalError, match="fill values in member 1"):
                shoal.load(same).predict(given)
    write_hdf5(path := tmp_path / "whole.h5", {"a": np.array([0, -9999], kind)})
    assert shoal.load(same).predict(path)["b"].values.tolist() == [0, -9999]


def test_a_value_that_was_never_written_to_zarr_is_refused(tmp_path):
    group = zarr.open_group(path := tmp_path / "runs.zarr")
    group.create_array("a", shape=(2,), dtype="f8", fill_value=-9999, dimension_names=["member"])[0] = 1
    with pytest.raises(shoal.ShoalError, match="fill values in member 1"):
        shoal.load(same).predict(path)


def pivoted(field):
    return field.to_dataframe("value").reset_index().pivot(index="y", columns="x", values="value")


FIRST, BARE = FIELDS.isel(member=0), STATE.drop_vars(["component", "x", "y"])


@pytest.mark.parametrize(
    "given",
    [
        {name: pivoted(FIRST[name]) for name in "uv"},
        {name: pivoted(FIRST[name])[::-1].rename_axis(columns=None) for name in "uv"},
        [pivoted(FIRST[name]) for name in "uv"],
        FIRST.to_dataframe().reset_index().pivot(index="y", columns="x"),
        {name: pd.DataFrame(FIRST[name].values, NODES, NODES)[::-1] for name in "uv"},
        {"u": SWAPPED[0, 0], "v": SWAPPED[0, 1], "xx": MESH["x"], "yy": MESH["y"]},
        {"u": SWAPPED[0, 0], "v": SWAPPED[0, 1], "grid_x": MESH["x"], "Y_grid": MESH["y"]},
        {"initial": PLAIN[0, ::-1], "names": np.array(["v", "u"])},
        BARE[0].assign_coords(name=("component", ["u", "v"]))[::-1],
        BARE[0].assign_coords(name=("component", ["u", "v"]))[::-1].assign_coords(component=[0, 1]),
        *(BARE[0].assign_coords({name: ("y", NODES)})[..., ::-1] for name in ("y_coord", "across")),
    ],
)
def test_labels_count_wherever_they_stand(given):
    assert_same(read_as(given), PLAIN[:1])


def test_unknown_components_in_any_coordinate_are_refused():
    with pytest.raises(shoal.ShoalError, match="label them u, v"):
        read_as(BARE.assign_coords(name=("component", ["north", "east"])))


def total(a):
    return {"b": a.sum(1)}


SERIES = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize("members", ["scenario", "sim", "trial"])
def test_the_members_need_not_come_first(members):
    array = xr.DataArray(SERIES, dims=("time", members))
    for given in (
        array,
        array.to_pandas(),
        array.rename(time="gauge"),
        array.rename({members: "run", "time": "trial"}),
    ):
        assert shoal.load(total).predict({"a": given})["b"].values.tolist() == [18, 22, 26]


@pytest.mark.parametrize("first", ["time", "t", "x", "y", "Z"])
def test_time_and_space_are_not_taken_for_the_members(first):
    array = xr.DataArray(SERIES, dims=(first, "station"))
    with pytest.raises(shoal.ShoalError, match="none is known as the members"):
        shoal.load(total).predict({"a": array})
    assert shoal.load(total).predict({"a": array.T})["b"].values.tolist() == [18, 22, 26]
