"""What studies and models need to know of an equation."""

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol

import numpy as np
from pydantic_core import to_jsonable_python

from shoal.core.errors import ShoalError

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Variable:
    """One member's share of a named array. With the dimension `x` it is a field, else a quantity.

    An output of integers is a flag: it is stored, and has no statistics.
    """

    dims: tuple[str, ...]
    dtype: str
    description: str

    @property
    def is_flag(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @property
    def is_field(self) -> bool:
        return "x" in self.dims

    def shape(self, coordinates: Arrays) -> tuple[int, ...]:
        return tuple(len(coordinates[dim]) for dim in self.dims)

    def nbytes(self, coordinates: Arrays) -> int:
        return int(np.prod(self.shape(coordinates))) * np.dtype(self.dtype).itemsize


class Distribution(Protocol):
    """Drawing is split from realising, so that a whole block is drawn cheaply and only a part is built."""

    @property
    def dimension(self) -> int:
        """How many random numbers a member takes."""

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """The random numbers behind `count` members, one row each."""

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        """Rows like those of `draw`, from (member, dimension) numbers in (0, 1)."""

    def realise(self, draws: np.ndarray) -> np.ndarray:
        """The inputs that rows of `draw` stand for."""

    def identity(self) -> dict[str, Any]:
        """All that fixes the distribution, as JSON values."""


class Problem(Protocol):
    """A frozen dataclass, whose fields are the settings under a study's `problem` key."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> Mapping[str, Variable]: ...

    @property
    def forms(self) -> tuple[tuple[str, ...], ...]:
        """The sets of inputs that each describe a member whole. The first is the usual one."""

    @property
    def uncertain(self) -> tuple[str, ...]:
        """The settings that may differ from member to member."""

    @property
    def outputs(self) -> Mapping[str, Variable]: ...

    @property
    def default_times(self) -> tuple[float, ...]: ...

    def coordinates(self, times: Sequence[float]) -> Arrays:
        """The labels along every dimension of the outputs, and those of the inputs that have a fixed length."""

    def default_inputs(self) -> dict[str, Distribution]: ...


def setting_names(problem: Problem) -> list[str]:
    return [field.name for field in fields(problem) if field.repr]


def settings_of(problem: Problem) -> dict[str, Any]:
    """As JSON values, so that they equal what a store or a card gives back."""
    return as_json({name: getattr(problem, name) for name in setting_names(problem)})


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An array, or any other value that JSON cannot hold, is known by its hash."""
    return dict(to_jsonable_python(settings, bytes_mode="hex", fallback=_stand_in))


def _stand_in(value: Any) -> Any:
    import cloudpickle

    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        content = hashlib.sha256(value.tobytes()).hexdigest()
        return {"array": str(value.dtype), "shape": value.shape, "sha256": content}
    try:
        return {"object": type(value).__name__, "sha256": hashlib.sha256(cloudpickle.dumps(value)).hexdigest()}
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise ShoalError(
            f"problem: a {type(value).__name__} cannot be sent to workers ({error!s:.100}): make it inside the function"
        ) from None


def units_of(problem: Problem) -> Mapping[str, str]:
    """The units of a problem's inputs, settings and outputs, as `m`, `s` or `1`. One without dimensions has none."""
    return getattr(problem, "units", {})


def check_positive(name: str, value: float) -> None:
    if not 0 < value < np.inf:
        raise ShoalError(f"{name} is {value}: give a finite number above 0")
