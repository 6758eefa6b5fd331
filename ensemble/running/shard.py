"""What a worker does with one shard."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.interruption import stop_if_abandoned
from shoal.core.journal import Journal, keeping
from shoal.core.model import Device, Model, Status, count_of, fill, rows_of
from shoal.core.problem import Arrays
from shoal.ensemble.estimators.moments import Moments
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.store.group import Group
from shoal.ensemble.store.paths import is_remote, locate, remove
from shoal.reference.function.files import file_digest

_ENDED = "ended"


class Finished(NamedTuple):
    """The count of each status among the members run, and the seconds that each batch and the writing took."""

    counts: np.ndarray
    batches: list[float]
    writing: float


def failed_folders(store: Path) -> Path | None:
    """Where the folders of a program's failed runs are kept: `study.failed` for `study.zarr`."""
    return None if is_remote(store) else store.with_name(f"{store.name.removesuffix('.zarr')}.failed")


def journals(group: Group) -> Path:
    """They lie in an array's folder, where Zarr looks for no members."""
    return group.path / group.name / "status" / "runs"


class _TrialJournal(Journal):
    """What is wrong with its place is told once the store is locked."""

    def record(self, key: str, arrays: Arrays) -> None:
        with suppress(Exception):
            super().record(key, arrays)

    def recall(self, key: str) -> Arrays | None:
        with suppress(Exception):
            return super().recall(key)
        return None


def trial_journal(out: str | Path | None) -> Journal | None:
    """The runs that try a program come before its store, and `predict` has none. They are kept beside `out`."""
    if out is None:
        return None
    store = locate(out)
    return _TrialJournal(store.with_name(f".{store.name}.trial"), failed_folders(store), "members")


def keep_for_retry(journal: Journal) -> None:
    """Mark the runs of a prediction that has ended, so that the next repeats only its failed members."""
    if journal.folder.is_dir():
        (journal.folder / _ENDED).touch()


def drop_if_outdated(journal: Journal, model: Model, inputs: Path) -> None:
    """After failures, a user may have mended the model. Its runs then stand only if nothing around it has changed."""
    if (mark := journal.folder / _ENDED).exists():
        codes, known = model.user_code, {str(inputs.absolute()): file_digest(inputs) or ""}
        if not codes or any(code.may_have_changed(known, mark.stat().st_mtime) for code in codes):
            remove(journal.folder)
        mark.unlink(missing_ok=True)


def run_shard(plan: Plan, group: Group, index: int, wanted: np.ndarray, device: Device) -> Finished:
    """Draw and evaluate the `wanted` ones of a shard's members, and write them beside those that it holds."""
    if not group.path.is_dir():
        raise ShoalError(f"a worker cannot see {group.path}: choose an --out that all nodes share")
    members, coordinates, codes = (
        group.members(index),
        plan.coordinates,
        [(c, c.answered) for c in plan.model.user_code],
    )
    if whole := wanted.all():
        kept = {name: np.empty((len(members), *v.shape(coordinates)), v.dtype) for name, v in plan.kept.items()}
        kept["status"] = np.empty(len(members), np.int8)
    elif "reason" in (kept := group.read(index)):
        kept["reason"][wanted] = ""
    moments = {name: Moments.empty(v.shape(coordinates), group.counted[name]) for name, v in plan.summarised.items()}
    batch, batches = plan.batch_size(device), []
    journal = Journal(journals(group) / str(index), failed_folders(group.path), group.name)
    for start, inputs in zip(range(0, len(members), batch), plan.points.inputs(members, batch), strict=True):
        stop_if_abandoned()
        rows: np.ndarray | slice = slice(start, start + batch)
        if not whole:
            rows, inputs = start + np.flatnonzero(wanted[rows]), rows_of(inputs, wanted[rows])
        if count_of(inputs):
            began, journal.members = time.perf_counter(), members[start : start + batch]
            with keeping(journal):
                arrays = inputs | plan.evaluate(inputs, device)
            batches.append(time.perf_counter() - began)
            fill(kept, rows, arrays)
            for name, summary in moments.items():
                summary.add(arrays[name], group.counted[name])
    began = time.perf_counter()
    for code in (code for code, before in codes if code.answered > before):
        group.note_files(code)
    group.write(index, kept, {name: summary.table for name, summary in moments.items()})
    if journal.used:
        remove(journal.folder)
    return Finished(np.bincount(kept["status"][wanted], minlength=len(Status)), batches, time.perf_counter() - began)
