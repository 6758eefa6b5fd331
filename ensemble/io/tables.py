"""Users' tables, as people and programs save them."""

import itertools
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays
from shoal.ensemble.io.naming import Wanted, candidates, describe, match
from shoal.ensemble.io.numerals import NUMBER, holds_numbers, read_numbers
from shoal.ensemble.io.text_tables import TITLE_ROWS, no_header, read_cells
from shoal.ensemble.io.units import convert, is_unit
from shoal.ensemble.io.variables import columns_of, pick

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".out", ".tab", ".xlsx", ".parquet", ".pq")

_LARGEST_FILE, _MOST_CELLS = 2**30, 2**30
# Digits that would not be spelt the same once they had been a number.
_CODE = r"0\d.*|\d*\.\d+0|[\d.]+[eEdD]\d+"
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """`cells` is the whole table, indexed by the file's own row numbers, with the columns that were not read as text.

    `arrays` are the wanted columns, in the problem's units. `note` tells the user which those were.
    """

    cells: pd.DataFrame
    arrays: Arrays
    note: str = ""


def read_table(path: Path, wanted: Wanted | Collection[str]) -> Table:
    """Read those of the `wanted` columns that are there. Columns `line_0`, `line_1`, ... are one array, `line`."""
    wanted = wanted if isinstance(wanted, Wanted) else Wanted(list(wanted))
    if not path.is_file():
        raise ShoalError(f"{path} does not exist: check the path")
    if path.stat().st_size > _LARGEST_FILE:
        raise ShoalError(f"{path} is over 1 GB: split it, or give a .nc file")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, wanted)
    header, cells, separator = _workbook(path, wanted) if path.suffix.lower() == ".xlsx" else read_cells(path, wanted)
    filled = cells.apply(lambda column: column.str.strip() != "").astype(bool)
    kept = filled.any().to_numpy() | np.array(header, bool)
    cells = cells.loc[filled.any(axis=1), kept].set_axis(list(itertools.compress(header, kept)), axis=1)
    cells = _with_units(cells, wanted)
    if cells.empty:
        raise ShoalError(f"{path} has no rows under its header: add some")
    if any(_TOTAL.fullmatch(cell.strip()) for cell in cells.iloc[-1]):
        raise ShoalError(f"{path}, row {cells.index[-1]}: this looks like a total, not a member: delete or rename it")
    header = list(cells.columns)
    found = match(header, wanted, lambda place: holds_numbers(cells.iloc[:, place]), str(path))
    places = [column.place for columns in found.values() for column in columns]
    # Case does not count in a typed header, so `A` is a second `a`.
    for name in candidates([cell for place, cell in enumerate(header) if place not in places], wanted).keys() & found:
        if sum(cell.casefold() == name.casefold() for cell in header if cell == name or cell not in wanted.names) > 1:
            raise ShoalError(f"{path} has the column '{name}' twice: rename one")
    words = {place for place in places if wanted.words and _holds_words(cells.iloc[:, place])}
    coded = (found[name][0].place for name in wanted.texts if name in found)
    words |= {place for place in coded if cells.iloc[:, place].str.strip().str.fullmatch(_CODE).any()}
    words &= {columns[0].place for columns in found.values() if len(columns) == 1}
    numbers, arrays = read_numbers(cells, [place for place in places if place not in words], separator, str(path)), {}
    for name, columns in found.items():
        if columns[0].place in words:
            arrays[name] = np.array(cells.iloc[:, columns[0].place].str.strip().tolist())
            continue
        unit = wanted.units.get(name)
        parts = [convert(numbers[c.place], c.unit, unit, f"{path}: '{header[c.place]}'") for c in columns]
        arrays[name] = parts[0] if columns[0].number is None else np.stack(parts, axis=1)
    for place, column in numbers.items():
        cells.isetitem(place, column)
    return Table(cells, arrays, describe(path.name, header, found, wanted))


def _holds_words(column: pd.Series) -> bool:
    """A column with a blank, or with nothing but marks of missing values, is refused as one of numbers."""
    texts = column.str.strip()
    return not (holds_numbers(column) or (texts == "").any() or texts.str.fullmatch(r"(?i)n/?a|nan|#.*|-+").all())


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula is marked as text, with an apostrophe."""

    def inert(texts: pd.Series) -> pd.Series:
        if not pd.api.types.is_string_dtype(texts):
            return texts
        return texts.mask(texts.str.match(r"\s*[=+\-@]|[\t\r]") & ~texts.str.strip().str.fullmatch(NUMBER), "'" + texts)

    header = inert(pd.Series(table.columns, dtype=str)).tolist()
    pd.concat([inert(column) for _, column in table.items()], axis=1).to_csv(path, index=False, header=header)


def _with_units(cells: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """With a first row of units, if there is one, joined to the header."""
    if cells.empty:
        return cells
    units = [cell.strip() for cell in cells.iloc[0]]
    if not any(unit.strip("-=") for unit in units):
        return cells.iloc[1:]  # a rule under the header, or no unit for any column
    written = [units[c.place] for columns in candidates(cells.columns, wanted).values() for c in columns]
    numbers = any(re.fullmatch(NUMBER, unit) and unit != "1" for unit in units)
    known = any(map(is_unit, written)) or (set(written) <= {"-", "1"} and "-" in written and any(map(is_unit, units)))
    if numbers or not known:
        return cells
    header = [
        f"{name} ({unit.strip('()[]')})" if unit and not _is_exact(name, wanted) else name
        for name, unit in zip(cells.columns, units, strict=True)
    ]
    return cells.iloc[1:].set_axis(header, axis=1)


def _is_exact(name: str, wanted: Wanted) -> bool:
    """Whether a unit after this header would tell nothing: it is a wanted name, for which units are only labels."""
    return name in wanted.names and name not in wanted.units


def _workbook(path: Path, wanted: Wanted) -> tuple[list[str], pd.DataFrame, str]:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise ShoalError(f"{path} is not a readable workbook ({error!s:.100}): save it again") from None

    def names(row: Collection[str]) -> list[str]:
        return [cell.strip() if cell in wanted.names else re.sub(r"^\s*#+\s*(?=\S)", "", cell).strip() for cell in row]

    def best_row(sheet: pd.DataFrame) -> tuple[int, int]:
        """How many wanted columns it names, and minus its place."""
        rows = enumerate(sheet.head(TITLE_ROWS).itertuples(index=False))
        return max(((len(candidates(names(row), wanted)), -place) for place, row in rows), default=(0, 0))

    headers = {name: best_row(sheet) for name, sheet in sheets.items()}
    most = max(named for named, _ in headers.values())
    if not most:
        raise no_header(path, wanted)
    best, *rivals = (name for name, (named, _) in headers.items() if named == most)
    if rivals:
        raise ShoalError(f"{path} has such a table on the sheets '{best}' and '{rivals[0]}': keep one")
    rows = sheets[best].iloc[-headers[best][1] :]
    return names(rows.iloc[0]), rows.iloc[1:].set_axis(rows.index[1:] + 1), ""


def _parquet(path: Path, wanted: Wanted) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        metadata = parquet.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if sum(group.column(k).num_values for group in groups for k in range(group.num_columns)) > _MOST_CELLS:
            raise ShoalError(f"{path} unpacks to over 8 GB: split it")
        frame = pd.read_parquet(path)
    except (ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise ShoalError(f"{path} is not a readable Parquet file ({cause:.100}): save it again") from None
    if frame.empty:
        raise ShoalError(f"{path} has no rows under its header: add some")
    columns = dict(columns_of(frame))
    named = pick(frame, wanted, path.name)
    if not named:
        raise no_header(path, wanted)
    cells = pd.DataFrame(
        {name: c if c.dtype.kind in "fiu" else c.map(str, na_action="ignore").fillna("") for name, c in columns.items()}
    )
    arrays = {name: np.asarray(values) for name, values in named.items()}
    return Table(cells.set_axis(np.arange(1, len(cells) + 1)), arrays, named.note)
