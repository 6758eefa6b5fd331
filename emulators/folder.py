"""A trained model on disk, a JSON card and safetensors weights, and what every emulator makes of them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError

from shoal.core.errors import ShoalError
from shoal.core.files import write_atomically
from shoal.core.model import Model
from shoal.core.problem import Arrays, Problem
from shoal.core.residuals import Residuals

# The emulator for each `kind` of card.
KINDS = {
    "stepping": "shoal.emulators.stepping.emulator:SteppingEmulator",
    "regression": "shoal.emulators.regression.emulator:RegressionEmulator",
}
FORMAT = 3
# The cards of these formats do not state their kind.
_KIND_OF_FORMAT = {1: "stepping", 2: "regression"}

CARD, WEIGHTS, RESIDUALS, RECIPE = "model.json", "weights.safetensors", "residuals.json", "recipe.json"
CHECKPOINT = "checkpoint.pt"
# Present if training diverged, with the message that it ended on.
DIVERGED = "diverged.txt"


@dataclass(frozen=True)
class Card:
    """`problem` is None for a user's own table. `settings` are those that it was trained with."""

    problem: str | None
    settings: dict[str, Any]
    network: dict[str, Any]

    kind: ClassVar[str]

    def free_problem(self, name: str) -> Problem:
        """The problem of a card that names none."""
        raise ShoalError(f"{name} is damaged (its card names no problem): copy it again")


@dataclass(frozen=True, eq=False)
class Emulator(Model):
    """`problem` is the one to be solved, and `trained` the one that the weights were fitted to."""

    name: str
    problem: Problem
    trained: Problem
    card: Card
    weights: Arrays
    residuals: Residuals

    # The settings that users may give it, beside its problem's.
    own_settings: ClassVar[tuple[str, ...]] = ()

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self.card), sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return f"sha256:{digest.hexdigest()}"

    @property
    def reference(self) -> str | None:
        return None if self.problem.is_free else f"{self.problem.name}/solver"

    @property
    def known_errors(self) -> Residuals:
        return self.residuals


class Folder(NamedTuple):
    """`equation_hash` is that of the user's equation that it was trained on, if its recipe has one."""

    emulator: type[Emulator]
    card: Card
    weights: Arrays
    residuals: Residuals
    equation_hash: str | None


def write_folder(folder: Path, card: Card, weights: Arrays, residuals: Residuals) -> None:
    """The card goes last: a folder without one is not a model yet."""
    write_atomically(folder / WEIGHTS, safetensors.numpy.save(weights))
    write_atomically(folder / RESIDUALS, f"{json.dumps(asdict(residuals))}\n".encode())
    text = json.dumps({"format": FORMAT, "kind": card.kind, **asdict(card)}, indent=2)
    write_atomically(folder / CARD, f"{text}\n".encode())


def read_folder(folder: Path) -> Folder:
    """It runs no code from the folder, which need hold neither residuals nor a recipe."""

    def read(name: str) -> Mapping[str, Any]:
        return dict(json.loads((folder / name).read_bytes())) if (folder / name).is_file() else {}

    try:
        if not (values := read(CARD)):
            raise ShoalError(f"{folder} has no {CARD}: name a folder that `shoal train` has finished")
        if values["format"] > FORMAT:
            raise ShoalError(f"{folder} has model format {values['format']}, past {FORMAT}: upgrade Shoal")
        emulator = resolve_name(KINDS[_KIND_OF_FORMAT.get(values["format"]) or values["kind"]])
        card = TypeAdapter(emulator.__annotations__["card"]).validate_python(values)
        residuals = TypeAdapter(Residuals).validate_python(read(RESIDUALS))
        weights = safetensors.numpy.load_file(folder / WEIGHTS)
        return Folder(emulator, card, weights, residuals, read(RECIPE).get("equation_hash"))
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise ShoalError(f"{folder} is damaged ({cause:.100}): copy it again, or retrain it") from None
