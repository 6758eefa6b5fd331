"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class ShoalError(Exception):
    """Something the user can put right. The message is one line that names the cause and the fix."""


class OutOfRange(ShoalError):
    """An emulator could answer, but was never measured there."""


class TrialFailed(ShoalError):
    """A model failed on every member that it was tried on. Its `detail` may quote logs, which a server keeps back."""

    def __init__(self, summary: str, detail: str) -> None:
        super().__init__(summary, detail)
        self.summary, self.detail = summary, detail

    def __str__(self) -> str:
        return f"{self.summary}. {self.detail}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: its likely spelling, or else all the choices."""
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{close[0]}'?" if close else f"use one of {', '.join(choices)}"
