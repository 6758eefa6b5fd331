"""What an emulator's prediction at one point rests on: DeepLIFT, and its effective stencil."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from captum.attr import DeepLift
from captum.attr._core.deep_lift import SUPPORTED_NON_LINEAR
from torch import Tensor, nn

from shoal.core.errors import ShoalError
from shoal.emulators.stepping.emulator import SteppingEmulator
from shoal.emulators.stepping.networks.convolution import Convolution, Increment
from shoal.physics.schemes import Scheme

# A network with a teacher is compared with this scheme, in steps short enough to be near the exact solution.
_ACCURATE, _SHORT_STEP = Scheme("high_order"), 0.005
_STEPS_AT_ONCE = 16


@dataclass(frozen=True)
class Attribution:
    """Of each step of a rollout. The stencils are derivatives of the first step by the initial state."""

    scores: np.ndarray  # (step, past state from the oldest on, component, x, y)
    change: np.ndarray  # (step): the prediction, less the prediction from the baseline
    stencil: np.ndarray  # (component, x, y)
    scheme: Scheme
    scheme_stencil: np.ndarray


class _Probe(nn.Module):
    def __init__(self, network: nn.Module, step: float, target: tuple[int, int, int]) -> None:
        super().__init__()
        self.network, self.step, self.target = network, step, target

    def forward(self, window: Tensor) -> Tensor:
        return self.network(window, self.step, {})[:, *self.target]


def attribute(model: SteppingEmulator, initial: np.ndarray, target: tuple[int, int, int]) -> Attribution:
    """Explain the (component, i, j) value along the rollout of one state.

    The baseline is the uniform state of the same mean, or zero between walls.
    """
    network, step = model.architecture.build(model.trained), model.card.step
    if not isinstance(network, Increment):
        raise ShoalError(f"DeepLIFT has no rule for the products inside {model.name}: explain an fno or a resnet")
    network.load_weights(model.weights)
    network.eval().requires_grad_(False)
    prepare_activations(network)
    probe, state = _Probe(network, step, target), torch.from_numpy(initial)[None]

    path = [network.first_window(state)]
    while len(path) < round(model.card.range.until / step):
        path.append(network.advance(path[-1], step, {}))
    scores, changes = [], []
    for windows in torch.cat(path).split(_STEPS_AT_ONCE):
        baselines = (windows.mean(dim=(-2, -1), keepdim=True) * model.problem.periodic).expand_as(windows)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Captum announces its hooks
            scores.append(DeepLift(probe).attribute(windows.clone().requires_grad_(), baselines).detach())
        changes.append(probe(windows) - probe(baselines))

    scheme = model.card.scheme or _ACCURATE
    parts = 1 if model.card.scheme else math.ceil(step / _SHORT_STEP - 1e-9)

    def by_scheme(q: Tensor) -> Tensor:
        for _ in range(parts):
            q = scheme.advance(model.problem, q, step / parts)
        return q[0, *target]

    stencil = torch.autograd.functional.jacobian(lambda q: probe(network.first_window(q))[0], state)[0]
    scheme_stencil = torch.autograd.functional.jacobian(by_scheme, state.double())[0]
    return Attribution(
        torch.cat(scores).numpy(), torch.cat(changes).numpy(), stencil.numpy(), scheme, scheme_stencil.numpy()
    )


def prepare_activations(network: nn.Module) -> None:
    """Captum passes silently over an activation that it has no rule for, and its scores then do not add up."""
    for module in network.modules():
        if not (list(module.children()) or isinstance(module, Convolution)):
            if type(module) not in SUPPORTED_NON_LINEAR:
                raise ShoalError(f"DeepLIFT has no rule for {type(module).__name__}: train with another activation")
            module.inplace = False  # type: ignore[assignment]  # its rule needs the input as it was
