"""Deciding where work runs. Ray is imported only once it is needed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from shoal.core.errors import ShoalError
from shoal.core.model import Needs
from shoal.core.progress import Report
from shoal.emulators.devices import DeviceChoice, narrow_choice, resolve_device
from shoal.emulators.stepping.training.config import TrainingConfig
from shoal.ensemble.running.workers import Threads, Workers, cores

# Below this many seconds of work on a core, this process finishes before Ray would have started.
_WORTH_RAY = 20.0
_MOST_WORKERS = 10_000


def check_workers(workers: int | None, address: str | None) -> None:
    if workers is not None and not 0 <= workers <= _MOST_WORKERS:
        raise ShoalError(f"workers is {workers}: give 1 to {_MOST_WORKERS:,}, or 0 to run without Ray")
    if workers == 0 and address is not None:
        raise ShoalError("workers is 0, which runs without Ray, but an address is given: drop one of them")


@contextmanager
def monitored(report: Report, address: str | None, workers: int | Workers | None) -> Iterator[Report]:
    """On a cluster that is joined by its address, progress also feeds that cluster's metrics."""
    if address is None or not (workers is None or isinstance(workers, int)):
        yield report
        return
    check_workers(workers, address)
    from shoal.cluster.connection import connect
    from shoal.cluster.exporter import exported

    with connect(address, None, "auto"), exported(report) as both:
        yield both


def start_workers(
    seconds: float, needs: Needs, *, workers: int | Workers | None, device: DeviceChoice, address: str | None
) -> AbstractContextManager[Workers]:
    """Workers for about `seconds` of work on a core."""
    if workers is not None and not isinstance(workers, int):
        return nullcontext(workers)
    check_workers(workers, address)
    if workers == 0 or (workers is None and address is None and seconds < _WORTH_RAY):
        return Threads(resolve_device(narrow_choice(device, needs.gpu, seconds)))
    from shoal.cluster.actors import actor_pool

    return actor_pool(workers, needs.cpus, narrow_choice(device, needs.gpu), address)


def start_one_worker(
    seconds: float, needs: Needs, *, workers: int | None, device: DeviceChoice, address: str | None
) -> AbstractContextManager[Workers]:
    """For work that cannot be shared."""
    check_workers(workers, address)
    return start_workers(seconds, needs, workers=1 if workers or address else 0, device=device, address=address)


def start_training(
    config: TrainingConfig,
    folder: Path,
    report: Report,
    *,
    workers: int | None,
    device: DeviceChoice,
    address: str | None,
) -> None:
    check_workers(workers, address)
    device = narrow_choice(device, uses_gpu=True)
    most = min(config.schedule.batch, config.validation_members)
    if workers and workers > most:
        raise ShoalError(f"{workers} workers cannot share {most} members: raise batch and validation_members")
    if workers == 0:
        from shoal.emulators.stepping.training.process_group import ProcessGroup
        from shoal.emulators.stepping.training.trainer import Trainer

        Trainer(config, folder, ProcessGroup(resolve_device(device), cores())).train(report)
    else:
        from shoal.cluster.training import train_on_ray

        train_on_ray(config, folder, report, workers, most, device, address)
