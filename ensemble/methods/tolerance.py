"""`tolerance`: runs are added until the intervals are narrow enough, or cannot be made so.

After each round, the widest interval of each key is split into what the members cause and what each step of the audit
does. Each part is taken to shrink as 1/√n, and gets the cheapest number of runs that meets the tolerance. A Sobol
design does better than that, so it grows by smaller steps.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays
from shoal.ensemble.estimators.allocation import allocate
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.methods.statistics import Estimates
from shoal.ensemble.spec.study import MOST_MEMBERS, Goal

# The share of the tolerance's square that a round aims at, so that it is seldom missed by a little.
AIM = 0.85
# The first round has this many members at least, and more if they take under so many seconds. It has this many beyond
# each quantile.
_FEWEST, _FIRST_SECONDS, _MOST_FIRST, _BEYOND_QUANTILE = 64, 0.05, 2**16, 8
# A mean's interval is trusted once its skewness is under this, which is Cochran's rule of n > 25 γ².
_MOST_SKEWNESS = 0.2
# A sample that certifies nothing yet is grown by this factor, up to so many members or nominal seconds.
_SEARCH_GROWTH, _SEARCH_MEMBERS, _SEARCH_SECONDS = 4, 2**22, 60.0
# So many are spent where only some cells are constant.
_GLANCE_SECONDS = 2.0
# The reference takes over once the rest would cost this many times its own first round, which is half its whole plan.
_SWITCH_GAIN = 4.0
# The emulator's own statistics may ask for far more members than the reference's do. So no more than this many times
# the cost of an audit is spent on them before there has been one.
_UNAUDITED_COST = 4.0
_MOST_GROWTH = {"random": 16.0, "sobol": 4.0, "lhs": 1.0}
# An interval does not narrow if so many times the runs leave over this share of its width.
_STALL_GROWTH, _STALL_SHARE = 16.0, 0.8


def first_members(setup: Setup) -> int:
    count = max(_FEWEST, min(_FIRST_SECONDS / (setup.plan.cost + setup.handling_cost), _MOST_FIRST))
    if any(goal.statistic == "quantile" for goal in setup.study.goals):
        count = max(count, *(_BEYOND_QUANTILE / min(level, 1 - level) for level in setup.study.quantiles))
    return round_members(setup, count)


def round_members(setup: Setup, count: float) -> int:
    """Up to whole replicates, which in a Sobol design have 2ᵏ or 3 × 2ᵏ points."""
    each = max(math.ceil(min(count, MOST_MEMBERS) / setup.study.replicates), 4)
    if setup.draws.sampling == "sobol":
        step = 2 ** (each.bit_length() - 2)
        each = step * math.ceil(each / step)
    return min(each, MOST_MEMBERS // setup.study.replicates) * setup.study.replicates


def check_reachable(setup: Setup, needed: float, found: Estimates) -> None:
    """Refuse a tolerance for which sound statistics would need too many random members."""
    if not any(_doubt(goal, found[goal.output]) for goal in setup.study.goals) and needed > MOST_MEMBERS:
        count = max(int(own["_count"][0]) for own in found.values())
        if (least := needed if setup.draws.sampling != "sobol" else math.sqrt(count * needed)) > MOST_MEMBERS:
            raise ShoalError(f"that tolerance needs {least:.2g} members or more, over {MOST_MEMBERS:,}: widen it")


class Standing(NamedTuple):
    """A goal at its worst cell: the half-width and the one allowed, and why it cannot be relied on, if it cannot."""

    goal: Goal
    half: float
    allowed: float
    sampling: float
    fixed: float
    steps: np.ndarray
    doubt: str
    constant: int

    @classmethod
    def of(cls, goal: Goal, own: Arrays) -> "Standing":
        name = goal.statistic
        half, allowed = (
            np.nan_to_num((own[f"{name}_high"] - own[f"{name}_low"]) / 2, nan=np.inf, posinf=np.inf),
            goal.allowed(own[name]),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            worst = np.unravel_index(np.argmax(np.where(half > 0, half / allowed, 0)), half.shape)
        fixed = own[f"_{name}_fixed"][worst] if f"_{name}_fixed" in own else 0.0
        sampling = own[f"_{name}_sampling"][worst] if f"_{name}_sampling" in own else half[worst] - fixed
        steps = (
            own["_step_variance"][:, worst[-1]] if "_step_variance" in own and name in ("mean", "std") else np.ones(1)
        )
        return cls(
            goal, half[worst], allowed[worst], sampling, fixed, steps, _doubt(goal, own), _constant_cells(goal, own)
        )

    @property
    def is_met(self) -> bool:
        return not self.doubt and self.half <= self.allowed

    def verdict(self, obstacle: str) -> str:
        key, asked = self.goal.key, f"{100 * self.goal.half_width:g}%" if self.goal.relative else f"{self.allowed:g}"
        if self.doubt:
            return f"The tolerance of {asked} on {key} CANNOT be certified: {self.doubt}."
        reached = f"{self.half:.2g}"
        if self.goal.relative and self.allowed:
            reached = f"{100 * self.goal.half_width * self.half / self.allowed:.2g}%"
        if self.is_met:
            but = f", but for {self.constant:,} of its values, which no member changed" if self.constant else ""
            return f"{key} is known to ± {reached}, within the {asked} asked for{but}."
        return f"{key} is known to ± {reached}, WIDER than the {asked} asked for: {obstacle}."


def _doubt(goal: Goal, own: Arrays) -> str:
    """Why these members cannot tell how narrow the interval is."""
    name, count = goal.statistic, int(own["_count"][0])
    if not count:
        return "no member has a value"
    half, allowed = (own[f"{name}_high"] - own[f"{name}_low"]) / 2, goal.allowed(own[name])
    if name in ("mean", "std"):
        if not own["std"].any():
            return f"all {count:,} members gave the same value, so a rarer one of any size may be unseen"
        # A cell whose interval is far within the tolerance has room for a longer tail.
        if ((np.abs(own["_mean_skewness"]) > _MOST_SKEWNESS) & (half > allowed / 16)).any():
            return f"a few of the {count:,} members carry most of the variance, so larger values may be unseen"
    elif np.isinf(half).any():
        return f"too few of the {count:,} members that answered lie beyond a quantile to bound it"
    if may_be_zero(goal, own).any():
        return f"it may be 0, as far as {count:,} members tell, and no share of that can be met"
    return ""


def may_be_zero(goal: Goal, own: Arrays) -> np.ndarray:
    """The cells at which a relative tolerance does not yet say how narrow the interval has to be."""
    low, high = (own[f"{goal.statistic}_{end}"] for end in ("low", "high"))
    return np.asarray((low <= 0) & (high >= 0) & (low < high) & goal.relative)


def _constant_cells(goal: Goal, own: Arrays) -> int:
    """Such as a series' start. The members say nothing of a rare other value there."""
    return int((own["std"] == 0).sum()) if goal.statistic in ("mean", "std") else 0


@dataclass
class Growth:
    """The rounds of one study. `obstacle` says why they ended short of the tolerance."""

    obstacle: str = ""
    # For each key, its half-width and the runs that it had, when it last narrowed.
    marks: dict[tuple[str, bool], tuple[float, float]] = field(default_factory=dict)

    def next_sizing(self, setup: Setup, found: Estimates, audited: bool) -> dict[str, Any] | None:
        """That of the next round, or None if this is the last. Before the audit, only the members' share counts."""
        sizing, audit = setup.sizing or {}, setup.audit if audited else None
        share = sizing.get("sampling_share", 1) if setup.audit and not audited else 1
        steps = [*(rung.pairs for rung in audit.rungs), audit.members] if audit else []
        counts = np.array([setup.draws.count, *steps], float)
        costs = setup.costs_of([setup.model, *([*(rung.model for rung in audit.rungs), audit.solver] if audit else [])])
        wanted = counts
        for goal in setup.study.goals:
            standing = Standing.of(goal, found[goal.output])
            standing = standing._replace(allowed=standing.allowed * math.sqrt(share))
            if not standing.is_met:
                wanted = np.maximum(wanted, self._wanted(setup, standing, counts, costs, found))
            elif standing.constant and counts[0] < min(_GLANCE_SECONDS / costs[0], _SEARCH_MEMBERS) / _SEARCH_GROWTH:
                wanted = np.maximum(wanted, np.append(counts[0] * _SEARCH_GROWTH, counts[1:]))
        alone = sizing.get("alone", math.inf)
        if audit and (wanted - counts) @ costs > _SWITCH_GAIN * alone * setup.costs_of([audit.solver])[0]:
            self.marks.clear()
            return sizing | {"solver_alone": True, "models": [], "members": alone, "pairs": 0, "rung_pairs": []}
        if setup.audit and not audited:
            pair = setup.costs_of([setup.model, setup.audit.solver])[1]
            if (wanted - counts) @ costs > _UNAUDITED_COST * setup.audit.members * pair:
                return None
        factor = wanted[0] / counts[0]
        if setup.draws.sampling == "sobol" and factor > 2:
            factor = max(factor ** (2 / 3), 2)
        factor = min(factor, _MOST_GROWTH[setup.draws.sampling])
        members = round_members(setup, counts[0] * factor) if factor > 1 else setup.draws.count
        pairs = np.ceil(np.minimum(wanted, counts * _MOST_GROWTH["random"])[1:]).astype(int).tolist()
        if members <= setup.draws.count and pairs == steps:
            lhs = "a Latin hypercube cannot be extended, so use 'design: sobol'"
            otherwise = lhs if setup.draws.sampling == "lhs" else f"a study has at most {MOST_MEMBERS:,} members"
            self.obstacle = (self.obstacle or otherwise) if audited else ""
            return None
        return (
            sizing
            | {"members": members}
            | ({"pairs": pairs[-1], "rung_pairs": pairs[:-1], "audited": True} if audit else {})
        )

    def _wanted(
        self, setup: Setup, now: Standing, counts: np.ndarray, costs: np.ndarray, found: Estimates
    ) -> np.ndarray:
        unknown = 1 - found[now.goal.output]["_count"][0] / counts[0]
        fixed = now.fixed + unknown / 2 * (now.goal.statistic in ("exceedance", "below"))
        if fixed >= AIM * now.allowed > 0:
            self.obstacle = "members that failed" if unknown else "the emulator's own error, with no 'correct_with',"
            self.obstacle += " alone would make it so"
            return counts
        most = min(_SEARCH_MEMBERS, max(_SEARCH_SECONDS / costs[0], _SEARCH_GROWTH * first_members(setup)))
        if now.doubt:
            grown = counts * _SEARCH_GROWTH
            # The pairs grow too if they cause most of the width, for as long as that is cheap.
            more_pairs = now.sampling < now.half / 2 and grown[1:] @ costs[1:] <= _SEARCH_SECONDS / _SEARCH_GROWTH
            more_pairs = more_pairs and grown[1:].max(initial=0) <= counts[0]
            return np.append(min(grown[0], most), (grown if more_pairs else counts)[1:])
        key, effort = (now.goal.key, len(counts) > 1), float(counts @ costs)
        if now.half < _STALL_SHARE * self.marks.get(key, (math.inf, 0))[0]:
            self.marks[key] = (now.half, effort)
        if effort >= _STALL_GROWTH * self.marks[key][1]:
            self.obstacle = "more runs do not narrow it"
            return counts
        room = AIM * (now.allowed - fixed) ** 2
        sampling = min(now.sampling, now.half - fixed) ** 2 if len(counts) > 1 else (now.half - fixed) ** 2
        steps = np.zeros(len(counts) - 1)
        if len(steps):
            parts = now.steps if len(now.steps) == len(steps) and now.steps.sum() > 0 else np.eye(len(steps))[-1]
            steps = ((now.half - fixed) ** 2 - sampling) * parts / parts.sum()
        check_reachable(setup, counts[0] * sampling / room, found)
        return allocate(np.array([sampling, *steps]) * counts / room, costs, counts)

    def verdicts(self, setup: Setup, found: Estimates) -> dict[str, Any]:
        """The attributes of the statistics that tell how each key fared."""
        standings = [Standing.of(goal, found[goal.output]) for goal in setup.study.goals]
        met = {standing.goal.key: bool(standing.is_met) for standing in standings}
        return {"tolerance_met": met, "remarks": [standing.verdict(self.obstacle) for standing in standings]}
