"""Users' CSV files and workbooks, as people save them."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from shoal.ensemble.documents import read_text
from shoal.physics.errors import ShoalError
from shoal.physics.problem import Arrays

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")

_LARGEST_FILE = 2**30
_TITLE_ROWS = 30
_NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+?)_?(\d+)")


@dataclass(frozen=True)
class Table:
    """`cells` is the whole table as text, indexed by the file's own row numbers. `arrays` are the wanted columns."""

    cells: pd.DataFrame
    arrays: Arrays


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """Read those of the `wanted` columns that are there. Columns `line_0`, `line_1`, ... are one array, `line`."""
    if not path.is_file():
        raise ShoalError(f"{path} does not exist: check the path")
    if path.stat().st_size > _LARGEST_FILE:
        raise ShoalError(f"{path} is over 1 GB: split it, or give a .nc file")
    rows, decimal_comma = _workbook(path, wanted) if path.suffix.lower() == ".xlsx" else _text(path, wanted)
    header, cells = [cell.strip() for cell in rows.iloc[0]], rows.iloc[1:].set_axis(rows.index[1:] + 1)
    filled = cells.apply(lambda column: column.str.strip() != "")
    cells = cells.loc[filled.any(axis=1), filled.any() | np.array(header, bool)]
    if cells.empty:
        raise ShoalError(f"{path} has no rows under its header: add some")
    if any(_TOTAL.fullmatch(cell.strip()) for cell in cells.iloc[-1]):
        raise ShoalError(f"{path}, row {cells.index[-1]}: this looks like a total, not a member: delete or rename it")
    cells = cells.set_axis([header[place] for place in cells.columns], axis=1)
    arrays = {}
    for name, places in _match(cells.columns, wanted).items():
        if len(set(numbers := [number for number, _ in places])) < len(places) or (len(places) > 1 and -1 in numbers):
            raise ShoalError(f"{path} has the column '{name}' twice: rename one")
        columns = [_numbers(path, cells.iloc[:, place], decimal_comma) for _, place in sorted(places)]
        arrays[name] = columns[0] if numbers == [-1] else np.stack(columns, axis=1)
        for (_, place), column in zip(sorted(places), columns, strict=True):
            cells.isetitem(place, column)
    return Table(cells, arrays)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula is marked as text, with an apostrophe."""

    def inert(texts: pd.Series) -> pd.Series:
        if not pd.api.types.is_string_dtype(texts):
            return texts
        return texts.mask(
            texts.str.match(r"\s*[=+\-@]|[\t\r]") & ~texts.str.strip().str.fullmatch(_NUMBER), "'" + texts
        )

    header = inert(pd.Series(table.columns, dtype=str)).tolist()
    pd.concat([inert(column) for _, column in table.items()], axis=1).to_csv(path, index=False, header=header)


def _match(header: Iterable[str], wanted: Collection[str]) -> dict[str, list[tuple[int, int]]]:
    """For each wanted name, the number (or −1) and the place of its columns. Case and spaces do not count."""
    names, found = {name.lower(): name for name in wanted}, dict[str, list[tuple[int, int]]]()
    numbered: dict[str, list[tuple[int, int]]] = {}
    for place, cell in enumerate(header):
        key = cell.strip() if cell.strip() in wanted else names.get("_".join(cell.lower().split()))
        if key:
            found.setdefault(key, []).append((-1, place))
        elif (parts := _NUMBERED.fullmatch("_".join(cell.lower().split()))) and parts[1] in names:
            numbered.setdefault(names[parts[1]], []).append((int(parts[2]), place))
    return {name: places for name, places in numbered.items() if len(places) > 1} | found


def _header(rows: Iterable[Iterable[str]], wanted: Collection[str]) -> tuple[int, int]:
    """How many wanted columns the best of the first rows names, and minus its place."""
    scores = ((len(_match(row, wanted)), -place) for place, row in enumerate(itertools.islice(rows, _TITLE_ROWS)))
    return max(scores, default=(0, 0))


def _no_header(path: Path, wanted: Collection[str]) -> ShoalError:
    return ShoalError(f"{path} has no header that names any of {', '.join(wanted)}: add one")


def _text(path: Path, wanted: Collection[str]) -> tuple[pd.DataFrame, bool]:

    text = read_text(path)
    lines = text[:1_000_000].splitlines()
    try:
        (named, place), separator = max(
            ((_header(csv.reader(lines, delimiter=mark), wanted), mark) for mark in ",;\t|"), key=lambda pair: pair[0]
        )
        if not named:
            raise _no_header(path, wanted)
        options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        rows = pd.read_csv(io.StringIO(text), sep=separator, header=None, skiprows=-place, **options)
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).strip().split("error: ")[-1]
        raise ShoalError(f"{path} is not a regular table ({cause}): check its commas and quotes") from None
    return rows.set_axis(rows.index - place), separator == ";"


def _workbook(path: Path, wanted: Collection[str]) -> tuple[pd.DataFrame, bool]:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise ShoalError(f"{path} is not a readable workbook ({error!s:.100}): save it again") from None
    headers = {name: _header(sheet.itertuples(index=False), wanted) for name, sheet in sheets.items()}
    most = max(named for named, _ in headers.values())
    if not most:
        raise _no_header(path, wanted)
    best, *rivals = (name for name, (named, _) in headers.items() if named == most)
    if rivals:
        raise ShoalError(f"{path} has such a table on the sheets '{best}' and '{rivals[0]}': keep one")
    return sheets[best].iloc[-headers[best][1] :], False


def _numbers(path: Path, column: pd.Series, decimal_comma: bool) -> np.ndarray:
    """A comma is a decimal mark, unless the column's numbers could all be grouped in thousands."""
    texts = column.str.strip().str.replace("−", "-")
    commas, points = texts.str.contains(",", regex=False), texts.str.contains(".", regex=False)
    thousands = not decimal_comma and texts[commas].str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all()
    for wrong, fix in (
        (~texts.str.fullmatch(_NUMBER), "give a number"),
        (commas & (thousands or points.any()), "its comma is ambiguous; write decimals with a point"),
    ):
        if wrong.any():
            row = wrong.idxmax()
            raise ShoalError(f"{path}, row {row}: {column.name} is '{column[row]:.40}': {fix}")
    whole = texts.str.fullmatch(r"[+-]?\d{1,18}").all()
    return texts.str.replace(",", ".").to_numpy(object).astype(np.int64 if whole else float)
