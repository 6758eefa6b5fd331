"""A program with input decks: each member is one run of it, in a fresh folder."""

import errno
import hashlib
import os
import re
import shutil
import signal
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.layout import Dimension, Layout
from shoal.core.model import Needs
from shoal.reference.function.files import file_digest
from shoal.reference.program import failures
from shoal.reference.program.process import Launcher, launcher
from shoal.reference.program.simulator import Reading, Run, Values
from shoal.reference.program.sources import Home, Source, check_unchanged, furnish, search_path
from shoal.reference.program.surroundings import Surroundings
from shoal.reference.program.templates import Template, Unfillable

# Names that templates may use, and that are no inputs.
RESOURCES = ("cpus", "ranks")

_MASK_HINT = " in places. If all members lack the same, as under a land mask, give 'fill', a number to put there"
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Reader(Protocol):
    """Gets one output from a run's folder."""

    @property
    def layout(self) -> Layout | None:
        """None if only a run can show it."""

    def read(self, folder: Path) -> tuple[np.ndarray, Layout]:
        """Raises ShoalError, whose message is the member's reason, if it is missing or unreadable."""


@dataclass(frozen=True)
class Deck:
    template: Template
    place: str
    mode: int


@dataclass(frozen=True, eq=False)
class Program:
    """A `Simulator`. docs/programs.md describes the settings, which are those of a model file.

    `copies` and `links` go into each folder. `watched` are all the files that must stay as they are while it runs, and
    `loaded` those that have been read already. `settings` is the rest of what decides its answers, as text.
    """

    name: str
    home: Home
    command: tuple[Template, ...]
    decks: tuple[Deck, ...]
    copies: tuple[Source, ...]
    links: Mapping[str, str]
    watched: tuple[Source, ...]
    loaded: tuple[Source, ...]
    surroundings: Surroundings
    parallel: bool | None
    readers: Mapping[str, Reader]
    success: Reader | None
    settings: str
    words: Mapping[str, tuple[str, ...]]
    environment: Mapping[str, str]
    stdin: str | None
    launcher: tuple[Template, ...]
    timeout: float
    retries: int
    cpus: int
    ranks: int
    gpus: int
    cost: float | None
    keep_failed: int

    method: ClassVar[str] = "a program"

    @cached_property
    def _names(self) -> tuple[str, ...]:
        templates = (*(deck.template for deck in self.decks), *self.command)
        return tuple(dict.fromkeys(name for template in templates for name in template.variables))

    @cached_property
    def _places(self) -> set[str]:
        return {held.place for held in (*self.watched, *self.loaded)}

    @cached_property
    def inputs(self) -> Mapping[str, Layout]:
        return {name: Layout(is_text=name in self.words) for name in self._names if name not in RESOURCES}

    @property
    def outputs(self) -> Mapping[str, Layout | None]:
        return {name: reader.layout for name, reader in self.readers.items()}

    @property
    def needs(self) -> Needs:
        return Needs(cpus=self.cpus * self.ranks, gpus=self.gpus, external=True)

    @cached_property
    def fingerprint(self) -> str:
        """Where its files lie is no part of it, so that a study can move, or be sent to a cluster."""
        parts = [
            [word.text for word in self.command],
            sorted((deck.place, deck.template.text) for deck in self.decks),
            sorted((held.place, held.digest) for held in self.watched),
            [getattr(self, name) for name in RESOURCES if name in self._names],
            self.settings,
        ]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def check(self) -> None:
        check_unchanged(self.home.path, self.loaded, self.name)
        self._check_files()
        _environment.cache_clear()
        _which.cache_clear()

    def run(self, values: Values, timeout: float, expected: Mapping[str, Layout]) -> Run:
        with launcher() as own:
            for retries_left in reversed(range(self.retries + 1)):
                (folder := own.scratch / uuid.uuid4().hex[:8]).mkdir()
                try:
                    run = self._attempt(own, folder, values, min(timeout, self.timeout), expected)
                    if not run.reason:
                        break
                    if not retries_left and self.keep_failed:
                        failures.write_script(folder, self._command(values), self.variables, self.stdin)
                        run = replace(run, reason=run.reason + failures.keep(folder, run.reason, self.keep_failed))
                except Unfillable as error:
                    return Run(reason=str(error))
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
        return run

    def run_in(self, folder: Path, values: Values) -> Run:
        folder.mkdir(parents=True, exist_ok=True)
        with launcher() as own:
            try:
                failures.write_script(folder, self._command(values), self.variables, self.stdin)
                return self._attempt(own, folder.resolve(), values, self.timeout, {})
            except Unfillable as error:
                return Run(reason=str(error))

    def _attempt(
        self, own: Launcher, folder: Path, values: Values, timeout: float, expected: Mapping[str, Layout]
    ) -> Run:
        began = time.perf_counter()
        self._furnish(folder, values)
        status, left = own.run(self._command(values), folder, _environment(self), self.stdin, timeout)
        self._check_files()
        sound = status == 0 and not left
        readings, reason = self._read(folder, expected) if sound else ({}, _cause(status, left, timeout))
        reason = reason and reason + (log := failures.end_of_log(folder)) + self._forgotten(folder, log)
        return Run(readings, reason, time.perf_counter() - began)

    def _forgotten(self, folder: Path, log: str) -> str:
        """A hint, if the log names a file that lies beside the model file and was not brought in."""
        names = (name.rstrip(".") for name in re.findall(r"\w[\w./-]*", log))
        beside = (name for name in names if os.path.isfile(self.home.path / name))  # noqa: PTH113, as it never raises
        return next((f"; if it needs {n}, add that to 'files'" for n in beside if not (folder / n).exists()), "")

    def _furnish(self, folder: Path, values: Values) -> None:
        try:
            furnish(folder, self.home.path, self.copies, self.links)
            for deck in self.decks:
                text, file = deck.template.fill(self._with_resources(values)), folder / deck.place
                if "/" in deck.place:
                    file.parent.mkdir(parents=True, exist_ok=True)
                with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, deck.mode | 0o600), "wb") as opened:
                    opened.write(text.encode(errors="surrogateescape"))
        except OSError as error:
            self._check_files()
            fix = "free some space, or set TMPDIR" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "check its files"
            raise ShoalError(f"a folder for {self.name} cannot be made ({error}): {fix}") from None

    def _command(self, values: Values) -> list[str]:
        """A program that is not copied is run where it lies, so that it finds its own libraries."""
        given = self._with_resources(values)
        program, *arguments = (word.fill(given) for word in self.command)
        if "/" not in program:
            program = self._find(program)
        elif os.path.normpath(program) not in self._places:
            program = str(self.home.path / Path(program).expanduser())
        starter = [word.fill(given) for word in self.launcher]
        return [*map(self._find, starter[:1]), *starter[1:], program, *arguments]

    def _find(self, program: str) -> str:
        if not (found := _which(program, _environment(self)["PATH"])):
            raise ShoalError(f"{self.name} needs {program}, which is not on a worker's PATH: install it there")
        if any(own.on_path and own.path == program and own.digest != file_digest(Path(found)) for own in self.watched):
            raise ShoalError(f"{found} is not the {program} that {self.name} was loaded with: use that everywhere")
        return str(Path(found).absolute())

    def _with_resources(self, values: Values) -> Values:
        return {**values, "cpus": self.cpus, "ranks": self.ranks}

    @property
    def variables(self) -> dict[str, str]:
        """Those that it adds to the environment."""
        return dict.fromkeys(_THREADS, str(self.cpus)) | dict(self.environment)

    def _check_files(self) -> None:
        check_unchanged(self.home.path, self.watched, self.name)

    def _read(self, folder: Path, expected: Mapping[str, Layout]) -> tuple[dict[str, Reading], str]:
        try:
            if self.success:
                self.success.read(folder)
        except ShoalError as error:
            return {}, f"did not report success: {error}"
        readings, reasons = {}, []
        for name, reader in self.readers.items():
            try:
                values, layout = reader.read(folder)
                if not np.isfinite(values).all():
                    raise ShoalError(f"it is NaN, infinite or masked{_MASK_HINT if np.isfinite(values).any() else ''}")
                _check_layout(layout, expected.get(name, layout))
                readings[name] = Reading(values, layout)
            except ShoalError as error:
                reasons.append(f"gave no '{name}': {error}".replace(f"{folder}/", ""))
        return readings, next(iter(reasons), "")


@lru_cache(maxsize=8)
def _environment(program: Program) -> dict[str, str]:
    """The worker's own, which is never sent from one machine to another."""
    return {**os.environ, "PATH": search_path(), **program.variables}


@lru_cache(maxsize=64)
def _which(program: str, path: str) -> str | None:
    return shutil.which(program, path=path)


def _check_layout(layout: Layout, usual: Layout) -> None:
    if layout == usual:
        return
    if layout.shape != usual.shape:
        raise ShoalError(
            f"its shape is {layout.shape}, where the first members' was {usual.shape}. Unless it was cut short, "
            "interpolate it with 'along' and 'at'"
        )
    for own, other in zip(layout.dims, usual.dims, strict=True):
        if own != other and isinstance(own, Dimension):
            raise ShoalError(f"its '{own.name}' differs from the first members': interpolate it with 'along' and 'at'")
    if layout.basis != usual.basis:
        raise ShoalError(f"it has {layout.basis or 'no more'}, where the first members had {usual.basis or 'no more'}")
    raise ShoalError("its units or dimensions differ from the first members'")


def _cause(status: int | None, left: str, timeout: float) -> str:
    if left:
        return f"left '{left}' waiting in the background: wait for it or end it, or start a daemon with setsid"
    if status is None:
        return f"ran past the timeout of {timeout:g} s"
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL), as happens when memory runs out"
    return (
        f"exited with status {status}" if status > 0 else f"crashed with signal {-status} ({signal.strsignal(-status)})"
    )
