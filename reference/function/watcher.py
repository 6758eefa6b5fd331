"""What a function reads, writes and starts, as Python's audit events tell it."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from shoal.reference.function.files import changed_at, is_users, is_users_module

# The clock that stamps files runs up to this many nanoseconds behind.
_CLOCK_LAG = 10_000_000
_MOST_LOGS = 100
_WORDS = re.compile(r"""[^\s;&|<>()'"=]+""")
_VARIABLES, _LONGEST_SCRIPT = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)"), 20_000
# For each event, the places of its arguments that are paths which it changes, and of their folder's descriptor.
_CHANGES = {
    "os.remove": ((0,), 1),
    "os.rename": ((0, 1), 2),
    "os.link": ((1,), 3),
    "os.symlink": ((1,), 2),
    "shutil.rmtree": ((0,), 1),
}
# Source that these read is not data: it is counted among the modules, or is only shown in a traceback.
_IMPORTERS = {"importlib._bootstrap_external", "tokenize"}


class _SideEffect(BaseException):
    pass


class Watcher:
    """Calls that share files take turns: one enters `turn` before it first changes a file or starts a program.

    Files and folders from `tempfile` are a call's own, and so is a program that is started in or on one.
    Appending to a file, as to a log, needs no turn.
    """

    def __init__(self, turn: Callable[[], AbstractContextManager[Any]]) -> None:
        # What a call has done that needs a turn, in words, and the files that calls have appended to.
        self.sharing = ""
        self.logs: set[str] = set()
        self._written, self._newly_written = set[str](), set[str]()
        self._computes_only = self._refused = False
        self._turn, self._process, self._folder = turn, os.getpid(), Path.cwd()
        self._own: set[str] = set()
        self._read: dict[str, str] = {}
        self._modules = set(sys.modules)
        self._held: contextlib.ExitStack | None = None
        self._in_turn, self._began, self._earlier = False, 0, set[str]()
        tempfile.gettempdir()  # its first call writes a file
        sys.addaudithook(self._hear)
        self._variables = _watch_environment()

    @contextlib.contextmanager
    def watching(self, computes_only: bool = False) -> Iterator[None]:
        self._computes_only, self._refused = computes_only, False
        self._read, self._in_turn, self._began = {}, False, time.time_ns()
        try:
            with contextlib.ExitStack() as self._held:
                yield
        finally:
            self._held = None
        if self._refused:  # also if the function has caught the first
            raise _SideEffect

    def take_turn(self, cause: str) -> None:
        if self._held and not self._in_turn:
            held, self._held, self._in_turn, self.sharing = self._held, None, True, self.sharing or cause
            try:
                held.enter_context(self._turn())
            finally:
                self._held = held

    def inputs(self) -> set[str]:
        """The files that the last call read and did not make, and the user's modules that are new since the last time.

        A file that was named from the working folder keeps its relative path. `$NAME` is an environment variable.
        """
        found = {f"${name}" for name in self._variables}
        self._variables.clear()
        for path, given in self._read.items():
            with contextlib.suppress(OSError):
                changed = changed_at(Path(path))
                if path in self._written or not Path(path).is_file():
                    continue
                if changed > self._began - _CLOCK_LAG and path not in self._earlier:
                    self._writes(path)
                    self.sharing = self.sharing or f"writes {Path(path).name}"
                else:
                    self._earlier.add(path)
                    found.add(given)
        if len(sys.modules) != len(self._modules):
            new = (sys.modules[name] for name in sys.modules.keys() - self._modules)
            found |= {str(module.__file__) for module in new if is_users_module(module) and module.__spec__}
            self._modules = set(sys.modules)
        return found

    def outputs(self) -> frozenset[str]:
        """The files that are known to be written, and were not the last time."""
        new, self._newly_written = frozenset(self._newly_written), set()
        return new

    def _writes(self, path: str) -> None:
        if path not in self._written:
            self._written.add(path)
            self._newly_written.add(path)

    def _check_allowed(self) -> None:
        if self._computes_only:
            self._refused = True
            raise _SideEffect

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._held is None:
            return
        if event == "open":
            if not arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._reads(arguments[0])
            elif arguments[2] & (os.O_RDWR | os.O_CREAT | os.O_TRUNC) == os.O_RDWR:
                self._reads(arguments[0], updating=True)
            else:
                self._changes(arguments[0], appending=bool(arguments[2] & os.O_APPEND))
        elif event in _CHANGES:
            places, descriptor = _CHANGES[event]
            for place in places if arguments[descriptor] in (None, -1) else ():
                self._changes(arguments[place])
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._check_allowed()
            self._own.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100, as `..` must go
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            self._reads(arguments[0])
        elif event == "subprocess.Popen":
            self._starts(arguments[1], arguments[2])
        elif event in ("os.system", "os.fork"):
            self._starts(arguments or ["another process"], None)

    def _shared(self, given: Any) -> str | None:
        """The absolute path, unless it is the call's own, a library's, or no path at all."""
        if not isinstance(given, str | bytes | os.PathLike) or os.getpid() != self._process:
            return None
        path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
        return path if is_users(path) and not self._is_own(path) else None

    def _is_own(self, path: str) -> bool:
        return bool(self._own) and not self._own.isdisjoint([path, *map(str, Path(path).parents)])

    def _reads(self, given: Any, updating: bool = False) -> None:
        """A file that is open for `updating` is an input, as long as no call changes it."""
        if (path := self._shared(given)) and sys._getframe(2).f_globals.get("__name__") not in _IMPORTERS:
            relative = not Path(os.fsdecode(given)).is_absolute()
            self._read[path] = os.path.relpath(path, self._folder) if relative else path
            if updating or path in self.logs:
                self._earlier.discard(path)
                self.take_turn(f"writes {Path(path).name}")

    def _changes(self, given: Any, appending: bool = False) -> None:
        # `tempfile` opens its folder to make a file without a name.
        if (path := self._shared(given)) and path != tempfile.gettempdir():
            self._writes(path)
            if appending:
                self.logs.update([path] if len(self.logs) < _MOST_LOGS else [])
            else:
                self._check_allowed()
                self.take_turn(f"writes {Path(path).name}")

    def _starts(self, command: Any, folder: Any) -> None:
        """The program, and the files that its command names, count as read."""
        self._check_allowed()
        parts = [os.fsdecode(part) for part in ([command] if isinstance(command, str | bytes) else command)]
        words = [*parts, *(word for part in parts for word in _WORDS.findall(part))]
        paths = [Path(os.fsdecode(folder or ""), word) for word in words]
        for path in (*paths, *(shutil.which(word) for word in words if "/" not in word)):
            self._reads(path)
        self._variables.update(_VARIABLES.findall(" ".join([*parts, *map(_script, paths)])))
        if not any(self._is_own(str(path.absolute())) for path in paths):
            self.take_turn(f"starts {' '.join(parts[2:] if parts[1:2] == ['-c'] else parts).split()[0]}")


def _script(path: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        return path.read_text() if path.is_file() and path.stat().st_size < _LONGEST_SCRIPT else ""
    return ""


def _watch_environment() -> set[str]:
    """The set that gathers the names of the variables which the user's own code looks up. No event tells of those."""
    names = set[str]()

    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            callers = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe(1)))
            caller = next((scope for scope in callers if scope.get("__name__") not in ("os", "collections.abc")), {})
            if is_users(str(caller.get("__file__"))) and not str(caller.get("__name__")).startswith("shoal."):
                names.add(name)
            return str(super().__getitem__(name))

    os.environ.__class__ = Watched
    return names
