"""Running a command under a supervisor, which no process that it starts can outlive."""

import contextlib
import errno
import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError
from shoal.core.interruption import stop_if_abandoned
from shoal.reference.program import supervisor

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_EXIT = 0.05, 10.0
_CAUSES = {
    errno.ENOENT: "it, or the interpreter on its first line, is missing; a script must have Unix line ends",
    errno.EACCES: "it may not be executed: run chmod +x on it, and see that TMPDIR's disk allows programs",
    errno.ENOEXEC: "it is no program for this machine: a script needs a first line such as #!/bin/sh",
}


class Launcher:
    """It runs one command at a time. `scratch` is a folder that lasts as long as it does."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="shoal-program-")).resolve()
        self._channel, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", supervisor.__file__, str(theirs.fileno()), str(self.scratch)]
            streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run(command, pass_fds=[theirs.fileno()], start_new_session=True, check=True, **streams)
        self._environment: Mapping[str, str] = {}
        self.close = weakref.finalize(self, _close, self._channel, self.scratch, os.getpid())

    def run(
        self, command: Sequence[str], folder: Path, environment: Mapping[str, str], stdin: str | None, timeout: float
    ) -> tuple[int | None, str]:
        """The exit status, or None after the `timeout`, and the name of any unfinished process that had to be ended.

        The logs are the files `stdout` and `stderr` in `folder`.
        """
        changed, self._environment = None if environment is self._environment else environment, environment
        request = {"command": command, "folder": str(folder), "environment": changed, "stdin": stdin}
        try:
            self._channel.settimeout(None)
            self._channel.sendall(json.dumps(request | {"timeout": timeout}).encode() + b"\n")
            reply = json.loads(self._receive())
        except (ConnectionError, json.JSONDecodeError):
            raise ShoalError(f"the process that watches {command[0]} was killed: the same command resumes") from None
        if "error" in reply:
            raise ShoalError(
                f"{command[0]} cannot be started: {_CAUSES.get(reply['error'], os.strerror(reply['error']))}"
            )
        return reply["status"], reply["left"]

    def _receive(self) -> bytes:
        self._channel.settimeout(_SECONDS_BETWEEN_LOOKS)
        while True:
            with contextlib.suppress(TimeoutError):
                return self._channel.recv(4096)
            stop_if_abandoned()


def _close(channel: socket.socket, scratch: Path, owner: int) -> None:
    """Returns once the supervisor has ended everything. Closing is not enough, as a fork may hold a copy."""
    if os.getpid() != owner:
        return
    with channel, contextlib.suppress(OSError):
        channel.shutdown(socket.SHUT_WR)
        channel.settimeout(_SECONDS_TO_EXIT)
        while channel.recv(4096):
            pass
    shutil.rmtree(scratch, ignore_errors=True)  # in case the supervisor was killed


_idle: queue.SimpleQueue[Launcher] = queue.SimpleQueue()


def _forget() -> None:
    global _idle
    _idle = queue.SimpleQueue()


os.register_at_fork(after_in_child=_forget)


@contextlib.contextmanager
def launcher() -> Iterator[Launcher]:
    """One that nobody else is using. After any error or interrupt it is closed, which ends what it was running."""
    try:
        taken = _idle.get_nowait()
    except queue.Empty:
        taken = Launcher()
    try:
        yield taken
    except BaseException:
        taken.close()
        raise
    _idle.put(taken)
