"""The cells of a table in a text file, whatever stands between them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from shoal.core.errors import ShoalError
from shoal.ensemble.io.naming import Wanted, candidates
from shoal.ensemble.io.numerals import holds_numbers
from shoal.ensemble.io.text import read_text
from shoal.ensemble.io.units import is_unit

TITLE_ROWS = 200

_SEPARATORS = ",;\t| "
# What a spreadsheet writes for a failed formula, in English or a language like it, or for a number too wide to show.
_ERROR = (
    r"#(?:DIV/0!|N/[AD]\b|NV\b|VALUE!|REF!|NUM!|NAME\?|NULL!|GETTING_DATA)"
    r"|#[¡¿]?[A-ZÀ-Þ\u0410-\u042f/0]+[!?](?! +[^\W\d])|#{3,}[,;\t|] *[-+]?\d"
)
_MARK = rf"(?!{_ERROR})(?:[#%!]+|//)"
_COMMENT = re.compile(rf"[ \t]*{_MARK}[ \t]*")
# Between spaces, a cell may be in quotes, and its unit in brackets stays with it.
_SPACED = re.compile(r'(?:"([^"]*)"|([^\s(\[]+|(?=[(\[])))((?:\s*[(\[][^)\]]*[)\]])?)')


def read_cells(path: Path, wanted: Wanted) -> tuple[list[str], pd.DataFrame, str]:
    """The header, the rows below it by their numbers in the file, and the separator. A space is any run of blanks."""
    text = read_text(path)
    if "\0" in text:
        raise ShoalError(f"{path} is not readable text: save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    *lines, _ = (text[:1_000_000] + "\n").split("\n", TITLE_ROWS)
    try:
        place, last, separator, header, *_ = _find_header(path, lines, wanted)
        body = text[sum(len(line) + 1 for line in lines[: last + 1]) :]
        body = _without_comments(body, separator, header, wanted, path)
        below = [line for line in body[:100_000].split("\n")[:20] if line.strip()]
        widths = [len(_split(line, separator)) for line in below]
        header = _fit_spaced(path, lines[place], header, widths, wanted) if separator == " " else header
        rows = _regular_rows(body, separator, len(header))
        rows = _any_rows(body, separator, len(header), place) if rows is None else rows
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).strip().split("error: ")[-1]
        cause = re.sub(r"Expected \d+ fields in line (\d+), saw", r"row \1 is longer than the header, at", cause)
        raise ShoalError(f"{path} is not a regular table ({cause}): check its separators and quotes") from None
    rows = rows.set_axis(np.arange(len(rows)) + place + 2)
    if rows.shape[1] == len(header) or not (longer := rows.iloc[:, -1].str.strip() != "").any():
        rows = rows.iloc[:, : len(header)]
    elif _has_row_names(rows, separator, quoted=all(line.startswith('"') for line in below)):
        header = ["", *header]
    else:
        cause = f"row {longer.idxmax()} is longer than the header"
        raise ShoalError(f"{path} is not a regular table ({cause}): check its separators and quotes")
    if separator == " " and (short := (rows.iloc[:, -1] == "") & (rows.iloc[:, 0] != "")).any():
        raise ShoalError(f"{path}, row {short.idxmax()}: it is shorter than the header: fill every cell")
    return header, rows, separator


def _regular_rows(body: str, separator: str, width: int) -> pd.DataFrame | None:
    """The rows, if each has `width` cells and none is padded. Arrow reads those several times as fast as pandas."""
    if separator == " " or f"{separator} " in body or "\n " in body or body.startswith(" ") or body.count('"') % 2:
        return None
    names = list(map(str, range(width)))
    try:
        return pyarrow.csv.read_csv(
            io.BytesIO(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).to_pandas()
    except pa.ArrowInvalid:
        return None


def _any_rows(body: str, separator: str, width: int, place: int) -> pd.DataFrame:
    """The rows, filled up to one cell more than `width`, which leaves room for row names."""
    # The parser takes the width from its first line, and counts lines in its messages.
    first = separator.join(["x"] * (width + 1)) + "\n" * (place + 1)
    rows = pd.read_csv(
        io.BytesIO((first + body).encode()),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    return rows.iloc[place + 1 :]


def no_header(path: Path, wanted: Wanted) -> ShoalError:
    names = [name for name in wanted.names if name not in wanted.fixed]
    return ShoalError(f"{path} has no header that names any of {', '.join(names)}: add one")


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [quoted + bare + unit for quoted, bare, unit in _SPACED.findall(line) if quoted or bare or unit]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _uncommented(line: str) -> str:
    return line[mark.end() :] if (mark := _COMMENT.match(line)) else line


def _header(line: str, separator: str, wanted: Wanted) -> list[str]:
    """The names in a line. A first cell such as `#` or `% clay` is itself a name, unless a wanted one follows it."""
    if _COMMENT.match(line) and (separator == " " or separator not in line):
        # The header that `numpy.savetxt` is given need not be parted as its rows are.
        words = re.sub(r"(?i)^(?:columns|fields) *[:=]|[,;](?![^(\[]*[)\]])", " ", _uncommented(line))
        return _join_names(_split(words, " "), wanted)
    cells = _split(line, separator)
    if separator == " ":
        return _join_names(cells, wanted)
    bare = _uncommented(cells[0]).strip('"') if cells else ""
    if bare and cells[0] not in wanted.names and (line.startswith("# ") or candidates([bare], wanted)):
        cells[0] = bare
    return cells


def _join_names(words: list[str], wanted: Wanted) -> list[str]:
    """Neighbouring words that together spell a wanted name, as `wave height` does, are one cell."""
    cells, start, longest = [], 0, 1 + max(len(re.findall(r"[ _]", name)) for name in wanted.names)
    while start < len(words):
        sizes = range(min(longest, len(words) - start), 1, -1)
        size = next((size for size in sizes if _spells(" ".join(words[start : start + size]), wanted)), 1)
        cells.append(" ".join(words[start : start + size]))
        start += size
    return cells


def _spells(words: str, wanted: Wanted) -> bool:
    """In `rho m`, the second word is more likely a column than a unit."""
    return any(not column.unit or words[-1] in ")]" for column, *_ in candidates([words], wanted).values())


class _Header(NamedTuple):
    """A line read as the header. It ends on the line `last`, a later one if a quoted name holds a line break.

    It `fits` if its separator parts the numbers below it, and is `exact` if they are as many as its names.
    """

    place: int
    last: int
    separator: str
    names: list[str]
    named: int
    fits: bool
    exact: bool
    comment: bool
    parted: bool

    @property
    def merit(self) -> tuple[int, ...]:
        usual = -_SEPARATORS.index(self.separator)
        return self.fits, self.named, not self.comment, self.exact, self.parted, self.place, usual


def _find_header(path: Path, lines: list[str], wanted: Wanted) -> _Header:
    """A title or a comment may mention the inputs too, so lines are compared until the rows of numbers begin."""
    found: list[_Header] = []
    numeric = [bool(re.search(r'(?:^|[\s,;|"])[-+−]?[.,]?\d', line)) and not _COMMENT.match(line) for line in lines]
    for place in range(len(lines)):
        if numeric[place] and any(header.exact and not numeric[header.place] for header in found):
            break
        readings = list(_as_headers(lines, place, numeric, wanted))
        if any(header.exact and not header.comment and not numeric[place] for header in readings):
            found = [header for header in found if not header.comment]
        # A header that is repeated further down must not hide the rows above it.
        found += [
            header for header in readings if all(header.names != other.names for other in found if not other.comment)
        ]
    if not found:
        raise no_header(path, wanted)
    return max(found, key=lambda header: header.merit)


def _as_headers(lines: list[str], place: int, numeric: list[bool], wanted: Wanted) -> Iterator[_Header]:
    """A line under each separator with which it names something wanted."""
    ends = range(place, min(place + 20, len(lines)))
    last = next((end for end in ends if "".join(lines[place : end + 1]).count('"') % 2 == 0), place)
    line = "\n".join(lines[place : last + 1])
    below = next((lines[row].strip() for row in range(last + 1, len(lines)) if numeric[row]), "")
    for separator in (mark for mark in _SEPARATORS if mark in line + below or mark in ", "):
        names = _header(line, separator, wanted)
        if named := len(candidates(names, wanted)):
            cells = len(_split(below, separator))
            exact, comment = cells == len(names), bool(_COMMENT.match(line))
            fits = exact or min(cells, len(names)) > 1
            yield _Header(place, last, separator, names, named, fits, exact, comment, separator in _uncommented(line))


def _fit_spaced(path: Path, line: str, header: list[str], widths: list[int], wanted: Wanted) -> list[str]:
    """A header with more words than its rows have cells has spaces within names, or units after them."""
    if not widths or len(header) <= (width := max(widths)):
        return header
    united: list[str] = []
    for word in header:
        joins = united and (word == "/" or united[-1].endswith("/") or is_unit(word)) and word not in wanted.names
        united.append(f"{united.pop()} {word}" if joins else word)
    for names in (re.split(r"\s{2,}|\t", _uncommented(line).strip()), united):
        if len(names) == width:
            return names
    raise ShoalError(
        f"{path} has {len(header)} words in its header and {width} cells in a row: put names with spaces in quotes"
    )


def _without_comments(body: str, separator: str, header: list[str], wanted: Wanted, path: Path) -> str:
    """With each comment left as an empty row, but for one of units under the header."""
    if not any(mark in body for mark in ("#", "%", "!", "//")):
        return body
    places = [column.place for columns in candidates(header, wanted).values() for column in columns]
    rows = [line for line in body[:100_000].split("\n") if line.strip()]
    all_marked = all(_COMMENT.match(line) for line in rows)

    def replace(found: re.Match[str]) -> str:
        line = found[0]
        if found["quoted"]:
            return line
        if found["trailing"]:
            return ""
        cells = _split(_uncommented(line), separator)
        if len(cells) != len(header):
            return ""
        if not body[: min(found.start(), 1000)].strip() and any(is_unit(cells[place]) for place in places):
            return line if line.lstrip().startswith("%" + separator) else _uncommented(line)
        # A first column of labels may hold "#12".
        labelled = min(places) > 0 and not re.match(rf"\s*{_MARK}\s", line)
        if not labelled or not all(holds_numbers(pd.Series([cells[place]], dtype=str)) for place in places):
            return ""
        if not all_marked:
            row = line.strip()
            raise ShoalError(f"{path}: '{row:.40}' may be a row or a comment: put its label in quotes, or delete it")
        return line

    trailing = r"[ \t]+[#!][ \t].*$" if separator == " " else r"(?!)"
    quoted = rf'(?<![^\n {re.escape(separator)}])(?:"[^"]*")+'
    return re.sub(rf"(?m)(?P<quoted>{quoted})|^[ \t]*{_MARK}.*$|(?P<trailing>{trailing})", replace, body)


def _has_row_names(rows: pd.DataFrame, separator: str, quoted: bool) -> bool:
    """Whether the first column is R's, which has no header. An unquoted decimal comma also makes rows longer."""
    filled = rows[(rows != "").any(axis=1)]
    names = filled.iloc[:, 0]
    counts = separator != "," and names.tolist() == [str(row) for row in range(1, len(names) + 1)]
    regular = names.is_unique and (filled.iloc[:, -1] != "").all()
    return bool(regular and (quoted or counts or not holds_numbers(names)))
