"""The process in which a user's function runs. It imports little, as it is started for every study."""

import contextlib
import fcntl
import gc
import inspect
import os
import pickle
import random
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.layout import Layout
from shoal.reference.function.files import is_users, turn_file
from shoal.reference.function.imports import resolve
from shoal.reference.function.integers import guarded
from shoal.reference.function.outputs import Labels
from shoal.reference.function.watcher import Watcher

# Sent around the wait for a turn, which counts towards no timeout.
WAITING, RUNNING = "waiting", "running"

_LONGEST_REASON = 300
# Set in the environment of a function, and so of any study that it runs itself.
NESTING = "SHOAL_NESTING"


class Target(NamedTuple):
    """`function` is the pickle of a function, or the function itself; or None, to import `name` from `base`."""

    name: str
    base: Path
    function: bytes | Callable[..., Any] | None
    constants: Mapping[str, Any]


class Loaded(NamedTuple):
    """`cost` and `parallel` are the function's attributes, if it has them. `file` is that of its named module."""

    signature: inspect.Signature
    cost: Any
    parallel: Any
    file: str | None
    read: frozenset[str]


class Call(NamedTuple):
    """An `exclusive` call takes its turn at once. One that `computes_only` may write and start nothing.

    `layouts` are those that the outputs must have, once they are known.
    """

    inputs: dict[str, np.ndarray]
    exclusive: bool = False
    computes_only: bool = False
    layouts: Mapping[str, Layout] | None = None


class Answer(NamedTuple):
    """`parts` covers the rows in order, each with its outputs or the reason for its failure.

    `layouts` are those of the outputs, unless the call has given them.
    """

    parts: list[tuple[slice, dict[str, np.ndarray] | str]]
    seconds: float = 0.0
    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    logs: frozenset[str] = frozenset()
    sharing: str = ""
    lost: bool = False
    layouts: Mapping[str, Layout] | None = None


class _Server:
    def __init__(self, connection: Connection, target: Target) -> None:
        self._connection, self._target, self._folder = connection, target, Path.cwd()
        self._waited, self._parallel = 0.0, None
        # A function that runs a study of its own must not wait for the turn that it holds.
        self._depth = os.environ[NESTING] = f"{os.environ.get(NESTING, '')}n"
        self._watcher = Watcher(self._wait_for_turn)

    def load(self) -> Loaded:
        name, base, given, _ = self._target
        with self._watcher.watching():
            self._function = pickle.loads(given) if isinstance(given, bytes) else given or resolve(name, base)
        if not callable(self._function):
            raise ShoalError(f"'{name}' is not a function: name one")
        if (scope := getattr(self._function, "__globals__", {})).get("__name__") == "__main__":
            vars(sys.modules["__main__"]).update(scope)  # where `multiprocessing` looks for a script's helpers
        self._folder, self._watcher.sharing = Path.cwd(), ""
        self._parallel, cost = getattr(self._function, "parallel", None), getattr(self._function, "cost", None)
        self._labels = Labels(self._function)
        _reseed()
        # Defaults and annotations may be of the user's own classes, which the parent cannot unpickle.
        plain = inspect.Signature(
            [
                inspect.Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else None)
                for p in inspect.signature(self._function).parameters.values()
            ]
        )
        file = None if given else getattr(sys.modules[name.split(":")[0]], "__file__", None)
        return Loaded(plain, cost, self._parallel, file, frozenset(self._watcher.inputs()))

    def answer(self, call: Call) -> Answer:
        self._waited, read, began = 0.0, set[str](), time.perf_counter()
        self._layouts = call.layouts
        parts = list(self._bisect(call, 0, len(next(iter(call.inputs.values()))), read))
        seconds, watcher = time.perf_counter() - began - self._waited, self._watcher
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        sharing = "" if self._parallel else watcher.sharing
        files = (frozenset(read), watcher.outputs(), frozenset(watcher.logs))
        return Answer(parts, seconds, *files, sharing, layouts=None if call.layouts else self._layouts)

    def _bisect(
        self, call: Call, start: int, stop: int, read: set[str]
    ) -> Iterator[tuple[slice, dict[str, np.ndarray] | str]]:
        """Rows on which the function raises are halved, until the members at fault are alone."""
        try:
            checked, layouts = self._labels.read(self._call(call, slice(start, stop)), stop - start)
            self._layouts = self._layouts or layouts
            if layouts != self._layouts:
                raise ShoalError(_change(self._layouts, layouts))
        except BaseException as error:
            failure = _reason(error)
        else:
            read |= self._watcher.inputs()
            yield slice(start, stop), checked
            return
        if stop - start == 1:
            yield slice(start, stop), failure
        else:
            yield from self._bisect(call, start, (start + stop) // 2, read)
            yield from self._bisect(call, (start + stop) // 2, stop, read)

    def _call(self, call: Call, rows: slice) -> Any:
        inputs = {name: guarded(values[rows].copy()) for name, values in call.inputs.items()}
        os.chdir(self._folder)  # a call that fails may have left it
        with self._watcher.watching(call.computes_only):
            if call.exclusive or self._parallel is False:
                self._watcher.take_turn("has parallel = False" if self._parallel is False else "")
            return self._function(**inputs, **self._target.constants)

    @contextlib.contextmanager
    def _wait_for_turn(self) -> Iterator[None]:
        if self._parallel:
            yield
            return
        from shoal.core.locks import exclusive

        began = time.perf_counter()
        self._connection.send(WAITING)
        with exclusive(turn_file(self._folder, self._depth), blocking=True):
            self._waited += time.perf_counter() - began
            self._connection.send(RUNNING)
            yield


def _change(before: Mapping[str, Layout], now: Mapping[str, Layout]) -> str:
    if {name: own.shape for name, own in before.items()} != {name: own.shape for name, own in now.items()}:
        return "changed the names or shapes of its outputs"
    return "changed the coordinates or units of its outputs: give every member the same"


def _reason(error: BaseException) -> str:
    """One line, with the place in the user's code and the last that a failed program said."""
    if isinstance(error, ShoalError):
        return str(error)
    text = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"raised {type(error).__name__}"
    if str(error) and not isinstance(error, SystemExit):
        text += f": {error!s:.{_LONGEST_REASON}}"
    if isinstance(said := getattr(error, "stderr", None), str | bytes) and said.strip():
        text += f" {os.fsdecode(said).strip().splitlines()[-1]:.{_LONGEST_REASON}}"
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame.f_code.co_filename) and not frame.f_globals.get("__name__", "").startswith("shoal.")
    ]
    return " ".join("".join(c if c.isprintable() else " " for c in "".join([text, *places[-1:]])).split())


def _reseed() -> None:
    """Every process would otherwise start its generators from the same state, and repeat the others' numbers."""
    numpy_random = sys.modules.get("numpy.random")
    for thing in gc.get_objects():
        if numpy_random and issubclass(type(thing), numpy_random.BitGenerator):
            thing.state = type(thing)().state
        elif type(thing) is random.Random:
            thing.seed()
    if "torch" in sys.modules:
        sys.modules["torch"].seed()


def serve(channel: int, lifeline: int, target: Target | None = None) -> None:
    """Answer calls until the parent lets go of the lifeline, when the kernel kills this process and its programs."""
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.set_inheritable(channel, False)
    connection = Connection(channel)
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            server = _Server(connection, target or connection.recv())
            loaded: Loaded | ShoalError = server.load()
        except Exception as error:
            loaded = error if isinstance(error, ShoalError) else ShoalError(f"the function {_reason(error)}")
        connection.send(loaded)
        while True:
            connection.send(server.answer(connection.recv()))
