"""The sizes of the FNO and the ResNet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from shoal.core.errors import ShoalError
from shoal.core.model import Device
from shoal.core.problem import Arrays
from shoal.emulators.stepping.architectures import Engine, Estimator, on_another_grid, resampled
from shoal.physics.fields import FieldProblem

if TYPE_CHECKING:
    from shoal.emulators.stepping.networks.network import Network

_OPERATIONS_PER_SECOND = 6e10


@dataclass(frozen=True)
class _Convolutional:
    """`history` is the number of past states that the network sees, the present one included.

    A `comoving` network sees the flow from the frame of its mean velocity, and the drift is added exactly.
    """

    history: Annotated[int, Field(ge=1, le=16)] = 1
    bias: bool = True
    comoving: bool = False

    any_step: ClassVar[bool] = False
    inputs: ClassVar[tuple[str, ...]] = ()
    invariances: ClassVar[tuple[str, ...]] = ()
    variant: ClassVar[str] = ""

    def configured(
        self, trained: FieldProblem, problem: FieldProblem, worst_error: float, refinement: float
    ) -> "_Convolutional":
        if refinement != 1:
            raise ShoalError("only a stencil or a solver has a refinement: drop it")
        return self

    def check(self, problem: FieldProblem) -> None:
        if self.comoving and (not problem.is_galilean or self.history > 1):
            raise ShoalError("comoving rests on the Galilean symmetry of one state of a flow: drop it, or the history")

    def build(self, problem: FieldProblem) -> "Network":
        raise NotImplementedError

    def operations(self) -> float:
        """Per point and step."""
        raise NotImplementedError

    def engine(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device
    ) -> Engine:
        from shoal.emulators.stepping.networks.network import torch_engine

        run = torch_engine(self, trained, problem, step, weights, device)
        return on_another_grid(run, problem.grid, _inner_grid(trained, problem))

    def can_estimate(self, problem: FieldProblem) -> bool:
        """Defects miss the error of the grid itself."""
        return problem.solved_on_its_grid

    def estimator(
        self, trained: FieldProblem, problem: FieldProblem, step: float, weights: Arrays, device: Device, limit: float
    ) -> Estimator:
        from shoal.emulators.stepping.networks.network import torch_estimator

        inner = replace(problem, grid=_inner_grid(trained, problem))
        run = torch_estimator(self, trained, inner, step, weights, device)

        def estimate(initial: np.ndarray, times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
            frames, errors = run(resampled(initial, inner.grid), times)
            return resampled(frames, problem.grid), errors

        return estimate

    def cost(self, problem: FieldProblem, step: float, times: Sequence[float]) -> float:
        return self.operations() * problem.grid**2 * max(times[-1], step) / step / _OPERATIONS_PER_SECOND


def _inner_grid(trained: FieldProblem, problem: FieldProblem) -> int:
    """A grid between two multiples of the trained one is resampled to the higher, and back."""
    return trained.grid * math.ceil(problem.grid / trained.grid)


@dataclass(frozen=True)
class FNOArchitecture(_Convolutional):
    """A `kernel` above 1 gives each layer a local part that sees the scales which its modes leave out."""

    layers: Annotated[int, Field(ge=1, le=32)] = 4
    width: Annotated[int, Field(ge=1, le=512)] = 20
    modes: Annotated[int, Field(ge=1)] = 12
    kernel: Literal[1, 3, 5] = 1

    def check(self, problem: FieldProblem) -> None:
        super().check(problem)
        if 2 * self.modes > problem.grid:
            raise ShoalError(f"a grid of {problem.grid} cannot hold {self.modes} modes: ask for fewer modes")

    def build(self, problem: FieldProblem) -> "Network":
        from shoal.emulators.stepping.networks.fno import build

        return build(self, problem)

    def operations(self) -> float:
        return 2 * self.layers * self.width * (self.width * self.kernel**2 + 8 * self.modes)


@dataclass(frozen=True)
class ResNetArchitecture(_Convolutional):
    layers: Annotated[int, Field(ge=3, le=201)] = 27
    width: Annotated[int, Field(ge=1, le=512)] = 32
    kernel: Literal[3, 5] = 3

    def __post_init__(self) -> None:
        if self.layers % 2 == 0:
            raise ShoalError(f"a resnet has blocks of two layers and three more: give an odd number, not {self.layers}")

    def build(self, problem: FieldProblem) -> "Network":
        from shoal.emulators.stepping.networks.resnet import build

        return build(self, problem)

    def operations(self) -> float:
        return 2 * (self.layers - 2) * (self.width * self.kernel) ** 2
