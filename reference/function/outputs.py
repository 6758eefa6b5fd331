"""What a user's function returns, as plain arrays and their layouts. xarray is imported only by the function."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shoal.core.errors import ShoalError, suggestion
from shoal.core.layout import Dimension, Layout


class Labels:
    """A function's attributes `dims`, `coords` and `units`, which label the plain arrays that it returns."""

    def __init__(self, function: object) -> None:
        dims, coords, self._units = (_attribute(function, key) for key in ("dims", "coords", "units"))
        self._dims = {name: (own,) if isinstance(own, str) else tuple(own) for name, own in dims.items()}
        self._coords = {name: Dimension.of(name, labels, self._units.get(name, "")) for name, labels in coords.items()}

    def read(self, given: Any, count: int) -> tuple[dict[str, np.ndarray], dict[str, Layout]]:
        """The outputs of `count` members as floats, with NaN for what is masked, and the layout of each."""
        if _is_labelled(given) and getattr(given, "name", None) is not None and not isinstance(given, Mapping):
            given = {given.name: given}
        if not isinstance(given, Mapping) or not given:
            raise ShoalError(f"returned {type(given).__name__}: return a dict of arrays, such as {{'y': y}}")
        outputs, layouts = {}, {}
        for key, values in given.items():
            name, labelled = str(key), _is_labelled(values)
            if labelled and "member" in values.dims:
                values = values.transpose("member", ...)
            outputs[name] = _floats(name, values, count)
            layouts[name] = self._own(name, values) if labelled else self._declared(name, outputs[name].shape[1:])
        if self._dims or self._coords or self._units:
            self._check_all_used(layouts)
        return outputs, layouts

    def _declared(self, name: str, shape: tuple[int, ...]) -> Layout:
        if name not in self._dims:
            return Layout(shape, str(self._units.get(name, "")))
        if len(self._dims[name]) != len(shape):
            raise ShoalError(
                f"returned '{name}' with the shape {shape} for each member, and its dims are {self._dims[name]}: "
                "name each dimension but that of the members"
            )
        dims = (self._dimension(name, dim, size) for dim, size in zip(self._dims[name], shape, strict=True))
        return Layout(tuple(dims), str(self._units.get(name, "")))

    def _own(self, name: str, array: Any) -> Layout:
        """That of a DataArray, whose first dimension is the members'. xarray calls unnamed ones `dim_0`, ..."""
        if array.dims == tuple(f"dim_{axis}" for axis in range(array.ndim)):
            dims = self._declared(name, array.shape[1:]).dims
        else:
            dims = tuple(
                Dimension.of(str(dim), array[dim].values, array[dim].attrs.get("units", self._units.get(dim, "")))
                if dim in array.coords
                else self._dimension(name, str(dim), array.sizes[dim])
                for dim in array.dims[1:]
            )
        return Layout(dims, str(array.attrs.get("units", self._units.get(name, ""))))

    def _dimension(self, output: str, name: str, size: int) -> Dimension:
        dimension = self._coords.get(name) or Dimension.of(name, range(size), self._units.get(name, ""))
        if len(dimension.labels) != size:
            raise ShoalError(
                f"returned '{output}' with {size} places along '{name}', which has {len(dimension.labels)} labels: "
                "list its dims in the order of the array's axes"
            )
        return dimension

    def _check_all_used(self, layouts: Mapping[str, Layout]) -> None:
        dims = [dim.name for name, layout in layouts.items() for dim in layout.named(name)]
        for attribute, named, known in (("dims", self._dims, [*layouts]), ("coords", self._coords, dims)):
            for name in (name for name in named if name not in known):
                fix = suggestion(str(name), known) if known else "give each output's dimensions in its dims"
                raise ShoalError(f"has '{name}' in its {attribute}, and returned nothing of that name: {fix}")


def _attribute(function: object, key: str) -> Mapping[str, Any]:
    """A callable object may have such attributes for purposes of its own. They count if its `dims` are names."""
    dims, given = getattr(function, "dims", None), getattr(function, key, {})
    names = isinstance(dims, Mapping) and all(isinstance(own, str | list | tuple) for own in dims.values())
    if not (names or hasattr(function, "__name__")):
        return {}
    if not isinstance(given, Mapping):
        raise ShoalError(f"the function's {key} is {given!r:.40}: give a dict, by the name of each output or dimension")
    return given


def _is_labelled(values: Any) -> bool:
    return hasattr(values, "dims") and hasattr(values, "coords")


def _floats(name: str, values: Any, count: int) -> np.ndarray:
    array = values if type(values) is np.ndarray else np.ma.asanyarray(values)
    if array.shape[:1] != (count,) or array.dtype.kind not in "fiubO":
        raise ShoalError(
            f"returned '{name}' as {array.dtype} of shape {array.shape} for {count} members: "
            "give real numbers, with a row for each member"
        )
    # A copy, as the function may fill the same array again.
    return np.array(np.ma.filled(array.astype(float), np.nan) if hasattr(array, "mask") else array, float)
