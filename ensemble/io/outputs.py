"""The outputs that a program leaves in its folder. One that is missing or unreadable raises ShoalError.

These run once for every member, so a regular table is read without pandas. Any other goes to `read_table`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError, suggestion
from shoal.core.layout import Dimension, Layout
from shoal.ensemble.io.array_files import open_arrays
from shoal.ensemble.io.missing import FLOAT_FILL, decoded, unmasked
from shoal.ensemble.io.numerals import program_number
from shoal.ensemble.io.tables import read_table

Found = tuple[np.ndarray, Layout]

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdDqQ][-+]?\d+|(?<=\d{3})[-+][1-3]\d\d(?![\d.]))?")
_COMMENT = re.compile(r"\s*(?:[#%!]|//)")
# A series covers a point that lies this share of its span beyond its end, as programs print rounded times.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Output:
    """What all kinds share. With `at`, it is interpolated `along` that dimension; a single point drops it.

    Unless the file is known to be `unterminated`, a last line without its line end is taken to be cut short.
    """

    file: str
    units: str
    along: str | int | None
    at: float | tuple[float, ...] | None
    along_units: str
    unterminated: bool

    @property
    def layout(self) -> Layout | None:
        return None

    def read(self, folder: Path) -> Found:
        raise NotImplementedError

    def _path(self, folder: Path) -> Path:
        if not (folder / self.file).exists():
            raise ShoalError(f"it wrote no {self.file}")
        return folder / self.file

    def _text(self, folder: Path) -> str:
        try:
            text = (folder / self.file).read_bytes().decode(errors="replace").removeprefix("\ufeff")
        except FileNotFoundError:
            raise ShoalError(f"it wrote no {self.file}") from None
        except OSError as error:
            raise ShoalError(f"{self.file} cannot be read ({error.strerror})") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _check_ended(self, rest: str) -> None:
        if "\n" not in rest and not self.unterminated:
            raise ShoalError(
                f"{self.file} stops within a line, as if cut short. If it is written so, set 'unterminated: true'"
            )

    def _interpolated(self, points: np.ndarray, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Linearly, and never beyond the ends."""
        at, values = np.asarray(self.at, float), np.moveaxis(values, axis, -1)
        if points[0] > points[-1]:
            points, values = points[::-1], values[..., ::-1]
        if not np.isfinite(points).all() or (np.diff(points) < 0).any():
            raise ShoalError(f"its '{self.along}' does not run one way")
        slack = _ROUNDING * (points[-1] - points[0])
        if at.min() < points[0] - slack or at.max() > points[-1] + slack:
            raise ShoalError(
                f"its '{self.along}' runs from {points[0]:.7g} to {points[-1]:.7g}, "
                f"and 'at' from {at.min():.7g} to {at.max():.7g}"
            )
        found = np.apply_along_axis(lambda series: np.interp(at, points, series), -1, values)
        return np.moveaxis(found, -1, axis) if at.ndim else found

    def _labelled(self, array: xr.DataArray) -> Found:
        if array.dtype.kind not in "fiub" or not array.size:
            raise ShoalError(f"it holds {array.size} values of type {array.dtype}, and real numbers are needed")
        values, dims, units = array.values.astype(float), list(map(str, array.dims)), {}
        labels = {dim: array[dim].values for dim in dims if dim in array.coords}
        for dim in labels:
            units[dim] = (dim == self.along and self.along_units) or str(array[dim].attrs.get("units", ""))
        if self.at is not None:
            if (along := str(self.along)) not in labels or labels[along].dtype.kind not in "fiu":
                raise ShoalError(f"it has no coordinate '{along}' of numbers")
            values = self._interpolated(labels[along].astype(float), values, dims.index(along))
            labels[along], dims = np.array(self.at), [dim for dim in dims if dim != along or np.ndim(self.at)]

        def dimension(dim: str, size: int) -> Dimension | int:
            if dim in labels:
                return Dimension.of(dim, labels[dim], units[dim])
            return size if re.fullmatch(r"(phony_)?dim_\d+", dim) else Dimension.of(dim, range(size))

        own = tuple(map(dimension, dims, values.shape))
        return values, Layout(own, self.units or str(array.attrs.get("units", "")))


@dataclass(frozen=True)
class Phrase(Output):
    """Text that must be there, such as a program's last words. It has no value."""

    pattern: re.Pattern[str]

    def read(self, folder: Path) -> Found:
        if not self.pattern.search(self._text(folder)):
            raise ShoalError(f"nothing in {self.file} matches '{self.pattern.pattern}'")
        return np.empty(0), Layout()


@dataclass(frozen=True)
class Pattern(Output):
    """The number in the group of a regular expression."""

    pattern: re.Pattern[str]
    match: Literal["only", "first", "last", "all"]

    @property
    def layout(self) -> Layout | None:
        return None if self.match == "all" else Layout(units=self.units)

    def read(self, folder: Path) -> Found:
        text = self._text(folder)
        if not (found := list(self.pattern.finditer(text))):
            raise ShoalError(f"nothing in {self.file} matches '{self.pattern.pattern}'")
        if self.match in ("last", "all"):  # a later match may be what is missing
            self._check_ended(text.rstrip(" \t")[-1:])
        found = {"first": found[:1], "last": found[-1:]}.get(self.match, found)
        self._check_ended(text[found[-1].end(1) :])
        values = np.array([self._number(text, match) for match in found])
        if self.match == "all":
            return values, Layout((len(values),), self.units)
        if len(np.unique(values)) > 1:
            raise ShoalError(
                f"its pattern matches {len(values)} times in {self.file}: set 'match' to first, last or all"
            )
        return values[0], Layout(units=self.units)

    def _number(self, text: str, match: re.Match[str]) -> float:
        """A group that takes only part of a number, such as 1.5 of -1.5D+03, is refused."""
        written = (match[1] or "").strip().rstrip(",;")
        if (number := program_number(written)) is None:
            raise ShoalError(f"{self.file} has '{written:.40}' where a number should be")
        start = text.index(written, match.start(1))
        # In fixed columns, numbers may touch. So only a sign, a point or an exponent shows that there is more.
        before = re.search(r"(?<![\w-])-$|(?<![.\w])-?\d*\.$|\d[eEdD][-+]?$", text[max(0, start - 30) : start])
        whole = _NUMERAL.match(text, start)
        rest = text[start + len(written) : whole.end()] if whole else ""
        if (before and written[0] not in "+-") or re.match(r"\.\d|\d*[eEdDqQ+-]", rest):
            around = (before[0] if before else "") + written + rest
            raise ShoalError(f"its pattern takes '{written}' out of '{around}': make its group (\\S+)")
        return number


@dataclass(frozen=True)
class Column(Output):
    """A table's column, by its name or by its number from 1. A single row, with nothing to run along, is a number."""

    column: str | int

    @property
    def layout(self) -> Layout | None:
        return None if self.at is None else self._layout(self.at)

    def read(self, folder: Path) -> Found:
        if not (text := self._text(folder)).strip():
            raise ShoalError(f"{self.file} is empty")
        self._check_ended(text.rstrip(" \t")[-1])
        wanted = [self.column, *([] if self.along is None else [self.along])]
        values, *points = self._regular(text, wanted) or self._irregular(folder, list(map(str, wanted)))
        if not points:
            return (
                (values[0], Layout(units=self.units))
                if len(values) == 1
                else (values, Layout((len(values),), self.units))
            )
        if self.at is None:
            return values, self._layout(points[0])
        return self._interpolated(points[0], values), self._layout(self.at)

    def _layout(self, points: Any) -> Layout:
        name = self.along if isinstance(self.along, str) else f"column_{self.along}"
        return Layout((Dimension.of(name, points, self.along_units),) if np.ndim(points) else (), self.units)

    def _regular(self, text: str, wanted: list[str | int]) -> list[np.ndarray] | None:
        """If the lines are a header, if any, and then as many numbers each. Numbered columns have no other reader."""
        lines, numbered = [line for line in text.splitlines() if line.strip()], isinstance(self.column, int)
        if numbered:
            lines = [line for line in lines if not _COMMENT.match(line)]
        separator = "," if lines and "," in lines[-1] else None
        rows = [line.split(separator) for line in lines]
        if numbered:
            start = next((k for k, row in enumerate(rows) if program_number(row[0]) is not None), len(rows))
            places = [int(column) - 1 for column in wanted]
        else:
            header, start = [cell.strip() for cell in rows[0]], 1
            if '"' in text or ";" in text or any(header.count(str(column)) != 1 for column in wanted):
                return None
            places = [header.index(str(column)) for column in wanted]
        widths = {len(row) for row in rows[start if numbered else 0 :]}
        if len(widths) == 1 and max(places) < min(widths) and rows[start:]:
            columns = [[program_number(row[place]) for row in rows[start:]] for place in places]
            if not any(None in column for column in columns):
                return [np.array(column, float) for column in columns]
        if numbered:
            raise ShoalError(f"{self.file} is not rows of {max(places) + 1} or more numbers, all of one length")
        return None

    def _irregular(self, folder: Path, wanted: list[str]) -> list[np.ndarray]:
        table = read_table(self._path(folder), wanted)
        for name in (name for name in wanted if name not in table.arrays or table.arrays[name].ndim != 1):
            raise ShoalError(f"{self.file} has no column '{name}': {suggestion(name, map(str, table.cells.columns))}")
        return [table.arrays[name].astype(float) for name in wanted]


@dataclass(frozen=True)
class Array(Output):
    """A variable of a NetCDF, HDF5, Zarr or NumPy file, with its coordinates and units."""

    variable: str

    def read(self, folder: Path) -> Found:
        held = open_arrays(self._path(folder))
        named = {self.variable: held} if isinstance(held, np.ndarray) else held
        if self.variable not in named:
            raise ShoalError(f"{self.file} has no '{self.variable}': {suggestion(self.variable, named)}")
        try:
            array = decoded(_array(named[self.variable]))
            values, layout = self._labelled(array)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ShoalError(f"{self.file} cannot be read ({error!s:.100})") from None
        return np.where(np.isclose(values, FLOAT_FILL, rtol=1e-4), np.nan, values), layout


@dataclass(frozen=True)
class Computed(Output):
    """What a user's function makes of the folder: a number, an array or a `DataArray`."""

    name: str
    function: Callable[[Path], Any]

    def read(self, folder: Path) -> Found:
        try:
            array = _array(self.function(folder))
        except (Exception, SystemExit) as error:
            raise ShoalError(
                f"{self.name} raised {type(error).__name__}: {' '.join(str(error).split()):.200}"
            ) from None
        return self._labelled(array)


def _array(given: Any) -> xr.DataArray:
    return (
        given if isinstance(given, xr.DataArray) else xr.DataArray(given if hasattr(given, "iloc") else unmasked(given))
    )
