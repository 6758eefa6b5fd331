"""A trained model on disk: a JSON card and safetensors weights. Reading one runs no code from it."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError

from shoal.physics.errors import ShoalError
from shoal.physics.problem import Arrays
from shoal.physics.schemes import Scheme

FORMAT = 1
CARD, WEIGHTS = "model.json", "weights.safetensors"
# Present if training diverged, with the message that it ended on.
DIVERGED = "diverged.txt"


@dataclass(frozen=True)
class Range:
    """What the weights were measured on, as closed intervals."""

    until: float
    settings: dict[str, tuple[float, float]]
    states: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Card:
    problem: str
    settings: dict[str, Any]
    network: dict[str, Any]
    step: float
    # The scheme whose residual was the loss, or None if the problem's solver was the teacher.
    scheme: Scheme | None
    range: Range
    # The mean on the problem's own distribution; then the mean and the worst member over the whole range.
    error: float
    range_error: float
    worst_error: float


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.partial")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_folder(folder: Path, card: Card, weights: Arrays) -> None:
    """The card goes last: a folder without one is not a model yet."""
    write_atomically(folder / WEIGHTS, safetensors.numpy.save(weights))
    text = json.dumps({"format": FORMAT, **dataclasses.asdict(card)}, indent=2)
    write_atomically(folder / CARD, f"{text}\n".encode())


def read_folder(folder: Path) -> tuple[Card, Arrays]:
    if not (folder / CARD).is_file():
        raise ShoalError(f"{folder} has no {CARD}: name a folder that `shoal train` has finished")
    try:
        values = json.loads((folder / CARD).read_bytes())
        if values["format"] > FORMAT:
            raise ShoalError(f"{folder} has model format {values['format']}, past {FORMAT}: upgrade Shoal")
        return TypeAdapter(Card).validate_python(values), safetensors.numpy.load_file(folder / WEIGHTS)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise ShoalError(f"{folder} is damaged ({cause:.100}): copy it again, or retrain it") from None
