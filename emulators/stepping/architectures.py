"""The kinds of network. An architecture holds one's sizes, and imports torch only to build it."""

from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from shoal.core.errors import ShoalError, suggestion
from shoal.core.model import Device
from shoal.core.problem import Arrays
from shoal.core.settings import check
from shoal.physics.fields import FieldProblem
from shoal.physics.periodic import resample

if TYPE_CHECKING:
    from shoal.emulators.stepping.networks.network import Network

ARCHITECTURES = {
    "stencil": "shoal.emulators.stepping.stencil.architecture:StencilArchitecture",
    "fno": "shoal.emulators.stepping.networks.architectures:FNOArchitecture",
    "resnet": "shoal.emulators.stepping.networks.architectures:ResNetArchitecture",
}

# (member, component, x, y) initial states and times in; (member, time, component, x, y) frames out.
Engine = Callable[[np.ndarray, Sequence[float]], np.ndarray]
# An engine that also gives an estimate of each frame's relative error, as (member, time).
Estimator = Callable[[np.ndarray, Sequence[float]], tuple[np.ndarray, np.ndarray]]


class Architecture(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]
    # Whether the network can take a step of any length up to the one it was trained with.
    any_step: ClassVar[bool]
    # The problem's settings that the network takes as inputs, and the measures of a state it is blind to.
    inputs: ClassVar[tuple[str, ...]]
    invariances: ClassVar[tuple[str, ...]]

    @property
    def variant(self) -> str:
        """All that its answers depend on beside the card, the weights and the problem, for the fingerprint."""

    def configured(
        self, trained: FieldProblem, problem: FieldProblem, worst_error: float, refinement: float
    ) -> "Architecture":
        """Itself as it runs on `problem`, given its card's `worst_error` and the user's `refinement`."""

    def check(self, problem: FieldProblem) -> None:
        """Raise ShoalError if the network does not suit the problem."""

    def build(self, problem: FieldProblem) -> "Network":
        """An untrained module for the problem that it will be trained on."""

    def engine(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> Engine:
        """The fastest way to run these weights on `device`."""

    def can_estimate(self, problem: FieldProblem) -> bool:
        """Whether `estimator` sees all the error that a comparison with the problem's solver would."""

    def estimator(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device, limit: float
    ) -> Estimator:
        """The frames of `engine`, with estimates that err on the high side. What matters is which exceed `limit`."""

    def cost(self, problem: FieldProblem, step: float, times: Sequence[float]) -> float:
        """Nominal seconds per member on one core."""


def resampled(states: np.ndarray, n: int) -> np.ndarray:
    """(..., x, y) periodic fields on `n` points per side."""
    if states.shape[-1] == n:
        return states
    return resample(states.reshape(-1, *states.shape[-2:]), n).reshape(*states.shape[:-2], n, n)


def on_another_grid(run: Engine, grid: int, inner: int) -> Engine:
    """The engine that resamples states to `inner` points per side for `run`, and its frames back."""
    return lambda initial, times: resampled(run(resampled(initial, inner), times), grid)


def load_architecture(description: Mapping[str, Any]) -> Architecture:
    settings = dict(description)
    kind = str(settings.pop("kind", ""))
    if kind not in ARCHITECTURES:
        raise ShoalError(f"network: there is no kind '{kind}': {suggestion(kind, ARCHITECTURES)}")
    return check(resolve_name(ARCHITECTURES[kind]), settings, f"network {kind}")
