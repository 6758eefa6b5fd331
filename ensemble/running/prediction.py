"""A model's answers to given inputs, as a labelled dataset."""

import json
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from shoal.core.errors import ShoalError
from shoal.core.journal import current_journal, keeping
from shoal.core.model import (
    STATUS_FLAGS,
    Device,
    Model,
    Status,
    Trial,
    count_of,
    explain_failures,
    fill,
    rows_of,
)
from shoal.core.problem import Arrays, dimension_attributes, member_bytes, settings_of
from shoal.emulators.devices import DeviceChoice, choose_device
from shoal.ensemble.io.inputs import check_inputs, check_times, name_members, read_arrays
from shoal.ensemble.io.tables import Table
from shoal.ensemble.running.catalogue import load_model
from shoal.ensemble.running.guard import guarded
from shoal.ensemble.running.workers import Threads, batch_size, cores
from shoal.ensemble.sampling.points import member_inputs
from shoal.ensemble.spec.population import build_draws
from shoal.ensemble.spec.study import Study


@dataclass(frozen=True)
class Predictor:
    """What `shoal.load` returns."""

    model: Model

    def __repr__(self) -> str:
        return f"<{self.model.name} for {self.model.problem}>"

    def read(self, path: str | os.PathLike[str]) -> Any:
        """The inputs in a file."""
        return read_arrays(Path(path).expanduser(), self.model.problem)

    def predict(
        self,
        inputs: Any,
        times: ArrayLike | None = None,
        *,
        fallback: bool = False,
        device: DeviceChoice = "auto",
    ) -> xr.Dataset:
        """Answer (member, component, x, y) initial states at `times`, members given as named columns, or a file.

        What the model was not validated on is refused, and so is an answer that fails its check, unless
        `fallback` lets the problem's solver answer instead. The dataset's `status` says who answered each member.
        """
        # Not in `admit`, which also takes what a server's clients send.
        inputs = self.read(inputs) if isinstance(inputs, str | os.PathLike) else inputs
        model, arrays, times = self.admit(inputs, times, fallback)
        outputs = evaluate(model, arrays, times, device)
        model.refuse_rejected(arrays, times, outputs)
        if failed := np.flatnonzero(outputs["status"] == Status.FAILED).tolist():
            first = explain_failures(model, arrays, outputs)["reason"][failed[0]]
            warnings.warn(f"{model.name} failed on {name_members(failed)}, left as NaN: {first}", stacklevel=2)
        return label(model, outputs, times)

    def admit(self, inputs: Any, times: ArrayLike | None, fallback: bool) -> tuple[Model, Arrays, tuple[float, ...]]:
        """The model that will answer, and the checked inputs and times."""
        problem = self.model.problem
        times, arrays = check_times(problem, times), check_inputs(problem, inputs)
        own = self.model.bind(Trial(lambda rows: rows_of(arrays, slice(rows.start, rows.stop)), count_of(arrays)))
        model = guarded(own, reroute=fallback)
        model.check(times)
        fix = "; --fallback (fallback=True) uses the solver there" if own.reference and not fallback else ""
        if objections := model.objections(arrays):
            places, word = list(objections), "row" if isinstance(inputs, Table) else "member"
            if isinstance(inputs, Table):
                places = inputs.cells.index[places].tolist()
            first = f"{word} {places[0]}: {next(iter(objections.values()))}"
            raise ShoalError(f"{model.name} does not cover {name_members(places, word)} ({first}){fix}")
        return model, arrays, times


def label(model: Model, outputs: Arrays, times: Sequence[float]) -> xr.Dataset:
    described = model.outputs(times)
    variables = {name: (("member", *v.dims), outputs[name], v.attributes) for name, v in described.items()}
    reasons = {"reason": ("member", outputs["reason"])} if "reason" in outputs else {}
    labels = model.problem.coordinates(times)
    axes = xr.Dataset(coords={dim: (dim, labels[dim], own) for dim, own in dimension_attributes(described).items()})
    # netCDF's attributes cannot be booleans or nested.
    settings = {k: v if type(v) in (int, float, str) else json.dumps(v) for k, v in settings_of(model.problem).items()}
    return xr.Dataset(
        variables | {"status": (("member",), outputs["status"], STATUS_FLAGS)},
        dict(xr.decode_cf(axes, decode_timedelta=False).coords) | reasons,
        {"shoal_model": model.name, "model_hash": model.fingerprint, **settings},
    )


def evaluate(model: Model, inputs: Arrays, times: Sequence[float], device: DeviceChoice = "cpu") -> Arrays:
    """`model.evaluate`, in batches spread over this machine's cores or fed to its GPU."""
    count, cost, needs = count_of(inputs), model.cost(times), model.needs
    coordinates, described = model.problem.coordinates(times), model.outputs(times)
    size = member_bytes(described, coordinates)
    if count * size > 0.8 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ShoalError(f"the answer takes {count * size / 1e9:,.0f} GB, too much for memory: ask for fewer at a time")
    chosen = choose_device(device, model, count * cost)
    batch = batch_size(cost, size + sum(values[0].nbytes for values in inputs.values()), needs, chosen)
    if needs.overhead:
        batch = min(batch, math.ceil(count / max(1, cores() // needs.cpus)))
    if count <= batch:
        return model.evaluate(inputs, times, chosen)
    outputs = {name: np.empty((count, *v.shape(coordinates)), v.dtype) for name, v in described.items()}
    outputs["status"] = np.empty(count, np.int8)
    journal = current_journal()

    def answer(start: int, device: Device) -> None:
        rows = slice(start, start + batch)
        with keeping(journal and journal.of(range(count)[rows])):
            fill(outputs, rows, model.evaluate(rows_of(inputs, rows), times, device))

    with Threads(chosen) as threads:
        list(threads.map(answer, range(0, count, batch), needs.cpus, needs.gpus))
    return outputs


def rerun_member(study: Study, base: Path, member: int, design: int, folder: Path) -> tuple[Arrays, str]:
    """One member's outputs, and the reason if it lacks any. Its files are left in `folder`, and no store is touched."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ShoalError(f"{folder} is not empty: choose another --out")
    model = load_model(study.model, study.problem, base)
    draws = build_draws(study, model.problem, base)[0]
    designs = max(map(len, draws.candidates.values()), default=1)
    if (member >= draws.count and not study.tolerance) or design >= designs:
        raise ShoalError(f"the study has {draws.count:,} members and {designs:,} designs, counted from 0: name one")
    inputs = member_inputs(draws, member)
    return model.run_by_hand({n: v[:, design] if n in draws.candidates else v for n, v in inputs.items()}, folder)
