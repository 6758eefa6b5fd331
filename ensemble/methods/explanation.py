"""What an emulator has learned, as a labelled dataset."""

from functools import singledispatch
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError, suggestion
from shoal.core.model import Model
from shoal.emulators.regression.emulator import RegressionEmulator
from shoal.emulators.stepping.emulator import SteppingEmulator
from shoal.ensemble.io.inputs import check_inputs
from shoal.ensemble.sampling.draws import Draws
from shoal.ensemble.sampling.points import member_inputs


@singledispatch
def explain(model: Model, initial: Any, point: tuple[float, float], component: str) -> xr.Dataset:
    raise ShoalError(f"{model.name} is a solver or a function, with nothing learned to explain: name an emulator")


@explain.register
def _attributions(model: SteppingEmulator, initial: Any, point: tuple[float, float], component: str) -> xr.Dataset:
    problem, step = model.problem, model.card.step
    model.check([step])
    if problem.grid != model.trained.grid:
        raise ShoalError(f"{model.name} is explained on the grid it was trained on: set grid={model.trained.grid}")
    if component not in problem.components:
        raise ShoalError(f"{problem.name} has no component '{component}': {suggestion(component, problem.components)}")
    if not all(0 <= coordinate <= 1 for coordinate in point):
        raise ShoalError(f"the point {point} is outside the unit square: give x and y from 0 to 1")
    drawn = initial is None
    inputs = member_inputs(Draws(problem.default_inputs(), {}, 1, 0)) if drawn else check_inputs(problem, initial)
    if len(inputs["initial"]) != 1:
        raise ShoalError(f"the input holds {len(inputs['initial'])} members: give the one state to explain")
    if objections := model.objections(inputs):
        raise ShoalError(f"{model.name} does not cover this state ({objections[0]}): give one in its range")

    from shoal.emulators.stepping.attribution import attribute

    axis = problem.coordinates(())["x"]
    i, j = (int(np.abs(axis - coordinate).argmin()) for coordinate in point)
    found = attribute(model, inputs["initial"][0], (problem.components.index(component), i, j))
    steps, history = found.scores.shape[:2]
    weights = np.abs(found.scores).sum(axis=(2, 3, 4))
    plane = ("component", "x", "y")
    return xr.Dataset(
        {
            "attribution": (("time", "lag", *plane), found.scores),
            "change": ("time", found.change),
            "share": (("time", "lag"), weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)),
            "stencil": (plane, found.stencil),
            "scheme_stencil": (plane, found.scheme_stencil),
        },
        {
            "time": step * np.arange(1, steps + 1),
            "lag": np.arange(history, 0, -1),
            "component": list(problem.components),
            "x": axis,
            "y": axis,
        },
        {"model": model.name, "target": component, "index": [i, j], "scheme": str(found.scheme)}
        | {"periodic": int(problem.periodic)},
    )


@explain.register
def _latent_plane(model: RegressionEmulator, *_: Any) -> xr.Dataset:
    """The latent values and the first output for every row of the table, and each output's RMSE."""
    rows, output = model.rows, model.card.outputs[0]
    inputs = {name: rows[name] for name in model.card.inputs}
    found = {"predicted": model.evaluate(inputs, ())[output], "true": rows[output], "held_out": rows["held_out"]}
    errors = {"held_out_error": model.errors(), "training_error": model.errors(held_out=False)}
    taken = (*found, *errors, "latent", "row", "output")
    numbers = {name: values for name, values in inputs.items() if values.ndim == 1 and name not in taken}
    colour, size = (
        next((name for name in names if name in numbers), "") for names in (model.card.choices, model.card.intervals)
    )
    return xr.Dataset(
        {name: ("row", values) for name, values in (numbers | found).items()}
        | {"latent": (("row", "neuron"), model.encode(inputs))}
        | {name: ("output", list(by_output.values())) for name, by_output in errors.items()},
        coords={"output": list(model.card.outputs)},
        attrs={"model": model.name, "output": output, "colour": colour, "size": size},
    )
