"""Whether a group's stored members are still what the user's function would give.

A fingerprint covers the function's own code. Two more checks cover the rest: the hashes of the modules and files that
it has read, and running some members again, which also notices what a program or a compiled library reads.
"""

import time
from pathlib import Path

import numpy as np

from shoal.core.model import Model, Status, count_of, rows_of
from shoal.core.problem import Arrays
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.sampling.points import Subset
from shoal.ensemble.store.group import Group, files_read

# Members are run again for about this long. One that takes longer than the second is run only if there is a doubt.
_REPLAY_SECONDS, _COSTLY_SECONDS = 0.02, 1.0
_MOST_REPLAYED, _PLACES = 4096, 4
# After a difference, they are run up to this often and this long, to see whether the function is random.
_REPEATS, _REPEAT_SECONDS = 12, 30.0
_ROUND_OFF = 1e-6
# A random function has changed if the stored answers lie this many times further off than its repeats do.
_BEYOND_NOISE = 30.0


def find_change(plan: Plan, group: Group) -> str | None:
    """What has changed since the group's members were run, in words, or None."""
    for name in changed_files(group.path, group.name, plan.model):
        return f"{name} has changed"
    recorded = files_read(group.path, group.name) if plan.model.user_code else {}
    codes = [code for code in plan.model.user_code if code.fingerprint in recorded]
    if not codes:
        return None
    last_run = (group.path / "zarr.json").stat().st_mtime
    doubts = (code.may_have_changed(dict(recorded[code.fingerprint]), last_run) for code in codes)
    return _replay(plan, group) if plan.cost <= _COSTLY_SECONDS or any(doubts) else None


def changed_files(path: Path, group: str, model: Model) -> list[str]:
    recorded = files_read(path, group) if model.user_code else {}
    read = ((code, name, digest) for code in model.user_code for name, digest in recorded.get(code.fingerprint, ()))
    return [name.removeprefix("./") for code, name, digest in read if code.has_changed(name, digest)]


def _replay(plan: Plan, group: Group) -> str | None:
    answered = np.flatnonzero(group.status() == Status.ANSWERED)
    if not len(answered):
        return None
    count = int(np.clip(min(_REPLAY_SECONDS / plan.cost, 3e7 / plan.bytes), 1, min(_MOST_REPLAYED, len(answered))))
    runs = np.array_split(answered, min(count, _PLACES))
    rows = np.concatenate([run[len(run) // 2 :][: count // len(runs)] for run in runs])
    held, names = group.open(), [name for name in plan.measured if name in plan.kept]
    for name in (n for n in names if n not in held or held[n].shape[1:] != plan.kept[n].shape(plan.coordinates)):
        return f"its output '{name}' has changed"
    stored, kept = held.isel(member=rows), plan.inputs.keys() <= plan.kept.keys()
    inputs = (
        {n: stored[n].values for n in plan.inputs}
        if kept
        else next(Subset(plan.points, rows).inputs(range(len(rows)), count))
    )
    first = plan.evaluate(inputs, "cpu")
    gaps = {name: gap for name in names if (gap := _gap(first[name], stored[name].values)).any()}
    noises, began = {name: np.zeros_like(gap) for name, gap in gaps.items()}, time.monotonic()
    repeats = 0
    while gaps and repeats < _REPEATS and (not repeats or time.monotonic() - began < _REPEAT_SECONDS):
        repeats += 1
        again = _evaluate_shifted(plan, inputs, repeats)
        noises = {name: np.maximum(noise, _gap(first[name], again[name])) for name, noise in noises.items()}
    for name, noise in noises.items():
        typical = np.median(noise) if repeats == _REPEATS else 0
        if not noise.any() or 0 < _BEYOND_NOISE * typical < np.median(gaps[name]):
            return f"it now gives another '{name}' for the same inputs"
    return None


def _evaluate_shifted(plan: Plan, inputs: Arrays, shift: int) -> Arrays:
    """With each member at another place in the batch, as a function may seed its random numbers in every call."""
    count = count_of(inputs)
    extra = shift if plan.cost <= _COSTLY_SECONDS else 0
    outputs = plan.evaluate(rows_of(inputs, np.arange(-extra, count) % count), "cpu")
    return rows_of(outputs, slice(extra, None))


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|first − second| where that is more than round-off, and 0 elsewhere and for failed members."""
    gap, size = np.nan_to_num(np.abs(first - second)), np.nan_to_num(np.abs(second))
    return np.where(gap > _ROUND_OFF * (size + size.mean()), gap, 0)
