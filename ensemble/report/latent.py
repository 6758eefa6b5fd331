"""What a SciNet has learned: its latent plane, and its answers beside the true ones."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shoal.emulators.regression.emulator import RegressionEmulator
from shoal.ensemble.report.pictures import literal, panels

_MOST_POINTS = 2500


def latent_plane(model: RegressionEmulator) -> xr.Dataset:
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
