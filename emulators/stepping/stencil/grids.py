"""The grids that a stencil works on."""

import math
from dataclasses import dataclass

from shoal.physics.fields import LARGEST_GRID
from shoal.physics.kernels.simd import WIDTH


@dataclass(frozen=True)
class Grids:
    """`refinement` multiplies the points per side."""

    refinement: float = 1.0

    @property
    def description(self) -> str:
        return "" if self.refinement == 1 else f"refinement {self.refinement:g}"

    def refined(self, points: int) -> int:
        """`points` times the refinement, rounded up to whole vectors, which cost no more."""
        if self.refinement == 1:
            return points
        return min(WIDTH * math.ceil(points * self.refinement / WIDTH - 1e-9), LARGEST_GRID)
