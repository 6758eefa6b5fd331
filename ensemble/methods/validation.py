"""Running a model and a reference on the same members, and measuring the difference."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import OutOfRange, ShoalError
from shoal.core.model import Device, Model, Needs, Wrapper, count_of, rows_of
from shoal.core.problem import Arrays, Variable
from shoal.core.progress import Progress, Report
from shoal.ensemble.io.inputs import check_times
from shoal.ensemble.methods.comparison import compare_groups
from shoal.ensemble.methods.known_errors import slug
from shoal.ensemble.methods.setup import Setup, check_comparable, tried
from shoal.ensemble.methods.statistics import compute_statistics
from shoal.ensemble.running.catalogue import Named, load_model, load_reference
from shoal.ensemble.running.session import StartWorkers, check_shared, fill_group
from shoal.ensemble.running.wrappers import varied
from shoal.ensemble.spec.documents import Source, read
from shoal.ensemble.spec.population import build_draws
from shoal.ensemble.spec.study import Study
from shoal.ensemble.store import store as lifecycle
from shoal.ensemble.store.group import open_store, stored_status
from shoal.ensemble.store.lock import lock_output
from shoal.ensemble.store.paths import locate
from shoal.reference.function.model import Profile

# A model is run once before it is timed, unless a member takes longer than this.
_WARM_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Measured(Wrapper):
    """Also gives each member's share of the time that its batch took, and whether it lies outside the range."""

    warm: set[Device] = field(default_factory=set)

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
        quick = self.cost(times) + self.needs.overhead < _WARM_UP_SECONDS
        if device not in self.warm and quick and not self.user_code:
            self.inner.evaluate(rows_of(inputs, slice(1)), times, device)
            self.warm.add(device)
        began = time.perf_counter_ns()
        outputs = self.inner.evaluate(inputs, times, device)
        return outputs | {"nanoseconds": np.full(count, (time.perf_counter_ns() - began) // count), "outside": outside}


@dataclass(frozen=True)
class Validation:
    """`reference` is an ordinary study. `beyond` says why all members lie outside the model's range, if they do."""

    model: Model
    reference: Setup
    beyond: str


def prepare_validation(
    name: Named,
    against: Named,
    source: Source | None,
    members: int | None,
    ranks: int | None,
    settings: Mapping[str, Any],
    known: Mapping[str, Profile],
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
    profiles = dict(known)
    draws, _ = build_draws(study, loaded, base)
    model = tried(loaded, draws, study, profiles)
    settings = dict(settings) | ({} if ranks is None else {"ranks": ranks})
    reference = tried(load_reference(against, settings, model.problem, Path()), draws, study, profiles)
    times, beyond = check_times(model.problem, study.times), ""
    check_comparable(model, reference, times)
    try:
        model.check(times)
    except OutOfRange as error:
        beyond = str(error).split(": ")[0]
    return Validation(
        model,
        Setup(study, reference, Measured(varied(reference)), draws, times, None, {}, profiles=profiles),
        beyond,
    )


def run_validation(validation: Validation, out: str | Path, start_workers: StartWorkers, report: Report) -> xr.DataTree:
    """The store holds the reference's members, and each model's prediction and comparison. Gives the last."""
    path, reference, name = locate(out), validation.reference, slug(validation.model)
    with lock_output(path):
        own = replace(reference.plan, model=Measured(varied(validation.model)), keep="outputs")
        if lifecycle.attributes(path) and reference.draws.design != "lhs":
            count = max(reference.draws.count, len(stored_status(path, "members")))
            reference = replace(reference, draws=replace(reference.draws, count=count))
        truth, predicted = lifecycle.inspect(path, reference), lifecycle.sibling(path, f"prediction_{name}", own)
        work = [(truth, int(truth.unanswered().sum())), (predicted, lifecycle.pending_siblings(predicted))]
        lifecycle.check_space(work)
        needs = [store.plan.model.needs for store, _ in work]
        together = Needs(any(need.gpu for need in needs), max(need.cpus for need in needs))
        with start_workers(sum(store.plan.cost * pending for store, pending in work), together) as workers:
            check_shared(path, workers)
            if work[0][1] or not lifecycle.is_complete(path, reference):
                lifecycle.begin(truth, reference)
                fill_group(truth, workers, report, max_failed=1)
                lifecycle.finish(path, compute_statistics(truth, reference, workers, report))
            lifecycle.begin_sibling(predicted)
            fill_group(predicted, workers, report, max_failed=np.inf)
            results = compare_groups(predicted, truth, workers)
        report(
            Progress("validated", 1, 1, {"error": results["relative_error_mean"].item()}, model=validation.model.name)
        )
        results.attrs |= {"model": validation.model.name, "against": reference.model.name, "beyond": validation.beyond}
        lifecycle.write_group(path, f"validation_{name}", results.assign_attrs(prediction=predicted.group))
        lifecycle.sweep(path)
        return open_store(path).children[f"validation_{name}"]


def check_error(results: xr.DataTree, most: float | None) -> None:
    if most is not None and not results["error"].item() <= most:
        raise ShoalError(f"the {results.attrs['measure']} is {results['error'].item():.3g}, over the limit of {most:g}")
