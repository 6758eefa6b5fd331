"""Running a model and a reference on the same members, and measuring the difference."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shoal.emulators.folder import Residuals, reduce_errors
from shoal.ensemble import lifecycle
from shoal.ensemble.catalogue import Named, load_model, load_reference
from shoal.ensemble.claim import claim
from shoal.ensemble.documents import Source, read
from shoal.ensemble.filling import Hire, check_shared, fill_group
from shoal.ensemble.inputs import check_times
from shoal.ensemble.place import locate
from shoal.ensemble.population import build_draws
from shoal.ensemble.preparation import Prepared, check_comparable, tried
from shoal.ensemble.residuals import slug
from shoal.ensemble.statistics import compute_statistics
from shoal.ensemble.store import Store, open_store, stored_status
from shoal.ensemble.study import Study
from shoal.ensemble.workers import Workers
from shoal.ensemble.wrappers import varied
from shoal.physics.errors import OutOfRange, ShoalError
from shoal.physics.measures import r_squared, relative_error
from shoal.physics.model import Device, Model, Needs, Status, Wrapper, count_of
from shoal.physics.problem import Arrays, Variable
from shoal.physics.progress import Progress, Report

_READ_AT_ONCE = 3e7


class Measured(Wrapper):
    """Also gives each member's share of the time that its batch took, and whether it lies outside the range."""

    @property
    def fingerprint(self) -> str:
        return f"{self.inner.fingerprint}, timed"

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        return {
            **self.inner.outputs(times),
            "nanoseconds": Variable((), "int64", "wall time per member"),
            "outside": Variable((), "int8", "the member lies outside the model's range"),
        }

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        outside, count = np.zeros(count_of(inputs), np.int8), count_of(inputs)
        outside[list(self.inner.objections(inputs))] = 1
        began = time.perf_counter_ns()
        outputs = self.inner.evaluate(inputs, times, device)
        return outputs | {"nanoseconds": np.full(count, (time.perf_counter_ns() - began) // count), "outside": outside}


@dataclass(frozen=True)
class Validation:
    """`reference` is an ordinary study. `beyond` says why all members lie outside the model's range, if they do."""

    model: Model
    reference: Prepared
    beyond: str


def prepare_validation(
    name: Named,
    against: Named,
    source: Source | None,
    members: int | None,
    ranks: int | None,
    settings: Mapping[str, Any],
) -> Validation:
    """Of a study, the problem, inputs, design, seed and times are used. `settings` are the reference's own."""
    unused: dict[str, Any] = {
        "tolerance": {},
        "sensitivity": None,
        "correct_with": "none",
        "exceedance": {},
        "keep": "fields",
    }
    study, base = read(
        Study, source or {}, {"model": name, **unused} | ({"members": members} if members is not None else {})
    )
    if study.designs:
        raise ShoalError("a validation cannot have designs: give the table under inputs")
    loaded = load_model(name, study.problem)
    draws, _ = build_draws(study, loaded, base)
    model = tried(loaded, draws)
    settings = {**getattr(model.problem, "constants", {}), **settings} | ({} if ranks is None else {"ranks": ranks})
    reference = tried(load_reference(against, settings, model.problem, Path()), draws)
    times, beyond = check_times(model.problem, study.times), ""
    check_comparable(model, reference, times)
    try:
        model.check(times)
    except OutOfRange as error:
        beyond = str(error).split(": ")[0]
    return Validation(model, Prepared(study, reference, Measured(varied(reference)), draws, times, None, {}), beyond)


def run_validation(validation: Validation, out: str | Path, hire: Hire, report: Report) -> xr.DataTree:
    """The store holds the reference's members, and each model's prediction and comparison. Gives the last."""
    path, reference, name = locate(out), validation.reference, slug(validation.model)
    with claim(path):
        own = replace(reference.plan, model=Measured(varied(validation.model)), keep="outputs")
        if lifecycle.attributes(path) and reference.draws.design != "lhs":
            count = max(reference.draws.count, len(stored_status(path, "members")))
            reference = replace(reference, draws=replace(reference.draws, count=count))
        truth, predicted = lifecycle.inspect(path, reference), lifecycle.sibling(path, f"prediction_{name}", own)
        work = [(truth, sum(len(truth.members(index)) for index in truth.pending()))]
        work.append((predicted, lifecycle.pending_siblings(predicted)))
        lifecycle.check_space(work)
        needs = [store.plan.model.needs for store, _ in work]
        together = Needs(any(need.gpu for need in needs), max(need.cpus for need in needs))
        with hire(sum(store.plan.cost * pending for store, pending in work), together) as workers:
            check_shared(path, workers)
            if not lifecycle.is_complete(path, reference):
                lifecycle.begin(truth, reference)
                fill_group(truth, workers, report, most_failed=1)
                lifecycle.finish(path, compute_statistics(truth, reference, workers, report))
            lifecycle.begin_sibling(predicted)
            fill_group(predicted, workers, report, most_failed=np.inf)
            results = _compare(predicted, truth, workers)
        report(
            Progress("validated", 1, 1, {"error": results["relative_error_mean"].item()}, model=validation.model.name)
        )
        results.attrs |= {"model": validation.model.name, "against": reference.model.name, "beyond": validation.beyond}
        lifecycle.write_group(path, f"validation_{name}", results.assign_attrs(prediction=predicted.group))
        return open_store(path).children[f"validation_{name}"]


def _measure(predicted: Store, truth: Store, members: range, device: Device) -> tuple[range, Arrays]:
    plan, rows = predicted.plan, {"member": slice(members.start, members.stop)}
    ours, theirs = (store.open()[list(plan.measured)].isel(rows).load() for store in (predicted, truth))
    found = {
        name: reduce_errors((ours[name] - theirs[name]).values, "time" in v.dims) for name, v in plan.measured.items()
    }
    if fields := [name for name, variable in plan.measured.items() if variable.is_field]:
        frames = [np.stack([side[name].values for name in fields], axis=2) for side in (ours, theirs)]
        with np.errstate(invalid="ignore", divide="ignore"):
            found |= {"_relative": relative_error(*frames), "_r_squared": r_squared(*frames).mean(axis=2)}
    return members, found


def _compare(predicted: Store, truth: Store, workers: Workers) -> xr.Dataset:
    """Members on which the reference fails are left out. One on which the model fails has an infinite error."""
    plan, count = predicted.plan, predicted.plan.sampler.count
    batch = max(1, int(_READ_AT_ONCE / plan.bytes))
    batches = [range(start, min(start + batch, count)) for start in range(0, count, batch)]
    parts = dict(workers.map(partial(_measure, predicted, truth), batches))
    sound, lost = truth.status()[:count] != Status.FAILED, predicted.status() == Status.FAILED
    if not sound.any():
        raise ShoalError(f"{truth.plan.model.name} failed on every member: narrow the inputs")
    found = {key: np.concatenate([parts[members][key] for members in batches])[sound] for key in parts[batches[0]]}
    ours, theirs = (store.open().isel(member=np.flatnonzero(sound)) for store in (predicted, truth))
    results = xr.Dataset(coords={"member": np.flatnonzero(sound)} | ({"time": list(plan.times)} if plan.times else {}))
    for name, variable in plan.measured.items():
        squares = np.nan_to_num(found[name][..., 1], nan=np.inf, posinf=np.inf)
        results[f"{name}_rmse"] = ("time", squares.mean(0) ** 0.5) if "time" in variable.dims else squares.mean() ** 0.5
    first = next(iter(plan.measured))
    if "_relative" in found:
        fields = [name for name, variable in plan.measured.items() if variable.is_field]
        results["rmse"] = (sum(results[f"{name}_rmse"] ** 2 for name in fields) / len(fields)) ** 0.5
        relative, fit = (xr.DataArray(found[key], dims=("member", "time")) for key in ("_relative", "_r_squared"))
    else:
        results["rmse"] = results[f"{first}_rmse"]
        cells = [dim for dim in theirs[first].dims if dim != "member"]
        squares = ((ours[first] - theirs[first]) ** 2).mean(cells, skipna=False)
        relative, fit = (
            (squares / (theirs[first] ** 2).mean(cells)) ** 0.5,
            1 - squares / theirs[first].var("member").mean(),
        )
    failed = xr.DataArray(lost[sound], dims="member")
    results["relative_error"], results["r_squared"] = relative.where(~failed, np.inf), fit.where(~failed, -np.inf)
    for name, worst in (("relative_error", np.nanargmax), ("r_squared", np.nanargmin)):
        each = results[name].mean("time") if "time" in results[name].dims else results[name]
        place = 0 if each.isnull().all() else worst(each.values)
        with np.errstate(invalid="ignore"):
            figures = {"mean": each.mean().item(), "variance": each.var().item(), "worst": each.values[place]}
        results = results.assign({f"{name}_{key}": value for key, value in figures.items()})
        results[f"{name}_worst_member"] = results["member"].values[place]
    results["error"] = results["relative_error_mean" if "_relative" in found else "rmse"]
    residuals = Residuals.of({name: found[name] for name in plan.measured}, plan.times)
    return results.assign_attrs(
        measure="mean relative error" if "_relative" in found else f"RMSE of {first}",
        shown=fields[0] if "_relative" in found else first,
        model_seconds=float(np.median(ours["nanoseconds"])) / 1e9,
        reference_seconds=float(np.median(theirs["nanoseconds"])) / 1e9,
        reference_cpus=truth.plan.model.needs.cpus,
        outside=int(ours["outside"].sum()),
        model_failed=int(failed.sum()),
        reference_failed=int((~sound).sum()),
        residuals=asdict(residuals),
    )


def check_error(results: xr.DataTree, most: float | None) -> None:
    if most is not None and not results["error"].item() <= most:
        raise ShoalError(f"the {results.attrs['measure']} is {results['error'].item():.3g}, over the limit of {most:g}")
