"""The errors of one group of a store's members against another."""

from dataclasses import asdict
from functools import partial

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Status, rows_of
from shoal.core.problem import Arrays
from shoal.core.residuals import Residuals, reduce_errors
from shoal.ensemble.running.evaluation import Evaluation
from shoal.ensemble.running.workers import Workers, gather
from shoal.physics.measures import r_squared, relative_error

_READ_AT_ONCE = 3e7


def compare_groups(predicted: Evaluation, truth: Evaluation, workers: Workers) -> xr.Dataset:
    """Members on which the reference fails are left out. One on which the model fails has an infinite error.

    The fields are judged together; without fields, the first quantity is.
    """
    plan = predicted.plan
    sound = np.flatnonzero(truth.group.status()[: plan.points.count] != Status.FAILED)
    if not len(sound):
        raise ShoalError(f"{truth.plan.model.name} failed on every member: narrow the inputs")
    batch = max(1, int(_READ_AT_ONCE / plan.bytes))
    found = rows_of(gather(workers, partial(_measure, predicted, truth), plan.points.count, batch), sound)
    ours, theirs = (side.group.open().isel(member=sound) for side in (predicted, truth))

    results = xr.Dataset(coords={"member": sound} | ({"time": list(plan.times)} if plan.times else {}))
    for name, variable in plan.measured.items():
        squares = np.nan_to_num(found[name][..., 1], nan=np.inf, posinf=np.inf)
        results[f"{name}_rmse"] = ("time", squares.mean(0) ** 0.5) if variable.is_timed else squares.mean() ** 0.5
    fields = _fields(predicted)
    judged = fields or list(plan.measured)[:1]
    results["rmse"] = (sum(results[f"{name}_rmse"] ** 2 for name in judged) / len(judged)) ** 0.5
    if fields:
        relative, fit = (
            xr.DataArray(found[key], dims=("member", "time")[: found[key].ndim]) for key in ("_relative", "_r_squared")
        )
    else:
        true, cells = ours[judged[0]].copy(data=theirs[judged[0]].values), ours[judged[0]].dims[1:]
        misses = ((ours[judged[0]] - true) ** 2).mean(cells)
        relative, fit = (misses / (true**2).mean(cells)) ** 0.5, 1 - misses / true.var("member").mean()
    failed = ours["status"] == Status.FAILED
    results = results.assign(_digest("relative_error", relative.where(~failed, np.inf), sound, 1))
    results = results.assign(_digest("r_squared", fit.where(~failed, -np.inf), sound, -1))
    return results.assign(error=results["relative_error_mean" if fields else "rmse"]).assign_attrs(
        measure="mean relative error" if fields else f"RMSE of {judged[0]}",
        shown=judged[0],
        model_seconds=float(np.median(ours["nanoseconds"])) / 1e9,
        reference_seconds=float(np.median(theirs["nanoseconds"])) / 1e9,
        reference_cpus=truth.plan.model.needs.cpus,
        outside=int(ours["outside"].sum()),
        model_failed=int(failed.sum()),
        reference_failed=plan.points.count - len(sound),
        residuals=asdict(Residuals.of({name: found[name] for name in plan.measured}, plan.times)),
    )


def _fields(evaluation: Evaluation) -> list[str]:
    return [name for name, variable in evaluation.plan.measured.items() if variable.is_field]


def _measure(predicted: Evaluation, truth: Evaluation, members: range, device: Device) -> Arrays:
    measured, rows = predicted.plan.measured, slice(members.start, members.stop)
    ours, theirs = (side.group.open()[list(measured)].isel(member=rows).load() for side in (predicted, truth))
    found = {name: reduce_errors(ours[name].values - theirs[name].values, v.is_timed) for name, v in measured.items()}
    if fields := _fields(predicted):
        # A user's fields may lie on different grids, so each frame is one row of points.
        shape = (*ours[fields[0]].shape[: 1 + all(measured[name].is_timed for name in fields)], 1, 1, -1)
        pairs = [[side[name].values.reshape(shape) for side in (ours, theirs)] for name in fields]
        with np.errstate(invalid="ignore", divide="ignore"):
            found["_relative"] = relative_error(*(np.concatenate(side, -1) for side in zip(*pairs, strict=True)))
            found["_r_squared"] = np.mean([r_squared(*pair)[..., 0] for pair in pairs], axis=0)
    return found


def _digest(name: str, values: xr.DataArray, members: np.ndarray, worse: int) -> dict[str, object]:
    """The values, and the mean, variance and worst of the members' averages. `worse` is the sign of getting worse."""
    each = values.mean(values.dims[1:])
    place = np.argmax((worse * each).fillna(-np.inf).values)
    with np.errstate(invalid="ignore"):
        figures = {
            "mean": each.mean(),
            "variance": each.var(),
            "worst": each.values[place],
            "worst_member": members[place],
        }
    return {name: values} | {f"{name}_{key}": figure for key, figure in figures.items()}
