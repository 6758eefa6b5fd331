import json
import shutil

import numpy as np
import pytest

import shoal
from shoal.cluster.serving.messages import Call, Limits
from shoal.cluster.serving.replica import Replica
from shoal.emulators.stepping.stencil.sweep import advance
from shoal.physics.measures import relative_error
from support import DEVICES, ROOT, frames, states

X, Y = np.meshgrid(*[np.arange(64) / 64] * 2, indexing="ij")
WAVES = 2 * np.sin(8 * np.pi * np.stack([X, Y]))
HAT = np.stack([1.5 * ((abs(X - 0.4) < 0.1) & (abs(Y - 0.4) < 0.1))] * 2)
FRONTS = np.tanh(8 * np.sin(2 * np.pi * (X + 2 * Y))) * np.reshape([1, -1], (2, 1, 1))
NOISE = np.random.default_rng(0).uniform(-1, 1, (1, 64, 64))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "state", "times"),
    [
        ("burgers/fno", WAVES, [0.1, 0.5, 1]),
        ("burgers/resnet", WAVES, [0.1, 0.5, 1]),
        ("burgers/stencil", HAT, [0.02]),
        ("burgers/stencil-coarse", FRONTS, [0.02]),
        ("heat/fno", NOISE, [0.1]),
    ],
)
def test_an_answer_that_is_far_off_is_refused_or_left_to_the_solver(name, state, times, device):
    model, solver = shoal.load(name), shoal.load(f"{name.split('/')[0]}/solver")
    with pytest.raises(shoal.ShoalError, match=r"too far off on member 0 \(member 0: its error at t = .*--fallback"):
        model.predict(state, times, device=device)
    answer = model.predict(state, times, fallback=True, device=device)
    assert answer["status"] == 1
    np.testing.assert_array_equal(answer["u"], solver.predict(state, times)["u"])


@pytest.mark.parametrize("viscosity", [0.005, 0.003])
def test_the_stencil_is_accepted_just_where_it_is_accurate(viscosity):
    cells = np.stack([np.sin(6 * np.pi * X) * np.cos(6 * np.pi * Y), -np.cos(6 * np.pi * X) * np.sin(6 * np.pi * Y)])
    initial = np.float32([HAT / 4, WAVES, WAVES / 4, 1.5 * cells, FRONTS, [X < 0.5, 0 * X]])
    model, times = shoal.load("burgers/stencil", viscosity=viscosity), [0.02, 0.05, 1]
    true = frames(shoal.load("burgers/solver", viscosity=viscosity, refinement=1.25).predict(initial, times))
    errors = relative_error(frames(model.model.evaluate({"initial": initial}, times)), true)
    accepted = np.transpose([model.predict(initial, time, fallback=True)["status"] == 0 for time in times])
    worst = model.model.card.worst_error
    assert errors[accepted].max() < 2 * worst < errors.max()
    assert accepted[errors < 1.5 * worst].all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("burgers/stencil", {}), ("burgers/stencil", {"viscosity": 0.0015, "grid": 70}), ("burgers/fno", {})],
)
def test_usual_answers_are_the_emulators_own(name, settings):
    model, initial, times = shoal.load(name, **settings), states(3, grid=settings.get("grid", 64)), [0, 0.05, 0.325]
    answer = model.predict(initial, times)
    np.testing.assert_array_equal(frames(answer), frames(model.model.evaluate({"initial": initial}, times)))
    assert answer.attrs["model_hash"].startswith(model.model.fingerprint)


def test_an_error_that_outlasts_a_decaying_flow_is_rejected():
    initial = np.stack([a * np.sin(2 * np.pi * k * np.stack([Y, X])) for k in (6, 8) for a in (1, 1.5, 2, 2.4)])
    model = shoal.load("burgers/stencil-coarse", viscosity=0.003)
    true = frames(shoal.load("burgers/solver", viscosity=0.003).predict(initial, 0.25))
    errors = relative_error(frames(model.predict(initial, 0.25, fallback=True)), true)
    assert errors.max() < 2 * model.model.card.worst_error


def test_an_error_that_grows_along_thin_fronts_is_rejected():
    initial = np.stack([a * np.sin(2 * np.pi * k * np.stack([Y, X])) for k in (1, 2) for a in (1.5, 2, 2.4)])
    model, times = shoal.load("burgers/stencil-coarse", viscosity=0.002), [0.1, 0.25, 0.4, 0.5]
    true = frames(shoal.load("burgers/solver", viscosity=0.002).predict(initial, times))
    answers = np.concatenate([frames(model.predict(initial, time, fallback=True)) for time in times], axis=1)
    unchecked = frames(model.model.evaluate({"initial": initial}, times))
    assert (
        relative_error(answers, true).max() < 2 * model.model.card.worst_error < relative_error(unchecked, true).max()
    )


@pytest.mark.parametrize("viscosity", [0.01, 0.005, 0.003, 0.002, 0.001])
@pytest.mark.parametrize("name", ["burgers/stencil", "burgers/stencil-coarse"])
def test_usual_and_uniform_states_are_cleared_with_no_solver_and_few_finer_runs(name, viscosity, monkeypatch):
    grids = []

    def counted(batch, *arguments):
        grids.extend([batch.shape[-1]] * len(batch))
        return advance(batch, *arguments)

    monkeypatch.delattr("shoal.reference.burgers_solver.BurgersSolver.evaluate")
    monkeypatch.setattr("shoal.emulators.stepping.stencil.architecture.advance", counted)
    initial = np.concatenate([states(32, seed=1), np.zeros((1, 2, 64, 64)), np.ones((1, 2, 64, 64))])
    assert not shoal.load(name, viscosity=viscosity).predict(initial)["status"].any()
    # A stride's work goes as the cube of the grid.
    assert np.sum((np.array(grids) / min(grids)) ** 3) < 1.5 * 10 * len(initial)


def test_each_member_is_checked_at_its_own_viscosity_and_needs_no_residuals(tmp_path):
    folder = shutil.copytree(ROOT / "emulators" / "shipped" / "burgers" / "stencil", tmp_path / "model")
    (folder / "residuals.json").unlink()
    inputs = {"initial": np.stack([FRONTS] * 2), "viscosity": [0.01, 0.003]}
    assert shoal.load(folder).predict(inputs, [0.05], fallback=True)["status"].values.tolist() == [0, 1]


def test_a_study_reroutes_what_predict_does(tmp_path):
    np.save(tmp_path / "states.npy", np.float32([states(1)[0], HAT, states(2)[1]]))
    study = {"model": "burgers/stencil", "times": [0.02], "inputs": {"initial": str(tmp_path / "states.npy")}}
    study |= {"members": 3, "correct_with": "none"}
    assert shoal.run(study, tmp_path / "a.zarr", workers=0)["members/status"].values.tolist() == [0, 1, 0]
    assert not shoal.run(study | {"guard": "range"}, tmp_path / "b.zarr", workers=0)["members/status"].any()


def test_in_a_served_batch_only_the_request_that_is_far_off_fails():
    def call(state, **options):
        return Call(
            "predict", json.dumps({"inputs": {"initial": [state.tolist()]}, "times": [0.02]} | options).encode()
        )

    vector = Call("Evaluate", json.dumps({"input": [HAT.ravel().tolist()], "config": {"times": [0.02]}}).encode())
    replica = Replica({"stencil": shoal.load("burgers/stencil").model}, Limits(), "cpu")
    replies = replica.answer("stencil", [call(states(1)[0]), call(HAT), vector, call(HAT, fallback=True)])
    assert [reply.code for reply in replies] == [200, 422, 422, 200]
    assert b"too far off on member 0" in replies[1].body
    assert [json.loads(replies[place].body)["outputs"]["status"] for place in (0, 3)] == [[0], [1]]


def test_the_budget_counts_the_solver_runs_of_the_check(tmp_path):
    np.save(tmp_path / "states.npy", np.float32([HAT] * 100))
    study = {"model": "burgers/stencil", "times": [0.02], "inputs": {"initial": str(tmp_path / "states.npy")}}
    with pytest.raises(shoal.ShoalError, match="100 solver runs"):
        shoal.run(study | {"members": 100, "correct_with": "none", "solver_budget": 0.001}, tmp_path / "a.zarr")


def test_an_emulator_of_a_users_equation_is_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("allen_cahn.py", "allen_cahn.yaml"):
        shutil.copy(ROOT / "examples" / "own" / name, tmp_path)
    (recipe := tmp_path / "allen_cahn.yaml").write_text(recipe.read_text().replace("steps: 300", "steps: 150"))
    model = shoal.train(recipe, tmp_path / "model", workers=0)
    initial = states(8, grid=16, modes=2, components=1, amplitude=1, offset=0.3)
    initial = np.delete(initial, list(model.model.objections({"initial": initial})), axis=0)
    assert not model.predict(initial)["status"].any()

    # The same weights are wrong for another diffusivity.
    shutil.copytree(tmp_path / "model", tmp_path / "other")
    (tmp_path / "other" / "recipe.json").unlink()  # which would tell that the equation has changed
    card = tmp_path / "other" / "model.json"
    card.write_text(card.read_text().replace("0.005\n", "0.007\n"))
    with pytest.raises(shoal.ShoalError, match="too far off on members 0, 1"):
        shoal.load(tmp_path / "other").predict(initial)
