"""Starting, asking and ending the process of a user's function."""

import contextlib
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, cast

import cloudpickle
import psutil

from shoal.core.errors import ShoalError
from shoal.core.interruption import stop_if_abandoned
from shoal.reference.function.child import RUNNING, WAITING, Answer, Call, Loaded, Target, serve

_SCRIPT = (
    "import sys; _, channel, lifeline, *sys.path = sys.argv; del sys.argv[1:]; "
    "from shoal.reference.function.child import serve; serve(int(channel), int(lifeline))"
)
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_EXIT = 0.05, 2.0


class Lost(Exception):
    """The process has crashed, or has been ended at its timeout. The message is the member's reason."""


class Process:
    """It leads a session of its own, so that the programs that it starts end with it."""

    def __init__(self, target: Target) -> None:
        ours, theirs = socket.socketpair()
        lifeline, held = os.pipe()
        with theirs:
            if callable(target.function):
                with ThreadPoolExecutor(1) as fresh:  # OpenMP hangs in a fork of a thread that has used it
                    pid = fresh.submit(_fork, target, theirs.fileno(), lifeline, (held, ours.fileno())).result()
                self._child = psutil.Process(pid)
            else:
                passed = (theirs.fileno(), lifeline)
                command = [sys.executable, "-P", "-c", _SCRIPT, *map(str, (*passed, *sys.path))]
                self._child = psutil.Popen(command, stdin=subprocess.DEVNULL, pass_fds=passed, start_new_session=True)
        os.close(lifeline)
        self._connection = Connection(ours.detach())
        self._end = weakref.finalize(self, _end, self._child, self._connection, held, os.getpid())
        try:
            loaded = self._exchange(None if callable(target.function) else cloudpickle.dumps(target), math.inf)
        except Lost as lost:
            raise ShoalError(f"{target.name} {lost} while it was imported: mend its module") from None
        if isinstance(loaded, ShoalError):
            self._end()
            raise loaded
        self.loaded: Loaded = loaded

    def ask(self, call: Call, timeout: float) -> Answer:
        return cast(Answer, self._exchange(pickle.dumps(call), timeout))

    def _exchange(self, message: bytes | None, timeout: float) -> Any:
        try:
            if message:
                self._connection.send_bytes(message)
            left = timeout
            while True:
                began = time.monotonic()
                reply = self._receive(left, timeout)
                if reply != WAITING:
                    return reply
                left -= time.monotonic() - began
                if self._receive(math.inf, timeout) != RUNNING:
                    raise EOFError
        except (EOFError, ConnectionError):
            raise Lost(_cause(self._end())) from None
        except BaseException:
            _kill(self._child)
            self._end()
            raise

    def _receive(self, seconds: float, timeout: float) -> Any:
        deadline = time.monotonic() + seconds
        while not self._connection.poll(_SECONDS_BETWEEN_LOOKS):
            stop_if_abandoned()
            if self._child.status() == psutil.STATUS_ZOMBIE:  # a process that it forked may still hold the channel
                raise EOFError
            if time.monotonic() > deadline:
                raise Lost(f"ran past the timeout of {timeout:g} s")
        return self._connection.recv()


def _fork(target: Target, channel: int, lifeline: int, parents: tuple[int, ...]) -> int:
    """For a function that has no pickle, such as one that holds a shared library or a connection."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of the other threads
        if pid := os.fork():
            return pid
    try:
        os.setsid()
        for descriptor in parents:
            os.close(descriptor)
        serve(channel, lifeline, target)
    finally:
        os._exit(0)


def _end(child: psutil.Process, connection: Connection, lifeline: int, owner: int) -> int | None:
    """Gives its exit status. It is first let exit by itself, so that it closes the function's files."""
    if os.getpid() != owner:
        return None
    with socket.socket(fileno=os.dup(connection.fileno())) as channel:
        channel.shutdown(socket.SHUT_RDWR)  # closing is not enough, as a fork may hold a copy
    connection.close()
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.002)
    _kill(child)
    os.close(lifeline)
    return child.wait()


def _kill(child: psutil.Process) -> None:
    """Descendants that have left its process group are found by their parents."""
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        for process in child.children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        child.kill()
        os.killpg(child.pid, signal.SIGKILL)


def _cause(status: int | None) -> str:
    if status is None or status >= 0:
        return f"ended its process with status {status}"
    if -status == signal.SIGKILL:
        return "was killed (SIGKILL), as happens when memory runs out"
    return f"crashed with signal {-status:d} ({signal.strsignal(-status)})"
