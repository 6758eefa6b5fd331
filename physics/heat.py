"""The 2D heat problem and its random initial states."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import scipy

from shoal.core.distributions import Distribution
from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays, Variable, check_positive
from shoal.physics.fields import FieldProblem, check_grid, evolving_field
from shoal.physics.schemes import Derivatives

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Heat(FieldProblem):
    """u_t = α Δu + f on the unit square, with α the diffusivity.

    With `dirichlet` walls u is zero on them, and arrays hold the interior nodes x_i = (i + 1) / (grid + 1).
    With `periodic` ones, x_i = i / grid. f is a Gaussian whose peak is `source`, or uniform if its width is 0.
    """

    diffusivity: float = 0.0003
    grid: int = 64
    boundary: Literal["dirichlet", "periodic"] = "dirichlet"
    source: float = 0.0
    source_x: float = 0.5
    source_y: float = 0.5
    source_width: float = 0.0

    name: ClassVar[str] = "heat"
    uncertain: ClassVar[tuple[str, ...]] = ("diffusivity", "source", "source_x", "source_y", "source_width")
    components: ClassVar[tuple[str, ...]] = ("u",)
    outputs: ClassVar[Mapping[str, Variable]] = {
        "u": evolving_field("temperature"),
        "average": Variable(("time",), "float64", "grid mean of u"),
        "peak": Variable(("time",), "float64", "grid maximum of u"),
    }

    def __post_init__(self) -> None:
        check_positive("diffusivity", self.diffusivity)
        check_grid(self.grid)
        if not np.isfinite([self.source, self.source_x, self.source_y, self.source_width]).all():
            raise ShoalError("the source is not finite: give numbers for source, source_x, source_y and source_width")

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    def default_inputs(self) -> dict[str, Distribution]:
        return {"initial": Hills(self)}

    def observe(self, frames: np.ndarray) -> Arrays:
        u = frames[:, :, 0]
        return {"u": u, "average": u.mean(axis=(2, 3), dtype=float), "peak": u.max(axis=(2, 3)).astype(float)}

    def bump(self, x: np.ndarray, y: np.ndarray, width: float) -> np.ndarray:
        """A Gaussian of unit height around each (x, y), measured the short way round if the square is periodic."""
        gaps = self.coordinates(())["x"] - np.stack([x, y])[..., np.newaxis]
        along_x, along_y = np.exp(-0.5 * ((gaps - np.rint(gaps) * self.periodic) / width) ** 2)
        return along_x[:, :, np.newaxis] * along_y[:, np.newaxis, :]

    def forcing(self) -> np.ndarray | None:
        if not self.source:
            return None
        return (
            self.source
            * self.bump(np.array([self.source_x]), np.array([self.source_y]), self.source_width or np.inf)[0]
        )

    def tendency(self, q: "Tensor", derivatives: Derivatives) -> "Tensor":
        diffusion, forcing = self.diffusivity * derivatives.laplacian(q), self.forcing()
        return diffusion if forcing is None else diffusion + q.new_tensor(forcing)


@dataclass(frozen=True)
class Hills:
    """A Gaussian hill of standard deviation `width`, whose centre is N(0.5, scatter²) along each axis."""

    problem: Heat
    height: float = 1.0
    width: float = 0.1
    scatter: float = 0.1

    dimension: ClassVar[int] = 2

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.standard_normal((count, 2))

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        return scipy.special.ndtri(uniforms)

    def realise(self, draws: np.ndarray) -> np.ndarray:
        x, y = (0.5 + self.scatter * draws).T
        return (self.height * self.problem.bump(x, y, self.width))[:, np.newaxis].astype(np.float32)

    def identity(self) -> dict[str, Any]:
        return {"distribution": "hill", "height": self.height, "width": self.width, "scatter": self.scatter}


@dataclass(frozen=True)
class Noise:
    """An independent U(low, high) value at every node."""

    shape: tuple[int, ...]
    low: float = 0.0
    high: float = 1.0

    dimension: ClassVar[int] = 2

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """A seed for each member, as a whole block of fields could be large."""
        return generator.integers(2**63, size=(count, 2))

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        return (uniforms * 2**53).astype(np.int64)

    def realise(self, draws: np.ndarray) -> np.ndarray:
        fields = [np.random.default_rng(seed).uniform(self.low, self.high, self.shape) for seed in draws]
        return np.array(fields, np.float32)

    def identity(self) -> dict[str, Any]:
        return {"distribution": "noise", "low": self.low, "high": self.high}
