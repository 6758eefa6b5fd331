"""A problem known only by the names and shapes of its arrays: that of a user's function or table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from shoal.core.problem import Arrays, Problem, Variable


@dataclass(frozen=True)
class FreeProblem(Problem):
    name: str = field(repr=False)
    inputs: Mapping[str, Variable] = field(repr=False)
    outputs: Mapping[str, Variable] = field(repr=False)
    sizes: Mapping[str, int] = field(repr=False)
    constants: Mapping[str, Any] = field(default_factory=dict)

    is_free: ClassVar[bool] = True

    @classmethod
    def of(
        cls, name: str, inputs: Mapping[str, Sequence[int]], outputs: Mapping[str, Sequence[int]], /, **constants: Any
    ) -> "FreeProblem":
        """From the shape of one member's share of each array. The axes of `q` are named `q_0`, `q_1`, ..."""
        sizes = {
            f"{key}_{axis}": size for key, shape in {**inputs, **outputs}.items() for axis, size in enumerate(shape)
        }

        def variables(shapes: Mapping[str, Sequence[int]]) -> dict[str, Variable]:
            dims = {key: tuple(f"{key}_{axis}" for axis in range(len(shape))) for key, shape in shapes.items()}
            return {key: Variable(dims[key], "float64", key) for key in shapes}

        return cls(name, variables(inputs), variables(outputs), sizes, constants)

    @property
    def keywords(self) -> Mapping[str, Any]:
        return self.constants

    def coordinates(self, times: Sequence[float]) -> Arrays:
        return {dim: np.arange(size) for dim, size in self.sizes.items()}
