"""The residual convolutional network."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from shoal.emulators.stepping.networks.convolution import Convolution, Increment
from shoal.physics.fields import FieldProblem

if TYPE_CHECKING:
    from shoal.emulators.stepping.networks.architectures import ResNetArchitecture


def build(sizes: "ResNetArchitecture", problem: FieldProblem) -> Increment:
    """A convolution in, blocks of two, and a head of two: `sizes.layers` in all."""
    width, blocks = sizes.width, (sizes.layers - 3) // 2

    def convolution(inputs: int = width, outputs: int = width, kernel: int = sizes.kernel) -> Convolution:
        return Convolution(problem, inputs, outputs, kernel, sizes.bias)

    def layers(inputs: int, outputs: int) -> nn.Sequential:
        body = (_Block(convolution(), nn.ReLU(inplace=True), convolution()) for _ in range(blocks))
        head = (convolution(), nn.ReLU(inplace=True), convolution(outputs=outputs, kernel=1))
        return nn.Sequential(convolution(inputs), *body, *head)

    return Increment(problem, sizes.history, layers, comoving=sizes.comoving)


class _Block(nn.Sequential):
    def forward(self, q: Tensor) -> Tensor:
        return q + super().forward(q)
