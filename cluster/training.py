"""Data-parallel training on Ray Train."""

import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from shoal.cluster.connection import capacity, connect, settle
from shoal.core.errors import ShoalError
from shoal.core.progress import Progress, Report
from shoal.emulators.devices import DeviceChoice, resolve_device
from shoal.emulators.stepping.training.config import TrainingConfig

_RESTARTS = 3
_SECONDS_BETWEEN_REPORTS = 0.5


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs to reach them directly


class _OwnRendezvous(BackendConfig):
    """Ray's torch backend meets on a TCP port open on every interface. Our workers meet in a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


def train_on_ray(
    config: TrainingConfig,
    folder: Path,
    report: Report,
    workers: int | None,
    most_workers: int,
    device: DeviceChoice,
    address: str | None,
) -> None:
    """By default one worker per GPU, or else per CPU. A restarted group resumes from the folder's checkpoint."""
    with connect(address, workers, device):
        cpus, gpus = capacity(device)
        count = workers or min(gpus or cpus, most_workers)
        if not 0 < count <= min(gpus or cpus, cpus):
            raise ShoalError(f"the cluster has {cpus} CPUs and {gpus} GPUs, too few for {count} workers: ask for fewer")
        # Beside a GPU, the teacher needs cores to keep up.
        threads = max(1, min(cpus // gpus, 16)) if gpus else 1
        scratch = Path(tempfile.mkdtemp(dir=folder, suffix=".partial"))
        try:
            with _relay(report) as messages, _ordinary_interrupts():
                job = {"config": config, "scratch": scratch, "threads": threads, "messages": messages}
                job |= {"device": device if gpus else "cpu", "folder": Path.cwd()}
                DataParallelTrainer(
                    _work,
                    train_loop_config=job,
                    backend_config=_OwnRendezvous(),
                    scaling_config=ray.train.ScalingConfig(
                        num_workers=count, use_gpu=bool(gpus), resources_per_worker={"CPU": threads}
                    ),
                    run_config=ray.train.RunConfig(
                        storage_path=str(scratch), failure_config=ray.train.FailureConfig(max_failures=_RESTARTS)
                    ),
                ).fit()
        except ray.train.TrainingFailedError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ShoalError(f"training workers kept failing ({cause:.200}): the same command resumes") from error
        finally:
            for leftover in folder.glob("tmp*.partial"):
                shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def _ordinary_interrupts() -> Iterator[None]:
    """Ray Train turns Ctrl-C into a successful exit, and would go on doing so after it has finished."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _relay(report: Report) -> Iterator[Queue]:
    """A queue whose progress goes to `report`, and whose error is raised at the end."""
    messages, errors = Queue(actor_options={"num_cpus": 0}), []

    def listen() -> None:
        while (message := messages.get()) is not None:
            if isinstance(message, Progress):
                report(message)
            else:
                errors.append(message)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield messages
    finally:
        messages.put(None)
        listener.join()
        messages.shutdown(force=True)
        # This also takes the place of Ray's error, which is then only the other workers losing a peer.
        for error in errors:
            raise error


def _work(job: dict[str, Any]) -> None:
    settle(job["folder"])
    import torch
    from ray.train.torch import get_device

    from shoal.emulators.stepping.training.process_group import ProcessGroup
    from shoal.emulators.stepping.training.trainer import Trainer

    context, messages, reported = ray.train.get_context(), job["messages"], 0.0

    def report(progress: Progress) -> None:
        nonlocal reported
        due = progress.done == progress.total or time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS
        if due and context.get_world_rank() == 0:
            reported = time.monotonic()
            messages.put(progress)

    try:
        if not job["scratch"].is_dir():
            raise ShoalError(f"a worker cannot see {job['scratch'].parent}: choose an --out that all nodes share")
        group = ProcessGroup(
            resolve_device(job["device"]), job["threads"], context.get_world_rank(), context.get_world_size()
        )
        if group.device == "cuda":
            torch.cuda.set_device(get_device())
        meeting = job["scratch"] / broadcast_from_rank_zero(uuid.uuid4().hex)
        backend = "nccl" if group.device == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, meeting.as_uri(), rank=group.rank, world_size=group.size)
        try:
            Trainer(job["config"], job["scratch"].parent, group).train(report)
        finally:
            torch.distributed.destroy_process_group()
    except (ShoalError, OSError) as error:
        # A restart would only repeat these, so they go to the driver instead of to Ray.
        messages.put(error)
