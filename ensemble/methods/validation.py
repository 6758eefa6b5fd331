"""Running a model and a reference on the same members, and measuring the difference."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import OutOfRange, ShoalError
from shoal.core.model import Device, Model, Wrapper, count_of, rows_of
from shoal.core.problem import Arrays, Variable
from shoal.core.progress import Progress, Report
from shoal.ensemble.io.inputs import check_times
from shoal.ensemble.methods.comparison import compare_groups
from shoal.ensemble.methods.known_errors import slug
from shoal.ensemble.methods.setup import Setup, bound, check_comparable
from shoal.ensemble.methods.study import METHODS, run_study, study_type
from shoal.ensemble.running.catalogue import Named, load_model, load_reference
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.wrappers import varied
from shoal.ensemble.spec.documents import Source, read
from shoal.ensemble.spec.population import build_draws
from shoal.ensemble.store.group import stored_status
from shoal.ensemble.store.store import MEMBERS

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


def load_validation(
    name: Named,
    against: Named,
    source: Source | None,
    members: int | None,
    settings: Mapping[str, Any],
    memory: dict[str, Any],
    report: Report,
) -> Validation:
    """Of a study, the problem, inputs, design, seed, times and timeout are used. `settings` are the reference's own."""
    unused: dict[str, Any] = {"tolerance": {}, "correct_with": "none", "exceedance": {}, "below": {}, "keep": "fields"}
    given = {"model": name, **unused, **dict.fromkeys(METHODS)} | ({} if members is None else {"members": members})
    study, base = read(study_type(), source or {}, given)
    if study.designs is not None:
        raise ShoalError("a validation cannot have designs: give the table under inputs")
    loaded = load_model(name, study.problem)
    draws, _ = build_draws(study, loaded.problem, base, report)
    model = bound(study, memory, report, loaded, draws)
    reference = load_reference(against, settings, model.problem, shared=study.problem)
    reference = bound(study, memory, report, reference, draws)
    times, beyond = check_times(model.problem, study.times), ""
    check_comparable(model, reference, times)
    try:
        model.check(times)
    except OutOfRange as error:
        beyond = str(error).split(": ")[0]
    return Validation(model, Setup(study, Measured(varied(reference)), draws, times, None, {}, memory), beyond)


def run_validation(session: Session, validation: Validation) -> xr.DataTree:
    """The store holds the reference's members, and each model's prediction and comparison. Gives the last."""
    model, reference, name = validation.model, validation.reference, slug(validation.model)
    own = Plan(Measured(varied(model)), reference.draws, reference.times, "outputs")
    if reference.draws.sampling != "lhs":
        count = max(reference.draws.count, len(stored_status(session.store.path, MEMBERS)))
        reference = replace(reference, draws=replace(reference.draws, count=count))
    session.find(MEMBERS, reference.plan)  # another study's store is refused first
    session.expect({(group := f"prediction_{name}"): own})
    run_study(session, reference)
    session.evaluate(group, own, max_failed=math.inf)
    results = compare_groups(session.find(group, own), session.find(MEMBERS, reference.plan), session.workers)
    session.report(Progress("validated", 1, 1, {"error": results["relative_error_mean"].item()}, model=model.name))
    facts = {"model": model.name, "against": reference.model.name, "beyond": validation.beyond, "prediction": group}
    session.store.write(f"validation_{name}", results.assign_attrs(facts))
    return session.store.open().children[f"validation_{name}"]


def check_error(results: xr.DataTree, most: float | None) -> None:
    if most is not None and not results["error"].item() <= most:
        raise ShoalError(f"the {results.attrs['measure']} is {results['error'].item():.3g}, over the limit of {most:g}")
