import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import shoal
from shoal.emulators.stepping.training.config import Purpose, Schedule, generator
from shoal.emulators.stepping.training.process_group import ProcessGroup
from shoal.emulators.stepping.training.trainer import Trainer
from shoal.ensemble.methods.training.recipes import plan_recipe
from shoal.ensemble.running.catalogue import shipped
from shoal.ensemble.store.identity import difference
from shoal.physics.measures import relative_error
from support import ENVIRONMENT, ROOT, Interrupt, files, interrupt_at, states

VARIANTS = {
    "stencil": {"optimizer": "soap"},
    "fno": {"vary": {}, "network": {"kind": "fno", "width": 6, "modes": 4, "history": 2}, "learning_rate": 1e-3},
    "resnet on the residual": {
        "vary": {},
        "network": {"kind": "resnet", "layers": 5, "width": 6, "comoving": True},
        "loss": {"kind": "residual", "space": "sobel", "time": 0.7},
        "learning_rate": 1e-3,
    },
}


def test_training_lowers_the_error_and_gives_a_model(recipe, tmp_path):
    trained = shoal.train(recipe | {"steps": 60, "optimizer": "soap"}, tmp_path / "model", workers=0)
    errors = np.loadtxt(tmp_path / "model" / "curves.csv", delimiter=",", skiprows=1)[:, 2]
    assert errors[-1] < 0.85 * errors[0]
    assert trained.model.card.range.settings == {"viscosity": (0.01, 0.02), "grid": (32, 32)}
    initial = states(2, grid=32, modes=2, amplitude=1.9)
    answer = shoal.load(tmp_path / "model", viscosity=0.015).predict(initial, [0.2])
    assert answer["status"].values.tolist() == [0, 0]


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_steps_a_resume_and_two_more_equal_four(recipe, variant, tmp_path):
    recipe |= VARIANTS[variant]
    shoal.train(recipe, tmp_path / "whole", workers=0)
    with pytest.raises(Interrupt):
        shoal.train(recipe, tmp_path / "halves", workers=0, progress=interrupt_at("training", 3))
    with pytest.raises(shoal.ShoalError, match="has finished"):
        shoal.load(tmp_path / "halves")
    seen = []
    shoal.train(recipe, tmp_path / "halves", workers=0, progress=seen.append)
    assert [progress.done for progress in seen if progress.stage == "training"] == [3, 4]
    for name in ("weights.safetensors", "model.json", "curves.csv"):
        assert (tmp_path / "halves" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


WORKER = """
import json, sys, torch
from pathlib import Path
from shoal.emulators.stepping.training.process_group import ProcessGroup
from shoal.emulators.stepping.training.trainer import Trainer
from shoal.ensemble.methods.training.recipes import plan_recipe
folder, rank, size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
torch.distributed.init_process_group("gloo", (folder / f"meet{size}").as_uri(), rank=rank, world_size=size)
for name, recipe in json.loads(sys.argv[4]).items():
    trainer = Trainer(plan_recipe(recipe).config, folder, ProcessGroup(rank=rank, size=size))
    trainer.take_step()  # the last layer starts at zero, which hides every other gradient
    trainer.compute_gradient()
    torch.save({k: p.grad for k, p in trainer.network.named_parameters()}, folder / f"{name}-{rank}-{size}.pt")
"""


def test_two_workers_give_one_workers_gradients(recipe, tmp_path):
    recipes = json.dumps({name: recipe | variant | {"optimizer": "adamw"} for name, variant in VARIANTS.items()})
    places = [("0", "1"), ("0", "2"), ("1", "2")]
    environment = ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, *p, recipes], env=environment) for p in places]
    assert [worker.wait(timeout=200) for worker in workers] == [0, 0, 0]
    for name in VARIANTS:
        alone, first, second = (torch.load(tmp_path / f"{name}-{rank}-{size}.pt") for rank, size in places)
        assert any("mixing" in key for key in alone) == (name == "fno")
        for key, gradient in alone.items():
            assert torch.equal(first[key], second[key])
            assert (first[key] - gradient).norm() < 1e-3 * gradient.norm(), key


@pytest.mark.parametrize("boundary", ["dirichlet", "periodic"])
def test_the_residual_alone_teaches_heat_with_a_source(recipe, boundary, tmp_path):
    problem = {"grid": 16, "diffusivity": 0.003, "boundary": boundary, "source": 0.5, "source_width": 0.2}
    recipe |= {"equation": "heat", "problem": problem, "vary": {}, "inputs": None, "loss": {"kind": "residual"}}
    recipe |= {"network": {"kind": "resnet", "layers": 3, "width": 8}, "steps": 150, "validate_every": 50}
    model = shoal.train(recipe | {"optimizer": "soap", "learning_rate": 0.005}, tmp_path / "model", workers=0).model
    hills = model.problem.default_inputs()["initial"]
    initial = hills.realise(np.random.default_rng(9).normal(size=(8, 2)))
    true = shoal.load("heat/solver", **problem).predict(initial, [0.2])["u"].values
    error = relative_error(model.evaluate({"initial": initial}, [0.2])["u"], true).mean()
    assert error < relative_error(initial, true).mean() / 5
    assert "residual loss (Crank-Nicolson, central)" in model.method


def test_a_diverging_run_stops_and_keeps_its_last_good_weights(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(Schedule, "rate", lambda self, step: 1e-3 if step < 4 else 1e3)
    for _ in range(2):
        with pytest.raises(shoal.ShoalError, match=r"diverged by step \d\d \(the weights of step [24] are kept"):
            shoal.train(recipe | VARIANTS["fno"] | {"steps": 500}, tmp_path / "model", workers=0)
    assert shoal.load(tmp_path / "model").model.card.error < 2


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("paper_*.yaml")), ids=lambda path: path.stem)
def test_the_papers_recipes_have_its_schedule_and_take_steps(path, tmp_path):
    config = plan_recipe(path).config
    schedule = config.schedule
    assert schedule.steps * schedule.batch == 8192 * 120
    assert [schedule.rate(step) for step in (0, schedule.steps - 1)] == pytest.approx([1e-3, 1e-3 * 0.995**119])
    trainer = Trainer(replace(config, schedule=replace(schedule, batch=1)), tmp_path, ProcessGroup())
    assert all(0 < trainer.take_step() < 1 for _ in range(2))


def test_loading_a_folder_runs_no_code_from_it(tmp_path):
    folder = shutil.copytree(shipped()["heat/resnet"], tmp_path / "model")
    trap = b"cos\nmkdir\n(V" + bytes(tmp_path / "sprung") + b"\ntR."
    (folder / "checkpoint.pt").write_bytes(trap)
    assert shoal.load(folder).predict(np.ones((1, 64, 64)), [0.05])["status"] == 0
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"network": {"kind": "os:mkdir"}}))
    with pytest.raises(shoal.ShoalError, match="no kind 'os:mkdir'"):
        shoal.load(folder).predict(np.ones((1, 64, 64)))
    (folder / "weights.safetensors").write_bytes(trap)
    with pytest.raises(shoal.ShoalError, match="is damaged"):
        shoal.load(folder)
    assert not (tmp_path / "sprung").exists()


def test_unrolls_are_random_and_grow(recipe):
    schedule = plan_recipe(recipe | {"steps": 400, "unroll": [1, 4]}).config.schedule
    unrolls = [schedule.draw_unroll(step, generator(0, Purpose.SCHEDULE, step)) for step in range(400)]
    assert [set(unrolls[start : start + 100]) for start in (0, 100, 300)] == [{1}, {1, 2}, {1, 2, 3, 4}]


def test_a_folder_in_other_use_is_refused(recipe, tmp_path):
    shoal.train(recipe, tmp_path / "model", workers=0)
    before = files(tmp_path / "model")
    with pytest.raises(shoal.ShoalError, match=r"another recipe or equation \(seed: 0 there, 1 here\)"):
        shoal.train(recipe | {"seed": 1}, tmp_path / "model", workers=0)
    with pytest.raises(shoal.ShoalError, match="not a training folder"):
        shoal.train(recipe, tmp_path, workers=0)
    assert files(tmp_path / "model") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": {"kind": "stencl"}}, "did you mean 'stencil'"),
        ({"network": {"kind": "stencil", "pair": 3}}, "did you mean 'pairs'"),
        ({"covers": {"grids": [16]}}, "only to finer periodic grids"),
        ({"epochs": 3}, "either 'steps', or 'epochs' and 'states'"),
        ({"loss": {"kind": "residual"}}, "vary needs a teacher"),
        ({"vary": {}, "network": {"kind": "fno", "modes": 17}}, "cannot hold 17 modes"),
        ({"horizon": 0.22}, "multiple of the step"),
        ({"unroll": [1, 9]}, "up to the horizon's 4 steps"),
        ({"vary": {"grid": [16, 64]}}, "does not take 'grid'"),
    ],
)
def test_bad_recipes_are_refused(recipe, change, message, tmp_path):
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.train(recipe | change, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("damaged", ["model.json", "weights.safetensors"])
def test_a_damaged_folder_is_refused(damaged, tmp_path):
    folder = shutil.copytree(shipped()["burgers/stencil"], tmp_path / "model")
    (folder / damaged).write_bytes((folder / damaged).read_bytes()[:100])
    with pytest.raises(shoal.ShoalError, match="is damaged"):
        shoal.load(folder)


@pytest.mark.parametrize("name", shipped())
def test_shipped_weights_come_from_the_recipe_in_examples(name):
    record = plan_recipe(ROOT / "examples" / f"{name.replace('/', '_')}.yaml").record
    assert difference(json.loads((shipped()[name] / "recipe.json").read_text()), record) is None
    assert shoal.load(name).model.residuals.spread
