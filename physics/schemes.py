"""Discrete schemes on a problem's own grid, in torch, for losses to be built from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from shoal.core.errors import ShoalError
from shoal.physics.fields import FieldProblem

if TYPE_CHECKING:
    from torch import Tensor

Space = Literal["sobel", "central", "high_order"]
# A stencil is the weight at each (along, across) offset, for unit spacing.
Stencil = dict[tuple[int, int], float]

_FIRST: dict[Space, Stencil] = {
    "sobel": {(i, j): i * (2 - abs(j)) / 8 for i in (-1, 1) for j in (-1, 0, 1)},
    "central": {(-1, 0): -1 / 2, (1, 0): 1 / 2},
    "high_order": {(s * k, 0): s * w for k, w in ((1, 3 / 4), (2, -3 / 20), (3, 1 / 60)) for s in (-1, 1)},
}


def _cross(*weights: float) -> Stencil:
    return {at: w for k, w in enumerate(weights, 1) for at in ((k, 0), (-k, 0), (0, k), (0, -k))}


# These weigh differences from the centre, which is exact for a uniform field in float32 too.
_LAPLACIAN: dict[Space, Stencil] = {
    "sobel": {(i, j): 1 / 2 for i in (-1, 1) for j in (-1, 1)},
    "central": _cross(1),
    "high_order": _cross(3 / 2, -3 / 20, 1 / 90),
}
_REACH = 3


@dataclass(frozen=True)
class Derivatives:
    """Of (..., x, y) tensors. Past a wall, where it is zero, a field continues with its sign reversed."""

    space: Space
    spacing: float
    periodic: bool

    def along(self, q: "Tensor", axis: int) -> "Tensor":
        stencil = _FIRST[self.space]
        return self._apply({(j, i): w for (i, j), w in stencil.items()} if axis else stencil, q) / self.spacing

    def laplacian(self, q: "Tensor") -> "Tensor":
        return self._apply(_LAPLACIAN[self.space], q) / self.spacing**2

    def _apply(self, stencil: Stencil, q: "Tensor") -> "Tensor":
        import torch

        padded, n = q, q.shape[-1]
        for dim in (-2, -1):
            first, last = padded.narrow(dim, 0, _REACH), padded.narrow(dim, n - _REACH, _REACH)
            if self.periodic:
                padded = torch.cat([last, padded, first], dim)
            else:
                wall = torch.zeros_like(first.narrow(dim, 0, 1))
                before, after = first.narrow(dim, 0, _REACH - 1), last.narrow(dim, 1, _REACH - 1)
                padded = torch.cat([-before.flip(dim), wall, padded, wall, -after.flip(dim)], dim)
        total = torch.zeros_like(q)
        for (i, j), weight in stencil.items():
            total = total.add(padded.narrow(-2, _REACH + i, n).narrow(-1, _REACH + j, n) - q, alpha=weight)
        return total


@dataclass(frozen=True)
class Scheme:
    """The θ-rule, q⁺ − q = Δt (θ f(q⁺) + (1 − θ) f(q)): forward Euler at θ = 0, Crank-Nicolson at ½."""

    space: Space = "central"
    theta: float = 0.5

    def __str__(self) -> str:
        time = {0: "forward Euler", 0.5: "Crank-Nicolson", 1: "backward Euler"}.get(self.theta, f"θ = {self.theta:g}")
        return f"{time}, {self.space.replace('_', '-')}"

    def tendency(self, problem: FieldProblem, q: "Tensor") -> "Tensor":
        axis = problem.coordinates(())["x"]
        return problem.tendency(q, Derivatives(self.space, float(axis[1] - axis[0]), problem.periodic))

    def changes(self, problem: FieldProblem, path: "Tensor", step: float) -> "Tensor":
        """The right-hand side for each step of a (member, time, component, x, y) path."""
        rates = self.tendency(problem, path)
        return step * rates[:, :-1].lerp(rates[:, 1:], self.theta)

    def advance(self, problem: FieldProblem, q: "Tensor", step: float) -> "Tensor":
        """Solve for q⁺ by damped fixed-point iteration, which autograd can follow. Use float64."""
        known, guess = q + step * (1 - self.theta) * self.tendency(problem, q), q
        for _ in range(2000):
            residual = known + step * self.theta * self.tendency(problem, guess) - guess
            if residual.abs().max() <= 1e-10 * q.abs().max():
                return guess + residual
            guess = guess + (0.4 if self.theta else 1) * residual
        raise ShoalError(f"the scheme ({self}) does not converge at a step of {step:g}: take a shorter one")
