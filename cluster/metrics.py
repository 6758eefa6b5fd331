"""Prometheus metrics, and the events that feed them."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from shoal.core.progress import Progress
from shoal.ensemble.running import catalogue

# A run that has been silent for this long is taken to be gone. A live one is heard from every second.
_SILENCE = 30.0
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 100, 300)
_STAGES = ("members", "audit", "boundary", "sensitivity", "prediction")
_OUTCOMES = ("answered", "rerouted", "failed")
_SOURCES = {"audited": "audit", "validated": "validation"}


class Event(NamedTuple):
    metric: str
    labels: tuple[str, ...]
    action: Literal["inc", "set", "observe"]
    value: float


def model_label(name: str, known: Iterable[str]) -> str:
    """Labels are bounded: users' own names all become `custom`."""
    return name if name in known else "custom"


class Translator:
    """Turns one run's progress into events. A stage's first report is what earlier runs did, and is not counted."""

    def __init__(self) -> None:
        self.queue: dict[str, int] = {}
        self._before: dict[str, np.ndarray] = {}
        self._step = 0
        self._known = {*catalogue.names(), *catalogue.PROBLEMS}

    def events(self, progress: Progress) -> Iterator[Event]:
        """An audit's model is named `EMULATOR with SOLVER`, and a validation's stage `prediction_MODEL`."""
        names = [model_label(name, self._known) for name in progress.model.split(" with ")]
        model, stage, figures = names[0], progress.stage.split("_")[0], progress.figures
        if "failed" in figures:
            now = np.array(
                [progress.done - figures["rerouted"] - figures["failed"], figures["rerouted"], figures["failed"]]
            )
            answered, rerouted, failed = new = (now - self._before[stage] if progress.seconds else 0 * now).tolist()
            self._before[stage], self.queue = now, {model: progress.total - progress.done}
            for outcome, count in zip(_OUTCOMES, new, strict=True):
                yield Event("members", (model, stage, outcome), "inc", count)
            if "launch" in progress.seconds:
                yield Event("solves", (names[-1], "solved"), "inc", answered + rerouted)
                yield Event("solves", (names[-1], "failed"), "inc", failed)
            for kind, laps in progress.seconds.items():
                yield from (Event(kind, (model,), "observe", lap) for lap in laps)
        elif stage == "training":
            yield Event("steps", (model,), "inc", max(progress.done - self._step, 0) if self._step else 1)
            self._step = progress.done
            if figures:
                yield Event("loss", (model,), "set", figures["loss"])
                yield Event("error", (model, stage), "set", figures["validation"])
        elif stage in _SOURCES:
            yield Event("error", (model, _SOURCES[stage]), "set", figures["error"])


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def declare(kind: type, name: str, text: str, *labels: str) -> Counter | Gauge | Histogram:
            options = {"buckets": _SECONDS} if kind is Histogram else {}
            return kind(name, text, labels, namespace="shoal", registry=registry, **options)

        self._metrics = {
            "members": declare(Counter, "members", "Members finished", "model", "stage", "outcome"),
            "queue": declare(Gauge, "queued_members", "Members that running stages have left", "model"),
            "batch": declare(Histogram, "batch_seconds", "Time to evaluate a batch", "model"),
            "write": declare(Histogram, "write_seconds", "Time to write a shard", "model"),
            "launch": declare(Histogram, "mpi_launch_seconds", "Time of an MPI launch and its solves", "model"),
            "solves": declare(Counter, "mpi_solves", "FEniCSx solves", "model", "outcome"),
            "steps": declare(Counter, "training_steps", "Optimiser steps", "model"),
            "loss": declare(Gauge, "training_loss", "Mean loss between the last two checkpoints", "model"),
            "error": declare(Gauge, "emulator_error", "Latest relative error", "model", "source"),
            "requests": declare(Counter, "requests", "HTTP requests", "route", "code"),
            "latency": declare(Histogram, "request_seconds", "Time to answer a request", "route"),
            "waiting": declare(Gauge, "queued_requests", "Predictions that are waiting or running", "model"),
            "batches": declare(Counter, "request_batches", "Batches sent to replicas", "model"),
            "batched": declare(Counter, "batched_requests", "Requests in those batches", "model"),
        }
        self._runs: dict[str, tuple[float, dict[str, int]]] = {}
        self._lock = threading.Lock()
        # Prometheus misses a series' first increase unless it has seen the series at 0.
        for model in (*catalogue.names(), "custom"):
            self.apply(
                Event("members", (model, stage, outcome), "inc", 0) for stage in _STAGES for outcome in _OUTCOMES
            )
            self._metrics["queue"].labels(model).set_function(lambda model=model: self._queued(model))  # type: ignore[union-attr, misc]
            for kind in ("batch", "write", "launch") if "fenics" in model else ("batch", "write"):
                self._metrics[kind].labels(model)
            self.apply(
                Event("solves", (model, outcome), "inc", 0) for outcome in ("solved", "failed") if "fenics" in model
            )
        self.apply(Event("steps", (problem,), "inc", 0) for problem in (*catalogue.PROBLEMS, "custom"))

    def apply(self, events: Iterable[Event]) -> None:
        for metric, labels, action, value in events:
            getattr(self._metrics[metric].labels(*labels), action)(value)

    def hear(self, run: str, events: Iterable[Event], queue: dict[str, int]) -> None:
        self.apply(events)
        with self._lock:
            self._runs = {name: heard for name, heard in self._runs.items() if time.monotonic() - heard[0] < _SILENCE}
            self._runs[run] = (time.monotonic(), queue)

    def _queued(self, model: str) -> int:
        with self._lock:
            return sum(
                queue.get(model, 0) for heard, queue in self._runs.values() if time.monotonic() - heard < _SILENCE
            )
