"""A trained model on disk: a JSON card and safetensors weights. Reading one runs no code from it."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError

from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays
from shoal.physics.schemes import Scheme

# Format 1 is a `SteppingCard`, and format 2 a `RegressionCard`.
FORMAT = 2
CARD, WEIGHTS, RESIDUALS = "model.json", "weights.safetensors", "residuals.json"
CHECKPOINT, RECIPE = "checkpoint.pt", "recipe.json"
# Present if training diverged, with the message that it ended on.
DIVERGED = "diverged.txt"


@dataclass(frozen=True)
class Range:
    """What the weights were measured on, as closed intervals."""

    until: float
    settings: dict[str, tuple[float, float]]
    states: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class SteppingCard:
    problem: str
    settings: dict[str, Any]
    network: dict[str, Any]
    step: float
    # The scheme whose residual was the loss, or None if the problem's solver was the teacher.
    scheme: Scheme | None
    range: Range
    # The mean on the problem's own distribution; then the mean and the worst over the whole range.
    error: float
    range_error: float
    worst_error: float


@dataclass(frozen=True)
class RegressionCard:
    """`problem` is None for a user's own table. `inputs` has the shape of each column that was trained on."""

    problem: str | None
    settings: dict[str, Any]
    network: dict[str, Any]
    inputs: dict[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    flags: tuple[str, ...]
    # A number must lie in its interval, or be one of its choices. An array must lie within `reach` of a trained one.
    intervals: dict[str, tuple[float, float]]
    choices: dict[str, tuple[float, ...]]
    reach: float
    # The first output's RMSE on the rows that were held out, and on those that were trained on.
    error: float
    training_error: float


def reduce_errors(errors: np.ndarray, timed: bool) -> np.ndarray:
    """(member, [time], ...) errors to (member, time, 3): their mean, mean square and largest size."""
    rows = errors.reshape(len(errors), errors.shape[1] if timed else 1, -1)
    return np.stack([rows.mean(2, float), np.square(rows).mean(2, float), np.abs(rows).max(2)], axis=-1)


@dataclass(frozen=True)
class Residuals:
    """Each output's errors on members never trained on: their spread and largest size, at each of `times` if any.

    Nothing reads `physics`, which older folders hold. It stays because `digest` is part of their stores' descriptions.
    """

    times: tuple[float, ...] = ()
    spread: dict[str, tuple[float, ...]] = field(default_factory=dict)
    worst: dict[str, tuple[float, ...]] = field(default_factory=dict)
    physics: float | None = None

    @classmethod
    def of(cls, reduced: Arrays, times: Sequence[float] = ()) -> "Residuals":
        """From `reduce_errors` of each output. Failed members are passed over."""
        spread, worst = {}, {}
        for name, rows in reduced.items():
            if len(sound := rows[np.isfinite(rows).all(axis=(1, 2))]):
                mean, square, _ = sound.mean(axis=0).T
                spread[name] = tuple(float(f"{value:.3g}") for value in np.abs(square - mean**2) ** 0.5)
                worst[name] = tuple(float(f"{value:.3g}") for value in sound[:, :, 2].max(axis=0))
        return cls(tuple(round(time, 9) for time in times), spread, worst)

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(dataclasses.asdict(self), sort_keys=True).encode()).hexdigest()


def model_hash(card: SteppingCard | RegressionCard, weights: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(dataclasses.asdict(card), sort_keys=True).encode())
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return f"sha256:{digest.hexdigest()}"


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.partial")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_folder(folder: Path, card: SteppingCard | RegressionCard, weights: Arrays, residuals: Residuals) -> None:
    """The card goes last: a folder without one is not a model yet."""
    write_atomically(folder / WEIGHTS, safetensors.numpy.save(weights))
    write_atomically(folder / RESIDUALS, f"{json.dumps(dataclasses.asdict(residuals))}\n".encode())
    text = json.dumps({"format": 1 if isinstance(card, SteppingCard) else 2, **dataclasses.asdict(card)}, indent=2)
    write_atomically(folder / CARD, f"{text}\n".encode())


def read_equation(folder: Path) -> str | None:
    """The `rates_digest` of the user's equation that it was trained on, if its recipe has one."""
    recipe = folder / RECIPE
    return json.loads(recipe.read_bytes()).get("equation_rates") if recipe.is_file() else None


def read_folder(folder: Path) -> tuple[SteppingCard | RegressionCard, Arrays, Residuals]:
    """A folder need not hold residuals."""
    if not (folder / CARD).is_file():
        raise ShoalError(f"{folder} has no {CARD}: name a folder that `shoal train` has finished")
    try:
        values = json.loads((folder / CARD).read_bytes())
        if values["format"] > FORMAT:
            raise ShoalError(f"{folder} has model format {values['format']}, past {FORMAT}: upgrade Shoal")
        card: SteppingCard | RegressionCard = TypeAdapter(
            SteppingCard if values["format"] == 1 else RegressionCard
        ).validate_python(values)
        residuals = (folder / RESIDUALS).read_bytes() if (folder / RESIDUALS).exists() else b"{}"
        return card, safetensors.numpy.load_file(folder / WEIGHTS), TypeAdapter(Residuals).validate_json(residuals)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise ShoalError(f"{folder} is damaged ({cause:.100}): copy it again, or retrain it") from None
