"""A trained SciNet as a `Model`. It runs on NumPy alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from shoal.core.errors import ShoalError, suggestion
from shoal.core.free_problem import FreeProblem
from shoal.core.model import Device, Status, count_of, rows_of
from shoal.core.problem import Arrays, Problem, Variable, settings_of
from shoal.emulators.folder import Card, Emulator
from shoal.emulators.regression.features import questions_of
from shoal.emulators.regression.kernel import three_layers
from shoal.emulators.regression.neighbours import Neighbours

ROUTES = ("shape", "latent")
# Members go through all layers this many at a time, which stay in the cache.
_AT_ONCE = 2048


@dataclass(frozen=True)
class RegressionCard(Card):
    """`inputs` has the shape of each column that was trained on."""

    inputs: dict[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    flags: tuple[str, ...]
    # A number must lie in its interval, or be one of its choices. An array must lie within `reach` of a trained one.
    intervals: dict[str, tuple[float, float]]
    choices: dict[str, tuple[float, ...]]
    reach: float
    # The largest RMSE of an output on the rows that were held out, and on those that were trained on. Format 2 has
    # the first output's, so report `RegressionEmulator.errors`.
    error: float
    training_error: float

    kind: ClassVar[str] = "regression"

    def free_problem(self, name: str) -> Problem:
        return FreeProblem.of(name, self.inputs, dict.fromkeys(self.outputs, ()))


@dataclass(frozen=True, eq=False)
class RegressionEmulator(Emulator):
    """By the `shape` route the encoder sees each member. By the `latent` route, the latent values of the trained
    rows are interpolated, and only the decoder runs.

    `weights` also holds the table, as `rows.NAME`, with `rows.held_out`.
    """

    card: RegressionCard
    route: str = "shape"

    own_settings: ClassVar[tuple[str, ...]] = ("route",)

    def __post_init__(self) -> None:
        if self.route not in ROUTES:
            raise ShoalError(f"there is no route '{self.route}': {suggestion(str(self.route), ROUTES)}")
        if self.route == "latent" and (any(self.card.inputs.values()) or len(self._continuous) != 1):
            raise ShoalError(f"the latent route needs one continuous input, which {self.name} lacks: drop route")

    @cached_property
    def fingerprint(self) -> str:
        return f"{super().fingerprint} by {self.route}"

    @property
    def method(self) -> str:
        return f"scinet, fitted to {(~self.weights['rows.held_out']).sum():,} rows"

    @property
    def scope(self) -> str:
        shapes = [f"shapes within {self.card.reach:g} of a trained one"] * bool(self.card.reach)
        return ", ".join([f"{name} {self._span(name)}" for name in (*self.card.intervals, *self.card.choices)] + shapes)

    @property
    def settings_taken(self) -> tuple[str, ...]:
        return tuple(questions_of(self.problem, self.card.inputs))

    @property
    def rows(self) -> Arrays:
        return {name.removeprefix("rows."): values for name, values in self.weights.items() if name.startswith("rows.")}

    def errors(self, held_out: bool = True) -> dict[str, float]:
        """Each output's RMSE, in its own units, on the rows that were held out, or else on those trained on."""
        rows = rows_of(self.rows, self.rows["held_out"] == held_out)
        answers = self.evaluate({name: rows[name] for name in self.card.inputs}, ())
        return {name: float(np.sqrt(np.mean((answers[name] - rows[name]) ** 2))) for name in self.card.outputs}

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        return {name: self.problem.outputs[name] for name in (*self.card.outputs, *self.card.flags)}

    def cost(self, times: Sequence[float]) -> float:
        return 3e-7 + 4e-11 * sum(values.size for name, values in self.weights.items() if name.endswith(".weight"))

    def check(self, times: Sequence[float]) -> None:
        if times:
            raise ShoalError(f"{self.name} gives no snapshots: drop times, or use {self.problem.name}/solver")

    def objections(self, inputs: Arrays) -> dict[int, str]:
        found, count, given = {}, count_of(inputs), self._settings | inputs
        if not given.keys() >= self.card.inputs.keys() or any(self.card.inputs.values()):
            if self.route == "latent":
                return dict.fromkeys(range(count), f"the latent route needs {' and '.join(self.card.inputs)}")
            gaps = self.distances(inputs)
            for member in np.flatnonzero(~(gaps <= self.card.reach)).tolist():
                found[member] = (
                    f"its shape is {gaps[member]:.2g} from the nearest trained one, over {self.card.reach:g}"
                )
        for name, value in given.items():
            if name in self.card.intervals:
                wrong = (value < self.card.intervals[name][0]) | (value > self.card.intervals[name][1])
            elif name in self.card.choices:
                wrong = ~np.isin(value, self.card.choices[name])
            else:
                wrong = name in self._trained_settings and value != self._trained_settings[name]
            for member in np.flatnonzero(np.broadcast_to(wrong, count)).tolist() if np.any(wrong) else ():
                found[member] = f"{name} is {value[member] if name in inputs else value}, not {self._span(name)}"
        return dict(sorted(found.items()))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        count, card = count_of(inputs), self.card
        values, flags = np.empty((count, len(card.outputs))), np.empty((count, len(card.flags)), np.int8)
        for start in range(0, count, _AT_ONCE):
            some = rows_of(inputs, rows := slice(start, start + _AT_ONCE))
            seen = self._seen(some)
            latent = self._apply("encoder", seen) if self.route == "shape" else self._interpolate(some)
            asked = [np.broadcast_to((self._settings | some)[name], len(latent)) for name in self.settings_taken]
            values[rows] = self._apply("decoder", np.column_stack([latent, *asked]))
            if card.flags:
                flags[rows] = self._apply("flagger", np.column_stack([seen, *asked]) if asked else seen) > 0
        values = (values * self.weights["output.scale"] + self.weights["output.centre"]).T
        sound = np.isfinite(values).all(axis=0)
        outputs = dict(zip((*card.outputs, *card.flags), (*np.where(sound, values, np.nan), *flags.T), strict=True))
        return outputs | {"status": np.where(sound, Status.ANSWERED, Status.FAILED).astype(np.int8)}

    def encode(self, inputs: Arrays) -> np.ndarray:
        """The (member, neuron) means of the latent."""
        return self._apply("encoder", self._seen(inputs))

    def distances(self, inputs: Arrays) -> np.ndarray:
        """The RMS difference of each member's arrays from those of the nearest trained row."""
        chunks = (
            rows_of(inputs, slice(start, start + 8 * _AT_ONCE)) for start in range(0, count_of(inputs), 8 * _AT_ONCE)
        )
        return np.concatenate([self._nearest(self._arrays(chunk)) for chunk in chunks])

    def _seen(self, inputs: Arrays) -> np.ndarray:
        blocks = self.trained.features(inputs)
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def _arrays(self, inputs: Arrays) -> np.ndarray:
        return np.concatenate([block for block in self.trained.features(inputs) if block.shape[1] > 1], axis=1)

    def _apply(self, part: str, features: np.ndarray) -> np.ndarray:
        return three_layers(np.ascontiguousarray(features, float), self.weights[f"{part}.centre"], *self._layers[part])

    def _interpolate(self, inputs: Arrays) -> np.ndarray:
        """Along the branch of trained rows that share the member's choices. Off all branches, NaN."""
        latent = np.full((count_of(inputs), self.card.network["latent"]), np.nan)
        for choices, along, values in self._branches if self._continuous[0] in inputs else ():
            rows = np.arange(len(latent))
            for name, value in choices.items():
                rows = rows[inputs[name][rows] == value]
            latent[rows] = np.transpose(
                [np.interp(inputs[self._continuous[0]][rows], along, neuron) for neuron in values.T]
            )
        return latent

    def _span(self, name: str) -> str:
        if name in self.card.intervals:
            return "from {:g} to {:g}".format(*self.card.intervals[name])
        choices = self.card.choices.get(name)
        return f"one of {' '.join(f'{value:g}' for value in choices)}" if choices else str(self._trained_settings[name])

    @property
    def _continuous(self) -> list[str]:
        return [name for name in self.card.intervals if name not in self.settings_taken]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return settings_of(self.problem)

    @cached_property
    def _trained_settings(self) -> dict[str, Any]:
        return settings_of(self.trained)

    @property
    def _training_rows(self) -> Arrays:
        return rows_of({name: self.rows[name] for name in self.card.inputs}, ~self.rows["held_out"])

    @cached_property
    def _layers(self) -> dict[str, list[np.ndarray]]:
        """Each part's three matrices, with the bias as a last column."""

        def packed(layer: str) -> np.ndarray:
            return np.column_stack([self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]]).astype(np.float32)

        return {
            part: [packed(f"{part}.{place}") for place in range(3)]
            for part in ("encoder", "decoder", "flagger")[: 2 + bool(self.card.flags)]
        }

    @cached_property
    def _branches(self) -> list[tuple[dict[str, float], np.ndarray, np.ndarray]]:
        rows, names = self._training_rows, [name for name in self.card.choices if name not in self.settings_taken]
        along, latent, branches = rows[self._continuous[0]], self.encode(rows), []
        keys = np.column_stack([0 * along, *(rows[name] for name in names)])
        for key in np.unique(keys, axis=0):
            members = np.flatnonzero((keys == key).all(axis=1))
            members = members[np.argsort(along[members])]
            branches.append((dict(zip(names, key[1:], strict=True)), along[members], latent[members]))
        return branches

    @cached_property
    def _nearest(self) -> Neighbours:
        return Neighbours(self._arrays(self._training_rows))
