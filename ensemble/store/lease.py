"""A lock for object stores, which have none that dies with its process."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

# The holder rewrites the lease this often. One that stays the same for so many beats is taken over.
_BEAT, _MISSED_BEATS = 1.0, 10


class Held(Exception):
    pass


@contextlib.contextmanager
def lease(path: Path) -> Iterator[None]:
    """No clocks are compared: a rival only watches whether the lease changes."""
    fs, name, owner, done = cast(Any, path).fs, str(path), uuid.uuid4().hex, threading.Event()

    def read() -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return bytes(fs.cat_file(name))
        return None

    def renew() -> None:
        while not done.wait(_BEAT):
            with contextlib.suppress(OSError):
                fs.pipe_file(name, f"{owner} {time.time()}".encode())

    if (seen := read()) is not None:
        for _ in range(_MISSED_BEATS):
            time.sleep(_BEAT)
            if read() not in (seen, None):
                raise Held
        path.unlink(missing_ok=True)
    try:
        fs.pipe_file(name, owner.encode(), mode="create")
    except FileExistsError:
        raise Held from None
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        path.unlink(missing_ok=True)
