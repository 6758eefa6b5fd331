import numpy as np
import pytest
import xarray as xr

import shoal
from support import frames, states


def perturbed(state, **rest):
    return {"inputs": {"initial": {"distribution": "perturbed", "state": state, "scale": 0.1} | rest}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"member": 5}, "unknown key 'member': did you mean 'members'"),
        ({"model": "burger/stencil"}, "did you mean 'burgers/stencil'"),
        ({"problem": {"viscocity": 0.01}}, "did you mean 'viscosity'"),
        ({"problem": {"viscosity": 0.0008}}, "covers viscosity 0.001 to 0.01, not 0.0008: .* burgers/solver"),
        ({"problem": {"viscosity": float("nan")}}, "viscosity is nan"),
        ({"problem": {"grid": 32}}, "covers grid 64 to 256, not 32"),
        ({"model": "burgers/solver", "problem": {"viscosity": 1e-6}}, "raise the viscosity"),
        ({"times": [0.5, 2]}, "covers t ≤ 1, not 2"),
        ({"times": [0.5, 0.1]}, "increasing order"),
        ({"times": [float("nan")]}, "times.0: input should be a finite number"),
        ({"times": []}, "there are 0 times"),
        ({"members": 0}, "members: input should be greater than or equal to 1, not 0"),
        ({"members": 10**8}, "its disk has .* free: set 'keep: quantities'"),
        ({"quantiles": [95]}, "quantiles.0: input should be less than or equal to 1"),
        ({"keep": "field"}, "'fields' or 'quantities', not 'field'"),
        ({"exceedance": {"energie": [1]}}, "did you mean 'energy'"),
        ({"inputs": {"initial": {"distribution": "fourier", "mode": 3}}}, "did you mean 'modes'"),
        ({"inputs": {"initial": {"distribution": "fourrier"}}}, "'fourier', 'perturbed'"),
        (perturbed(np.full((2, 64, 64), np.nan)), "NaN"),
        (perturbed(np.zeros((2, 32, 32))), r"shape \(2, 32, 32\): .* or set grid=32"),
        (perturbed(np.zeros((3, 2, 64, 64))), "holds 3 members"),
        ({"model": "burgers/fno", "times": [0.11]}, "steps by 0.025"),
        ({"model": "burgers/resnet", "problem": {"viscosity": 0.006}}, "covers viscosity 0.005, not 0.006"),
        ({"model": "heat/fno", "problem": {"boundary": "periodic"}}, "covers boundary dirichlet, not periodic"),
        ({"inputs": {"initial": {"distribution": "fourier", "modes": 0}}}, "leaves no wave"),
        ({"inputs": {"initial": {"distribution": "hill"}}}, "states of the heat problem"),
        (perturbed("absent.npy"), "does not exist"),
    ],
)
def test_a_bad_study_gets_one_line_before_any_worker_starts(study, change, message, tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.cluster.placement.Placement.start_workers", lambda *_: pytest.fail("started"))
    with pytest.raises(shoal.ShoalError, match=message) as caught:
        shoal.run(study | change, tmp_path / "study.zarr", workers=2)
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "study.zarr").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"model: burgers/stencil\nmembers: 4\nmembers: 5", "line 3: found duplicate key"),
        (b"model: [burgers", "mend the YAML"),
        (b"model: burgers/stencil", "'members' is missing"),
        ("model:\u00a0burgers/stencil\nseed:\u00a01".encode(), "'members' is missing"),
        (b"", "holds no keys"),
        (b"# caf\xe9\nmembers: 1", "'model' is missing"),
        (b"members: \x01", "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "study.yaml").write_bytes(text)
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.run(tmp_path / "study.yaml", tmp_path / "study.zarr")


def test_arrays_in_other_forms_give_the_same_answer():
    model, initial = shoal.load("burgers/stencil"), states(2)
    expected = frames(model.predict(initial, [0.1]))
    labelled = xr.DataArray(initial, dims=["member", "component", "x", "y"], coords={"y": np.arange(64) / 64})
    for given in (
        initial.astype(">f8"),
        np.asfortranarray(initial),
        initial.tolist(),
        {"initial": initial},
        {"u": initial[:, 0], "v": initial[:, 1]},
        labelled.transpose("y", "component", "x", "member"),
        labelled.isel(y=slice(None, None, -1)),
        xr.Dataset({"v": labelled[:, 1], "u": labelled[:, 0].T}),
    ):
        np.testing.assert_array_equal(frames(model.predict(given, 0.1)), expected)


def test_predict_refuses_what_is_out_of_range_unless_it_may_fall_back():
    model, solver, initial = shoal.load("burgers/stencil"), shoal.load("burgers/solver"), states(3)
    initial[1] *= 2
    initial[2] = np.random.default_rng(0).uniform(-1, 1, (2, 64, 64))
    with pytest.raises(shoal.ShoalError, match=r"members 1, 2 \(member 1: its amplitude .*--fallback"):
        model.predict(initial, [0.1])
    answer = model.predict(initial, [0.1], fallback=True)
    assert answer["status"].values.tolist() == [0, 1, 1]
    np.testing.assert_array_equal(answer["u"][:1], model.predict(initial[0], [0.1])["u"])
    np.testing.assert_array_equal(answer["u"][1:], solver.predict(initial[1:], [0.1])["u"])
    assert model.predict(initial[0], [1.5], fallback=True)["status"] == 1
