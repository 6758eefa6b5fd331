"""A user's own equation on the periodic unit square."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.names import RESERVED
from shoal.core.problem import Arrays, Variable
from shoal.physics.fields import FieldProblem, check_grid, evolving_field
from shoal.physics.schemes import Derivatives

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class CustomEquation(FieldProblem):
    """∂q/∂t = `function`(q, derivatives, **constants), for torch tensors q of shape (..., component, x, y).

    `source` is the hash of the function's code.
    """

    name: str = field(repr=False)
    function: Callable[..., Any] = field(repr=False)
    source: str = field(repr=False)
    components: tuple[str, ...] = ("u",)
    grid: int = 64
    constants: tuple[tuple[str, float], ...] = ()

    solved_on_its_grid: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_grid(self.grid)
        taken = RESERVED | {"initial", "component", "time", "x", "y", "rms", "peak"}
        if not self.components or len({*filter(str.isidentifier, self.components)} - taken) < len(self.components):
            raise ShoalError(f"components is {list(self.components)}: give different names, such as u and v")

    @property
    def outputs(self) -> Mapping[str, Variable]:
        return {name: evolving_field(name) for name in self.components} | {
            "rms": Variable(("time",), "float64", "root mean square over the grid and the components"),
            "peak": Variable(("time",), "float64", "largest size of any component"),
        }

    @cached_property
    def equation_hash(self) -> str:
        """A hash of its rates on fixed states of many sizes. Unlike `source`, it changes only if the equation does."""
        import torch

        random, found = np.random.default_rng(0), []
        for size in (0.01, 0.1, 0.3, 1, 3, 10, 100):
            for low in (-1, 0):
                state = size * random.uniform(low, 1, (1, len(self.components), self.grid, self.grid))
                with torch.random.fork_rng(devices=[]), torch.no_grad():
                    torch.manual_seed(0)
                    rates = self.tendency(torch.from_numpy(state), Derivatives("central", 1 / self.grid, True)).numpy()
                # Six digits of weighted sums, so that another machine's rounding does not show.
                found += [
                    f"{(np.nan_to_num(rates) * weights).sum():.5e}" for weights in (state, np.sign(rates), state**2)
                ]
        return hashlib.sha256(" ".join(found).encode()).hexdigest()[:16]

    def observe(self, frames: np.ndarray) -> Arrays:
        fields = {name: frames[:, :, index] for index, name in enumerate(self.components)}
        flat = frames.reshape(*frames.shape[:2], -1).astype(float)
        return fields | {"rms": np.sqrt(np.square(flat).mean(axis=2)), "peak": np.abs(flat).max(axis=2)}

    def tendency(self, q: "Tensor", derivatives: Derivatives) -> "Tensor":
        try:
            rates: Tensor = self.function(q, derivatives, **dict(self.constants))
        except (TypeError, ValueError, IndexError, AttributeError, NameError) as error:
            raise ShoalError(f"{self.name} raised {error!r:.200}: mend it, or its constants and components") from error
        if getattr(rates, "shape", None) != q.shape:
            raise ShoalError(f"{self.name} must return a tensor of its state's shape, (..., component, x, y)")
        return rates
