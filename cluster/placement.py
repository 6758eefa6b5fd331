"""Deciding where work runs. Ray is imported only once it is needed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from shoal.emulators.course import Course
from shoal.emulators.devices import DeviceChoice, narrow_choice, resolve_device
from shoal.ensemble.workers import Threads, Workers, cores
from shoal.physics.errors import ShoalError
from shoal.physics.model import Needs
from shoal.physics.progress import Report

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


def hire(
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


def hire_one(
    seconds: float, needs: Needs, *, workers: int | None, device: DeviceChoice, address: str | None
) -> AbstractContextManager[Workers]:
    """For work that cannot be shared."""
    check_workers(workers, address)
    return hire(seconds, needs, workers=1 if workers or address else 0, device=device, address=address)


def start_training(
    course: Course, folder: Path, report: Report, *, workers: int | None, device: DeviceChoice, address: str | None
) -> None:
    check_workers(workers, address)
    device = narrow_choice(device, uses_gpu=True)
    most = min(course.schedule.batch, course.validation_members)
    if workers and workers > most:
        raise ShoalError(f"{workers} workers cannot share {most} members: raise batch and validation_members")
    if workers == 0:
        from shoal.emulators.team import Team
        from shoal.emulators.training import Trainer

        Trainer(course, folder, Team(resolve_device(device), cores())).train(report)
    else:
        from shoal.cluster.training import train_on_ray

        train_on_ray(course, folder, report, workers, most, device, address)
