"""What studies and models need to know of an equation."""

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic_core import to_jsonable_python

from shoal.core.distributions import Distribution
from shoal.core.errors import ShoalError
from shoal.core.settings import check

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Variable:
    """One member's share of a named array.

    A field is too large to print or, unless asked, to keep; its last two dimensions are those of a grid. Anything
    else is a quantity. An output of integers is a flag: it is stored, and has no statistics.
    `own_dims` gives the units of the dimensions that a user's model labels itself. One of them may be called `time`.
    """

    dims: tuple[str, ...]
    dtype: str
    description: str
    is_field: bool = False
    units: str = ""
    own_dims: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def is_flag(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @property
    def is_text(self) -> bool:
        return np.dtype(self.dtype).kind == "U"

    @property
    def is_timed(self) -> bool:
        """Whether it runs along the `times` that a study asks for."""
        return "time" in self.dims and "time" not in self.own_dims

    @property
    def has_grid(self) -> bool:
        return len(self.dims) >= 2 and not (self.is_timed and "time" in self.dims[-2:])

    @property
    def attributes(self) -> dict[str, str]:
        """By the CF conventions."""
        return {"long_name": self.description} | units_attribute(self.units)

    def shape(self, coordinates: Arrays) -> tuple[int, ...]:
        return tuple(len(coordinates[dim]) for dim in self.dims)

    def nbytes(self, coordinates: Arrays) -> int:
        return int(np.prod(self.shape(coordinates))) * np.dtype(self.dtype).itemsize


class Problem:
    """What a model takes and gives. Each is a frozen dataclass, whose fields are a study's keys under `problem`.

    A subclass gives `name`, `inputs` and `outputs`, and whatever else is not as it is here.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    # The settings that may differ from member to member, and the units of whatever has one: `m`, `s` or `1`.
    uncertain: ClassVar[tuple[str, ...]] = ()
    units: ClassVar[Mapping[str, str]] = {}
    default_times: ClassVar[tuple[float, ...]] = ()
    # The outputs that stand for all, where only a few can be given or learned. By default, the fields or else all.
    primary: ClassVar[tuple[str, ...]] = ()
    # A shipped table of its solver's runs, to which an emulator can be fitted.
    table: ClassVar[Path | None] = None
    # Whether it is known only by the names and shapes of a user's arrays. It then has no solver.
    is_free: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def inputs(self) -> Mapping[str, Variable]: ...
        @property
        def outputs(self) -> Mapping[str, Variable]: ...

    @property
    def forms(self) -> tuple[tuple[str, ...], ...]:
        """The sets of inputs that each describe a member whole. The first is the usual one."""
        return (tuple(self.inputs),)

    @property
    def keywords(self) -> Mapping[str, Any]:
        """The constants that a second function of the same inputs is called with."""
        return {}

    @property
    def equation_hash(self) -> str | None:
        """For an equation that its user can edit, a hash that changes when it does."""
        return None

    def coordinates(self, times: Sequence[float]) -> Arrays:
        """The labels along every dimension of the outputs, and those of the inputs that have a fixed length."""
        return {}

    def default_inputs(self) -> dict[str, Distribution]:
        return {}

    def with_inputs(self, given: Mapping[str, Any]) -> "Problem":
        """The problem for these inputs, each with a row for each member. Only a function's shapes are left open."""
        return self

    def with_settings(self, settings: Mapping[str, Any]) -> "Problem":
        current = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return check(type(self), {**current, **settings}, "settings")

    def features(self, inputs: Arrays) -> list[np.ndarray]:
        """The (member, feature) blocks that a fitted emulator sees of a member."""
        return [inputs[name].reshape(len(inputs[name]), -1).astype(float) for name in self.inputs]

    def canonical(self, features: np.ndarray) -> np.ndarray:
        """(member, feature) rows that are equal for members which a symmetry gives the same outputs."""
        return features

    def remarks(self, outputs: Any) -> list[str]:
        """Sentences for the user about a dataset of members' outputs."""
        return []

    def appendix(self) -> list[tuple[str, str, Path]]:
        """Further sections of a report, each as a title, a paragraph and a CSV table."""
        return []


def units_attribute(units: str) -> dict[str, str]:
    return {"units": units} if units else {}


def dimension_attributes(variables: Mapping[str, Variable]) -> dict[str, dict[str, str]]:
    """Each dimension of the `variables`, with its attributes by the CF conventions."""
    return {dim: units_attribute(v.own_dims.get(dim, "")) for v in variables.values() for dim in v.dims}


def member_bytes(variables: Mapping[str, Variable], coordinates: Arrays) -> int:
    return sum(variable.nbytes(coordinates) for variable in variables.values())


def member_shape(values: Any) -> tuple[int, ...]:
    try:
        return np.shape(values)[1:]
    except ValueError:
        return ()  # ragged, which `check_array` names


def setting_names(problem: Problem) -> list[str]:
    return [setting.name for setting in fields(problem) if setting.repr]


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


def check_positive(name: str, value: float) -> None:
    if not 0 < value < np.inf:
        raise ShoalError(f"{name} is {value}: give a finite number above 0")
