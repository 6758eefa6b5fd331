"""Where the runs of a slow model are kept from the moment that they finish until their shard is written."""

import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from shoal.core.files import write_atomically
from shoal.core.problem import Arrays


@dataclass
class Journal:
    """Each finished run is a file in `folder`. What failed runs leave behind goes under `failed`, if there is one.

    `members` are those of the `group` that are being run. `used` says whether a model has looked at the journal.
    """

    folder: Path
    failed: Path | None
    group: str
    members: range = range(0)
    used: bool = False

    def of(self, members: range) -> "Journal":
        """The same journal, for another thread's members."""
        other = replace(self, members=members)
        vars(other)["_earlier"] = self._earlier
        return other

    def record(self, key: str, arrays: Arrays) -> None:
        np.savez(content := io.BytesIO(), *arrays.values(), names=list(arrays))
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder / f"{key}-{uuid.uuid4().hex[:8]}.npz", content.getvalue())

    def recall(self, key: str) -> Arrays | None:
        """A run that an earlier process recorded. Each is given once, as a random model's repeats must differ."""
        self.used = True
        try:
            file = self._earlier[key].pop()
        except LookupError:
            return None
        with np.load(io.BytesIO(file.read_bytes())) as held:
            return {name: held[f"arr_{place}"] for place, name in enumerate(held["names"].tolist())}

    @cached_property
    def _earlier(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for file in self.folder.glob("*.npz"):
            found.setdefault(file.name.partition("-")[0], []).append(file)
        return found


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def keeping(journal: Journal | None) -> Iterator[None]:
    token = _current.set(journal)
    try:
        yield
    finally:
        _current.reset(token)


def current_journal() -> Journal | None:
    return _current.get()
