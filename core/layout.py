"""The dimensions, coordinates and units of a user's array."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shoal.core.errors import ShoalError

# An array is a field if its last two dimensions are a grid of at least so many points, and so many along each side.
_FIELD_POINTS, _FIELD_SIDE = 1024, 9
_TIME_UNITS: dict[Any, str] = {"D": "days", "h": "hours", "s": "seconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class Dimension:
    """A named axis, with a label for each of its places."""

    name: str
    labels: tuple[int | float | str, ...]
    units: str = ""

    @classmethod
    def of(cls, name: str, labels: Any, units: str = "") -> "Dimension":
        """Check a user's coordinate.

        Args:
            name: The dimension's name.
            labels: Distinct numbers, words, dates or durations. Dates are counted from the first of them, by the CF
                conventions, and durations become seconds.
            units: Those of the labels.
        """
        values = np.asarray(labels)
        if values.dtype == object:  # Python's own numbers or dates
            dates = all(isinstance(label, datetime.date) for label in values.flat)
            values = values.astype("datetime64[us]") if dates else np.array(values.tolist())
        if values.ndim != 1 or not values.size:
            raise ShoalError(f"the coordinate '{name}' has shape {values.shape}: give one label for each place")
        if values.dtype.kind in "fmM" and not np.isfinite(values).all():
            raise ShoalError(f"the coordinate '{name}' holds missing or infinite values: give finite ones")
        if values.dtype.kind == "M":
            start = values[0].astype("datetime64[s]")
            unit: Any = next((u for u in _TIME_UNITS if not ((values - start) % np.timedelta64(1, u)).any()), "ns")
            values = (values - start) // np.timedelta64(1, unit)
            units = f"{_TIME_UNITS[unit]} since {start}"
        elif values.dtype.kind == "m":
            values, units = values / np.timedelta64(1, "s"), "s"
        listed = values.tolist() if values.dtype.kind in "fiu" else [str(label) for label in values.tolist()]
        if len(set(listed)) < len(listed):
            raise ShoalError(f"the coordinate '{name}' repeats a label: give each place its own")
        if name == "time" and isinstance(listed[0], str):
            raise ShoalError("the coordinate 'time' holds text: give numbers or NumPy dates, or another name")
        return cls(name, tuple(listed), str(units))

    @property
    def is_text(self) -> bool:
        return isinstance(self.labels[0], str)


@dataclass(frozen=True)
class Layout:
    """One member's share of an array. A bare length among the `dims` is a dimension without a name.

    `basis` describes whatever else must be the same for members to be compared, such as a mask.
    """

    dims: tuple[Dimension | int, ...] = ()
    units: str = ""
    is_text: bool = False
    basis: str = field(default="", repr=False)

    @classmethod
    def of(cls, values: Any) -> "Layout":
        """That of an input's `values`, which have a row for each member."""
        try:
            array = values if isinstance(getattr(values, "dtype", None), np.dtype) else np.asarray(values)
        except ValueError:
            return cls()  # ragged, which is refused by name later
        words = array.dtype.kind in "UT" or (array.dtype == object and all(isinstance(v, str) for v in np.ravel(array)))
        return cls(tuple(array.shape[1:]), is_text=words)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else len(dim.labels) for dim in self.dims)

    @property
    def is_field(self) -> bool:
        if len(self.dims) < 2 or any(isinstance(dim, Dimension) and dim.is_text for dim in self.dims[-2:]):
            return False
        return min(self.shape[-2:]) >= _FIELD_SIDE and math.prod(self.shape[-2:]) >= _FIELD_POINTS

    def named(self, array: str) -> tuple[Dimension, ...]:
        """Its dimensions. Those without a name are `ARRAY_0`, `ARRAY_1`, ..., and count their places."""
        return tuple(
            Dimension(f"{array}_{axis}", tuple(range(dim))) if isinstance(dim, int) else dim
            for axis, dim in enumerate(self.dims)
        )


def as_layout(given: Layout | Sequence[int]) -> Layout:
    return given if isinstance(given, Layout) else Layout(tuple(given))
