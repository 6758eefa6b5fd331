"""Deciding where work runs. Ray is imported only once it is needed."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from shoal.core.errors import ShoalError
from shoal.core.model import Needs
from shoal.core.progress import Report
from shoal.emulators.devices import DeviceChoice, narrow_choice, resolve_device
from shoal.emulators.stepping.training.config import TrainingConfig
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.shard import trial_journal
from shoal.ensemble.running.workers import Threads, Workers, cores
from shoal.ensemble.store.paths import remove

# Below this many seconds of work on a core, this process finishes before Ray would have started.
_WORTH_RAY = 20.0
_MOST_WORKERS = 10_000


@dataclass(frozen=True)
class Placement:
    """What the user has chosen: a number of Ray workers, 0 for none, or a warm pool; a device; and a cluster."""

    workers: int | Workers | None = None
    device: DeviceChoice = "auto"
    address: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self._count or 0) <= _MOST_WORKERS:
            raise ShoalError(f"workers is {self.workers}: give 1 to {_MOST_WORKERS:,}, or 0 to run without Ray")
        if self.workers == 0 and self.address is not None:
            raise ShoalError("workers is 0, which runs without Ray, but an address is given: drop one of them")

    @property
    def _count(self) -> int | None:
        return self.workers if isinstance(self.workers, int) else None

    @contextmanager
    def session(self, out: str | Path, report: Report, max_failed: float) -> Iterator[Session]:
        with self.monitored(report) as both, Session(out, self.start_workers, both, max_failed) as session:
            yield session
            if journal := trial_journal(out):
                remove(journal.folder)

    @contextmanager
    def monitored(self, report: Report) -> Iterator[Report]:
        """On a cluster that is joined by its address, progress also feeds that cluster's metrics."""
        if self.address is None or self.workers is not self._count:
            yield report
            return
        from shoal.cluster.connection import connect
        from shoal.cluster.exporter import exported

        with connect(self.address, None, "auto"), exported(report) as both:
            yield both

    def start_workers(self, seconds: float, needs: Needs) -> AbstractContextManager[Workers]:
        """For about `seconds` of work on a core."""
        if not (self.workers is None or isinstance(self.workers, int)):
            return nullcontext(self.workers)
        # Threads keep a machine's cores as busy with a program as Ray would.
        modest = seconds < (math.inf if needs.external else _WORTH_RAY) and not needs.gpus
        if self.workers == 0 or (self.workers is None and self.address is None and modest):
            return Threads(resolve_device(narrow_choice(self.device, needs.gpu, seconds)))
        from shoal.cluster.actors import actor_pool

        device = "cpu" if needs.gpus and not needs.gpu else narrow_choice(self.device, needs.gpu)
        return actor_pool(self.workers, needs.cpus, device, self.address, needs.gpus)

    def start_one_worker(self) -> AbstractContextManager[Workers]:
        return replace(self, workers=1 if self.workers or self.address else 0).start_workers(0, Needs())

    def train_in_group(self, config: TrainingConfig, folder: Path, report: Report) -> None:
        device, most = narrow_choice(self.device, uses_gpu=True), min(config.schedule.batch, config.validation_members)
        if (self._count or 0) > most:
            raise ShoalError(f"{self.workers} workers cannot share {most} members: raise batch and validation_members")
        if self.workers == 0:
            from shoal.emulators.stepping.training.process_group import ProcessGroup
            from shoal.emulators.stepping.training.trainer import Trainer

            Trainer(config, folder, ProcessGroup(resolve_device(device), cores())).train(report)
        else:
            from shoal.cluster.training import train_on_ray

            train_on_ray(config, folder, report, self._count, most, device, self.address)
