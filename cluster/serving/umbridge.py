"""The UM-Bridge protocol's flat vectors, to and from a model's named arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json

from shoal.core.errors import ShoalError
from shoal.core.model import Model
from shoal.core.problem import Arrays
from shoal.ensemble.io.inputs import check_times


def as_prediction(given: Mapping[str, Any]) -> dict[str, Any]:
    """`config` holds `times`, `fallback` and the problem's settings."""
    config = dict(given.get("config") or {})
    own = {key: config.pop(key) for key in ("times", "fallback") if key in config}
    return own | {"settings": config, "inputs": {"input": given.get("input")}}


def output_names(model: Model, times: Sequence[float]) -> list[str]:
    """A vector for each field, or for each output, unless the problem names its primary ones."""
    measured = {name: variable for name, variable in model.outputs(times).items() if not variable.is_flag}
    return (
        [*model.problem.primary] or [name for name, variable in measured.items() if variable.is_field] or list(measured)
    )


class Vectors:
    """A member is one input vector: its arrays, flattened and joined in their order."""

    def __init__(self, model: Model, times: Sequence[float] | None) -> None:
        if not model.problem.outputs:
            raise ShoalError(
                f"{model.name} does not declare the sizes of its outputs: use /models/{model.name}/predict"
            )
        self._model, self._times, problem = model, check_times(model.problem, times), model.problem
        self._coordinates = problem.coordinates(self._times)
        self._shapes = {name: problem.inputs[name].shape(self._coordinates) for name in problem.forms[0]}
        self._shapes |= dict.fromkeys(model.settings_taken or (), ())

    def sizes(self, action: str) -> bytes:
        if action == "InputSizes":
            return to_json({"inputSizes": [sum(map(math.prod, self._shapes.values()))]})
        outputs = self._model.outputs(self._times)
        shapes = [outputs[name].shape(self._coordinates) for name in output_names(self._model, self._times)]
        return to_json({"outputSizes": list(map(math.prod, shapes))})

    def inputs(self, given: Any) -> Arrays:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        try:
            (vector,) = np.array(given, float).reshape(len(given), ends[-1])
        except (TypeError, ValueError):
            raise ShoalError(f"the input must be one vector of {ends[-1]} numbers: {', '.join(self._shapes)}") from None
        parts = zip(self._shapes.items(), np.split(vector, ends[:-1]), strict=True)
        return {name: part.reshape(1, *shape) for (name, shape), part in parts}
