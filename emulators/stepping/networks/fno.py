"""The Fourier neural operator."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from shoal.emulators.stepping.networks.convolution import Convolution, Increment
from shoal.emulators.stepping.networks.products import product
from shoal.physics.fields import FieldProblem

if TYPE_CHECKING:
    from shoal.emulators.stepping.networks.architectures import FNOArchitecture


def build(sizes: "FNOArchitecture", problem: FieldProblem) -> Increment:
    def layers(inputs: int, outputs: int) -> nn.Sequential:
        def pointwise(before: int, after: int) -> Convolution:
            return Convolution(problem, before, after, 1, sizes.bias)

        stack: list[nn.Module] = [pointwise(inputs, sizes.width)]
        for _ in range(sizes.layers):
            local = Convolution(problem, sizes.width, sizes.width, sizes.kernel, sizes.bias)
            stack += [FourierLayer(local, sizes.width, sizes.modes), nn.ReLU(inplace=True)]
        head = [
            pointwise(sizes.width, 2 * sizes.width),
            nn.ReLU(inplace=True),
            pointwise(2 * sizes.width, outputs),
        ]
        return nn.Sequential(*stack[:-1], *head)

    # Without a kernel that meets the walls' padding, only coordinates can tell the network where they are.
    return Increment(
        problem,
        sizes.history,
        layers,
        positions=sizes.kernel == 1 and not problem.periodic,
        comoving=sizes.comoving,
    )


class FourierLayer(nn.Module):
    """local(q) + F⁻¹ R F q, where the complex matrices R mix channels for 0 ≤ k < modes, −modes ≤ l < modes.

    So few modes are kept that the transforms are cheaper as matrix products than as FFTs.
    """

    def __init__(self, local: nn.Module, width: int, modes: int) -> None:
        super().__init__()
        self.local, self.modes = local, modes
        # Real and imaginary parts, so that optimisers, all-reduce and safetensors see plain floats.
        self.mixing = nn.Parameter(torch.randn(2 * modes * modes, width, width, 2) / (2 * width))

    def forward(self, q: Tensor) -> Tensor:
        members, width, n, _ = q.shape
        to_k, to_l, from_l, from_k = _transforms(n, self.modes, q.device)
        planes = members * width
        rows = planes * self.modes
        half = product(to_k, q.reshape(planes, n, n), (rows, 2 * n))
        spectrum = product(half, to_l[None], (members, width, 2 * self.modes**2, 2)).float()
        by_mode = torch.view_as_complex(spectrum).permute(2, 0, 1).contiguous()
        mixed = torch.bmm(by_mode, torch.view_as_complex(self.mixing)).permute(1, 2, 0).contiguous()
        half = product(torch.view_as_real(mixed).view(rows, -1), from_l[None], (planes, 2 * self.modes, n))
        return product(from_k, half, q.shape, base=self.local(q))


@lru_cache(maxsize=16)
def _transforms(n: int, modes: int, device: torch.device) -> tuple[Tensor, ...]:
    """Real matrices for x → k and y → l, and back. Real and imaginary parts alternate along k and along l."""
    along_x = np.exp(-2j * np.pi * np.outer(np.arange(modes), np.arange(n)) / n)
    along_y = np.exp(-2j * np.pi * np.outer(np.arange(n), np.arange(-modes, modes)) / n)
    to_k = np.stack([along_x.real, along_x.imag], axis=1).reshape(2 * modes, n)
    to_l = np.concatenate([along_y, 1j * along_y]).view(float)
    # Each k > 0 also stands for its conjugate at −k.
    counts = np.repeat([1, 2], [2, 2 * modes - 2])
    matrices = (to_k / n, to_l / n, to_l.T, to_k.T * counts)
    with torch.inference_mode(False):
        return tuple(torch.tensor(np.ascontiguousarray(m), dtype=torch.float32, device=device) for m in matrices)
