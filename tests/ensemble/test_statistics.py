import dataclasses

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import shoal
from shoal.ensemble.estimators.moments import Moments
from shoal.physics.burgers import Burgers
from shoal.reference.burgers_solver import BurgersSolver

pytestmark = pytest.mark.usefixtures("small_shards")


def assert_equals_numpy(statistics, name, values, thresholds, quantiles=True, confidence=0.95, failed=0):
    values, count = np.asarray(values, float), len(values)
    spread = values.std(axis=0, ddof=1)
    half = stats.t.ppf((1 + confidence) / 2, count - 1) * spread / count**0.5
    np.testing.assert_allclose(statistics[f"{name}_mean"], values.mean(axis=0), 1e-13, 1e-12)
    # The interval is Student's on the side away from the sample's skew, and no shorter on the other.
    sides = np.abs([statistics[f"{name}_mean_{end}"].values - values.mean(axis=0) for end in ("low", "high")])
    np.testing.assert_allclose(sides.min(axis=0), half, 1e-5, 1e-12)
    skew = stats.skew(values)
    assert (sides.argmax(axis=0) == (skew > 0))[np.abs(skew) > 0.01].all()
    np.testing.assert_allclose(statistics[f"{name}_std"], spread, rtol=1e-7)
    assert (f"{name}_quantile" in statistics) == quantiles
    if quantiles:
        expected = np.quantile(values, statistics["quantile"].values, axis=0)
        np.testing.assert_allclose(statistics[f"{name}_quantile"], expected, 1e-13, 1e-13)
    for index, threshold in enumerate(thresholds):
        above = (values > threshold).sum(axis=0)
        np.testing.assert_array_equal(statistics[f"{name}_exceedance"][index], above / count)
        for point in (above.argmin(), above.argmax(), 0):
            interval = [statistics[f"{name}_exceedance_{end}"][index].values.flat[point] for end in ("low", "high")]
            low, high = (
                stats.binomtest(above.flat[point] + more, count + failed).proportion_ci(confidence)
                for more in (0, failed)
            )
            assert interval == pytest.approx([low.low, high.high])


@pytest.mark.parametrize("members", [2, 10, 1001])
def test_statistics_equal_numpy_on_the_stored_members(study, members, tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.ensemble.running.reductions._BLOCK_BYTES", 3_000_000)
    study |= {"members": members, "exceedance": {"u": [0.5, -9], "energy": 0.4}, "confidence": 0.9}
    tree = shoal.run(study | {"quantiles": [0, 0.33, 1]}, tmp_path / "fields.zarr")
    lean = shoal.run(study | {"keep": "quantities"}, tmp_path / "quantities.zarr")
    assert set(lean["members"].data_vars) == {"energy", "peak_speed", "status"}
    assert tree["members/status"].values.tolist() == [0] * members
    for name, thresholds in (("u", [-9, 0.5]), ("v", []), ("energy", [0.4]), ("peak_speed", [])):
        values = tree["members"][name]
        assert_equals_numpy(tree["statistics"], name, values, thresholds, confidence=0.9)
        assert_equals_numpy(lean["statistics"], name, values, thresholds, "x" not in values.dims, confidence=0.9)
    moments = shoal.run(study | {"quantiles": []}, tmp_path / "fields.zarr")
    assert_equals_numpy(moments["statistics"], "u", moments["members/u"], [-9, 0.5], False, confidence=0.9)


@pytest.mark.parametrize("keep", ["fields", "quantities"])
def test_one_member_has_a_mean_and_no_spread(study, keep, tmp_path):
    tree = shoal.run(study | {"members": 1, "keep": keep}, tmp_path / "one.zarr")
    np.testing.assert_array_equal(tree["statistics/energy_mean"], tree["members/energy"][0])
    assert tree["statistics/u_mean"].notnull().all()
    assert tree["statistics/u_std"].isnull().all()
    assert tree["statistics/u_mean_high"].isnull().all()


class Offset(Burgers):
    outputs = {name: dataclasses.replace(v, dtype="float64") for name, v in Burgers.outputs.items()}  # noqa: RUF012


def run_with(evaluate, study, out):
    """Run a study on a stand-in model with float64 outputs."""
    model = type("StandIn", (BurgersSolver,), {"evaluate": lambda self, inputs, *_: evaluate(inputs["initial"])})
    return shoal.run(study | {"model": model(Offset(grid=16)), "times": [1]}, out, workers=0)


def offset_outputs(initial):
    u = 1e6 + 0.01 * initial[:, :1].astype(float)
    return {"u": u, "v": u, "energy": u[..., 0, 0], "peak_speed": u[..., 0, 1], "status": np.zeros(len(u), np.int8)}


def test_a_large_mean_does_not_swamp_a_small_spread(study, tmp_path):
    study["exceedance"] = {"u": [1e6 + 0.005]}
    tree = run_with(offset_outputs, study, tmp_path / "fields.zarr")
    lean = run_with(offset_outputs, study | {"keep": "quantities"}, tmp_path / "quantities.zarr")
    assert_equals_numpy(tree["statistics"], "u", tree["members/u"], [1e6 + 0.005])
    assert_equals_numpy(tree["statistics"], "energy", tree["members/energy"], [])
    assert_equals_numpy(lean["statistics"], "u", tree["members/u"], [1e6 + 0.005], quantiles=False)


def test_failed_members_widen_the_bounds_and_too_many_fail_the_study(study, tmp_path):
    def failing_above(limit):
        def evaluate(initial):
            outputs, failed = offset_outputs(initial), initial[:, 0].mean(axis=(1, 2)) > limit
            outputs["u"][failed], outputs["status"][failed] = np.nan, 2
            return outputs

        return evaluate

    study |= {"members": 1000, "exceedance": {"u": [1e6]}}
    tree = run_with(failing_above(1.06), study, tmp_path / "fields.zarr")
    lean = run_with(failing_above(1.06), study | {"keep": "quantities"}, tmp_path / "quantities.zarr")
    good = tree["members/u"].values[tree["members/status"].values == 0]
    assert 0 < tree["statistics"].attrs["members_failed"] == 1000 - len(good)
    assert_equals_numpy(tree["statistics"], "u", good, [1e6], failed=1000 - len(good))
    assert_equals_numpy(lean["statistics"], "u", good, [1e6], quantiles=False, failed=1000 - len(good))
    moments = run_with(failing_above(1.06), study | {"quantiles": []}, tmp_path / "fields.zarr")
    assert_equals_numpy(moments["statistics"], "u", good, [1e6], quantiles=False, failed=1000 - len(good))
    with pytest.raises(shoal.ShoalError, match="members failed, over the max_failed of 1%"):
        run_with(failing_above(0.8), study, tmp_path / "failed.zarr")
    assert not xr.open_zarr(tmp_path / "failed.zarr", consolidated=False).attrs["complete"]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(sum))
def test_merged_moments_equal_those_of_the_whole(sizes):
    values = np.random.default_rng(sum(sizes)).normal(5, 2, (sum(sizes), 3))
    total = Moments.empty((3,), [5.0])
    for part in np.split(values, np.cumsum(sizes)[:-1]):
        moments = Moments.empty((3,), [5.0])
        moments.add(np.concatenate([part, np.full((1, 3), np.nan)]), [5.0])
        total.merge(moments)
    squares, cubes, fourths = (((values - values.mean(axis=0)) ** power).sum(axis=0) for power in (2, 3, 4))
    expected = [values.mean(axis=0), squares, (values > 5).sum(axis=0), cubes, fourths, [len(values)] * 3]
    np.testing.assert_allclose(total.table, expected, atol=1e-10)


def test_the_usual_distribution_has_a_zero_mean_field(tmp_path):
    study = {"model": "burgers/stencil", "members": 1024, "times": [0.3], "keep": "quantities", "confidence": 0.9999}
    statistics = shoal.run(study, tmp_path / "study.zarr")["statistics"]
    assert ((statistics["u_mean_low"] < 0) & (statistics["u_mean_high"] > 0)).mean() > 0.99


def test_quantiles_read_each_stored_byte_once_however_many_members_there_are(study, tmp_path, monkeypatch):
    """A block of memory here holds a fifth of one chunk's cells, as it does at a quarter of a million members."""
    monkeypatch.setattr("shoal.ensemble.running.reductions._BLOCK_BYTES", 400 * 8 * 50)
    monkeypatch.setattr("shoal.ensemble.running.reductions._PART_BYTES", 400 * 8 * 50)
    read, get = [], zarr.storage.LocalStore.get

    async def counting(store, key, *arguments, **options):
        found = await get(store, key, *arguments, **options)
        read.append(len(found) if found and "members/u/c" in key else 0)
        return found

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counting)
    tree = run_with(offset_outputs, study | {"members": 400}, tmp_path / "study.zarr")
    assert 1 <= sum(read) / tree["members/u"].nbytes < 1.5
    assert_equals_numpy(tree["statistics"], "u", tree["members/u"], [])
