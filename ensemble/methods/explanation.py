"""An emulator's attributions as a labelled dataset, and as a picture."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from shoal.core.errors import ShoalError, suggestion
from shoal.core.model import Model
from shoal.emulators.regression.emulator import RegressionEmulator
from shoal.emulators.stepping.emulator import SteppingEmulator
from shoal.ensemble.io.inputs import check_inputs
from shoal.ensemble.report.latent import draw_latent_plane, latent_plane
from shoal.ensemble.running.function import Function
from shoal.ensemble.sampling.draws import Draws, member_inputs

_STENCIL_REACH, _MAP_REACH = 3, 8


def explain(model: Model | Function, initial: Any, point: tuple[float, float], component: str) -> xr.Dataset:
    if isinstance(model, RegressionEmulator):
        return latent_plane(model)
    if not isinstance(model, SteppingEmulator):
        raise ShoalError(f"{model.name} is a solver or a function, with nothing learned to explain: name an emulator")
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


def around_the_point(explanation: xr.Dataset, reach: int = _STENCIL_REACH) -> xr.Dataset:
    """The explained component near the point, with x and y counted in cells from it. Past a wall all is NaN."""
    near = explanation.sel(component=explanation.attrs["target"])
    for dim, centre in zip("xy", explanation.attrs["index"], strict=True):
        n = near.sizes[dim]
        offsets = np.arange(n) - centre
        near = near.assign_coords({dim: (offsets + n // 2) % n - n // 2 if near.attrs["periodic"] else offsets})
        near = near.reindex({dim: np.arange(-reach, reach + 1)})
    return near


def draw_explanation(explanation: xr.Dataset) -> Figure:
    """Above, each past state's scores half-way through the rollout. Below, their shares and the two stencils."""
    if "latent" in explanation:
        return draw_latent_plane(explanation)
    figure = Figure(figsize=(12, 7.4), layout="constrained")
    figure.suptitle(f"{explanation.attrs['model']}: {explanation.attrs['target']} at one point", parse_math=False)
    above, below = figure.subfigures(2, squeeze=False)[:, 0]
    scores = around_the_point(explanation, _MAP_REACH)["attribution"].isel(time=(explanation.sizes["time"] - 1) // 2)
    stencils = around_the_point(explanation)
    shares, *stencil_axes = below.subplots(1, 3)
    panels = [
        (axes, scores.sel(lag=lag), f"DeepLIFT at t = {scores['time'].item():g}, {lag} back")
        for axes, lag in zip(
            above.subplots(1, scores.sizes["lag"], squeeze=False)[0], scores["lag"].values, strict=True
        )
    ]
    panels += zip(
        stencil_axes,
        (stencils["stencil"], stencils["scheme_stencil"]),
        ("effective stencil", explanation.attrs["scheme"]),
        strict=True,
    )
    for axes, values, title in panels:
        # A logarithmic scale, as the point's own past value outweighs its neighbours' many times.
        top = 10 ** np.ceil(np.log10(max(np.nanmax(np.abs(scores if "time" in values.coords else values)), 1e-12)))
        norm = SymLogNorm(top / 1000, vmin=-top, vmax=top)
        image = axes.pcolormesh(values["x"], values["y"], values.transpose("y", "x"), cmap="RdBu", norm=norm)
        axes.set(title=title, xlabel="cells along x", ylabel="cells along y", aspect=1)
        axes.figure.colorbar(image, ax=axes, shrink=0.85, ticks=top * np.array([-1, -0.01, 0, 0.01, 1]))
    for lag in explanation["lag"].values:
        shares.plot(explanation["time"], explanation["share"].sel(lag=lag), label=f"{lag} back")
    shares.set(title="share of each past state", xlabel="t", ylim=(-0.03, 1.03))
    shares.legend()
    return figure
