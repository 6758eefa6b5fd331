"""Where a model file says that a program's outputs are."""

import datetime
import math
import os
import re
import sys
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from shoal.core.errors import ShoalError
from shoal.core.layout import Dimension
from shoal.core.settings import check
from shoal.ensemble.io import outputs
from shoal.ensemble.spec.documents import Document
from shoal.reference.function.imports import Import
from shoal.reference.program.program import Reader
from shoal.reference.program.sources import Home, place_of
from shoal.reference.program.supervisor import STDOUT

_MOST_POINTS = 1_000_000
# Members' threads share a process, with its working folder and its globals. So users' functions take turns.
_turn, _in_function = threading.RLock(), ContextVar("in_function", default=False)


def _inside(path: str) -> str:
    if place_of(path) != os.path.normpath(path) or place_of(path) == ".":
        raise ValueError(f"'{path}' is outside a member's own folder, so members would share it: give one inside")
    return place_of(path)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression ({error}): mend it") from None


Inside = Annotated[str, AfterValidator(_inside)]


class Steps(Document):
    low: float
    high: float
    step: float = Field(gt=0)

    def points(self) -> tuple[float, ...]:
        count = math.floor((self.high - self.low) / self.step + 1e-9) + 1
        if not 0 < count <= _MOST_POINTS:
            raise ValueError(f"'at' has {max(count, 0):,} points: give 1 to {_MOST_POINTS:,}")
        return tuple(float(f"{point:.15g}") for point in self.low + self.step * np.arange(count))


def _points(given: Any) -> Any:
    for point in given if isinstance(given, list) else [given]:
        if isinstance(point, datetime.date) or re.match(r"\d{4}-\d\d-", str(point)):
            raise ValueError(f"{point} is a date: give numbers in the file's own units, such as days since its start")
    return check(Steps, given, "at").points() if isinstance(given, Mapping) else given


class Success(Document):
    file: Inside = STDOUT
    pattern: str

    @model_validator(mode="after")
    def _check(self) -> "Success":
        _compiled(self.pattern)
        return self

    def reader(self) -> Reader:
        return outputs.Phrase(self.file, "", None, None, "", True, None, _compiled(self.pattern))


class Output(Document):
    file: Inside | None = None
    pattern: str | None = None
    match: Literal["only", "first", "last", "all"] = "only"
    column: PositiveInt | str | None = None
    variable: str | None = None
    function: str | None = None
    along: PositiveInt | str | None = None
    at: Annotated[float | tuple[float, ...] | None, BeforeValidator(_points)] = None
    units: Annotated[str, BeforeValidator(str)] = ""
    along_units: Annotated[str, BeforeValidator(str)] = ""
    unterminated: bool = False
    fill: float | None = None

    @model_validator(mode="after")
    def _check(self) -> "Output":
        if [self.pattern, self.column, self.variable, self.function].count(None) != 3:
            raise ValueError("give one of pattern, column, variable and function")
        if self.variable is not None and not self.file:
            raise ValueError("'file' is missing: add it")
        if self.pattern is not None and (self.along or _compiled(self.pattern).groups != 1):
            raise ValueError("a pattern takes no 'along', and needs one group in brackets, such as (\\S+)")
        if self.pattern is None and self.match != "only":
            raise ValueError("'match' is for a pattern: drop it")
        if self.pattern is not None and self.fill is not None:
            raise ValueError("'fill' is not for a pattern: drop it")
        if self.at is not None and self.along is None:
            raise ValueError("'at' needs 'along', the column or the dimension that its points lie along: add it")
        if self.along is not None and isinstance(self.along, int) != isinstance(self.column, int):
            raise ValueError("give 'column' and 'along' both by name, or both by number")
        if isinstance(self.at, tuple):
            Dimension.of("at", self.at)
        return self

    @property
    def place(self) -> str:
        return self.file or STDOUT

    def reader(self, home: Home) -> Reader:
        shared = (self.place, self.units, self.along, self.at, self.along_units, self.unterminated, self.fill)
        if self.pattern is not None:
            return outputs.Pattern(*shared, _compiled(self.pattern), self.match)
        if self.column is not None:
            return outputs.Column(*shared, self.column)
        if self.variable is not None:
            return outputs.Array(*shared, self.variable)
        name = str(self.function)
        return outputs.Computed(*shared, name, _Function(name, home, Import(name, home.path).source))


@cache
def _guard_working_folder() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.chdir" and _in_function.get():
            raise ShoalError("it may not change the working folder, which members share: open `folder / name`")

    sys.addaudithook(hear)


@dataclass(frozen=True)
class _Function:
    """`source` is the hash of its modules when the model was loaded."""

    name: str
    home: Home
    source: str

    def __call__(self, folder: Path) -> Any:
        if self._imported.source != self.source:
            raise ShoalError("its module has changed since the model was loaded")
        with _turn:
            _guard_working_folder()
            token = _in_function.set(True)
            try:
                return self._imported(folder)
            finally:
                _in_function.reset(token)

    @cached_property
    def _imported(self) -> Import:
        return Import(self.name, self.home.path)
