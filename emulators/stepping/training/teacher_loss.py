"""The loss against a solver, whose trajectories are made as training needs them and never stored."""

import math

import numpy as np
import torch
from torch import Tensor

from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.networks.network import Network, setting_tensors
from shoal.emulators.stepping.training.config import TeacherLossConfig, TrainingConfig
from shoal.emulators.stepping.training.process_group import ProcessGroup


def relative_errors(predicted: Tensor, true: Tensor) -> Tensor:
    """‖predicted − true‖₂ / ‖true‖₂ of each (component, x, y) frame."""
    return (predicted - true).flatten(-3).norm(dim=-1) / true.flatten(-3).norm(dim=-1).clamp(min=1e-12)


class TeacherLoss:
    """Each place in the batch has its own trajectories, so a batch is the same however many workers share it.

    What the pool holds is a function of the step, so a checkpoint needs nothing from it.
    """

    def __init__(self, config: TrainingConfig, settings: TeacherLossConfig, group: ProcessGroup) -> None:
        self._config, self._reuse, self._group = config, settings.reuse, group
        self._places = np.array(group.share(config.schedule.batch))
        self._depth = math.ceil(min(settings.pool, config.states or settings.pool) / config.schedule.batch)
        self._times = [config.step * k for k in range(config.horizon_steps + 1)]
        slots = (self._depth, len(self._places))
        state = config.training[0].initial.shape
        self._held = np.full(slots, -1)
        self._frames = torch.empty((*slots, len(self._times), *state), device=group.device)
        names = load_architecture(config.network).inputs
        self._settings = {name: torch.empty(slots, device=group.device) for name in names}

    def __call__(self, network: Network, step: int, unroll: int, random: np.random.Generator) -> Tensor:
        """The sum over this worker's places of the mean error along an unroll."""
        self._refresh(step // self._reuse)
        batch = self._config.schedule.batch
        slots = random.integers(self._depth, size=batch)[self._places]
        # Squaring favours early starts, where the flow is hardest and errors have longest to act.
        starts = (random.random(batch)[self._places] ** 2 * (len(self._times) - unroll)).astype(int)
        frames = np.maximum(starts[:, np.newaxis] + np.arange(1 - network.history, unroll + 1), 0)
        places = np.arange(len(slots))
        true = self._frames[slots[:, np.newaxis], places[:, np.newaxis], frames]
        settings = {name: values[slots, places] for name, values in self._settings.items()}
        window, predicted = true[:, : network.history], []
        for _ in range(unroll):
            window = network.advance(window, self._config.step, settings)
            predicted.append(window[:, -1])
        return relative_errors(torch.stack(predicted, dim=1), true[:, network.history :]).mean(dim=1).sum()

    def _refresh(self, oldest: int) -> None:
        config = self._config
        for generation in range(oldest, oldest + self._depth):
            slot = generation % self._depth
            wanted = config.training_indices(generation, self._places)
            if (self._held[slot] != wanted).any():
                cases = [config.training[index] for index in wanted]
                self._frames[slot] = torch.from_numpy(np.stack(config.solve(cases, self._times, self._group.threads)))
                problems = [case.problem for case in cases]
                for name, values in setting_tensors(problems, list(self._settings), self._group.device).items():
                    self._settings[name][slot] = values
                self._held[slot] = wanted

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass
