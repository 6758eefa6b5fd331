"""What a simulator outside Python must do to be a model. Programs and UM-Bridge servers are two such."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from shoal.core.layout import Layout
from shoal.core.model import Needs
from shoal.reference.program.surroundings import Surroundings

# One member's inputs, as Python's numbers, text and lists.
Values = Mapping[str, Any]


class Reading(NamedTuple):
    values: np.ndarray
    layout: Layout


@dataclass(frozen=True)
class Run:
    """The outputs that one run gave, and a `reason` if it lacks any."""

    readings: dict[str, Reading] = field(default_factory=dict)
    reason: str = ""
    seconds: float = 0.0


class Simulator(Protocol):
    """It is picklable, and several threads may run it at once."""

    @property
    def name(self) -> str: ...

    @property
    def method(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """A hash of all that is known to decide its answers."""

    @property
    def inputs(self) -> Mapping[str, Layout]: ...

    @property
    def outputs(self) -> Mapping[str, Layout | None]:
        """None for one whose layout only a run can show."""

    @property
    def cost(self) -> float | None:
        """The seconds of a run, if its user has stated them."""

    @property
    def needs(self) -> Needs: ...

    @property
    def words(self) -> Mapping[str, tuple[str, ...]]:
        """The inputs that take only certain text, with that text."""

    @property
    def surroundings(self) -> Surroundings | None:
        """The files outside its fingerprint that it may read or write, if those can be seen."""

    @property
    def parallel(self) -> bool | None:
        """Whether its runs may overlap, or None if a trial is to show that."""

    def check(self) -> None:
        """Raise ShoalError if it is no longer what was loaded."""

    def run(self, values: Values, timeout: float, expected: Mapping[str, Layout]) -> Run:
        """One member, with its retries. An output fails unless it has the layout that is `expected`, if one is."""

    def run_in(self, folder: Path, values: Values) -> Run:
        """One member, once, for a person to look into. It leaves its files in the new `folder`."""
