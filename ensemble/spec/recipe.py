"""What the recipes of all kinds of emulator share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt

from shoal.core.progress import Report
from shoal.ensemble.spec.documents import Document


class Launcher(NamedTuple):
    """The two ways to get workers: for a data-parallel training loop, and for tasks one at a time."""

    train_in_group: Callable[[Any, Path, Report], None]
    start_worker: Callable[[], AbstractContextManager[Any]]


class Training(NamedTuple):
    """`record` is the recipe as JSON values, with all defaults, and with hashes in place of files.

    `run` leaves a model in the folder that it is given.
    """

    config: Any
    record: dict[str, Any]
    run: Callable[[Launcher, Path, Report], None]


class Recipe(Document):
    problem: dict[str, Any] = Field(default_factory=dict)
    network: dict[str, Any]
    batch: PositiveInt = 16
    optimizer: Literal["adamw", "soap"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    seed: int = Field(0, ge=0)

    def plan(self, base: Path, report: Report) -> Training:
        """With its files read from `base`, and refused if anything can be seen to be wrong."""
        raise NotImplementedError
