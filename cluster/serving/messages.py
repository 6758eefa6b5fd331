"""What passes between the front and the replicas, and the limits on it."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import Field

from shoal.ensemble.spec.documents import Document

JSON, NPZ = "application/json", "application/x-npz"


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32 * 2**20
    answer_bytes: int = 64 * 2**20
    members: int = 100_000
    # Nominal seconds on one core, of a prediction and of a study.
    seconds: float = 60.0
    study_seconds: float = 3600.0
    study_members: int = 10_000_000
    study_bytes: float = 2e10
    queue: int = 256
    queue_bytes: int = 512 * 2**20
    studies: int = 16
    batch: int = 64


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


class Prediction(Document):
    """`inputs` has an array for each input, with a row for each member. `settings` are those of the problem."""

    inputs: dict[str, Any]
    times: list[float] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    fallback: bool = False


class Call(NamedTuple):
    """The front reads no body of a prediction: a replica does. `options` is the JSON beside a binary body."""

    action: Literal["predict", "InputSizes", "OutputSizes", "Evaluate"]
    body: bytes
    given_as: str = JSON
    wanted_as: str = JSON
    options: str = "{}"


class Reply(NamedTuple):
    """If `code` is not 200, `body` is the message."""

    code: int
    body: bytes
