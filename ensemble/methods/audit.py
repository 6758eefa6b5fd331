"""`correct_with`: random pairs, and then members near thresholds and in the tails, for as long as those surprise."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from shoal.core.model import Model
from shoal.core.problem import Arrays
from shoal.core.progress import note, silent
from shoal.ensemble.estimators.pairs import BOUND_FACTOR, Line, fit_line
from shoal.ensemble.estimators.strata import CERTAIN, Shells, choose, extremes, stratify
from shoal.ensemble.methods.findings import Evidence, Findings, by_cells, known_errors, reference_values
from shoal.ensemble.methods.setup import Audit, Setup
from shoal.ensemble.running.budget import Budget
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import over_members, reduce
from shoal.ensemble.running.session import ANY_SHARE, Session
from shoal.ensemble.running.wrappers import Paired
from shoal.ensemble.sampling.draws import Stream, generator
from shoal.ensemble.sampling.points import Appended, Subset
from shoal.ensemble.spec.study import MOST_MODELS
from shoal.ensemble.store.store import MEMBERS

AUDIT, TARGETED = "audit", "boundary"
_MOST_ROUNDS = 5
# Random pairs seldom come near a quantile that is further out than this.
_FAR_LEVEL = 0.04
# A surprise is beyond the bound of the random pairs, so many spreads of the validation's errors, and this share of the
# output's own spread.
_SURPRISE_SPREADS, _SURPRISE_SHARE = 6.0, 0.05


class Column(NamedTuple):
    """One cell of a quantity, or an input."""

    name: str
    cell: int


def audit_plans(setup: Setup, audit: Audit) -> dict[str, Plan]:
    """The random pairs of each step up the ladder: `rung_1` and so on, and last `audit`, which ends at the reference.

    Each also runs the members' model, whose answers put it in a stratum.
    """
    plans, below, kept = {}, tuple[Model, ...](), setup.study.keep == "fields"
    fields = kept or any(setup.plan.outputs[goal.output].is_field for goal in setup.study.goals)
    keep: Literal["fields", "outputs"] = "fields" if kept else "outputs"
    for place, rung in enumerate(audit.rungs, 1):
        draws = replace(setup.draws.afresh(Stream.LADDER, rung.pairs), seed=setup.draws.seed * MOST_MODELS + place)
        paired = Paired(setup.model, rung.model, fields, below)
        plans[f"rung_{place}"], below = (
            Plan(paired, draws, setup.times, keep if fields else "quantities"),
            (rung.model,),
        )
    draws = setup.draws.afresh(Stream.AUDIT, audit.members)
    return plans | {AUDIT: Plan(Paired(setup.model, audit.solver, True, below), draws, setup.times, keep)}


def aimed_levels(setup: Setup, name: str) -> tuple[float, ...]:
    """The quantiles that are audited as thresholds are: those far out, and all if they have a tolerance."""
    every = any((goal.output, goal.statistic) == (name, "quantile") for goal in setup.study.goals)
    return tuple(p for p in sorted(set(setup.study.quantiles)) if every or min(p, 1 - p) < _FAR_LEVEL)


def expected_pairs(setup: Setup, audit: Audit) -> int:
    """The most targeted pairs, unless they surprise."""
    if audit.whole:
        return setup.draws.count
    return min(max(_threshold_pairs(setup, audit), _extreme_pairs(setup, audit)), setup.draws.count)


def run_audit(session: Session, setup: Setup, audit: Audit, budget: Budget) -> Findings:
    plans = audit_plans(setup, audit)
    # A few pairs may by chance have a larger share of failures than the members would.
    allowed = session.max_failed + 3 * math.sqrt(session.max_failed / audit.members)
    random = {name: session.evaluate(name, plan, min(allowed, 1)) for name, plan in plans.items()}
    search = _Search(session, setup, audit, random[AUDIT])
    for _ in range(_MOST_ROUNDS):
        shells, strata, chosen = search.choose()
        search.solve(chosen, budget)
        if audit.whole or not search.widen():
            break
    evidence = [
        Evidence(runs, plans[name].points, step, search.strata_of(shells, runs), True)
        for step, (name, runs) in enumerate(random.items())
    ]
    for members, runs in search.rounds:
        if len(rows := np.flatnonzero(np.isin(members, chosen))):
            used = members[rows]
            evidence.append(
                Evidence(runs.isel(member=rows), Subset(setup.draws, used), len(audit.rungs), strata[used], False)
            )
    return Findings(
        setup.plan,
        audit.solver,
        [setup.residuals, *(r.residuals for r in audit.rungs)],
        evidence,
        strata,
        {name: aimed_levels(setup, name) for name in _quantities(setup)},
    )


def _quantities(setup: Setup) -> dict[str, int]:
    """With the number of each one's cells."""
    plan = setup.plan
    return {n: math.prod(v.shape(plan.coordinates)) for n, v in sorted(plan.measured.items()) if not v.is_field}


def _threshold_pairs(setup: Setup, audit: Audit) -> int:
    """As many as there are random pairs, and up to four times that for several thresholds, times or designs."""
    cuts = sum(
        (len(setup.plan.thresholds(name)) + len(aimed_levels(setup, name))) * cells
        for name, cells in _quantities(setup).items()
    )
    return round(audit.members * min(math.sqrt(cuts), 4))


def _extreme_pairs(setup: Setup, audit: Audit) -> int:
    return max(2 * len(_quantities(setup)), 4, min(audit.members // 8, 32))


class _Usual(NamedTuple):
    """What the random pairs show of a quantity, cell by cell: the `line` to the reference, and errors from it.

    Those are the `typical` one, the `reach` that none is taken to pass, and the least that would be a `surprise`.
    """

    line: Line
    typical: np.ndarray
    reach: np.ndarray
    surprise: np.ndarray

    @classmethod
    def of(cls, answers: np.ndarray, errors: np.ndarray, known: np.ndarray) -> "_Usual":
        sound = ~np.isnan(errors[:, 0])
        answers, truth = answers[sound].astype(float), reference_values(answers[sound], errors[sound])
        if not sound.any():
            answers = truth = np.zeros((1, errors.shape[1]))
        line = fit_line(answers, truth)[0]
        gaps, (spread, worst) = np.abs(truth - line(answers)), known.reshape(2, -1)
        bound, round_off = BOUND_FACTOR * gaps.max(axis=0), 1e-6 * np.abs(truth).max(axis=0)
        surprise = np.max([bound, _SURPRISE_SPREADS * spread, _SURPRISE_SHARE * truth.std(axis=0), round_off], axis=0)
        return cls(line, np.sqrt(np.square(gaps).mean(axis=0)), np.maximum(bound, BOUND_FACTOR * worst), surprise)


class _Search:
    """The state between rounds. All of it follows from the store, so a study that resumes makes the same choices."""

    def __init__(self, session: Session, setup: Setup, audit: Audit, random: xr.Dataset) -> None:
        self.session, self.setup, self.audit, self.random = session, setup, audit, random
        self.members = session.find(MEMBERS, setup.plan).group.open()
        self.usual = {
            name: _Usual.of(
                by_cells(random, name),
                by_cells(random, f"{name}_error"),
                known_errors(setup.plan, setup.residuals, name).values,
            )
            for name in _quantities(setup)
        }
        self.table = cache(lambda name: by_cells(self.members, name))
        self.centres = list(self._find_centres())
        # As many random pairs as members reach as far into the tails.
        self.extremes = self._find_extremes() if setup.draws.count > audit.members else {}
        self.tails: dict[tuple[Column, int], Shells] = {}
        # The tails in which more than the last member has been a surprise. The others get two pairs in each shell.
        self.deep: set[tuple[Column, int]] = set()
        self.rounds: list[tuple[np.ndarray, xr.Dataset]] = []
        # For each solved member and quantity, how far the reference's answer is from the line.
        self.gaps: dict[int, Arrays] = {}

    def choose(self) -> tuple[list[Shells], np.ndarray, np.ndarray]:
        """The shells, every member's stratum, and the members to solve."""
        count, pairs = self.setup.draws.count, _threshold_pairs(self.setup, self.audit)
        if self.audit.whole:
            return [], np.full(count, CERTAIN, np.int8), np.arange(count)
        shells, nearest = list(self.tails.values()), []
        for column, centre in self.centres:
            values, usual = self._column(column), self.usual[column.name]
            typical, reach = (
                size[column.cell] / usual.line.slope[column.cell] for size in (usual.typical, usual.reach)
            )
            nearest.append(int(np.nanargmin(np.abs(values - centre))))
            if reach > 0:
                shells.append(Shells.about(column, values, centre, typical, reach))
        strata = stratify(shells, self._column, count)
        certain = {*self.extremes.values(), *list(dict.fromkeys(nearest))[: pairs // 2]}
        strata[list(certain)] = CERTAIN
        budgets = (max(pairs - len(certain), 0), round(self.audit.members / 2 * min(math.sqrt(len(self.deep)), 2)))
        order = generator(self.setup.study.seed, Stream.BOUNDARY, 0).random(count, np.float32)
        return shells, strata, choose(strata, self.strata_of(shells, self.random), budgets, order, self.gaps)

    def strata_of(self, shells: list[Shells], runs: xr.Dataset) -> np.ndarray:
        """Those of fresh pairs. An extreme member stands for all that lies beyond it, which must not count twice."""
        table = cache(lambda name: by_cells(runs, name))
        strata = stratify(shells, lambda column: table(column.name)[:, column.cell], runs.sizes["member"])
        for (column, side), member in self.extremes.items():
            strata[side * table(column.name)[:, column.cell] > side * self._column(column)[member]] = CERTAIN
        return strata

    def solve(self, chosen: np.ndarray, budget: Budget) -> None:
        if not len(members := chosen[~np.isin(chosen, list(self.gaps))]):
            return
        plan = self.setup.plan
        if self.rounds:
            self.session.report(note(f"Some errors were a surprise, so {len(members):,} more members are solved"))
            budget.add("near thresholds and in the tails", self.audit.solver, len(members) * plan.runs_each)
            budget.announce(silent)
        points = Appended(self._inputs(members), plan.points.axes)
        below = tuple(rung.model for rung in self.audit.rungs[-1:])
        paired = Plan(Paired(self.setup.model, self.audit.solver, between=below), points, plan.times, "fields")
        # Extreme members are the likeliest to fail, so these tell nothing of the share that do.
        self.rounds.append((members, runs := self.session.evaluate(TARGETED, paired, ANY_SHARE)))
        gaps = {}
        for name, usual in self.usual.items():
            answers = by_cells(runs, name)
            gap = np.abs(answers - by_cells(runs, f"{name}_error") - usual.line(answers))
            gaps[name] = np.where(np.isnan(answers), 0, gap)
        self.gaps |= {int(member): {n: some[row] for n, some in gaps.items()} for row, member in enumerate(members)}

    def widen(self) -> bool:
        """Add a tail for each extreme member that was a surprise, deepen it at another, and stretch passed reaches."""
        wider = False
        for (column, side), tail in self.tails.items():
            solved = np.setdiff1d(list(self.gaps), self.extremes[column, side])
            inside = solved[tail.locate(self._column(column)[solved])[0]]
            if (column, side) not in self.deep and any(self._surprises(column, self.gaps[m]) for m in inside):
                self.deep, wider = self.deep | {(column, side)}, True
        for (column, side), member in self.extremes.items():
            if (column, side) not in self.tails and self._surprises(column, self.gaps[member]):
                self.tails[column, side], wider = Shells.down_tail(column, self._column(column), side), True
        for column, centre in self.centres:
            usual, values = self.usual[column.name], self._column(column)
            near = usual.reach[column.cell] / usual.line.slope[column.cell]
            near = max(near, np.nanmin(np.abs(values - centre)))
            gaps = [g[column.name][column.cell] for m, g in self.gaps.items() if abs(values[m] - centre) <= near]
            if (largest := np.fmax.reduce(gaps, initial=0)) > usual.reach[column.cell]:
                usual.reach[column.cell], wider = BOUND_FACTOR * largest, True
        return wider

    def _surprises(self, column: Column, gaps: Arrays) -> bool:
        """A failure of the reference is one too. An input's extreme member may surprise in any quantity."""
        if column.name in self.usual:
            return not gaps[column.name][column.cell] <= self.usual[column.name].surprise[column.cell]
        return not all((gaps[name] <= usual.surprise).all() for name, usual in self.usual.items())

    def _column(self, column: Column) -> np.ndarray:
        return np.asarray(self.table(column.name)[:, column.cell])

    def _find_extremes(self) -> dict[tuple[Column, int], int]:
        """The member at either end of a column: of each quantity's furthest, and then of the furthest of all."""
        inputs = [name for name, variable in self.setup.plan.inputs.items() if not (variable.dims or variable.is_flag)]
        tasks = {name: over_members(extremes, [self.members[name]]) for name in (*self.usual, *inputs) if self.usual}
        ends = []
        for name, found in reduce(tasks, self.session.workers).items():
            for side, members, scores in zip((-1, 1), found["member"], found["score"], strict=True):
                furthest = scores.argmax()
                for cell in np.flatnonzero(scores).tolist():
                    later = name not in self.usual or cell != furthest
                    ends.append((later, -scores[cell], Column(name, cell), side, int(members[cell])))
        most, members, chosen = _extreme_pairs(self.setup, self.audit), set(), {}
        for *_, column, side, member in sorted(ends):
            if len(members | {member}) <= most:
                members.add(member)
                chosen[column, side] = member
        return chosen

    def _find_centres(self) -> Iterator[tuple[Column, float]]:
        """The values of the members' model at which the reference is expected to meet a threshold or a quantile."""
        for name, usual in self.usual.items():
            thresholds, (offsets, slopes) = self.setup.plan.thresholds(name), usual.line
            levels = aimed_levels(self.setup, name)
            for cell in np.flatnonzero(slopes).tolist() if thresholds or levels else ():
                if not np.isnan(values := self._column(column := Column(name, cell))).all():
                    centres = [(threshold - offsets[cell]) / slopes[cell] for threshold in thresholds]
                    yield from ((column, centre) for centre in (*centres, *np.nanquantile(values, levels)))

    def _inputs(self, members: np.ndarray) -> Arrays:
        plan = self.setup.plan
        if plan.inputs.keys() <= plan.kept.keys():
            return {n: self.members[n].isel(member=members).values.astype(v.dtype) for n, v in plan.inputs.items()}
        return next(Subset(plan.points, members).inputs(range(len(members)), len(members)))
