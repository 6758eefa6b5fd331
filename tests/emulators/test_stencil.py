from dataclasses import replace

import numpy as np
import pytest
import torch

import shoal
from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.networks.network import setting_tensors, torch_engine
from shoal.emulators.stepping.stencil import sweep
from shoal.physics.measures import relative_error
from shoal.physics.periodic import resample
from support import DEVICES, TIMES, cole_hopf, frames, states


@pytest.mark.parametrize(("coefficients", "limit"), [("normal", 0.005), ("uniform", 0.01)])
def test_error_on_fresh_members(coefficients, limit):
    initial = states(32, seed=11, coefficients=coefficients)
    true = frames(shoal.load("burgers/solver", refinement=1.5).predict(initial))
    assert relative_error(frames(shoal.load("burgers/stencil").predict(initial)), true).mean() < limit


def test_error_at_the_least_viscosity():
    initial = states(8, seed=12)
    true = frames(shoal.load("burgers/solver", viscosity=0.001, refinement=0.7).predict(initial))
    refined, coarse = (
        relative_error(frames(shoal.load(name, viscosity=0.001).predict(initial)), true).mean()
        for name in ("burgers/stencil", "burgers/stencil-coarse")
    )
    assert refined < 0.015 < coarse < 0.04


@pytest.mark.parametrize(("viscosity", "grid"), [(0.005, 64), (0.01, 70), (0.004, 128), (0.0019, 64)])
def test_matches_cole_hopf_at_any_time(viscosity, grid):
    times = [0.013, 0.25, 0.5, 0.777, 1]
    exact = cole_hopf([0, *times], viscosity, grid)
    answer = shoal.load("burgers/stencil", viscosity=viscosity, grid=grid).predict(exact[0], times)
    assert relative_error(frames(answer)[0], exact[1:]).mean() < 0.01


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("viscosity", "grid"), [(0.005, 64), (0.008, 70)])
def test_kernel_equals_the_torch_module(viscosity, grid, device, monkeypatch):
    model = shoal.load("burgers/stencil", viscosity=viscosity, grid=grid).model
    initial, times = states(3, grid=grid) * np.float32([1, 0.2, 0.7]).reshape(3, 1, 1, 1), [0.1, 0.23, 0.5]
    architecture = load_architecture(model.card.network)
    arguments = (model.trained, model.problem, model.card.step, model.weights)
    kernel, module = architecture.engine(*arguments, "cpu"), torch_engine(architecture, *arguments, device)
    monkeypatch.setattr("shoal.emulators.stepping.stencil.module._MANY", 1)  # so that a GPU runs the compiled sweep
    np.testing.assert_allclose(kernel(initial, times), module(initial, times), atol=5e-5)


def test_the_module_trains_on_the_formula_that_it_infers_with():
    model = shoal.load("burgers/stencil").model
    network = model.architecture.build(model.problem)
    network.load_weights(model.weights)
    arguments = (torch.from_numpy(states(2))[:, None], 0.1, setting_tensors([model.problem] * 2, ["viscosity"], "cpu"))
    torch.testing.assert_close(network.train()(*arguments), network.eval()(*arguments), atol=2e-5, rtol=0)


@pytest.mark.parametrize("amplitude", [0.5, 1, 2])
def test_a_plane_shock_conserves_momentum_and_keeps_its_place(amplitude):
    initial = np.zeros((2, 64, 64))
    initial[0] = 0.3 + amplitude * np.sin(2 * np.pi * np.arange(64) / 64)[:, None]
    predicted, true = (frames(shoal.load(name).predict(initial)) for name in ("burgers/stencil", "burgers/solver"))
    np.testing.assert_allclose(predicted[0, :, 0].mean(axis=(1, 2), dtype=float), 0.3, atol=1e-6)
    assert relative_error(predicted, true).mean() < 0.01


def test_the_classical_part_damps_every_wave_at_every_allowed_step():
    angles = np.linspace(0, np.pi, 100)
    waves = sweep.differences(tuple(np.exp(1j * angles * (k - 2)) for k in range(6)))
    for cell_reynolds in np.linspace(0, 12, 121):
        step = 1 / sweep.step_rate(cell_reynolds, 1, 1, courant=1.7, diffusion=0.55)
        for courant in np.linspace(0, cell_reynolds * step, 5):
            behind, ahead = sweep.shares(waves, sweep.stencil((0, 0, 0, step), (courant, 0, 0), (0,) * 6))
            assert abs(1 + behind + ahead * np.exp(-1j * angles)).max() <= 1 + 1e-12


def test_symmetries():
    model, initial = shoal.load("burgers/stencil"), states(2)
    plain = frames(model.predict(initial, [0.5]))

    def mirror(q):
        return np.flip(q, -2) * np.float32([-1, 1]).reshape(2, 1, 1)

    np.testing.assert_allclose(frames(model.predict(mirror(initial), [0.5])), mirror(plain), atol=2e-5)
    # A drift of 20/64 per 0.1 carries the flow a hundred cells by t = 0.5.
    drifting = frames(model.predict(initial + 3.125, [0.5]))
    np.testing.assert_allclose(drifting - 3.125, np.roll(plain, (100, 100), (-2, -1)), atol=1e-4)


@pytest.mark.parametrize("name", ["burgers/stencil", "burgers/solver"])
def test_an_answer_depends_on_neither_other_times_nor_other_members(name):
    model, initial = shoal.load(name), states(3)
    alone = frames(model.predict(initial[1], [0.4]))[0, 0]
    np.testing.assert_array_equal(frames(model.predict(initial, [0, 0.07, 0.33, 0.4]))[1, -1], alone)
    np.testing.assert_allclose(frames(model.predict(np.full((2, 64, 64), 0.75), TIMES)), 0.75, atol=1e-6)


def test_weights_that_blow_up_fail_their_members():
    model = shoal.load("burgers/stencil").model
    model.weights["rows"] = model.weights["rows"] * 30
    outputs = model.evaluate({"initial": np.concatenate([states(1), np.zeros((1, 2, 64, 64), np.float32)])}, [0.1, 1])
    assert outputs["status"].tolist() == [2, 0]
    assert np.isnan(outputs["u"][0]).all()


def test_refinement_trades_accuracy_for_cost_and_a_coarsened_stencil_claims_no_error():
    initial = states(8, seed=13)
    true = frames(shoal.load("burgers/solver", refinement=1.5).predict(initial))
    ladder = [shoal.load("burgers/stencil", refinement=refinement) for refinement in (0.5, 0.75, 1, 1.5)]
    errors = [relative_error(frames(rung.predict(initial)), true).mean() for rung in ladder]
    models = [rung.model for rung in ladder]
    assert 0.03 > errors[0] > errors[1] > errors[2] > errors[3]
    assert (np.diff([model.cost(TIMES) for model in models]) > 0).all()
    assert len({model.fingerprint for model in models}) == 4
    assert models[2].fingerprint == shoal.load("burgers/stencil").model.fingerprint
    for claims in ((m.tolerance, m.known_errors.spread, m.errors()) for m in models):
        assert all(claims) or not any(claims)
    assert [model.tolerance is None for model in models] == [True, True, False, False]


def test_a_coarsened_stencil_survives_shocks_far_thinner_than_a_cell():
    model, initial = shoal.load("burgers/stencil", viscosity=0.001, refinement=0.375).model, states(192, seed=6)
    plain = np.array([resample(state, 48, low_pass=True) for state in initial])
    for _ in range(3):
        plain = sweep.advance(plain, 0.1, 0.001, 1.6, 0.55, model.weights["rows"])
    broken = np.flatnonzero(np.isnan(plain[:, 0, 0, 0]))
    together = frames(model.evaluate({"initial": initial}, [0.3]))
    assert len(broken)
    assert np.isfinite(together).all()
    np.testing.assert_array_equal(frames(model.evaluate({"initial": initial[broken[:1]]}, [0.3])), together[broken[:1]])


@pytest.mark.parametrize(("name", "refinement"), [("stencil", 0), ("stencil", "fine"), ("stencil", np.nan), ("fno", 2)])
def test_an_impossible_refinement_is_refused(name, refinement):
    with pytest.raises(shoal.ShoalError, match="refinement"):
        shoal.load(f"burgers/{name}", refinement=refinement)


@pytest.fixture
def grids(monkeypatch):
    """The points per side of every member's every stride."""
    seen = []

    def counted(batch, *arguments):
        seen.extend([batch.shape[-1]] * len(batch))
        return sweep.advance(batch, *arguments)

    monkeypatch.setattr("shoal.emulators.stepping.stencil.architecture.advance", counted)
    return seen


@pytest.mark.parametrize("grid", [100, 251, 256])
def test_on_a_fine_grid_usual_states_stay_on_coarse_ones_and_need_no_solver(grid, grids, monkeypatch):
    initial = states(8, grid=grid, seed=14)
    true = frames(shoal.load("burgers/solver", grid=grid).predict(initial, [0, *TIMES]))
    monkeypatch.delattr("shoal.reference.burgers_solver.BurgersSolver.evaluate")
    answer = frames(shoal.load("burgers/stencil", grid=grid).predict(initial, [0, *TIMES]))
    assert set(grids) == {32, 48, 64}
    assert relative_error(answer, true)[:, 1:].mean() < 0.005
    np.testing.assert_array_equal(answer[:, 0], initial)


@pytest.mark.parametrize("periods", [40, 64, 100])
def test_detail_that_a_coarse_grid_cannot_hold_is_kept(periods, grids):
    initial, times = states(1, grid=256, seed=15, amplitude=1), [0.0002, 0.1]
    initial[0, 1] += 0.06 * np.cos(2 * np.pi * periods * np.arange(256) / 256)[:, None]
    answer = frames(shoal.load("burgers/stencil", grid=256).predict(initial, times))
    true = frames(shoal.load("burgers/solver", grid=256).predict(initial, times))
    assert grids[0] > 2 * periods
    assert relative_error(answer, true).max() < 0.01


def test_a_frame_that_coarse_grids_get_wrong_is_refined_whatever_the_other_times():
    x, y = np.meshgrid(*[2 * np.pi * np.arange(128) / 128] * 2, indexing="ij")
    initial, times = 2.4 * np.float32([[np.sin(4 * (x + y)), -np.sin(4 * (x - y))]]), [0.025, 0.25, 1]
    model = shoal.load("burgers/stencil", grid=128)
    true = frames(shoal.load("burgers/solver", grid=128).predict(initial, times))
    answer, unchecked = frames(model.predict(initial, times)), frames(model.model.evaluate({"initial": initial}, times))
    assert relative_error(answer, true).max() < model.model.tolerance < relative_error(unchecked, true).max()
    for place, time in enumerate(times):
        np.testing.assert_array_equal(frames(model.predict(initial, time))[:, 0], answer[:, place])


def test_a_members_grids_depend_on_neither_other_times_nor_other_members():
    model, initial = (
        shoal.load("burgers/stencil", grid=100),
        states(3, grid=100) * np.float32([1.2, 1, 0.2]).reshape(3, 1, 1, 1),
    )
    together = frames(model.predict(initial, [0.07, 0.33, 0.4, 0.85]))
    for member, (place, time) in enumerate([(1, 0.33), (2, 0.4), (3, 0.85)]):
        np.testing.assert_array_equal(frames(model.predict(initial[member], time))[0, 0], together[member, place])


@pytest.mark.parametrize("settings", [{}, {"grid": 100}, {"refinement": 0.5}])
def test_a_gpu_takes_the_grids_that_a_cpu_does(settings, monkeypatch):
    """The module runs on the CPU here, by the path that a GPU takes."""
    monkeypatch.setattr(
        "shoal.emulators.stepping.networks.network.torch_engine", lambda *given: torch_engine(*given[:-1], "cpu")
    )
    model = (
        shoal.load("burgers/stencil", **settings).model.estimating() or shoal.load("burgers/stencil", **settings).model
    )
    inputs, times = {"initial": states(2, grid=model.problem.grid)}, [0, 0.13, 0.6]
    np.testing.assert_allclose(
        frames(model.evaluate(inputs, times, "cuda")), frames(model.evaluate(inputs, times)), atol=5e-5
    )


def test_a_card_that_promises_more_than_coarse_grids_give_keeps_the_full_one(grids):
    model = shoal.load("burgers/stencil", grid=96).model
    exacting = replace(model, card=replace(model.card, worst_error=0.005))
    exacting.evaluate({"initial": states(1, grid=96)}, [1])
    assert set(grids) == {96}
    # Stores of runs on the full grid are continued by those alone.
    assert "," not in exacting.fingerprint + shoal.load("burgers/stencil").model.fingerprint
    assert "own grids" in model.fingerprint
