"""The time that a study of an emulator may spend in solvers."""

import math
from dataclasses import dataclass, field

from shoal.core.errors import ShoalError
from shoal.core.model import Model
from shoal.core.progress import Progress, Report, note
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.workers import batch_size

# The share of members outside the range is counted on a thousandth of them, within these limits.
_FEWEST_TRIED, _MOST_TRIED = 64, 16384

_CHOICES = {
    "outside the emulator's range": "narrow the inputs",
    "for the pilot": "give 'members' in place of 'tolerance'",
    "for the audit": "lower correct_with's members, or set 'correct_with: none'",
    "near thresholds and in the tails": "ask for fewer probabilities, or lower correct_with's members",
    "on the ladder's rungs": "widen the tolerance, or lower correct_with's members",
    "in place of the emulator": "widen the tolerance",
}


@dataclass
class Budget:
    """Runs and their nominal seconds on one core, by purpose."""

    minutes: float
    times: tuple[float, ...]
    items: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.items.values())

    def add(self, purpose: str, solver: Model, runs: float) -> None:
        before = self.items.get(purpose, (0, 0))
        if runs:
            self.items[purpose] = (before[0] + runs, before[1] + runs * solver.cost(self.times) * solver.needs.cpus)

    def add_rerouted(self, plan: Plan, members: int) -> None:
        if not ((solver := plan.model.fallback) and members):
            return
        small = plan.bytes < 1000
        tried = min(plan.points.count, _MOST_TRIED, max(_FEWEST_TRIED * (64 if small else 1), members // 1000))
        batches = plan.points.inputs(range(tried), batch_size(1e-9, plan.bytes, plan.model.needs, "cpu"))
        runs = sum(plan.crossed.fallback_runs(inputs, plan.times) for inputs in batches)
        self.add("outside the emulator's range", solver, members * runs / tried)

    def announce(self, report: Report) -> None:
        if self.items:
            parts = ", ".join(f"{runs:,.0f} {purpose}" for purpose, (runs, _) in self.items.items())
            report(note(f"Expected solver runs: {parts}; about {_duration(self.seconds)} on one core"))
        self._enforce(self.items)

    def watching(self, plan: Plan, report: Report) -> Report:
        """`report`, which also stops the study if many more members go to the solver than were expected."""
        solver, before = plan.model.fallback, dict[str, float]()

        def watch(progress: Progress) -> None:
            report(progress)
            if solver and "rerouted" in progress.figures:
                runs = progress.figures["rerouted"] - before.setdefault("rerouted", progress.figures["rerouted"])
                if progress.done < progress.total:
                    self._enforce(self.items | {"outside the emulator's range": (runs, runs * solver.cost(self.times))})

        return watch

    def _enforce(self, items: dict[str, tuple[float, float]]) -> None:
        runs, seconds = (sum(item[place] for item in items.values()) for place in range(2))
        if seconds > 60 * self.minutes:
            purpose = max(items, key=lambda purpose: items[purpose][1])
            raise ShoalError(
                f"{runs:,.0f} solver runs, most of them {purpose}, take about {_duration(seconds)} on one core, "
                f"over the solver_budget of {_duration(60 * self.minutes)}: {_CHOICES[purpose]}, ask for fewer "
                f"members or designs, or set 'solver_budget: {math.ceil(seconds / 50)}' (minutes)"
            )


def _duration(seconds: float) -> str:
    size, unit = (3600, "hours") if seconds > 7200 else (60, "minutes") if seconds > 120 else (1, "s")
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"
