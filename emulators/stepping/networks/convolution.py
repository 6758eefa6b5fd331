"""What the FNO and the ResNet share: convolutions that respect the boundary, and prediction of increments."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shoal.emulators.stepping.networks.network import Network, Settings
from shoal.emulators.stepping.networks.products import product
from shoal.physics.fields import FieldProblem


class Convolution(nn.Conv2d):
    """Padded periodically, or with zeros at walls.

    Its taps are a fixed distance apart: on a multiple of the trained grid, they skip the points between.
    """

    def __init__(self, problem: FieldProblem, inputs: int, outputs: int, kernel: int, bias: bool) -> None:
        super().__init__(inputs, outputs, kernel, bias=bias)
        self.periodic, self.grid = problem.periodic, problem.grid

    def forward(self, q: Tensor) -> Tensor:
        if self.kernel_size == (1, 1):
            return product(self.weight.flatten(1), q.flatten(2), (len(q), self.out_channels, *q.shape[2:]), self.bias)
        skip = q.shape[-1] // self.grid
        reach = skip * (self.kernel_size[0] // 2)
        if self.periodic:
            q = torch.cat([q[..., -reach:], q, q[..., :reach]], dim=-1)
            q = torch.cat([q[..., -reach:, :], q, q[..., :reach, :]], dim=-2)
        return functional.conv2d(q, self.weight, self.bias, padding=0 if self.periodic else reach, dilation=skip)


class Increment(Network):
    """Adds the output of `layers` to the newest state. They start at zero, so training starts from persistence."""

    def __init__(
        self,
        problem: FieldProblem,
        history: int,
        layers: Callable[[int, int], nn.Sequential],
        positions: bool = False,
        comoving: bool = False,
    ) -> None:
        super().__init__()
        self.history, self.comoving, self.grid = history, comoving, problem.grid
        axis = problem.coordinates(())["x"]
        fields = [*np.meshgrid(axis, axis, indexing="ij")] if positions else []
        fields += [] if (forcing := problem.forcing()) is None else [forcing]
        self.fixed: Tensor
        self.register_buffer("fixed", torch.tensor(np.array(fields), dtype=torch.float32), persistent=False)
        self.layers = layers(history * len(problem.components) + len(fields), len(problem.components))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, window: Tensor, step: float, settings: Settings) -> Tensor:
        if not self.comoving and window.shape[-1] == self.grid:
            return window[:, -1] + self.increment(window)
        mean = window.mean(dim=(-2, -1), keepdim=True) * self.comoving
        # On a finer grid, waves near the trained grid's spacing look flat to every kernel, and would grow unchecked.
        return _translate(window[:, -1] + self.increment(window - mean), step * mean[:, -1], 0.75 * self.grid)

    def increment(self, window: Tensor) -> Tensor:
        inputs = window.flatten(1, 2)
        if len(self.fixed):
            inputs = torch.cat([inputs, self.fixed.expand(len(inputs), -1, -1, -1)], dim=1)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.mixed_precision):
            return self.layers(inputs)


def _translate(states: Tensor, distances: Tensor, limit: float) -> Tensor:
    """Move each state's trigonometric interpolant by its own distances, keeping the waves up to `limit`."""
    n = states.shape[-1]
    numbers = torch.fft.fftfreq(n, 1 / n, device=states.device)
    along_x, along_y = numbers[:, None], numbers[: n // 2 + 1].abs()
    turns = distances[:, :1] * along_x + distances[:, -1:] * along_y
    kept = torch.maximum(along_x.abs(), along_y) <= limit
    return torch.fft.irfft2(torch.fft.rfft2(states) * torch.exp(-2j * torch.pi * turns) * kept, (n, n))
