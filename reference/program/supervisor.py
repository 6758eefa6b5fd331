"""The process that runs one worker's programs, and ends all that they started. This file is also its script.

It is an orphan in a session of its own, so that whatever kills the worker spares it, and it adopts the programs'
orphans, so that none can slip away. When its channel closes it ends them, deletes its folder, and exits.
"""

import contextlib
import ctypes
import fcntl
import json
import math
import os
import select
import shutil
import signal
import socket
import sys
import time
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36
# By Python, or by a shell that started it in the background. A program expects them as usual.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT)
# A launcher such as srun needs a moment, after SIGTERM, to end its ranks on other machines.
_SECONDS_TO_END = 2.0
# What a program has left running is waited for until it has been idle for this long: as a daemon, and otherwise.
_SECONDS_IDLE, _SECONDS_ASLEEP = 0.3, 5.0

STDOUT, STDERR = "stdout", "stderr"


class _Supervisor:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._environment = channel, dict[bytes, bytes]()
        channel.set_inheritable(False)
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._signals, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: channel.shutdown(socket.SHUT_RDWR))
        # Programs inherit one end of this pipe. Should this process itself be killed, the other end closes, and the
        # kernel signals the pipe's owner: the running program's process group.
        self._tripwire, self._held = os.pipe()
        os.set_inheritable(self._tripwire, True)
        fcntl.fcntl(self._tripwire, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self._tripwire, fcntl.F_SETFL, os.O_ASYNC)

    def run(
        self, command: list[str], folder: str, environment: dict[str, str] | None, stdin: str | None, timeout: float
    ) -> dict[str, Any]:
        """Its exit `status`, which is None after a timeout, or else the `error` that kept it from starting.

        `left` names a process that it left asleep, and whose work may be missing.
        Without an `environment`, it has that of the last run.
        """
        deadline = time.monotonic() + timeout
        if environment is not None:
            self._environment = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, stdin or os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, STDOUT, os.O_WRONLY | os.O_CREAT, 0o666),
            (os.POSIX_SPAWN_OPEN, 2, STDERR, os.O_WRONLY | os.O_CREAT, 0o666),
        ]
        try:
            os.chdir(folder)
            variables = self._environment | {b"PWD": os.fsencode(folder)}
            pid = os.posix_spawn(command[0], command, variables, file_actions=streams, setpgroup=0, setsigdef=_IGNORED)
        except OSError as error:
            return {"error": error.errno}
        try:
            fcntl.fcntl(self._tripwire, fcntl.F_SETOWN, -pid)
            while not (ended := os.waitpid(pid, os.WNOHANG))[0] and time.monotonic() < deadline:
                self._wait(deadline - time.monotonic())
            finished = ended[0] and (ended[1] or self._settles(folder, deadline))
            left = _attached() if finished and not ended[1] and _has_children() else ""
            return {"status": os.waitstatus_to_exitcode(ended[1]) if finished else None, "left": left}
        finally:
            self._end_all()

    def _wait(self, seconds: float) -> None:
        """Until a child ends. The worker sends nothing during a run, so a readable channel is a closed one."""
        ready, _, _ = select.select([self._signals, self._channel.fileno()], [], [], min(max(seconds, 0), 3600))
        if self._channel.fileno() in ready:
            raise EOFError
        if ready:
            os.read(self._signals, 4096)

    def _settles(self, folder: str, deadline: float) -> bool:
        """Whether the work that a program has left in the background ends in time. An idle daemon is no work."""
        before, since = None, -math.inf
        while _has_children():
            if (now := time.monotonic()) > deadline:
                return False
            activity, writing = _activity(folder)
            if activity != before or writing:
                before, since = activity, now
            elif now - since > (_SECONDS_ASLEEP if _attached() else _SECONDS_IDLE):
                break
            self._wait(_SECONDS_IDLE / 3)
        return True

    def _end_all(self) -> None:
        deadline, told = time.monotonic() + _SECONDS_TO_END, set[psutil.Process]()
        while _has_children():
            late = time.monotonic() > deadline
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if late or process not in told:
                        process.send_signal(signal.SIGKILL if late else signal.SIGTERM)
                        told.add(process)
            time.sleep(0.005)


def _has_children() -> bool:
    """Those that have ended are collected first."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _attached() -> str:
    """The name of a descendant that has not made itself a daemon, in a session of its own."""
    for process in reversed(psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == os.getsid(0) and process.status() != psutil.STATUS_ZOMBIE:
                return str(process.name())
    return ""


def _activity(folder: str) -> tuple[dict[int, float], bool]:
    """The CPU seconds of each descendant, and whether any has a file of the run open, other than its logs."""
    seconds, writing, logs = {}, False, (f"{folder}/{STDOUT}", f"{folder}/{STDERR}")
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            seconds[process.pid] = sum(process.cpu_times()[:2])
            writing |= any(f.path.startswith(f"{folder}/") and f.path not in logs for f in process.open_files())
    return seconds, writing


def _serve(descriptor: int, scratch: str) -> None:
    channel = socket.socket(fileno=descriptor)
    supervisor = _Supervisor(channel)
    with contextlib.suppress(EOFError, ConnectionError, json.JSONDecodeError):
        for line in channel.makefile("rb"):
            channel.sendall(json.dumps(supervisor.run(**json.loads(line))).encode())
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__" and not os.fork():
    _serve(int(sys.argv[1]), sys.argv[2])
