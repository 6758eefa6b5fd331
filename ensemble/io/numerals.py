"""Numbers as tables spell them: with either decimal mark, grouped in thousands, or with Fortran's exponents."""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal.core.errors import ShoalError

NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"

_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_LEAD = r"[+-]?[1-9]\d{0,2}"
_SPACE = "[ '’\u00a0\u2009\u202f]"
_AMBIGUOUS = "its mark is ambiguous; write 1250 for a thousand, or else 1.2500"
# Fortran's exponents: with D, and with no letter, to make room for a third digit.
_FORTRAN = (r"^([^a-zA-Z]+)[dD]([+-]?\d+)$", r"^([+-]?\d?\.\d+)([+-][1-3]\d\d)$")
_OTHER = {".": ",", ",": "."}


def program_number(text: str) -> float | None:
    """One number as a program prints it, with a decimal point, or None. It may be NaN or infinite."""
    try:
        return None if "_" in text else float(text)
    except ValueError:
        spellings = (re.sub(exponent, r"\1e\2", text.strip()) for exponent in _FORTRAN)
        return next((float(plain) for plain in spellings if re.fullmatch(_PLAIN, plain)), None)


def _grouped(mark: str) -> str:
    """The pattern of a number with thousands, if `mark` is the decimal mark."""
    return rf"{_LEAD}(?:[{_OTHER[mark]}]\d{{3}})+(?:[{mark}]\d*)?"


def _tidy(column: pd.Series) -> pd.Series:
    """With the spellings that have only one meaning made plain."""
    texts = column.str.strip()
    if texts.str.fullmatch(NUMBER).all():
        return texts
    texts = texts.str.replace("−", "-")
    for exponent in _FORTRAN:
        texts = texts.str.replace(exponent, r"\1e\2", regex=True)
    spaced = texts.str.fullmatch(rf"{_LEAD}(?:{_SPACE}\d{{3}})+(?:[.,]\d*)?")
    return texts.mask(spaced, texts.str.replace(_SPACE, "", regex=True)) if spaced.any() else texts


def _either_way(texts: pd.Series) -> pd.Series:
    """Which cells are like 1,250 or 1.250."""
    return texts.str.fullmatch(rf"{_LEAD}[.,]\d{{3}}")


def _marks(texts: pd.Series) -> set[str]:
    """The decimal marks that a column's cells prove. 2,5 and 1.250.000 both prove a comma."""
    present = [mark for mark in ".," if texts.str.contains(mark, regex=False).any()]

    def proven(cells: pd.Series) -> set[str]:
        certain = cells[~_either_way(cells)]
        decimals = {mark: rf"[+-]?(?:\d+[{mark}]\d*|[{mark}]\d+)(?:[eE][+-]?\d+)?" for mark in ".,"}
        return {mark for mark in ".," if certain.str.fullmatch(f"{decimals[mark]}|{_grouped(mark)}").any()}

    # With one mark in use, the first cells mostly settle it.
    return (proven(texts.head(100)) if len(present) == 1 else set()) or (proven(texts) if present else set())


def holds_numbers(column: pd.Series) -> bool:
    """Whether any of the first cells is a number, with or without a unit after it."""
    return bool(_tidy(column.head(1000)).str.fullmatch(rf"(?:{NUMBER}|[\d.,]*\d)\s*[a-zA-Z%]{{0,3}}").any())


def read_numbers(cells: pd.DataFrame, places: list[int], separator: str, where: str) -> Mapping[int, np.ndarray]:
    """The columns of text at `places`, as integers or floats. A workbook has no `separator`.

    What 1,250 or 1.250 means is judged by the rest of its column, or else by the rest of the table. Only columns that
    are read can make it a thousand, as a label such as "1,2" may be no number at all.
    """
    numbers = {place: _plain(cells.iloc[:, place]) for place in places}
    plain = {place: values for place, values in numbers.items() if values is not None}
    if len(plain) == len(numbers) and separator in ("", ","):
        return plain
    texts = {place: cells.iloc[:, place] if place in plain else _tidy(cells.iloc[:, place]) for place in places}
    proven = {place: _marks(column) for place, column in texts.items()}
    shared = set[str]().union(*proven.values())

    @cache
    def labelled() -> set[str]:
        rest = (cells.iloc[:, place] for place in range(cells.shape[1]) if place not in texts)
        return set[str]().union(*(_marks(_tidy(column)) for column in rest))

    def read(place: int) -> np.ndarray:
        column, own, written = texts[place], proven[place], cells.iloc[:, place]
        if place in plain and (own or plain[place].dtype.kind == "i"):
            return plain[place]
        unsure, commas = _either_way(column), column.str.contains(",", regex=False)
        marks = own or shared
        if not own and unsure.any():
            used = {"," if comma else "." for comma in commas[unsure].unique()}
            certain = used == {"."} and _is_point_certain(separator, shared, labelled())
            marks = used if certain or (not shared and used == labelled()) else shared
        mark = "," if marks == {","} else "."
        if len(marks) != 1:
            _refuse(commas if own else unsure, written, where, _AMBIGUOUS)
        thousands = unsure & (commas == (mark == "."))
        # Thousands beside plain decimals alone may mean that the column comes from two sources.
        if own and thousands.any() and not (column.str.fullmatch(_grouped(mark)) & ~unsure).any():
            _refuse(thousands, written, where, _AMBIGUOUS)
        return _parse(column, mark, written, where)

    return {place: read(place) for place in places}


def _plain(texts: pd.Series) -> np.ndarray | None:
    """The numbers in a column that is written as programs write it, with points, or else None."""
    if texts.iloc[0].lstrip("+-").isdigit() and texts.str.fullmatch(r"[+-]?\d{1,18}").all():
        return np.array(pa.array(texts.str.lstrip("+")).cast(pa.int64()))
    try:
        values = np.array(pa.array(texts).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None


def _is_point_certain(separator: str, shared: set[str], labelled: set[str]) -> bool:
    """Whether 1.250 is a decimal, with nothing in its column to tell. Semicolons go with decimal commas."""
    if not separator:
        return True
    return "," not in shared and separator != ";" and (separator == "," or "," not in labelled)


def _parse(texts: pd.Series, mark: str, written: pd.Series, where: str) -> np.ndarray:
    if texts.str.contains(_OTHER[mark], regex=False).any():
        texts = texts.mask(texts.str.fullmatch(_grouped(mark)), texts.str.replace(_OTHER[mark], "", regex=False))
    texts = texts.str.replace(",", ".", regex=False) if mark == "," else texts
    if (values := _plain(texts)) is None:
        _refuse(~texts.str.fullmatch(_PLAIN), written, where, "give a number")
        raise ShoalError(f"{where}: {written.name} holds a number over 1e308: give finite values")
    return values


def _refuse(wrong: pd.Series, written: pd.Series, where: str, fix: str) -> None:
    if wrong.any():
        row = wrong.idxmax()
        raise ShoalError(" ".join(f"{where}, row {row}: {written.name} is '{written[row]:.40}': {fix}".split()))
