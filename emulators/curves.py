"""A training run's loss and validation error, as a table and a picture in its folder."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from shoal.core.files import write_atomically

# (step, mean loss since the last row, validation error)
Curves = Sequence[tuple[int, float, float]]


def write_curves(folder: Path, curves: Curves) -> None:
    rows = "".join(f"{step},{loss:.6g},{error:.6g}\n" for step, loss, error in curves)
    write_atomically(folder / "curves.csv", f"step,loss,validation_error\n{rows}".encode())


def draw_curves(folder: Path, curves: Curves) -> None:
    steps, *series = np.reshape(curves, (-1, 3)).T
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, values, title in zip(figure.subplots(1, 2), series, ("loss", "validation error"), strict=True):
        axes.plot(steps, values, ".-")
        axes.set(title=title, xlabel="step", yscale="log" if (np.isfinite(values) & (values > 0)).any() else "linear")
    picture = io.BytesIO()
    figure.savefig(picture, dpi=100)
    write_atomically(folder / "curves.png", picture.getvalue())
