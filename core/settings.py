"""Turning users' keys and values into checked objects."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from shoal.core.errors import ShoalError, suggestion

Checked = TypeVar("Checked")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def check(kind: type[Checked], values: Mapping[str, Any], where: str) -> Checked:
    """Build a document or a dataclass from `values`, or name the first thing wrong with them."""
    if dataclasses.is_dataclass(kind):
        known = [field.name for field in dataclasses.fields(kind)]
        for key in values.keys() - known:
            raise ShoalError(f"{where}: unknown setting '{key}': {suggestion(str(key), known)}")
        values = {key: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for key, v in values.items()}
    try:
        return _adapter(kind).validate_python(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise ShoalError(f"{where}: '{place}' is missing: add it") from None
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "union_tag_invalid", "union_tag_not_found"):
            cause = f"{cause[0].lower()}{cause[1:]}, not {' '.join(repr(first['input']).split()):.60}"
        raise ShoalError(": ".join(part for part in (where, place, cause) if part)) from None
