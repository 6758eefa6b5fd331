"""The processes that run one version of a user's function, and the files that their answers rest on."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError
from shoal.reference.function.child import Answer, Call, Target
from shoal.reference.function.files import FOR_PEOPLE, change_times, changed_at, file_digest, installed
from shoal.reference.function.objects import object_digest, pickle_by_value
from shoal.reference.function.process import Process


class Runner:
    """Each thread that calls gets a process to itself, which is kept for later calls.

    `files` has the hash of each module and file that the function has read, or None for one that it also writes. A
    name that begins with `./` is from the working folder, and any other relative one from the study's. One that
    begins with `$` is an environment variable. As it may only name a licence server, its change is just a doubt.
    """

    def __init__(self, name: str, base: Path, function: Callable[..., Any] | None, constants: Mapping[str, Any]):
        self.name, self.files, self.answered = name, dict[str, str | None](), 0
        self._idle, self._lock = list[Process](), threading.Lock()
        self._given = self._surroundings(function, constants)
        self._target = Target(name, base, function and (pickle_by_value(function) or function), constants)
        try:
            first = Process(self._target)
        except ShoalError:
            if not isinstance(self._target.function, bytes):
                raise
            first = Process(target := self._target._replace(function=function))  # its pickle does not load
            self._target = target
        self.loaded = first.loaded
        self._module = self.loaded.file and file_digest(Path(self.loaded.file))
        self.fingerprint = f"{name} {object_digest([self._module, self._given[0]])}"
        self._note(first.loaded.read)
        self._idle.append(first)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_idle", "_lock", "_given")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _idle=[], _lock=threading.Lock())
        if not self._target.base.is_dir():  # on another node, a job's files are in the working folder
            self._target = self._target._replace(base=Path.cwd())

    @property
    def folders(self) -> list[Path]:
        return [Path.cwd(), self._target.base]

    def call(self, call: Call, timeout: float) -> Answer:
        """Raises `Lost` if the process crashes or runs out of time."""
        try:
            process = self._idle.pop()
        except IndexError:
            process = self._start()
        answer = process.ask(call, timeout)
        self._idle.append(process)
        self._note(answer.read, answer.written)
        return answer

    def is_current(self, function: Callable[..., Any] | None, constants: Mapping[str, Any]) -> bool:
        """Whether a new runner would run the same code on the same files."""
        same = self._given == self._surroundings(function, constants)
        return same and all(self._digest(n) == digest for n, digest in self.files.items() if digest)

    def has_changed(self, name: str, digest: str) -> bool:
        return not name.startswith("$") and self._digest(name) not in (digest, None)

    def may_have_changed(self, files: Mapping[str, str], since: float) -> bool:
        """Whether something has changed since that time that a program or a compiled library could read unseen."""
        folders = [*self.folders, *(self._path(name).parent for name in files if not name.startswith("$"))]
        times = [time for path, time in change_times(folders).items() if path.suffix not in FOR_PEOPLE]
        for folder in installed():
            with contextlib.suppress(OSError):
                times += [changed_at(Path(folder))] if "-packages" in folder else []
        return max(times, default=0) > since * 1e9 or any(self._digest(n) != digest for n, digest in files.items())

    def _surroundings(self, function: Callable[..., Any] | None, constants: Mapping[str, Any]) -> tuple[Any, ...]:
        return object_digest([function, sorted(constants.items())]), Path.cwd(), dict(os.environ)

    def _start(self) -> Process:
        process = Process(self._target)
        if (file := process.loaded.file) and file_digest(Path(file)) != self._module:
            raise self._edited(Path(file).name)
        self._note(process.loaded.read)
        return process

    def _note(self, read: frozenset[str], written: frozenset[str] = frozenset()) -> None:
        with self._lock:
            for name in self.files if written else ():
                if os.path.normpath(self._path(name)) in written:
                    self.files[name] = None
            for path in read:
                name = path if path.startswith("$") else self._name(Path(path))
                digest = self._digest(name)
                if digest and self.files.setdefault(name, digest) not in (digest, None):
                    raise self._edited(path)

    def _edited(self, file: str) -> ShoalError:
        return ShoalError(f"{file} changed while {self.name} ran: put it back to resume, or choose another --out")

    def _digest(self, name: str) -> str | None:
        if name.startswith("$"):  # too short to give a password away
            return object_digest(os.environ.get(name[1:]))[:3]
        return file_digest(self._path(name))

    def _name(self, path: Path) -> str:
        if not path.is_absolute():
            return f"./{path}"
        return str(path.relative_to(self._target.base) if path.is_relative_to(self._target.base) else path)

    def _path(self, name: str) -> Path:
        return (Path.cwd() if name.startswith("./") else self._target.base) / name
