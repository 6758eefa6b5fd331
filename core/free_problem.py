"""A problem known only by the names and layouts of its arrays: that of a user's function, program or table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.layout import Dimension, Layout, as_layout
from shoal.core.names import check_names
from shoal.core.problem import Arrays, Problem, Variable

Layouts = Mapping[str, Layout | Sequence[int]]


@dataclass(frozen=True)
class FreeProblem(Problem):
    name: str = field(repr=False)
    inputs: Mapping[str, Variable] = field(repr=False)
    outputs: Mapping[str, Variable] = field(repr=False)
    labels: Arrays = field(repr=False, compare=False)
    constants: Mapping[str, Any] = field(default_factory=dict)

    is_free: ClassVar[bool] = True

    @classmethod
    def of(cls, name: str, inputs: Layouts, outputs: Layouts, /, **constants: Any) -> "FreeProblem":
        """The problem of these arrays. Large outputs on a grid are its fields.

        Args:
            name: The model's, for messages.
            inputs: The `Layout`, or just the shape, of one member's share of each input.
            outputs: The same of each output. Those that share a dimension must agree in its labels and units.
            constants: The keywords that the model is called with.
        """
        arrays, dimensions = [*inputs, *outputs], dict[str, Dimension]()

        def variable(key: str, layout: Layout, own: Sequence[Dimension], is_field: bool) -> Variable:
            for dim in own:
                if dim.name in arrays or [other.name for other in own].count(dim.name) > 1:
                    raise ShoalError(f"{name} uses the name '{dim.name}' for a dimension of '{key}' too: rename one")
                if dimensions.setdefault(dim.name, dim) != dim:
                    raise ShoalError(
                        f"{name} gives '{key}' another coordinate '{dim.name}' than its other outputs: "
                        "give the same labels and units, or another name"
                    )
            dims, dtype = tuple(dim.name for dim in own), "str" if layout.is_text else "float64"
            return Variable(dims, dtype, key, is_field, layout.units, {dim.name: dim.units for dim in own})

        def apart(key: str, dim: Dimension) -> Dimension:
            """An input may lie on another grid than the outputs, such as on cells and not on nodes."""
            clashes = dim.name in arrays or dimensions.get(dim.name, dim) != dim
            return replace(dim, name=f"{key}_{dim.name}") if clashes else dim

        given, taken = {}, {}
        for key, layout in zip(outputs, map(as_layout, outputs.values()), strict=True):
            given[key] = variable(key, layout, layout.named(key), layout.is_field)
        for key, layout in zip(inputs, map(as_layout, inputs.values()), strict=True):
            own = [apart(key, dim) for dim in layout.named(key)]
            taken[key] = variable(key, layout, own, layout.is_field and isinstance(layout.dims[-1], Dimension))
        check_names(name, list(dimensions))
        labels = {key: np.array(dim.labels, object if dim.is_text else None) for key, dim in dimensions.items()}
        return cls(name, taken, given, labels, constants)

    @property
    def keywords(self) -> Mapping[str, Any]:
        return self.constants

    def with_settings(self, settings: Mapping[str, Any]) -> Problem:
        raise ShoalError(f"{self.name} has no setting '{next(iter(settings))}': drop it")

    def coordinates(self, times: Sequence[float]) -> Arrays:
        return dict(self.labels)


def check_same_labels(model: Problem, reference: Problem) -> None:
    """Outputs of equal shapes are compared place by place, so whatever both problems say of them has to agree."""
    ours, theirs = model.coordinates(()), reference.coordinates(())
    for name in sorted(model.outputs.keys() & reference.outputs.keys()):
        own, other = model.outputs[name], reference.outputs[name]
        units = [(name, own.units, other.units)]
        for dim in (dim for dim in own.own_dims if dim in other.own_dims):
            if own.dims.index(dim) != other.dims.index(dim) or not _same_places(ours[dim], theirs[dim]):
                raise ShoalError(
                    f"{reference.name} gives '{name}' at other places along '{dim}' than {model.name} does: "
                    "give both the same dimensions and coordinates"
                )
            units.append((dim, own.own_dims[dim], other.own_dims[dim]))
        for what, here, there in (row for row in units if row[1] and row[2] and row[1] != row[2]):
            raise ShoalError(f"{reference.name} gives '{what}' in {there}, and {model.name} in {here}: use the same")


def _same_places(first: np.ndarray, second: np.ndarray) -> bool:
    if "O" in (first.dtype.kind, second.dtype.kind):
        return first.tolist() == second.tolist()
    return bool(np.abs(first - second).max() <= 1e-6 * max(np.ptp(first), np.abs(first).max() / 10))
