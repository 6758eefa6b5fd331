"""The loss against a solver, whose trajectories are made as training needs them and never stored."""

import math

import numpy as np
import torch
from torch import Tensor

from shoal.emulators.course import Course, Teaching
from shoal.emulators.designs import load_design
from shoal.emulators.network import Network, setting_tensors
from shoal.emulators.team import Team


def relative_errors(predicted: Tensor, true: Tensor) -> Tensor:
    """‖predicted − true‖₂ / ‖true‖₂ of each (component, x, y) frame."""
    return (predicted - true).flatten(-3).norm(dim=-1) / true.flatten(-3).norm(dim=-1).clamp(min=1e-12)


class TeacherLoss:
    """Each place in the batch has its own trajectories, so a batch is the same however many workers share it.

    What the pool holds is a function of the step, so a checkpoint needs nothing from it.
    """

    def __init__(self, course: Course, teaching: Teaching, team: Team) -> None:
        self._course, self._reuse, self._team = course, teaching.reuse, team
        self._places = np.array(team.share(course.schedule.batch))
        self._depth = math.ceil(min(teaching.pool, course.states or teaching.pool) / course.schedule.batch)
        self._times = [course.step * k for k in range(course.horizon_steps + 1)]
        slots = (self._depth, len(self._places))
        state = course.training[0].initial.shape
        self._held = np.full(slots, -1)
        self._frames = torch.empty((*slots, len(self._times), *state), device=team.device)
        names = load_design(course.network).inputs
        self._settings = {name: torch.empty(slots, device=team.device) for name in names}

    def __call__(self, network: Network, step: int, unroll: int, random: np.random.Generator) -> Tensor:
        """The sum over this worker's places of the mean error along an unroll."""
        self._refresh(step // self._reuse)
        batch = self._course.schedule.batch
        slots = random.integers(self._depth, size=batch)[self._places]
        # Squaring favours early starts, where the flow is hardest and errors have longest to act.
        starts = (random.random(batch)[self._places] ** 2 * (len(self._times) - unroll)).astype(int)
        frames = np.maximum(starts[:, np.newaxis] + np.arange(1 - network.history, unroll + 1), 0)
        places = np.arange(len(slots))
        true = self._frames[slots[:, np.newaxis], places[:, np.newaxis], frames]
        settings = {name: values[slots, places] for name, values in self._settings.items()}
        window, predicted = true[:, : network.history], []
        for _ in range(unroll):
            window = network.advance(window, self._course.step, settings)
            predicted.append(window[:, -1])
        return relative_errors(torch.stack(predicted, dim=1), true[:, network.history :]).mean(dim=1).sum()

    def _refresh(self, oldest: int) -> None:
        course = self._course
        for generation in range(oldest, oldest + self._depth):
            slot = generation % self._depth
            wanted = course.training_indices(generation, self._places)
            if (self._held[slot] != wanted).any():
                cases = [course.training[index] for index in wanted]
                self._frames[slot] = torch.from_numpy(np.stack(course.solve(cases, self._times, self._team.threads)))
                problems = [case.problem for case in cases]
                for name, values in setting_tensors(problems, list(self._settings), self._team.device).items():
                    self._settings[name][slot] = values
                self._held[slot] = wanted

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass
