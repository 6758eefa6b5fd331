"""A study as its user writes it."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pytimeparse2
import xarray as xr
from pydantic import BeforeValidator, Field, InstanceOf, PositiveFloat, TypeAdapter, model_validator

from shoal.core.model import Model
from shoal.ensemble.sampling.draws import Sampling
from shoal.ensemble.spec.correlation import Correlations
from shoal.ensemble.spec.documents import Document

MOST_MEMBERS = 100_000_000
# On a ladder, with the study's own and the reference.
MOST_MODELS = 10
# The statistics that can have a tolerance.
TOLERATED = ("mean", "std", "quantile", "exceedance", "below")

_OneOrMore = BeforeValidator(lambda given: [given] if np.isscalar(given) else given)
_Numbers = Annotated[tuple[float, ...], _OneOrMore]
_Name = Annotated[
    str | InstanceOf[Model] | Callable[..., Any], BeforeValidator(lambda n: str(n) if isinstance(n, Path) else n)
]
_Columns = InstanceOf[pd.DataFrame] | InstanceOf[xr.Dataset] | dict[str, Any] | Path
_Members = Annotated[int, Field(ge=1, le=MOST_MEMBERS)]


def duration(unit: float) -> BeforeValidator:
    """Text such as `30 s` or `2 h`, in units of so many seconds. A bare number is in those units already."""

    def read(given: Any) -> Any:
        if not isinstance(given := _unquoted(given), str):
            return given
        if (seconds := pytimeparse2.parse(given)) is None:
            raise ValueError(f"'{given}' is not a duration: write one such as 30 s, 10 min or 2 h")
        return seconds / unit

    return BeforeValidator(read)


def _share(given: Any) -> Any:
    return float(given.strip()[:-1]) / 100 if isinstance(given, str) and given.strip().endswith("%") else given


def _unquoted(given: Any) -> Any:
    """A constant in quotes is a number, not a file."""
    with contextlib.suppress(ValueError):
        return TypeAdapter(int | float).validate_python(given) if isinstance(given, str) else given
    return given


def _half_width(given: Any) -> float | str:
    """A number, or a percentage as text."""
    if isinstance(given, bool):
        raise ValueError("give a half-width, such as 0.01 or 10%")
    half = TypeAdapter(Annotated[PositiveFloat, Field(allow_inf_nan=False)]).validate_python(_share(given))
    return f"{100 * half:.12g}%" if isinstance(given, str) and "%" in given else half


class Goal(NamedTuple):
    """One key of a `tolerance`: the widest that a statistic's interval may be, absolute or as a share of its value."""

    output: str
    statistic: str
    half_width: float
    relative: bool

    @property
    def key(self) -> str:
        return f"{self.output}_{self.statistic}"

    def allowed(self, best: np.ndarray) -> np.ndarray:
        return self.half_width * (np.abs(best) if self.relative else np.ones(best.shape))


class Correction(Document):
    model: _Name | None = None
    members: Annotated[_Members, Field(ge=8)] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    validation: Path | None = None


class Study(Document):
    model: _Name
    problem: dict[str, Any] = Field(default_factory=dict)
    inputs: _Columns = Field(default_factory=dict)
    designs: _Columns | None = None
    offsets: dict[str, Any] = Field(default_factory=dict)
    correlation: Correlations = ()
    members: _Members | None = None
    tolerance: dict[str, Annotated[float | str, BeforeValidator(_half_width)]] = Field(default_factory=dict)
    seed: int = Field(0, ge=0)
    design: Sampling = "random"
    replicates: int = Field(16, ge=16, le=1024)
    times: _Numbers | None = None
    keep: Literal["fields", "quantities"] = "fields"
    quantiles: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], _OneOrMore] = (0.05, 0.5, 0.95)
    exceedance: dict[str, _Numbers] = Field(default_factory=dict)
    below: dict[str, _Numbers] = Field(default_factory=dict)
    confidence: float = Field(0.95, gt=0, lt=1)
    # The last is the reference. None at all stands for the model's default; `corrected` is false for `none`.
    correct_with: Annotated[tuple[Correction, ...], Field(max_length=MOST_MODELS - 3)] = ()
    corrected: bool = Field(True, exclude=True)
    guard: Literal["physics", "range"] | None = None
    solver_budget: Annotated[float, duration(60), Field(ge=0)] = 10.0
    timeout: Annotated[float, duration(1), Field(gt=0)] | None = None
    max_failed: Annotated[float, BeforeValidator(_share), Field(ge=0, le=1)] = 0.01

    @property
    def goals(self) -> list[Goal]:
        parts = ((*key.rpartition("_")[::2], half) for key, half in self.tolerance.items())
        return [Goal(output, statistic, _share(half), isinstance(half, str)) for output, statistic, half in parts]

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(given)
        if (correction := values.get("correct_with")) in ("none", False):
            values |= {"correct_with": (), "corrected": False}
        elif correction == []:
            raise ValueError("'correct_with' is an empty list: name a model, or write 'none'")
        else:
            listed = correction if isinstance(correction, list | tuple) else [] if correction is None else [correction]
            named = (isinstance(item, str | Path | Model) or callable(item) for item in listed)
            values["correct_with"] = [{"model": i} if is_name else i for i, is_name in zip(listed, named, strict=True)]
        if isinstance(inputs := values.get("inputs"), Mapping) and not isinstance(inputs, xr.Dataset):
            values["inputs"] = {name: _unquoted(value) for name, value in inputs.items()}
        if isinstance(problem := values.get("problem"), Mapping) and hasattr(values.get("inputs", {}), "keys"):
            uncertain = {k: v for k, v in problem.items() if isinstance(v, Mapping) and "distribution" in v}
            for name in uncertain.keys() & set(values.get("inputs", {})):
                raise ValueError(f"'{name}' is under both problem and inputs: keep one")
            values["problem"] = {name: value for name, value in problem.items() if name not in uncertain}
            if uncertain:
                values["inputs"] = {**values.get("inputs", {}), **uncertain}
        if values.get("members") is not None and values.get("tolerance"):
            raise ValueError("'tolerance' chooses the number of members: drop it or 'members'")
        return values
