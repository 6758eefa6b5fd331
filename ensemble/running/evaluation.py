"""A plan and the group of a store that holds its members, and the loop that runs those which it lacks."""

import heapq
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Status, has_answer
from shoal.core.progress import Progress, Report, note
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.shard import Finished, failed_folders, journals, run_shard
from shoal.ensemble.running.workers import Workers
from shoal.ensemble.sampling.points import member_inputs
from shoal.ensemble.store.group import Group
from shoal.ensemble.store.paths import remove
from shoal.reference.program.failures import REASON

_MOST_READ, _MOST_REASONS = 100_000, 3
# Short shards go out several to a task, so that the driver keeps up with many workers. Each still gets many tasks.
_TASK_SECONDS, _TASKS_EACH = 2.0, 16


@dataclass(frozen=True)
class Evaluation:
    """It is `outdated` if the group's members so far are those of an earlier version of a user's function."""

    plan: Plan
    group: Group
    outdated: bool = False

    def unanswered(self) -> int:
        return self.group.count if self.outdated else int(self.group.unanswered().sum())

    def fill(self, asked: np.ndarray, workers: Workers, report: Report, max_failed: float) -> None:
        """Run those of the `asked` members that are pending or have failed.

        It stops once over the share `max_failed` of them have failed, or all unless that is over 1.
        """
        plan, group, total, wanted = self.plan, self.group, int(asked.sum()), asked & self.group.unanswered()
        tally = np.bincount(group.status()[asked & ~wanted], minlength=len(Status))

        def take_stock(**seconds: list[float]) -> None:
            rerouted, failed = int(tally[Status.REROUTED_TO_SOLVER]), int(tally[Status.FAILED])
            figures = {"rerouted": rerouted, "failed": failed}
            report(Progress(group.name, int(tally.sum()), total, figures, plan.model.name, seconds=seconds))
            if failed > max_failed * total or (failed == total and max_failed <= 1):
                raise self._too_many(failed, total, max_failed)

        take_stock()
        pending = [(index, part) for index, part in enumerate(np.split(wanted, group.starts[1:])) if part.any()]
        needs = plan.model.needs
        kind = "launch" if needs.overhead else "batch"
        size = max(1, int(min(_TASK_SECONDS / (group.shard * plan.cost), len(pending) / (_TASKS_EACH * workers.size))))
        tasks = [pending[start : start + size] for start in range(0, len(pending), size)]
        with closing(workers.map(self._run_shards, tasks, needs.cpus, needs.gpus)) as finished:
            for shards in finished:
                tally += sum(shard.counts for shard in shards)
                take_stock(write=[s.writing for s in shards], **{kind: [lap for s in shards for lap in s.batches]})
        if (group.status()[asked] == Status.PENDING).any():
            raise ShoalError(f"the workers' writes do not show in {group.path}: choose an --out that all nodes share")
        if plan.model.user_code:
            self._tidy()
        if tally[Status.FAILED] and (kept := self._kept_folders()):
            report(note(kept))

    def _tidy(self) -> None:
        """Remove the journals that a kill has left, and the failed runs of members that have since answered."""
        remove(journals(self.group))
        folder, answered = failed_folders(self.group.path), has_answer(self.group.status())
        for kept in list(folder.glob(f"{self.group.name}-[0-9]*/{REASON}")) if folder else ():
            if (member := kept.parent.name.rpartition("-")[2]).isdigit() and answered[int(member) :][:1].any():
                remove(kept.parent)

    def _kept_folders(self) -> str:
        folder = failed_folders(self.group.path)
        if not (folder and any(folder.glob("*/"))):
            return ""
        return f"The latest failed runs' folders are in {folder}; `shoal rerun STUDY MEMBER` runs any member by hand"

    def commonest_reasons(self) -> dict[str, int]:
        """Reasons that differ only in their numbers are counted together, under the first of them."""
        failed, alike = np.flatnonzero(self.group.status() == Status.FAILED), dict[str, list[str]]()
        for reason in self.group.reasons(failed[:_MOST_READ]):
            alike.setdefault(re.sub(r"(?<!line )(?<![\w.])-?\d[\d.]*(e[+-]?\d+)?", "", reason), []).append(reason)
        scale = max(1, len(failed) / _MOST_READ)
        return {some[0]: round(scale * len(some)) for some in heapq.nlargest(_MOST_REASONS, alike.values(), key=len)}

    def _too_many(self, failed: int, total: int, max_failed: float) -> ShoalError:
        member = int(np.argmax(self.group.status() == Status.FAILED))
        inputs = member_inputs(self.plan.points, member)
        single = {name: values.item() for name, values in inputs.items() if values.size == 1}
        numbers = ", ".join(f"{name} = {v if isinstance(v, str) else format(v, '.6g')}" for name, v in single.items())
        reasons = "; ".join(f"{count:,} × {reason}" for reason, count in self.commonest_reasons().items())
        where = "" if self.group.name == "members" else f" in the {self.group.name} runs"
        advice = ": mend the cause"
        if failed < total:
            advice = f", over the max_failed of {100 * max_failed:.3g}%, so statistics would mislead{advice}"
            advice += ", narrow the inputs or raise max_failed"
        return ShoalError(
            f"{failed:,} of {total:,} members failed{where}{advice}. The same command tries "
            f"them again. The first is member {member}{f' ({numbers})' if numbers else ''}. Reasons: {reasons}"
            + (f". {kept}" if (kept := self._kept_folders()) else "")
        )

    def _run_shards(self, shards: Sequence[tuple[int, np.ndarray]], device: Device) -> list[Finished]:
        return [run_shard(self.plan, self.group, index, wanted, device) for index, wanted in shards]
