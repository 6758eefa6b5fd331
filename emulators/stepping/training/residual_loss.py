"""The physics-synchronized loss: a scheme's residual on the network's own states, with no solver involved."""

import numpy as np
import torch
from torch import Tensor

from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.networks.network import Network, setting_tensors
from shoal.emulators.stepping.training.config import ResidualLossConfig, TrainingConfig
from shoal.emulators.stepping.training.process_group import ProcessGroup

# A carried state this many times larger than any initial one has blown up, and starts afresh.
_BLOWN_UP = 10.0


class ResidualLoss:
    """Each place in the batch follows one trajectory, so a batch is the same however many workers share it."""

    def __init__(
        self, config: TrainingConfig, settings: ResidualLossConfig, group: ProcessGroup, network: Network
    ) -> None:
        self._config, self._settings, self._group = config, settings, group
        self._places = np.array(group.share(config.schedule.batch))
        shape = (len(self._places), network.history, *config.training[0].initial.shape)
        self._windows = torch.zeros(shape, device=group.device)
        # Steps since t = 0, and the largest magnitude at t = 0.
        self._ages = torch.full(shape[:1], float(config.horizon_steps))
        self._peaks = torch.zeros(shape[:1])
        self._inputs = setting_tensors(
            [config.problem] * shape[0], load_architecture(config.network).inputs, group.device
        )

    def __call__(self, network: Network, step: int, unroll: int, random: np.random.Generator) -> Tensor:
        """The sum over this worker's places of the mean penalty along an unroll."""
        config = self._config
        self._restart(network, step, unroll, random)
        window = self._windows
        states = [window[:, -1]]
        for _ in range(unroll):
            window = network.advance(window, config.step, self._inputs)
            states.append(window[:, -1])
        self._windows, self._ages = window.detach().clone(), self._ages + unroll
        path = torch.stack(states, dim=1)
        changes = self._settings.scheme.changes(config.problem, path, config.step)
        residuals = (path.diff(dim=1) - changes).flatten(2)
        if self._settings.penalty == "squared":
            penalties = residuals.square().mean(dim=2)
        else:
            penalties = residuals.norm(dim=2) / changes.detach().flatten(2).norm(dim=2).clamp(min=1e-12)
        return penalties.mean(dim=1).sum()

    def _restart(self, network: Network, step: int, unroll: int, random: np.random.Generator) -> None:
        """Begin new trajectories: everywhere without `carry`, else where one is spent and now and then by lot."""
        config, batch = self._config, self._config.schedule.batch
        # The lot keeps the batch's ages mixed. Carried trajectories reach the horizon a quarter of the way in.
        reach = config.horizon_steps * min(1, 4 * step / config.schedule.steps) if self._settings.carry else 0
        drawn = random.random(batch)[self._places] < unroll / config.horizon_steps
        sound = self._windows.flatten(1).abs().amax(dim=1).cpu() <= _BLOWN_UP * self._peaks.clamp(min=1)
        fresh = np.flatnonzero(drawn | ((self._ages + unroll > reach) | ~sound).numpy())
        if len(fresh):
            cases = [config.training[index] for index in config.training_indices(step, self._places[fresh])]
            initial = torch.from_numpy(np.stack([case.initial for case in cases]))
            self._windows[fresh] = network.first_window(initial.to(self._group.device))
            self._ages[fresh], self._peaks[fresh] = 0, initial.flatten(1).abs().amax(dim=1)

    def state(self) -> dict[str, Tensor]:
        """The whole batch's trajectories, so that a run can resume on any number of workers."""
        gathered = {}
        for name, own in (("windows", self._windows), ("ages", self._ages), ("peaks", self._peaks)):
            whole = torch.zeros((self._config.schedule.batch, *own.shape[1:]), device=self._group.device)
            whole[self._places] = own.to(whole.device)
            gathered[name] = self._group.add_up(whole)
        return gathered

    def restore(self, state: dict[str, Tensor]) -> None:
        self._windows = state["windows"][self._places]
        self._ages, self._peaks = (state[name][self._places].cpu() for name in ("ages", "peaks"))
