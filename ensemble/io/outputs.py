"""The outputs that a program leaves in its folder. One that is missing or unreadable raises ShoalError.

These run once for every member, so a regular table is read without pandas. Any other goes to `read_table`.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError, suggestion
from shoal.core.layout import Dimension, Layout
from shoal.ensemble.io.array_files import open_arrays
from shoal.ensemble.io.missing import FLOAT_FILL, decoded, unmasked
from shoal.ensemble.io.naming import Wanted, candidates
from shoal.ensemble.io.numerals import program_number
from shoal.ensemble.io.tables import read_table
from shoal.ensemble.io.units import is_same

Found = tuple[np.ndarray, Layout]

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdDqQ][-+]?\d+|(?<=\d{3})[-+][1-3]\d\d(?![\d.]))?")
_COMMENT = re.compile(r"\s*(?:[#%!]|//)")
# A series covers a point beyond its end by this share of the end and of the span, as programs print rounded times.
# An end that is within the second share of the span from zero is zero.
_ROUNDING, _ROUND_OFF = 1e-6, 1e-14
# What programs print in place of a number.
_NO_NUMBER = r"(?<![A-Za-z])[-+]?(?i:nan|inf(?:inity)?)\b|(?<=[^\n*])\*{3,}(?![^\n]*\w)"
# What shows that a number begins earlier, or goes on. In fixed columns numbers may touch, so a digit alone does not.
_BEGUN = re.compile(r"(?<![\w-])-$|[−–]$|(?<![.\w])-?\d*\.$|\d[eEdD][-+]?$|\d['’\u2009\u202f]$")
_GOES_ON = re.compile(r"\.?#[A-Z]+|['’\u2009\u202f]\d{3}| ?[x×*] ?10(?:\^|\*\*|[⁻⁰¹²³⁴-⁹])\S*| [ED][-+]\d+")
# A number with a point, before the sign of the next.
_TOUCHING = re.compile(r"(\.\d*(?:[eEdD][-+]?\d+|[-+]\d{3})?)(?=[-+]\d*\.\d)")
_GARBLED = re.compile(r"[-+\d.eEdD*]*(?:\.[-+\deEdD]*\.|\*)[-+\d.eEdD*]*")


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
    fill: float | None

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
        ends, wanted, span = points[[0, -1]], np.array([at.min(), at.max()]), points[-1] - points[0]
        slack = np.where(wanted == 0, _ROUND_OFF * span, _ROUNDING * np.minimum(np.abs(ends), span))
        if wanted[0] < ends[0] - slack[0] or wanted[1] > ends[1] + slack[1]:
            raise ShoalError(
                f"its '{self.along}' runs from {points[0]:.7g} to {points[-1]:.7g}, "
                f"and 'at' from {at.min():.7g} to {at.max():.7g}"
            )
        found = np.apply_along_axis(lambda series: np.interp(at, points, series), -1, values)
        return np.moveaxis(found, -1, axis) if at.ndim else found

    def _labelled(self, array: xr.DataArray) -> Found:
        if array.dtype.kind not in "fiub" or not array.size:
            raise ShoalError(f"it holds {array.size} values of type {array.dtype}, and real numbers are needed")
        if self.along in array.coords and self.along not in array.dims and array[self.along].ndim == 1:
            array = array.swap_dims({array[self.along].dims[0]: self.along})
        values, dims, units = array.values.astype(float), list(map(str, array.dims)), {}
        labels = {dim: array[dim].values for dim in dims if dim in array.coords}
        for dim in labels:
            stated = self.along_units if dim == self.along else ""
            units[dim] = _agreed(stated, str(array[dim].attrs.get("units", "")), "along_units")
        values = np.where(np.isclose(values, FLOAT_FILL, rtol=1e-4), np.nan, values)
        basis = [
            f"the coordinate '{name}' ({_mark(other.values.tolist())})"
            for name, other in sorted(array.coords.items(), key=lambda item: str(item[0]))
            if other.ndim and name not in dims and (self.at is None or self.along not in other.dims)
        ]
        if self.at is not None:
            if (along := str(self.along)) not in labels or labels[along].dtype.kind not in "fiu":
                raise ShoalError(f"it has no coordinate '{along}' of numbers")
            values = self._interpolated(labels[along].astype(float), values, dims.index(along))
            basis += self._point_basis(units[along])
            labels[along], dims = np.array(self.at), [dim for dim in dims if dim != along or np.ndim(self.at)]

        def dimension(dim: str, size: int) -> Dimension | int:
            if dim in labels:
                return Dimension.of(dim, labels[dim], units[dim])
            return size if re.fullmatch(r"(phony_)?dim_\d+", dim) else Dimension.of(dim, range(size))

        own = tuple(map(dimension, dims, values.shape))
        return self._filled(values, own, str(array.attrs.get("units", "")), basis)

    def _point_basis(self, units: str) -> list[str]:
        """A single point has no coordinate to carry its units."""
        unstated = units and not self.along_units and isinstance(self.at, float)
        return [f"'{self.along}' in {units}"] if unstated else []

    def _filled(self, values: np.ndarray, dims: tuple[Dimension | int, ...], units: str, basis: list[str]) -> Found:
        """`units` are the file's. Every member must lack the same values, so that `fill` hides no failure."""
        if self.fill is not None and (missing := np.isnan(values)).any() and not missing.all():
            values = np.where(missing, self.fill, values)
            basis = [*basis, f"a mask of {missing.sum():,} values ({_mark(np.packbits(missing).tobytes())})"]
        return values, Layout(dims, _agreed(self.units, units, "units"), basis=" and ".join(basis))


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
        if not (found := list(self._widened.finditer(text))):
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

    @cached_property
    def _widened(self) -> re.Pattern[str]:
        """Its group also takes NaN and the like. It would pass over those, and another line's number would count."""
        text, flags = self.pattern.pattern, self.pattern.flags
        for opening in re.finditer(r"\((?:\?P<\w+>|(?!\?))", text):
            with contextlib.suppress(re.error):
                if not re.compile(f"{text[: opening.start()]}(?:{text[opening.end() :]}", flags).groups:
                    return re.compile(f"{text[: opening.end()]}{_NO_NUMBER}|{text[opening.end() :]}", flags)
        return self.pattern

    def _number(self, text: str, match: re.Match[str]) -> float:
        """A group that takes only part of a number, such as 1.5 of -1.5D+03, is refused."""
        written = (match[1] or "").strip().rstrip(",;")
        if (number := program_number(written)) is None:
            raise ShoalError(f"{self.file} has '{written:.40}' where a number should be")
        start = text.index(written, match.start(1))
        gap, asked = text[match.start() : start], self.pattern.pattern
        if gap.strip() and "\n" in gap[len(gap.rstrip()) :] and not re.search(r"\\n|\n|\$|\(\?s", asked):
            raise ShoalError(f"{self.file} has no number after '{gap.strip():.40}'. If it is a line lower, write \\n")
        head, tail = text[max(0, start - 30) : start], text[start + len(written) :][:30]
        before, after = _rest_of_number(head, written, tail, commas="," not in asked)
        if before or after:
            raise ShoalError(f"its pattern takes '{written}' out of '{before}{written}{after}': make its group (\\S+)")
        return number


@dataclass(frozen=True)
class Column(Output):
    """A table's column, by its name or by its number from 1. A single row, with nothing to run along, is a number."""

    column: str | int

    @property
    def layout(self) -> Layout | None:
        """A header may bring units, unless those are stated."""
        if self.at is None or not (isinstance(self.column, int) or (self.units and self.along_units)):
            return None
        return Layout(self._dims(self.at, ""), self.units)

    def read(self, folder: Path) -> Found:
        if not (text := self._text(folder)).strip():
            raise ShoalError(f"{self.file} is empty")
        self._check_ended(text.rstrip(" \t")[-1])
        wanted = [self.column, *([] if self.along is None else [self.along])]
        regular = self._regular(text, wanted)
        (values, *points), units = (regular, ["", ""]) if regular else self._irregular(folder, list(map(str, wanted)))
        if not points:
            values, dims = (values[0], ()) if len(values) == 1 else (values, (len(values),))
            return self._filled(values, dims, units[0], [])
        if self.at is None:
            return self._filled(values, self._dims(points[0], units[1]), units[0], [])
        values = self._interpolated(points[0], values)
        return self._filled(values, self._dims(self.at, units[1]), units[0], self._point_basis(units[1]))

    def _dims(self, points: Any, written: str) -> tuple[Dimension, ...]:
        name = self.along if isinstance(self.along, str) else f"column_{self.along}"
        units = _agreed(self.along_units, written, "along_units")
        return (Dimension.of(name, points, units),) if np.ndim(points) else ()

    def _regular(self, text: str, wanted: list[str | int]) -> list[np.ndarray] | None:
        """If the lines are a header and then as many numbers each."""
        if isinstance(self.column, int):
            return self._numbered(text, [int(column) - 1 for column in wanted])
        lines = [line for line in text.splitlines() if line.strip()]
        first, *rows = (line.split("," if "," in lines[-1] else None) for line in lines)
        header = [cell.strip() for cell in first]
        if '"' in text or ";" in text or any(header.count(str(column)) != 1 for column in wanted):
            return None
        rows = [row for row in rows if row != first]  # a header may be repeated on each page
        if {len(row) for row in rows} != {len(header)}:
            return None
        columns = [[program_number(row[place]) for row in rows] for place in map(header.index, map(str, wanted))]
        return None if any(None in column for column in columns) else [np.array(column, float) for column in columns]

    def _numbered(self, text: str, places: list[int]) -> list[np.ndarray]:
        """All from the first row of numbers must be such rows, or repeat a line above it."""
        lines = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip() and not _COMMENT.match(line)}
        commas = "," in next(reversed(lines.values()), "")
        rows = {n: line.split(",") if commas else _TOUCHING.sub(r"\1 ", line).split() for n, line in lines.items()}
        begun = (n for n, row in rows.items() if program_number(row[0]) is not None or _is_garbled(row))
        if not (start := next(begun, 0)):
            raise ShoalError(f"{self.file} has no row of numbers, with decimal points and commas or spaces between")
        headers, table = [row for n, row in rows.items() if n < start], []
        for n, row in ((n, row) for n, row in rows.items() if n >= start and row not in headers):
            numbers = [program_number(row[place]) if place < len(row) else None for place in places]
            if None in numbers or len(row) != len(rows[start]) or any(map(_GARBLED.fullmatch, row[: max(places)])):
                like = f", as long as line {start}" if n > start else ""
                raise ShoalError(
                    f"{self.file}, line {n}: '{lines[n].strip():.40}' is no row of {max(places) + 1} or more numbers"
                    f"{like}. If it belongs there, read the file with a 'function'"
                )
            table.append(numbers)
        return list(np.array(table, float).T)

    def _irregular(self, folder: Path, names: list[str]) -> tuple[list[np.ndarray], list[str]]:
        """The columns, and the units in their headers."""
        table = read_table(self._path(folder), wanted := Wanted(names, dict.fromkeys(names, "")))
        for name in (name for name in names if name not in table.arrays or table.arrays[name].ndim != 1):
            raise ShoalError(f"{self.file} has no column '{name}': {suggestion(name, map(str, table.cells.columns))}")
        found = candidates(map(str, table.cells.columns), wanted)
        return [table.arrays[name].astype(float) for name in names], [found[name][0].unit for name in names]


def _is_garbled(row: list[str]) -> bool:
    """Whether it is no header, but numbers that have run together or overflowed their columns."""
    numeric = all(_GARBLED.fullmatch(cell) or program_number(cell) is not None for cell in row)
    return numeric and any(character.isdigit() for character in "".join(row))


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
            if self.along in named and self.along not in array.coords:
                along = _array(named[str(self.along)])
                array = array.assign_coords({self.along: along}) if set(along.dims) <= set(array.dims) else array
            return self._labelled(array)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ShoalError(f"{self.file} cannot be read ({error!s:.100})") from None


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


def _rest_of_number(head: str, written: str, tail: str, commas: bool) -> tuple[str, str]:
    """What belongs to the number `written`, of the texts before and after it. With `commas`, those may be within it."""

    def found(pattern: str | re.Pattern[str], text: str) -> str:
        return match[0] if (match := re.search(pattern, text)) else ""

    if head[-1:] in ("", " ", "\n", "=") and tail[:1] == "\n":
        return "", ""
    signed, whole = written[0] in "+-", found(_NUMERAL, written + tail)
    left, right = "" if signed else found(r"[\d.]*$", head), found(r"^[\d.]*", tail).rstrip(".")
    touching = (left + written + right).count(".") > 1 and "." in written
    before = "" if signed else found(_BEGUN, head) or ("" if touching else left.lstrip("."))
    rest = whole[len(written) :] if whole.startswith(written) else ""
    after = rest if re.match(r"\.\d|\d*[eEdDqQ+-]", rest) else "" if touching else right
    after = after or found(f"^(?:{_GOES_ON.pattern})", tail)
    if "." in written and written[-1].isdigit() and not re.search("[a-zA-Z]", written):
        after = after or found(r"^[-+][1-3]\d\d(?![\d.])", tail)
    if commas and written.split(".")[0].isdigit():
        before = before or found(r"(?<![\d.])\d+,$", head)
    if commas and re.fullmatch(r"[-+]?\d+(?:\.\d{3})?", written):
        after = after or found(r"^,\d[\d.]*" if "." not in written else r"^,\d+(?![\d.])", tail)
    return before, after


def _agreed(stated: str, written: str, key: str) -> str:
    if stated and written and not is_same(stated, written):
        raise ShoalError(f"'{key}' is {stated}, but it is written in {written}, and nothing is converted: drop '{key}'")
    return stated or written


def _mark(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _array(given: Any) -> xr.DataArray:
    return (
        given if isinstance(given, xr.DataArray) else xr.DataArray(given if hasattr(given, "iloc") else unmasked(given))
    )
