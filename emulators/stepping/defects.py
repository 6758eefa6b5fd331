"""An estimate of any network's error, from how far its steps are from satisfying ∂q/∂t = f(q).

The defect of a step from y to y⁺ is taken by Simpson's rule, with the cubic Hermite interpolant for the middle state:

    d = y⁺ − y − Δt (f(y) + 4 f(m) + f(y⁺)) / 6,   m = (y + y⁺)/2 + Δt (f(y) − f(y⁺)) / 8.

The rule is of fourth order, so a network that has learned a second-order scheme shows that scheme's error too.

A corrected trajectory y runs beside the network's q. Each of its steps begins as the network's own, and then moves
along d by the length that leaves the least defect. For a wave that decays or travels, what is left is at least the
error that the step adds to y. So the error of q is estimated as ‖q − y‖ + Σ ‖d‖, in which the sum grows as the state
does, and never fades. In a very stiff equation much of the defect is left, and the estimate is too high.
"""

import torch
from torch import Tensor

from shoal.physics.fields import FieldProblem
from shoal.physics.schemes import Scheme


class Defects:
    """Follows a network's (member, component, x, y) states from step to step."""

    def __init__(self, problem: FieldProblem, initial: Tensor, step: float) -> None:
        self._problem, self._step = problem, step
        self._state, self._corrected, self._rate = initial, initial, self._tendency(initial)
        self._left = torch.zeros_like(_norm(initial))

    def relative_error(self) -> Tensor:
        """The estimate for each member's latest state."""
        return ((_norm(self._state - self._corrected) + self._left) / _norm(self._state)).flatten()

    def advance(self, state: Tensor) -> None:
        guess = self._corrected + (state - self._state)
        defect, _ = self._defect(guess)
        change = defect - self._defect(guess - defect)[0]
        length = (defect * change).sum((1, 2, 3), keepdim=True) / _norm(change) ** 2
        corrected = guess - length.nan_to_num(0, 0, 0) * defect
        defect, self._rate = self._defect(corrected)
        growth = (_norm(state) / _norm(self._state)).nan_to_num(1).clamp(min=1)
        self._state, self._corrected, self._left = state, corrected, growth * self._left + _norm(defect)

    def _defect(self, after: Tensor) -> tuple[Tensor, Tensor]:
        """That of a step from the corrected state to `after`, and f(`after`)."""
        before, rate, step = self._corrected, self._tendency(after), self._step
        middle = (before + after) / 2 + step / 8 * (self._rate - rate)
        return after - before - step / 6 * (self._rate + 4 * self._tendency(middle) + rate), rate

    def _tendency(self, state: Tensor) -> Tensor:
        return Scheme("high_order").tendency(self._problem, state)


def _norm(states: Tensor) -> Tensor:
    return torch.linalg.vector_norm(states, dim=(1, 2, 3), keepdim=True)
