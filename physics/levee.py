"""A long wave that meets a levee and floods the land behind it. Lengths are in metres and times in seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from shoal.core.distributions import Choice, Distribution, Uniform
from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays, Problem, Variable, check_positive
from shoal.core.progress import percent
from shoal.physics.fields import check_grid, evolving_field

GRAVITY = 9.81
SIDE = 50.0
_GAUGE_STEP = 0.1
_LONGEST = 600.0
_SHAPE_POINTS = 60
_DATA = Path(__file__).with_name("data")


@dataclass(frozen=True)
class Levee(Problem):
    """A square basin with walls. Levels count from the sea bottom, and `bed` is a list of (x, level) corners.

    At t = 0 the surface is `water_level` + `wave_height` sech²((x − `wave_x`) / `wave_width`), moving towards +x.
    The levee is infinitely high. It runs from y = `levee_from` to `levee_to` along x = `levee_x` + a sin(π n s),
    with s from 0 to 1, or else along `line`: its x at evenly spaced y.
    """

    wave_height: float = 0.05
    wave_x: float = 15.0
    wave_width: float = 10.0
    water_level: float = 0.5
    bed: tuple[tuple[float, float], ...] = ((26.0, 0.0), (36.0, 0.5))
    friction: float = 0.0
    dispersion: bool = True
    levee_x: float = 25.0
    levee_from: float = 10.0
    levee_to: float = 40.0
    gauge_x: float = 40.0
    gauge_y: float = 25.0
    duration: float = 20.0
    grid: int = 250

    name: ClassVar[str] = "levee"
    forms: ClassVar[tuple[tuple[str, ...], ...]] = (("a", "n"), ("line",))
    uncertain: ClassVar[tuple[str, ...]] = (
        *("wave_height", "wave_x", "wave_width", "water_level"),
        *("friction", "levee_x", "gauge_x", "gauge_y"),
    )
    units: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("a", "line", "d_star", *uncertain), "m"),
        "n": "1",
        "friction": "1",
        "peak_time": "s",
    }
    primary: ClassVar[tuple[str, ...]] = ("d_star",)
    table: ClassVar[Path | None] = _DATA / "levee.csv"
    inputs: ClassVar[Mapping[str, Variable]] = {
        "a": Variable((), "float64", "amplitude of the levee's sine"),
        "n": Variable((), "float64", "half periods of the levee's sine"),
        "line": Variable(("point",), "float64", "x of the levee at evenly spaced y"),
    }
    outputs: ClassVar[Mapping[str, Variable]] = {
        "d_star": Variable((), "float64", "highest water level at the gauge"),
        "peak_time": Variable((), "float64", "when that level is reached"),
        "peak_at_end": Variable((), "int8", "the water at the gauge is still rising at the end time"),
        "gauge": Variable(("gauge_time",), "float32", "water level at the gauge"),
        "level": evolving_field("water level, or the bed's where there is none"),
    }

    def __post_init__(self) -> None:
        check_grid(self.grid)
        for name in ("wave_width", "duration"):
            check_positive(name, getattr(self, name))
        if not self.bed or not np.isfinite(self.bed).all() or (np.diff(np.array(self.bed)[:, 0]) <= 0).any():
            raise ShoalError(f"bed is {self.bed}: give [x, level] corners, in the order of x")
        depth = self.depth_under_wave
        if not 0 < depth <= SIDE:
            raise ShoalError(f"the water under the wave is {depth:g} m deep: give a water_level above the bed there")
        limits = dict.fromkeys(("wave_x", "levee_x", "levee_to", "gauge_x", "gauge_y"), (0, SIDE)) | {
            "levee_from": (0, self.levee_to - self.cell),
            "wave_height": (-depth / 2, depth),
            "friction": (0, 1),
            "duration": (0, _LONGEST),
        }
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise ShoalError(f"{name} is {getattr(self, name):g}: give {low:g} to {high:g}")

    @property
    def cell(self) -> float:
        return SIDE / self.grid

    @property
    def depth_under_wave(self) -> float:
        """Of still water at the wave's crest."""
        return float(self.water_level - self._bed_at(self.wave_x))

    def coordinates(self, times: Sequence[float]) -> Arrays:
        axis = (np.arange(self.grid) + 0.5) * self.cell
        series = np.linspace(0, self.duration, max(1, round(self.duration / _GAUGE_STEP)) + 1).round(9)
        return {"time": np.array(times, float), "gauge_time": series, "x": axis, "y": axis}

    def default_inputs(self) -> dict[str, Distribution]:
        return {"a": Uniform(-10.0, 10.0), "n": Choice((1, 2, 3, 4, 5, 6))}

    def features(self, inputs: Arrays) -> list[np.ndarray]:
        return [self.lines(inputs, np.linspace(0, 1, _SHAPE_POINTS))]

    def canonical(self, features: np.ndarray) -> np.ndarray:
        """Of a line and its mirror image, the one that leans the same way."""
        lines = features.round(6)
        lean = lines - lines[:, ::-1]
        flipped = np.take_along_axis(lean, np.abs(lean).round(3).argmax(axis=1)[:, np.newaxis], axis=1) < 0
        return np.where(flipped, lines[:, ::-1], lines)

    def remarks(self, outputs: Any) -> list[str]:
        if not (rising := np.mean(np.asarray(outputs.get("peak_at_end", 0)))):
            return []
        return [f"In {percent(rising)} of members the level is still rising at the end time (peak_at_end)."]

    def appendix(self) -> list[tuple[str, str, Path]]:
        text = (
            "d_star is a level above the sea bottom in an idealised basin, not a design value. These changes to "
            "the standard case move it by the amounts shown, in millimetres. No interval above includes them."
        )
        return [("What else moves d_star", text, _DATA / "levee_sensitivities.csv")]

    def depth(self) -> np.ndarray:
        """Of still water in each column of cells."""
        return self.water_level - self._bed_at(self.coordinates(())["x"])

    def wave(self) -> np.ndarray:
        """The surface above still water and the two velocities at t = 0, in each column."""
        far = np.abs(self.coordinates(())["x"] - self.wave_x) / self.wave_width
        surface = self.wave_height / np.cosh(np.minimum(far, 50)) ** 2
        speed = np.sqrt(GRAVITY / self.depth_under_wave)
        return np.outer([1, speed, 0], surface)

    def lines(self, inputs: Arrays, along: np.ndarray) -> np.ndarray:
        """Each member's x at the shares `along` of the levee's length. Akima's curve joins the points of a line."""
        if "line" not in inputs:
            waves, which = np.unique(inputs["n"], return_inverse=True)
            lines = np.sin(np.pi * np.outer(waves, along))[which]
            lines *= inputs["a"][:, np.newaxis]
            lines += self.levee_x
            return np.asarray(lines)
        given = np.linspace(0, 1, inputs["line"].shape[1])
        if len(given) == 1 or np.array_equal(given, along):
            return np.broadcast_to(inputs["line"], (len(inputs["line"]), len(along)))
        from scipy.interpolate import Akima1DInterpolator

        return np.asarray(Akima1DInterpolator(given, inputs["line"], axis=1)(along))

    def crossings(self, inputs: Arrays) -> tuple[int, np.ndarray]:
        """The levee's first row of cells, and the column in which each member's crosses each edge of a row."""
        first, last = round(self.levee_from / self.cell), round(self.levee_to / self.cell)
        along = (np.arange(first, last + 1) * self.cell - self.levee_from) / (self.levee_to - self.levee_from)
        return first, np.floor(self.lines(inputs, along.clip(0, 1)) / self.cell + 1e-9)

    def solid(self, first: int, crossings: np.ndarray) -> np.ndarray:
        """One levee's (x, y) cells. Neighbouring rows share a column, so there is no diagonal gap."""
        columns, solid = np.arange(self.grid)[:, np.newaxis], np.zeros((self.grid, self.grid), bool)
        ends = crossings[:-1], crossings[1:]
        solid[:, first : first + len(crossings) - 1] = (np.minimum(*ends) <= columns) & (columns <= np.maximum(*ends))
        return solid

    def _bed_at(self, x: float | np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(x, *np.transpose(self.bed)))
