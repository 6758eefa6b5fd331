"""How users describe a Gaussian random field."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from shoal.core.errors import ShoalError
from shoal.core.layout import Dimension, Layout
from shoal.core.problem import Arrays
from shoal.core.settings import check
from shoal.ensemble.io.tables import read_table
from shoal.ensemble.sampling.gaussian_field import Covariance, GaussianField
from shoal.ensemble.sampling.points import digest
from shoal.ensemble.spec.documents import Document

_MOST_POINTS = 2**22


class _EvenAxis(Document):
    low: float
    high: float
    count: int = Field(ge=2, le=_MOST_POINTS)


class RandomField(Document):
    """The keys that say where a field lies, and how its values at two places are correlated."""

    correlation_length: PositiveFloat | dict[str, PositiveFloat]
    covariance: Literal["exponential", "matern32", "matern52", "gaussian"] = "exponential"
    coords: Any = Field(None, description="the positions along each axis of a grid")
    points: Any = Field(None, description="each coordinate of scattered points, or a table of them")
    units: dict[str, str] = Field(default_factory=dict)

    def field(self, mean: float, std: float, exponential: bool, base: Path) -> GaussianField:
        if (self.coords is None) == (self.points is None):
            raise ShoalError("give either 'coords', for a grid, or 'points'")
        scattered = self.coords is None
        given = self.points if scattered else self.coords
        if scattered and isinstance(given, str | Path):
            given = self._read(base / Path(given).expanduser())
        if not (isinstance(given, Mapping | pd.DataFrame) and len(given.keys())):
            raise ShoalError("its positions have no names: give them by axis, such as {x: [0, 1, 3]}")
        axes = {str(name): _positions(str(name), given[name]) for name in given}
        layout = Layout(self._points(axes) if scattered else self._grid(axes, given))
        if (count := math.prod(layout.shape)) > _MOST_POINTS:
            raise ShoalError(f"it has {count:,} points: give at most {_MOST_POINTS:,}")
        lengths = self.correlation_length
        lengths = lengths if isinstance(lengths, dict) else dict.fromkeys(axes, lengths)
        if lengths.keys() != axes.keys() or self.units.keys() - axes.keys():
            raise ShoalError(f"its axes are {', '.join(axes)}: give correlation_length and units by just those names")
        scaled = tuple((values - values[0]) / lengths[name] for name, values in axes.items())
        covariance = Covariance(self.covariance, scattered, " ".join(map(digest, scaled)), scaled)
        written: dict[str, Any] = {"distribution": "lognormal_field" if exponential else "gaussian_field"}
        written |= self.model_dump(exclude={"coords", "points"}, exclude_none=True)
        written["points" if scattered else "coords"] = [[name, digest(values)] for name, values in axes.items()]
        return GaussianField(layout, covariance, mean, std, exponential, written)

    def _read(self, path: Path) -> Arrays:
        """The columns that `correlation_length` names, or else x, y and any z."""
        named = isinstance(self.correlation_length, dict)
        needed = list(cast(dict[str, float], self.correlation_length)) if named else ["x", "y"]
        columns = read_table(path, needed if named else [*needed, "z"]).arrays
        for name in (name for name in needed if name not in columns):
            raise ShoalError(f"{path.name} has no column '{name}': give a correlation_length for each of its axes")
        return columns

    def _grid(self, axes: Mapping[str, np.ndarray], given: Any) -> tuple[Dimension, ...]:
        own = {name: getattr(given.get(name), "attrs", {}).get("units", "") for name in axes} | self.units
        return tuple(Dimension.of(name, values, own[name]) for name, values in axes.items())

    def _points(self, axes: Mapping[str, np.ndarray]) -> tuple[Dimension, ...]:
        if len(counts := {len(values) for values in axes.values()}) > 1:
            raise ShoalError(f"its points have {sorted(counts)} values of {', '.join(axes)}: give as many of each")
        return (Dimension.of("point", range(counts.pop())),)


def _positions(name: str, given: Any) -> np.ndarray:
    if isinstance(given, Mapping):
        even = check(_EvenAxis, given, name)
        return np.linspace(even.low, even.high, even.count)
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ShoalError(f"'{name}' is {given!r:.40}: give a list of finite numbers, or its low, high and count")
    return values
