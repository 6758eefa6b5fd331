"""`levee/solver`: the Boussinesq scheme, run on the levee problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model, Status, count_of, failures, fill, rows_of
from shoal.core.problem import Arrays
from shoal.physics.levee import SIDE, Levee
from shoal.reference.boussinesq.basin import Basin

# Waves higher than this share of the depth magnify rounding errors until the two halves of a basin differ by 0.05 mm.
_HIGHEST_SYMMETRIC_WAVE = 0.2


@dataclass(frozen=True)
class LeveeSolver(Model):
    problem: Levee

    name: ClassVar[str] = "levee/solver"
    method: ClassVar[str] = "Boussinesq equations, finite volumes"
    scope: ClassVar[str] = "any setting, and any levee within the basin"
    # With each revision, make the shipped table anew.
    revision: ClassVar[int] = 2

    def cost(self, times: Sequence[float]) -> float:
        return 8e-10 * self.problem.grid**3 * self.problem.duration

    def check(self, times: Sequence[float]) -> None:
        if times and times[-1] > self.problem.duration:
            raise ShoalError(f"the run ends at t = {self.problem.duration:g}, before {times[-1]:g}: raise duration")

    def objections(self, inputs: Arrays) -> dict[int, str]:
        found, (columns, rows, weights) = dict[int, str](), self._gauge()
        for start in range(0, count_of(inputs), 4096):
            some = rows_of(inputs, slice(start, start + 4096))
            first, crossings = self.problem.crossings(some)
            edges = np.clip(rows - first, 0, crossings.shape[1] - 2)
            ends = crossings[:, edges], crossings[:, edges + 1]
            buried = (np.minimum(*ends) <= columns) & (columns <= np.maximum(*ends)) & (edges == rows - first)
            for reason, wrong in (
                ("its levee covers the gauge", (buried | (weights == 0)).all(axis=1)),
                ("its levee leaves the basin", ((crossings < 0) | (crossings >= self.problem.grid)).any(axis=1)),
                ("its sine is too short for the grid", np.abs(some.get("n", 0)) > crossings.shape[1] / 2),
            ):
                found |= dict.fromkeys((start + np.flatnonzero(wrong)).tolist(), reason)
        return dict(sorted(found.items()))

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        outputs, refused = failures(self, times, count_of(inputs)), self.objections(inputs)
        first, crossings = self.problem.crossings(inputs)
        for member, crossed in enumerate(crossings):
            if member not in refused and (answer := self._solve(self.problem.solid(first, crossed), times)):
                fill(outputs, slice(member, member + 1), answer)
        return outputs

    def _gauge(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns, rows and bilinear weights of the four cells around the gauge."""
        grid = self.problem.grid
        place = np.clip(np.array([self.problem.gauge_x, self.problem.gauge_y]) * grid / SIDE - 0.5, 0, grid - 1)
        cells = np.minimum(place.astype(int), grid - 2) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        return cells[:, 0], cells[:, 1], (1 - np.abs(cells - place)).prod(axis=1)

    def _stays_symmetric(self, solid: np.ndarray) -> bool:
        """Whether the water around this levee remains its own mirror image in the basin's middle line."""
        problem = self.problem
        gentle = abs(problem.wave_height) <= _HIGHEST_SYMMETRIC_WAVE * problem.depth_under_wave
        return gentle and problem.grid % 2 == 0 and np.array_equal(solid, solid[:, ::-1])

    def _solve(self, solid: np.ndarray, times: Sequence[float]) -> Arrays | None:
        """A symmetric flow is run on half the basin, with a mirror along the middle."""
        problem, (columns, rows, weights) = self.problem, self._gauge()
        weights = weights * ~solid[columns, rows]
        mirror = np.arange(problem.grid)
        if mirrored := self._stays_symmetric(solid):
            mirror = np.minimum(mirror, mirror[::-1])
        kept, depth = solid[:, : mirror.max() + 1], problem.depth()
        start = np.broadcast_to(problem.wave()[:, :, np.newaxis], (3, *kept.shape))
        basin = Basin(problem.cell, depth, kept, start, problem.friction, problem.dispersion, mirrored)

        surface, around, clock, readings = basin.state[0], (columns, mirror[rows]), [], []
        frames, waiting, shares = np.zeros((len(times), *kept.shape), np.float32), 0, dict[int, float]()
        for now, step in basin.march(problem.duration):
            clock.append(now)
            readings.append(surface[around])
            # A frame is a blend of the states before and after the step that passes its time.
            for index, share in shares.items():
                frames[index] += share * (surface - frames[index])
            shares = {}
            while waiting < len(times) and (times[waiting] < now + step or not step):
                frames[waiting], shares[waiting] = surface, (times[waiting] - now) / (step or 1)
                waiting += 1
        if clock[-1] < problem.duration or not np.isfinite(surface).all():
            return None
        levels = problem.water_level + np.maximum(readings, -depth[columns]) @ weights / weights.sum()
        peak, bed = levels.argmax(), -depth[:, np.newaxis]
        return {
            "d_star": levels[peak],
            "peak_time": np.array(clock[peak]),
            "peak_at_end": np.array(peak == len(levels) - 1),
            "gauge": np.interp(problem.coordinates(())["gauge_time"], clock, levels),
            "level": problem.water_level + np.where(solid, bed, np.maximum(frames[:, :, mirror], bed)),
            "status": np.array(Status.ANSWERED),
        }
