"""What an audit has found: its stored pairs and their strata, as the estimators take them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from shoal.core.model import Model
from shoal.core.residuals import Residuals
from shoal.ensemble.estimators.pairs import Pairs, Runs
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.wrappers import between_name
from shoal.ensemble.sampling.points import Points


class Evidence(NamedTuple):
    """Stored pairs of one `step`, their `points`, and each one's stratum. `fresh` ones are none of the members."""

    runs: xr.Dataset
    points: Points
    step: int
    stratum: np.ndarray
    fresh: bool


class _Part(NamedTuple):
    step: int
    stratum: np.ndarray
    fresh: bool
    has_between: bool


@dataclass(frozen=True)
class Assembly:
    """How to make `Pairs` of a block of cells of one output's arrays. It travels to the workers."""

    parts: list[_Part]
    strata: np.ndarray
    aimed_levels: tuple[float, ...] | None

    def __call__(
        self, blocks: Sequence[np.ndarray], present: np.ndarray | slice, exact: Sequence[float] = (), fit: bool = True
    ) -> Pairs:
        """`present` picks the members that have the output. `exact` is that of `reference_values`."""
        arrays, steps, first_number = iter(blocks), dict[int, list[Runs]](), 0
        known = next(arrays)
        for step, stratum, fresh, has_between in self.parts:
            first = next(arrays).astype(float)
            upper = reference_values(first, next(arrays), exact)
            lower = next(arrays).astype(float) if has_between else first
            numbers, first_number = first_number + np.arange(len(first)), first_number + len(first)
            steps.setdefault(step, []).append(Runs(first, lower, upper, stratum, np.full(len(first), fresh), numbers))
        joined = [Runs(*map(np.concatenate, zip(*some, strict=True))) for some in steps.values()]
        return replace(Pairs.of(joined, self.strata[present], known, fit), aimed_levels=self.aimed_levels)


def by_cells(runs: xr.Dataset, name: str) -> np.ndarray:
    """A stored variable as (member, cell)."""
    return runs[name].values.reshape(runs.sizes["member"], -1)


def reference_values(answers: np.ndarray, errors: np.ndarray, exact: Sequence[float] = ()) -> np.ndarray:
    """The answers less their errors. Rounding must not move one off a whole number or an `exact` value."""
    values = answers.astype(float) - errors
    slack = np.finfo(errors.dtype).eps * np.abs(errors)
    for near in (np.rint(values), *np.array(exact, errors.dtype)):
        np.copyto(values, near, where=np.abs(values - near) <= slack)
    return values


@dataclass(frozen=True)
class Findings:
    """All of a study's pairs, in the order of their steps, and the stratum of each member of the `plan`.

    `residuals` are the known errors of the members' model, and then of each rung.
    """

    plan: Plan
    reference: Model
    residuals: list[Residuals]
    evidence: list[Evidence]
    strata: np.ndarray
    # For each quantity, the quantiles that the strata aim at.
    aimed_levels: dict[str, tuple[float, ...]]

    @property
    def direct(self) -> list[Evidence]:
        """The pairs that the reference answered."""
        return [some for some in self.evidence if some.step == len(self.residuals) - 1]

    def of(self, name: str, direct: bool = False) -> tuple[Assembly, list[xr.DataArray]]:
        """An output's arrays for `over_members`, and what makes `Pairs` of them. `direct` ones pass the ladder by."""
        plan = self.plan
        direct = direct or any(name not in some.runs for some in self.evidence)
        arrays, parts = [known_errors(plan, self.residuals[0 if direct else -1], name)], []
        for some in self.direct if direct else self.evidence:
            between = [] if direct or between_name(name, 0) not in some.runs else [some.runs[between_name(name, 0)]]
            arrays += [some.runs[name], some.runs[f"{name}_error"], *between]
            parts.append(_Part(some.step, some.stratum, some.fresh, bool(between)))
        return Assembly(parts, self.strata, self.aimed_levels.get(name)), arrays


def known_errors(plan: Plan, residuals: Residuals, name: str) -> xr.DataArray:
    """The spread and the largest size of an output's errors at validation, for each of its cells."""
    variable = plan.outputs[name]
    along_time = [-1 if dim == "time" else 1 for dim in variable.dims]

    def by_cell(figures: tuple[float, ...]) -> np.ndarray:
        timed = variable.is_timed and len(figures) > 1
        values = np.interp(plan.times, residuals.times, figures).reshape(along_time) if timed else max(figures)
        return np.broadcast_to(values, variable.shape(plan.coordinates))

    known = [by_cell(figures.get(name, (0.0,))) for figures in (residuals.spread, residuals.worst)]
    return xr.DataArray(np.array(known), dims=("_known", *variable.dims))
