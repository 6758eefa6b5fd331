"""A model's answers to given inputs, as a labelled dataset."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from shoal.emulators.devices import DeviceChoice, choose_device
from shoal.ensemble.catalogue import SOLVERS
from shoal.ensemble.guard import guarded
from shoal.ensemble.inputs import check_inputs, check_times, member_bytes, name_members
from shoal.ensemble.workers import Threads
from shoal.physics.errors import ShoalError
from shoal.physics.model import STATUS_FLAGS, Device, Model, Status
from shoal.physics.problem import Arrays

# A CPU batch stays in cache and takes a fraction of a second; a GPU needs a large one to be busy.
_BATCH_BYTES: Mapping[Device, float] = {"cpu": 3e6, "cuda": 4e8}
_BATCH_SECONDS: Mapping[Device, float] = {"cpu": 0.25, "cuda": 250.0}


def batch_size(model: Model, times: Sequence[float], device: Device) -> int:
    problem = model.problem
    size = member_bytes({**problem.inputs, **problem.outputs}, problem.coordinates(times))
    return max(1, int(min(_BATCH_BYTES[device] / size, _BATCH_SECONDS[device] / model.cost(times))))


@dataclass(frozen=True)
class Predictor:
    """What `shoal.load` returns."""

    model: Model

    def __repr__(self) -> str:
        return f"<{self.model.name} for {self.model.problem}>"

    def predict(
        self,
        inputs: Any,
        times: ArrayLike | None = None,
        *,
        fallback: bool = False,
        device: DeviceChoice = "auto",
    ) -> xr.Dataset:
        """Roll (member, component, x, y) initial states out to `times`.

        What the model was not validated on is refused, unless `fallback` lets the problem's solver
        answer it. The dataset's `status` says who answered each member.
        """
        model = guarded(self.model) if fallback else self.model
        problem = model.problem
        times = check_times(problem, times)
        model.check(times)
        arrays = check_inputs(problem, inputs)
        if objections := model.objections(arrays):
            member, reason = next(iter(objections.items()))
            fix = "" if fallback or model.name in SOLVERS else "; --fallback (fallback=True) uses the solver there"
            raise ShoalError(
                f"{model.name} does not cover {name_members(list(objections))} (member {member}: {reason}){fix}"
            )
        outputs = evaluate(model, arrays, times, device)
        if failed := np.flatnonzero(outputs["status"] == Status.FAILED).tolist():
            warnings.warn(f"{model.name} failed on {name_members(failed)}, left as NaN", stacklevel=2)
        variables = {
            name: (("member", *variable.dims), outputs[name], {"long_name": variable.description})
            for name, variable in problem.outputs.items()
        }
        used = {dim for variable in problem.outputs.values() for dim in variable.dims}
        return xr.Dataset(
            variables | {"status": (("member",), outputs["status"], STATUS_FLAGS)},
            {dim: labels for dim, labels in problem.coordinates(times).items() if dim in used},
            {"shoal_model": model.name, "model_hash": model.fingerprint, **asdict(problem)},
        )


def evaluate(model: Model, inputs: Arrays, times: Sequence[float], device: DeviceChoice = "cpu") -> Arrays:
    """`model.evaluate`, in batches spread over this machine's cores or fed to its GPU."""
    count = len(next(iter(inputs.values())))
    coordinates = model.problem.coordinates(times)
    needed = count * member_bytes(model.problem.outputs, coordinates)
    if needed > 0.8 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ShoalError(f"the answer takes {needed / 1e9:,.0f} GB, too much for memory: ask for fewer at a time")
    chosen = choose_device(device, model, count * model.cost(times))
    batch = batch_size(model, times, chosen)
    if count <= batch:
        return model.evaluate(inputs, times, chosen)
    outputs = {name: np.empty((count, *v.shape(coordinates)), v.dtype) for name, v in model.problem.outputs.items()}
    outputs["status"] = np.empty(count, np.int8)

    def fill(start: int, device: Device) -> None:
        rows = slice(start, start + batch)
        for name, values in model.evaluate({n: v[rows] for n, v in inputs.items()}, times, device).items():
            outputs[name][rows] = values

    with Threads(chosen) as threads:
        list(threads.map(fill, range(0, count, batch)))
    return outputs
