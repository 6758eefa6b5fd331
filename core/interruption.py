"""How a long evaluation on a thread learns that nobody waits for it any more."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_stopping: ContextVar[Event | None] = ContextVar("stopping", default=None)


@contextmanager
def interruptible(stopping: Event) -> Iterator[None]:
    token = _stopping.set(stopping)
    try:
        stop_if_abandoned()
        yield
    finally:
        _stopping.reset(token)


def stop_if_abandoned() -> None:
    if (stopping := _stopping.get()) and stopping.is_set():
        raise CancelledError
