"""An identity is all that decides an answer, as JSON values. Nothing stored is reused unless its identity is equal."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

Identity = Mapping[str, Any]

_LONGEST_SHOWN = 60


def difference(held: Identity, wanted: Identity) -> str | None:
    """The first key in which they differ, in words. A key that is missing equals one that is empty."""
    for key in (key for key in {**wanted, **held} if _filled(held.get(key)) != _filled(wanted.get(key))):
        there, here = (str(side.get(key)) for side in (held, wanted))
        shown = key != "model" and max(len(there), len(here)) <= _LONGEST_SHOWN
        return f"{key}: {there} there, {here} here" if shown else f"{key}: they differ"
    return None


def short_hash(identity: Identity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def _filled(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = {key: item for key, item in zip(value, map(_filled, value.values()), strict=True) if item is not None}
    return None if value in ({}, []) else value
