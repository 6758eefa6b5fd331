"""What every time-stepping torch module shares, and how one is rolled out."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from shoal.core.errors import ShoalError
from shoal.core.model import Device
from shoal.core.problem import Arrays
from shoal.emulators.optimisation import arithmetic
from shoal.emulators.stepping.architectures import Architecture, Engine, Estimator
from shoal.emulators.stepping.defects import Defects
from shoal.physics.fields import FieldProblem
from shoal.physics.rollout import rollout

# The problem's settings that a network takes as inputs, with one value per member.
Settings = Mapping[str, Tensor]


class Network(nn.Module):
    """Maps a (member, past, component, x, y) window of states, newest last, to the next state."""

    history: int = 1
    # Whether layers that can bear it compute in bfloat16. The state itself is always float32.
    mixed_precision: bool = False

    def forward(self, window: Tensor, step: float, settings: Settings) -> Tensor:
        raise NotImplementedError

    def first_window(self, initial: Tensor) -> Tensor:
        """Before there is a past, the initial state stands in for it."""
        return initial.unsqueeze(1).expand(-1, self.history, -1, -1, -1)

    def advance(self, window: Tensor, step: float, settings: Settings) -> Tensor:
        newest = self(window, step, settings).unsqueeze(1)
        return torch.cat([window[:, 1:], newest], dim=1) if self.history > 1 else newest

    def frames(self, initial: Tensor, times: Sequence[float], step: float, settings: Settings) -> Iterator[Tensor]:
        windows = rollout(self.first_window(initial), times, step, lambda w, dt: self.advance(w, dt, settings))
        return (window[:, -1] for window in windows)

    def weights(self) -> Arrays:
        return {name: values.detach().cpu().contiguous().numpy().copy() for name, values in self.state_dict().items()}

    def load_weights(self, weights: Arrays) -> None:
        try:
            self.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
        except RuntimeError:
            raise ShoalError("the weights do not fit the network on the card: copy the folder again") from None


def setting_tensors(problems: Sequence[FieldProblem], names: Sequence[str], device: Device) -> Settings:
    return {name: torch.tensor([getattr(problem, name) for problem in problems], device=device) for name in names}


def torch_engine(
    architecture: Architecture,
    trained: FieldProblem,
    problem: FieldProblem,
    step: float,
    weights: Arrays,
    device: Device,
) -> Engine:
    """The engine that runs an architecture's own module."""
    network = _loaded(architecture, trained, weights, device)

    @torch.inference_mode()
    @arithmetic(device)
    def run(initial: np.ndarray, times: Sequence[float]) -> np.ndarray:
        states = torch.from_numpy(initial).to(device)
        settings = setting_tensors([problem] * len(states), architecture.inputs, device)
        return _to_numpy(list(network.frames(states, times, step, settings)))

    return run


def torch_estimator(
    architecture: Architecture,
    trained: FieldProblem,
    problem: FieldProblem,
    step: float,
    weights: Arrays,
    device: Device,
) -> Estimator:
    """`torch_engine` for times that are whole steps, which also adds up the defect of each step."""
    network = _loaded(architecture, trained, weights, device)

    @torch.inference_mode()
    @arithmetic(device)
    def run(initial: np.ndarray, times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        states = torch.from_numpy(initial).to(device)
        settings = setting_tensors([problem] * len(states), architecture.inputs, device)
        asked, defects, frames, errors = [round(time / step) for time in times], Defects(problem, states, step), [], []
        for count, frame in enumerate(network.frames(states, [step * k for k in range(asked[-1] + 1)], step, settings)):
            if count:
                defects.advance(frame)
            for _ in range(asked.count(count)):
                frames.append(frame)
                errors.append(defects.relative_error())
        return _to_numpy(frames), _to_numpy(errors)

    return run


def _loaded(architecture: Architecture, trained: FieldProblem, weights: Arrays, device: Device) -> Network:
    network = architecture.build(trained)
    network.load_weights(weights)
    return network.to(device).eval().requires_grad_(False)


def _to_numpy(at_each_time: list[Tensor]) -> np.ndarray:
    """(member, ...) tensors as one (member, time, ...) array."""
    stacked = torch.stack(at_each_time, dim=1)
    if stacked.is_cpu:
        return stacked.numpy()
    # Page-locked memory is copied to several times faster, and torch reuses it between batches.
    return torch.empty(stacked.shape, pin_memory=True).copy_(stacked).numpy()
