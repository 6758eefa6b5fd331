"""Studies that come over HTTP. They run one after another on the cluster's CPUs, into its own folder."""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import xarray as xr

from shoal.cluster.exporter import metered
from shoal.cluster.metrics import Metrics
from shoal.cluster.placement import Placement
from shoal.cluster.serving.messages import Limits, Refusal
from shoal.cluster.serving.replica import check_settings
from shoal.core.errors import ShoalError, TrialFailed
from shoal.core.interruption import interruptible
from shoal.core.model import Model, Needs
from shoal.core.problem import member_bytes
from shoal.core.progress import Progress
from shoal.core.settings import check
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.methods.study import load_study, run_study, study_type
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.spec.references import is_reference
from shoal.ensemble.store.store import Store

_REMEMBERED = 1000


class Studies:
    """`sources` has what each served model was loaded from."""

    def __init__(
        self,
        models: Mapping[str, Model],
        sources: Mapping[str, str | Model],
        folder: Path,
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self._models, self._sources, self._folder = models, sources, folder
        self._limits, self._metrics = limits, metrics
        self._states: dict[str, dict[str, Any]] = {}
        self._stopping: dict[str, threading.Event] = {}
        self._runner, self._lock = ThreadPoolExecutor(1), threading.Lock()

    def submit(self, document: Any) -> dict[str, Any]:
        """A study is named by its content, so sending it again follows it, or resumes it."""
        if not isinstance(document, dict):
            raise ShoalError("a study is a JSON object")
        name = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:20]
        with self._lock:
            active = [key for key, state in self._states.items() if state["status"] in ("pending", "running")]
            if name not in active:
                if len(active) >= self._limits.studies:
                    raise Refusal(429, f"{len(active)} studies are waiting: try again later")
                setup = self._prepare(document)
                for old in [key for key in self._states if key not in active][:-_REMEMBERED]:
                    del self._states[old], self._stopping[old]
                self._stopping[name] = threading.Event()
                self._states[name] = {"id": name, "status": "pending"}
                self._runner.submit(self._run, setup, self._states[name])
        return self.state(name)

    def state(self, name: str) -> dict[str, Any]:
        if name in self._states:
            return dict(self._states[name])
        if name.isalnum() and len(name) == 20 and (held := Store(self._path(name)).attributes()):
            return {"id": name, "status": "succeeded" if held["complete"] else "cancelled"}
        raise Refusal(404, "there is no such study")

    def results(self, name: str) -> xr.DataTree:
        if (status := self.state(name)["status"]) != "succeeded":
            raise Refusal(409, f"the study is {status}: ask once it has succeeded")
        return Store(self._path(name)).open()

    def cancel(self, name: str) -> dict[str, Any]:
        if self.state(name)["status"] in ("pending", "running"):
            self._states[name]["cancelling"] = True
            self._stopping[name].set()
        return self.state(name)

    def close(self) -> None:
        for stopping in list(self._stopping.values()):
            stopping.set()
        self._runner.shutdown(cancel_futures=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.zarr"

    def _prepare(self, document: dict[str, Any]) -> Setup:
        asked = document.get("correct_with")
        listed = [] if asked in (None, "none", False) else asked if isinstance(asked, list) else [asked]
        ladder = [item if isinstance(item, dict) else {"model": item} for item in listed]
        names: list[Any] = [document.get("model"), *(item["model"] for item in ladder if item.get("model") is not None)]
        for name in names:
            if not isinstance(name, str) or name not in self._models:
                raise ShoalError(f"{name!r:.60} is not served: use one of {', '.join(self._models)}")
        if any(item.keys() - {"model", "members"} for item in ladder):
            raise ShoalError("correct_with: only 'model' and 'members' can be given here")
        for key in _references({k: v for k, v in document.items() if k not in ("model", "correct_with")}, "", ""):
            raise ShoalError(f"'{key}' holds text, and a request cannot name files: give numbers")
        study = check(study_type(), document, "study")
        check_settings(self._models[names[0]], study.problem)
        if (study.members or 0) > self._limits.study_members:
            raise Refusal(413, f"a study here has at most {self._limits.study_members:,} members: ask for fewer")
        document = document | {"model": self._sources[names[0]]}
        if ladder:
            document["correct_with"] = [item | {"model": self._sources.get(item.get("model", ""))} for item in ladder]
        try:
            plan = (setup := load_study(document)).plan
        except TrialFailed as error:
            raise ShoalError(error.summary) from None
        self._check_size(plan.points.count * plan.cost, plan.points.count * member_bytes(plan.kept, plan.coordinates))
        return setup

    def _check_size(self, seconds: float, size: float = 0) -> None:
        if seconds > self._limits.study_seconds or size > self._limits.study_bytes:
            most = f"{self._limits.study_seconds:g} s of one core and {self._limits.study_bytes / 1e9:g} GB"
            raise Refusal(413, f"a study here takes at most {most}: ask for less, or use `shoal submit`")

    def _run(self, setup: Setup, state: dict[str, Any]) -> None:
        stopping = self._stopping[state["id"]]

        def follow(progress: Progress) -> None:
            if stopping.is_set():
                raise CancelledError
            if not progress.note:
                state.update(status="running", stage=progress.stage, done=progress.done, total=progress.total)

        def place(seconds: float, needs: Needs) -> AbstractContextManager[Workers]:
            return Placement(device="cpu").start_workers(float("inf") if seconds > 1 else seconds, needs)

        try:
            follow(Progress("members", 0, setup.draws.count))
            path, max_failed = self._path(state["id"]), setup.study.max_failed
            with (
                interruptible(stopping),
                metered(follow, self._metrics.hear) as report,
                # A tolerance's size, and that of audits and sensitivity rows, are known only as the study runs.
                Session(path, place, report, max_failed, admit=self._check_size) as session,
            ):
                run_study(session, setup)
            state.update(status="succeeded")
        except CancelledError:
            state.update(status="cancelled")
        except Exception as error:
            message = str(error) if isinstance(error, Refusal | ShoalError) else repr(error)
            state.update(status="failed", error=message.replace(f"{self._folder}/", ""))
        state.pop("cancelling", None)


def _references(value: Any, section: str, key: str) -> Iterator[str]:
    """The keys whose text would name a file or a module."""
    if isinstance(value, str) and is_reference(section, key):
        yield key
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            yield from _references(item, key, name)
