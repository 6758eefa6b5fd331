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
# With a doubt, this many are, if so many seconds allow. A change to 5% of the members then shows 24 times in 25.
_DOUBTED, _DOUBT_SECONDS = 64, 5.0
# After a difference, they are run up to this often and this long, to see whether the function is random.
_REPEATS, _REPEAT_SECONDS = 12, 30.0
_ROUND_OFF = 1e-6
# A random function has changed if the stored answers lie this many times further off than its repeats do.
# Or if the mean of new less stored answers is this many standard errors from zero, over at least so many members.
_BEYOND_NOISE, _SHIFT, _FEWEST_PAIRS = 30.0, 6.0, 16


def find_change(plan: Plan, group: Group) -> str | None:
    """What has changed since the group's members were run, in words, or None."""
    for name in changed_files(group.path, group.name, plan.model):
        return f"{name} has changed"
    recorded = files_read(group.path, group.name) if plan.model.user_code else {}
    codes = [code for code in plan.model.user_code if code.fingerprint in recorded]
    if not codes:
        return None
    last_run = (group.path / "zarr.json").stat().st_mtime
    doubt = any(code.may_have_changed(dict(recorded[code.fingerprint]), last_run) for code in codes)
    count = max(_REPLAY_SECONDS / plan.cost, doubt * min(_DOUBTED, _DOUBT_SECONDS / plan.cost))
    return _replay(plan, group, count) if plan.cost <= _COSTLY_SECONDS or doubt else None


def changed_files(path: Path, group: str, model: Model) -> list[str]:
    recorded = files_read(path, group) if model.user_code else {}
    read = ((code, name, digest) for code in model.user_code for name, digest in recorded.get(code.fingerprint, ()))
    return [name.removeprefix("./") for code, name, digest in read if code.has_changed(name, digest)]


def _replay(plan: Plan, group: Group, wanted: float) -> str | None:
    answered = np.flatnonzero(group.status() == Status.ANSWERED)
    if not len(answered):
        return None
    count = int(np.clip(min(wanted, 3e7 / plan.bytes), 1, min(_MOST_REPLAYED, len(answered))))
    # A few members are spread evenly. Many are taken from a few places, which spares reading every shard.
    runs = np.array_split(answered, count if count <= _DOUBTED else _PLACES)
    rows = np.concatenate([run[len(run) // 2 :][: count // len(runs)] for run in runs])
    held, names = group.open(), [name for name in plan.measured if name in plan.kept]
    for name in (n for n in names if n not in held or held[n].shape[1:] != plan.kept[n].shape(plan.coordinates)):
        return f"its output '{name}' has changed"
    stored, kept = held.isel(member=rows), plan.inputs.keys() <= plan.kept.keys()
    inputs = (
        {n: stored[n].values.astype(v.dtype) for n, v in plan.inputs.items()}
        if kept
        else next(Subset(plan.points, rows).inputs(range(len(rows)), count))
    )
    first = plan.evaluate(inputs, "cpu")
    gaps = {name: gap for name in names if (gap := _gap(first[name], stored[name].values)).any()}
    if not gaps:
        return None
    shifted = (name for name in gaps if _has_shifted(first[name] - stored[name].values))
    changed = next(shifted, None) or _beyond_noise(plan, inputs, first, gaps)
    return changed and f"it now gives another '{changed}' for the same inputs"


def _beyond_noise(plan: Plan, inputs: Arrays, first: Arrays, gaps: Arrays) -> str | None:
    """An output whose `gaps` to the store are more than repeats of a few of the differing members explain."""
    differing = np.flatnonzero(sum(gap.reshape(len(gap), -1).sum(axis=1) for gap in gaps.values()))
    few = differing[: max(1, int(_REPLAY_SECONDS / plan.cost))]
    inputs, first = rows_of(inputs, few), rows_of(first, few)
    gaps = {name: gap for name, gap in rows_of(gaps, few).items() if gap.any()}
    noises, began = {name: np.zeros_like(gap) for name, gap in gaps.items()}, time.monotonic()
    repeats = 0
    while repeats < _REPEATS and (not repeats or time.monotonic() - began < _REPEAT_SECONDS):
        repeats += 1
        again = _evaluate_shifted(plan, inputs, repeats)
        noises = {name: np.maximum(noise, _gap(first[name], again[name])) for name, noise in noises.items()}
    for name, noise in noises.items():
        typical = np.median(noise) if repeats == _REPEATS else 0
        if not noise.any() or 0 < _BEYOND_NOISE * typical < np.median(gaps[name]):
            return name
    return None


def _has_shifted(differences: np.ndarray) -> bool:
    """A paired t-test of each member's mean difference. Members with none are left out."""
    means = np.nan_to_num(differences).reshape(len(differences), -1).mean(axis=1)
    means = means[means != 0]
    return len(means) >= _FEWEST_PAIRS and abs(means.mean()) > _SHIFT * means.std(ddof=1) / np.sqrt(len(means))


def _evaluate_shifted(plan: Plan, inputs: Arrays, shift: int) -> Arrays:
    """With each member at another place in the batch, as a function may seed its random numbers in every call."""
    count = count_of(inputs)
    extra = shift if plan.cost <= _COSTLY_SECONDS and not plan.model.needs.external else 0
    outputs = plan.evaluate(rows_of(inputs, np.arange(-extra, count) % count), "cpu")
    return rows_of(outputs, slice(extra, None))


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|first − second| where that is more than round-off, and 0 elsewhere and for failed members."""
    gap, size = np.nan_to_num(np.abs(first - second)), np.nan_to_num(np.abs(second))
    return np.where(gap > _ROUND_OFF * (size + size.mean()), gap, 0)
