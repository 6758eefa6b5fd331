"""The residual convolutional network."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from shoal.emulators.convolution import Convolution, Increment
from shoal.physics.problem import FieldProblem

if TYPE_CHECKING:
    from shoal.emulators.sizes import ResNetDesign


def build(design: "ResNetDesign", problem: FieldProblem) -> Increment:
    """A convolution in, blocks of two, and a head of two: `design.layers` in all."""
    width, blocks = design.width, (design.layers - 3) // 2

    def convolution(inputs: int = width, outputs: int = width, kernel: int = design.kernel) -> Convolution:
        return Convolution(problem, inputs, outputs, kernel, design.bias)

    def layers(inputs: int, outputs: int) -> nn.Sequential:
        body = (_Block(convolution(), nn.ReLU(inplace=True), convolution()) for _ in range(blocks))
        head = (convolution(), nn.ReLU(inplace=True), convolution(outputs=outputs, kernel=1))
        return nn.Sequential(convolution(inputs), *body, *head)

    return Increment(problem, design.history, layers, comoving=design.comoving)


class _Block(nn.Sequential):
    def forward(self, q: Tensor) -> Tensor:
        return q + super().forward(q)
