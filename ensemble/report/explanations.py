"""Pictures of what an emulator has learned: a SciNet's latent plane, and a network's attributions and stencil."""

import numpy as np
import xarray as xr
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from shoal.ensemble.report.labels import literal
from shoal.ensemble.report.pictures import panels

_MOST_POINTS = 2500


def draw_latent_plane(explanation: xr.Dataset) -> Figure:
    """The two neurons that vary most. A choice sets the colour, and a number the size and, by its sign, the marker."""
    facts, (figure, ((plane, match, errors),)) = explanation.attrs, panels(1, 3, 5, 4.4)
    shown = explanation.isel(row=slice(None, None, explanation.sizes["row"] // _MOST_POINTS + 1))
    neurons = np.argsort(-explanation["latent"].std("row").values)[:2]
    x, y = [*shown["latent"].values.T[neurons], shown["true"].values][:2]
    kinds, number = (shown[facts[key]].values if facts[key] else np.ones(len(x)) for key in ("colour", "size"))
    for colour, kind in enumerate(np.unique(kinds)):
        for marker, side in (("o", number >= 0), ("s", number < 0)):
            rows, label = (
                side & (kinds == kind),
                literal(f"{facts['colour']} = {kind:g}") if facts["colour"] and marker == "o" else None,
            )
            sizes = 2 + 30 * np.abs(number[rows]) / np.abs(number).max()
            plane.scatter(x[rows], y[rows], sizes, f"C{colour}", marker=marker, alpha=0.6, linewidths=0, label=label)
    names = [*(f"r{neuron + 1}" for neuron in neurons), literal(facts["output"])]
    plane.set(
        xlabel=names[0],
        ylabel=names[1],
        title=literal(f"size |{facts['size']}|, squares below 0") if facts["size"] else "",
    )
    if facts["colour"]:
        plane.legend(fontsize=8)
    for held_out, label in ((False, "trained on"), (True, "held out")):
        rows = explanation.isel(row=explanation["held_out"] == held_out)
        match.plot(rows["true"], rows["predicted"], ".", markersize=2, label=label)
        errors.plot(rows["true"], rows["predicted"] - rows["true"], ".", markersize=2)
    match.set(xlabel=literal(f"true {facts['output']}"), ylabel="predicted")
    errors.set(xlabel=literal(f"true {facts['output']}"), ylabel="predicted less true")
    match.legend(markerscale=4)
    figure.suptitle(literal(facts["model"]))
    return figure


_STENCIL_REACH, _MAP_REACH = 3, 8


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
