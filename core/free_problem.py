"""A problem known only by the names and shapes of its arrays: that of a user's function or table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays, Distribution, Variable

# Names that a store or a prediction uses for itself.
RESERVED = frozenset({"member", "status", "design", "variant", "quantile", "input", "reason"})
# A store's names are those of folders.
_ESCAPES = {"/": "%2F", "\\": "%5C"}


def stored_name(name: str) -> str:
    """The name under which Zarr and NetCDF hold a variable: `speed (m%2Fs)` for `speed (m/s)`."""
    return name.translate(str.maketrans(_ESCAPES))


def given_name(name: object) -> str:
    """The inverse of `stored_name`."""
    text = str(name)
    for sign, escape in _ESCAPES.items():
        text = text.replace(escape, sign)
    return text


def check_names(owner: str, names: Sequence[str]) -> None:
    """Of the inputs and outputs of a function or a table."""
    for name in names:
        if name in RESERVED or name == "zarr.json" or names.count(name) > 1:
            raise ShoalError(f"{owner} uses the name '{name}', which is taken: rename it")
        if not name.strip(". ") or name.startswith("__") or name.endswith(".partial") or not name.isprintable():
            raise ShoalError(f"{owner} uses the name {name!r}, which a store cannot hold: rename it")


@dataclass(frozen=True)
class FreeProblem:
    name: str = field(repr=False)
    inputs: Mapping[str, Variable] = field(repr=False)
    outputs: Mapping[str, Variable] = field(repr=False)
    sizes: Mapping[str, int] = field(repr=False)
    constants: Mapping[str, Any] = field(default_factory=dict)

    uncertain: ClassVar[tuple[str, ...]] = ()
    default_times: ClassVar[tuple[float, ...]] = ()

    @classmethod
    def of(
        cls, name: str, inputs: Mapping[str, Sequence[int]], outputs: Mapping[str, Sequence[int]], **constants: Any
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
    def forms(self) -> tuple[tuple[str, ...], ...]:
        return (tuple(self.inputs),)

    def coordinates(self, times: Sequence[float]) -> Arrays:
        return {dim: np.arange(size) for dim, size in self.sizes.items()}

    def default_inputs(self) -> dict[str, Distribution]:
        return {}
