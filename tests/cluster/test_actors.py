"""One shared cluster, with two logical GPUs."""

import json
import os
import signal
import time

import numpy as np
import psutil
import pytest
import ray
import safetensors.numpy

import shoal
from shoal.cluster.connection import embedded
from shoal.emulators.devices import cuda_obstacle
from support import UNIT, Interrupt, eventually, files, grid, programs, start, write_program

pytestmark = pytest.mark.usefixtures("small_shards")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with embedded(cpus=3, gpus=2):
        yield


@pytest.mark.parametrize("keep", ["fields", "quantities"])
def test_any_worker_count_gives_the_same_store(study, keep, tmp_path):
    for workers in (0, 1, 3):
        shoal.run(study | {"keep": keep}, tmp_path / f"{workers}.zarr", workers=workers, device="cpu")
    assert files(tmp_path / "0.zarr") == files(tmp_path / "1.zarr") == files(tmp_path / "3.zarr")


def test_the_command_joins_a_cluster_by_its_address(study, tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    arguments = ("run", tmp_path / "study.yaml", "--out", tmp_path / "study.zarr", "--device", "cpu")
    command = start(*arguments, "--address", ray.get_runtime_context().gcs_address, environment=dict(os.environ))
    output, errors = command.communicate(timeout=120)
    assert "150 members" in output, errors
    assert ray.cluster_resources()["CPU"] == 3


def test_a_study_outlives_its_workers(study, tmp_path):
    study["members"] = 600
    with shoal.pool(2, device="cpu") as pool:
        victims = set()
        while len(victims) < 2:
            victims |= set(pool.map(lambda *_: os.getpid(), range(8)))

        def kill(progress):
            if progress.done >= 64 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        shoal.run(study, tmp_path / "disturbed.zarr", workers=pool, progress=kill)
    shoal.run(study, tmp_path / "calm.zarr", workers=0)
    assert not victims
    assert files(tmp_path / "disturbed.zarr") == files(tmp_path / "calm.zarr")


def test_a_task_that_kills_every_worker_is_an_error():
    with shoal.pool(1, device="cpu") as pool, pytest.raises(shoal.ShoalError, match="4 workers died"):
        list(pool.map(lambda *_: os._exit(1), [0]))


def test_an_actor_loads_its_task_once_and_passes_errors_on():
    class Counter:
        calls = 0

        def __call__(self, item, device):
            self.calls += 1
            return self.calls

    with shoal.pool(1, device="cpu") as pool:
        assert sorted(pool.map(Counter(), range(5))) == [1, 2, 3, 4, 5]
        with pytest.raises(FileNotFoundError) as caught:
            pool.executor.submit(os.stat, "/absent").result()
        assert caught.value.errno == 2


@pytest.mark.parametrize(("device", "reserved"), [("auto", 2), ("cpu", 0)])
def test_actors_reserve_the_gpus_that_there_are(device, reserved):
    def where(*_):
        time.sleep(0.05)
        return os.getpid(), tuple(ray.get_gpu_ids())

    with shoal.pool(2, device=device) as pool:
        actors = {}
        while len(actors) < 2:
            actors |= dict(pool.map(where, range(8)))
    assert len({gpu for gpus in actors.values() for gpu in gpus}) == reserved


def test_each_run_of_a_program_has_a_gpu_to_itself(in_tmp_path):
    script = 'mkdir "$HERE/gpu$CUDA_VISIBLE_DEVICES" && sleep 0.05 && rmdir "$HERE/gpu$CUDA_VISIBLE_DEVICES" &&'
    outputs, study = {"gpu": {"pattern": r"(\S+)"}}, {"model": "model.yaml", "inputs": {"x": UNIT}, "members": 96}
    write_program(f"{script} echo $CUDA_VISIBLE_DEVICES", outputs, gpus=1, cost=0.05, parallel=True)
    assert set(shoal.run(study | {"max_failed": 0}, "a.zarr")["members/gpu"].values) <= {0, 1}
    write_program("true", outputs, gpus=3, cost=0.05, parallel=True)
    with pytest.raises(shoal.ShoalError, match="needs 3 GPUs"):
        shoal.run(study, "b.zarr")


def test_an_interrupt_ends_the_programs_of_a_pool_that_stays_warm(in_tmp_path):
    def interrupt(progress):
        if progress.stage == "members" and progress.done:
            eventually(lambda: len(programs()) == 3)
            raise Interrupt

    script = "[ $(cat deck.in) = 33 ] && { (setsid sleep 600 &); sleep 600; }; echo 1"
    write_program(script, {"y": {"pattern": r"(\S+)"}}, cost=1)
    with shoal.pool(2, device="cpu") as pool:
        with pytest.raises(Interrupt):
            shoal.run({"model": "model.yaml", "inputs": {"x": grid(33)}}, "a.zarr", workers=pool, progress=interrupt)
        eventually(lambda: not programs(), 10)
        assert list(pool.map(lambda item, _: item, [7])) == [7]


@pytest.mark.skipif(not cuda_obstacle(), reason="needs GPUs that are only logical")
def test_a_gpu_that_torch_cannot_use_is_passed_over_or_refused(study, tmp_path):
    assert shoal.run(study, tmp_path / "auto.zarr", workers=1).attrs["complete"]
    with pytest.raises(shoal.ShoalError, match="device is cuda, but"):
        shoal.run(study, tmp_path / "cuda.zarr", workers=1, device="cuda")


def test_two_training_workers_equal_one_even_when_one_is_killed(recipe, tmp_path):
    recipe |= {"steps": 120, "learning_rate": 1e-3, "validate_every": 10}
    killed, handler = [], signal.getsignal(signal.SIGINT)

    def kill(progress):
        if progress.stage == "training" and progress.done > 10 and not killed:
            workers = (p for p in psutil.Process().children(recursive=True) if "RayTrainWorker" in "".join(p.cmdline()))
            killed.append(next(workers).kill())

    shoal.train(recipe, tmp_path / "two", workers=2, device="cpu", progress=kill)
    shoal.train(recipe, tmp_path / "one", workers=0, device="cpu")
    one, two = (safetensors.numpy.load_file(tmp_path / name / "weights.safetensors") for name in ("one", "two"))
    assert killed
    assert signal.getsignal(signal.SIGINT) is handler
    assert abs(one["rows"][:, 8:]).max() > 0.01
    np.testing.assert_allclose(two["rows"], one["rows"], atol=2e-4)
    assert {path.name for path in (tmp_path / "two").iterdir()} == {path.name for path in (tmp_path / "one").iterdir()}


def test_more_training_workers_than_gpus_is_an_error(recipe, tmp_path):
    with pytest.raises(shoal.ShoalError, match="2 GPUs, too few for 3 workers"):
        shoal.train(recipe, tmp_path / "model", workers=3)
