import errno
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr.storage._local
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal.ensemble.methods.study import load_study
from shoal.ensemble.store.group import Group
from shoal.ensemble.store.lock import lock_output
from support import Interrupt, files, interrupt_at, states

pytestmark = pytest.mark.usefixtures("small_shards")
either_keep = pytest.mark.parametrize("keep", ["fields", "quantities"])


@pytest.fixture
def written(monkeypatch):
    """The indices of the shards that have been written."""
    indices, write = [], Group.write
    monkeypatch.setattr(Group, "write", lambda store, index, *rest: (write(store, index, *rest), indices.append(index)))
    return indices


@pytest.mark.filterwarnings("ignore:Failed to open Zarr store with consolidated")
def test_a_store_opens_with_plain_xarray_and_holds_what_was_evaluated(study, tmp_path):
    shoal.run(study, tmp_path / "study.zarr")
    tree = xr.open_datatree(tmp_path / "study.zarr", engine="zarr")
    members = tree["members"]
    assert tree.attrs["complete"] is True
    assert tree.attrs["study"]["problem"] == {"viscosity": 0.005, "grid": 64}
    assert tree.attrs["model_hash"].startswith(shoal.load("burgers/stencil").model.fingerprint)
    assert members["status"].attrs["flag_meanings"].split()[:2] == ["pending", "answered"]
    assert tree["statistics/u_exceedance"].dims == ("u_threshold", "time", "x", "y")
    again = shoal.load("burgers/stencil").predict(members["initial"], study["times"])
    xr.testing.assert_equal(again, members.to_dataset()[list(again)])


def test_members_of_a_seed_never_change():
    plan = load_study({"model": "burgers/stencil", "members": 1})
    assert next(plan.draws.inputs(range(300, 301), 1))["initial"][0, :, 5, 7] == pytest.approx(
        [0.82130, -0.51943], abs=1e-5
    )


@given(st.integers(0, 700), st.integers(1, 300), st.integers(1, 400))
def test_a_member_depends_on_its_index_alone(start, count, batch):
    plan = load_study({"model": "burgers/solver", "members": 1, "problem": {"grid": 16}})
    drawn = np.concatenate([inputs["initial"] for inputs in plan.draws.inputs(range(start, start + count), batch)])
    np.testing.assert_array_equal(drawn, next(plan.draws.inputs(range(1000), 1000))["initial"][start : start + count])


def test_shards_are_bounded_and_spread_a_study(monkeypatch):
    monkeypatch.undo()  # the small shards of the other tests

    def size(**study):
        return load_study({"model": "burgers/stencil"} | study).plan.shard_size()

    assert 16e6 < size(members=10**6) * 11 * 2 * 64 * 64 * 4 <= 32e6
    assert 4096 / size(members=4096, keep="quantities") >= 16
    assert size(members=10**6, model="burgers/solver", problem={"viscosity": 0.0005}, keep="quantities") < 20


@either_keep
@pytest.mark.parametrize("stop", [("members", 0), ("members", 64), ("statistics", 1)])
def test_an_interrupted_study_resumes_to_the_same_bytes(study, keep, stop, tmp_path, written):
    study["keep"] = keep
    shoal.run(study, tmp_path / "whole.zarr")
    written.clear()
    with pytest.raises(Interrupt):
        shoal.run(study, tmp_path / "resumed.zarr", progress=interrupt_at(*stop))
    unfinished = xr.open_datatree(tmp_path / "resumed.zarr", engine="zarr", consolidated=False)
    assert unfinished.attrs["complete"] is False
    assert "statistics" not in unfinished
    assert ((unfinished["members/status"] == -1) == unfinished["members/energy"][:, 0].isnull()).all()
    shoal.run(study, tmp_path / "resumed.zarr")
    assert sorted(written) == [0, 1, 2, 3, 4]
    assert files(tmp_path / "resumed.zarr") == files(tmp_path / "whole.zarr")


@either_keep
def test_the_disk_may_fill_at_any_write(study, keep, tmp_path, monkeypatch):
    study |= {"keep": keep, "model": "burgers/solver", "problem": {"grid": 16, "viscosity": 0.1}, "members": 40}
    study |= {"quantiles": [], "exceedance": {}}
    shoal.run(study, tmp_path / "whole.zarr")
    put, room = zarr.storage._local._put, 0

    def limited(path, *arguments, **options):
        nonlocal room
        room -= 1
        if room < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return put(path, *arguments, **options)

    monkeypatch.setattr(zarr.storage._local, "_put", limited)
    for writes in (*range(30), 45, 70):
        out, room = tmp_path / f"{writes}.zarr", writes
        with pytest.raises(shoal.ShoalError, match="is full: free some space"):
            shoal.run(study | {"members": 35} if writes % 2 else study, out)
        room = 10**9
        shoal.run(study, out)
        assert files(out) == files(tmp_path / "whole.zarr"), writes


@either_keep
def test_raising_members_extends_a_study(study, keep, tmp_path, written):
    study["keep"] = keep
    shoal.run(study, tmp_path / "whole.zarr")
    shoal.run(study | {"members": 70}, tmp_path / "grown.zarr")
    written.clear()
    shoal.run(study, tmp_path / "grown.zarr")
    assert sorted(written) == [2, 3, 4]
    assert files(tmp_path / "grown.zarr") == files(tmp_path / "whole.zarr")


@either_keep
def test_an_extension_can_be_taken_back_until_it_holds_members(study, keep, tmp_path):
    study["keep"] = keep
    shoal.run(study, tmp_path / "study.zarr")
    before = files(tmp_path / "study.zarr")
    with pytest.raises(Interrupt):
        shoal.run(study | {"members": 900}, tmp_path / "study.zarr", progress=interrupt_at("members", 0))
    shoal.run(study, tmp_path / "study.zarr")
    assert files(tmp_path / "study.zarr") == before


def test_new_statistics_reuse_the_members(study, tmp_path, written):
    shoal.run(study, tmp_path / "study.zarr")
    written.clear()
    tree = shoal.run(study | {"quantiles": [0.99], "exceedance": {"v": [0]}}, tmp_path / "study.zarr")
    assert not written
    assert tree["statistics/quantile"].values.tolist() == [0.99]
    assert "v_exceedance" in tree["statistics"]
    assert "u_exceedance" not in tree["statistics"]


def test_without_fields_only_thresholds_already_counted_can_be_reused(study, tmp_path):
    study |= {"keep": "quantities", "exceedance": {"u": [0, 0.5]}}
    both = shoal.run(study, tmp_path / "study.zarr")["statistics/u_exceedance"].load()
    one = shoal.run(study | {"exceedance": {"u": [0.5], "energy": [1]}}, tmp_path / "study.zarr")
    xr.testing.assert_equal(one["statistics/u_exceedance"], both.sel(u_threshold=[0.5]))
    with pytest.raises(shoal.ShoalError, match="kept no fields, so it cannot count u > 1"):
        shoal.run(study | {"exceedance": {"u": [1]}}, tmp_path / "study.zarr")


def test_another_study_or_process_is_refused_and_harms_nothing(study, tmp_path):
    out = tmp_path / "study.zarr"
    shoal.run(study, out)
    before = files(out)
    for change, message in [
        ({"seed": 1}, "seed: 0 there, 1 here"),
        ({"model": "burgers/solver"}, "model: they differ"),
        ({"problem": {"viscosity": 0.006}}, "problem"),
        ({"times": [0.1]}, "times"),
        ({"keep": "quantities"}, "keep"),
        ({"inputs": {"initial": {"distribution": "fourier", "coefficients": "uniform"}}}, "inputs"),
        ({"members": 149}, "already holds more members"),
    ]:
        with pytest.raises(shoal.ShoalError, match=message):
            shoal.run(study | change, out)
    (tmp_path / "link.zarr").symlink_to(out)
    with lock_output(out), pytest.raises(shoal.ShoalError, match="another process is writing"):
        shoal.run(study | {"members": 200}, tmp_path / "link.zarr")
    for occupied in (tmp_path, out / "zarr.json", out / "members"):
        with pytest.raises(shoal.ShoalError, match="is not a study's store"):
            shoal.run(study, occupied)
    assert files(out) == before


def test_a_given_state_is_known_by_its_content(tmp_path):
    np.save(tmp_path / "state.npy", states(1)[0])
    (tmp_path / "study.yaml").write_text(
        "model: burgers/stencil\nmembers: 1e1\ntimes: 0.1\n"
        "inputs: {initial: {distribution: perturbed, state: state.npy, scale: 1e-2}}"
    )
    tree = shoal.run(tmp_path / "study.yaml", tmp_path / "study.zarr")
    np.testing.assert_allclose(abs(tree["members/initial"].values - states(1)).max(axis=(2, 3)), 0.01, atol=1e-6)
    moved = shutil.copytree(tmp_path / "study.zarr", tmp_path / "moved.zarr")
    assert shoal.run(tmp_path / "study.yaml", moved).attrs["complete"]
    np.save(tmp_path / "state.npy", states(1, seed=1)[0])
    with pytest.raises(shoal.ShoalError, match="different study"):
        shoal.run(tmp_path / "study.yaml", tmp_path / "study.zarr")


def test_members_out_of_range_go_to_the_solver(study, tmp_path):
    study |= {"members": 24, "inputs": {"initial": {"distribution": "fourier", "amplitude": 2.7}}}
    tree = shoal.run(study, tmp_path / "study.zarr")
    members = tree["members"].to_dataset()
    assert 0 < tree["statistics"].attrs["members_rerouted"] == (members["status"] == 1).sum() < 24
    for status, name in enumerate(["burgers/stencil", "burgers/solver"]):
        answered = members.isel(member=(members["status"] == status).values)
        xr.testing.assert_equal(shoal.load(name).predict(answered["initial"], study["times"])["u"], answered["u"])
