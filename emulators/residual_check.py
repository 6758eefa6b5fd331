"""How far an emulator's own trajectory is from satisfying its equation, at one early time."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from shoal.emulators.designs import Design, Engine
from shoal.physics.burgers import Burgers
from shoal.physics.problem import FieldProblem
from shoal.physics.rollout import SAME_TIME
from shoal.physics.schemes import Scheme


def probe_times(design: Design, step: float, until: float) -> tuple[float, float]:
    """A tenth of the way, when shocks have formed and are strongest, and a short step later."""
    first = step * max(1, round(until / step / 10))
    return first, first + (step / 25 if design.any_step else step)


def run_checked(
    engine: Engine, problem: FieldProblem, initial: np.ndarray, times: Sequence[float], probes: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The frames at `times`, and each member's ‖∂q/∂t − f(q)‖ / ‖q‖ between the `probes`, by central differences."""
    merged = np.sort([*times, *(probe for probe in probes if np.abs(np.subtract(times, probe)).min() > SAME_TIME)])
    frames = engine(initial, merged.tolist())
    *asked, first, second = np.searchsorted(merged, np.subtract([*times, *probes], SAME_TIME))
    return frames.take(asked, axis=1), residuals(problem, frames[:, first], frames[:, second], probes[1] - probes[0])


def residuals(problem: FieldProblem, before: np.ndarray, after: np.ndarray, gap: float) -> np.ndarray:
    if isinstance(problem, Burgers):
        # The stencil runs without torch, and faster than torch could check it.
        return np.array([_burgers(a, b, gap, problem.viscosity) for a, b in zip(before, after, strict=True)])
    import torch

    middle = (before + after) / 2
    defect = (after - before) / gap - Scheme().tendency(problem, torch.from_numpy(middle)).numpy()
    return np.sqrt(np.square(defect).sum((1, 2, 3), float) / (np.square(middle).sum((1, 2, 3), float) + 1e-30))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _burgers(before: np.ndarray, after: np.ndarray, gap: float, viscosity: float) -> float:
    n = before.shape[-1]
    q = np.empty((2, n + 2, n + 2), np.float32)
    for c in range(2):
        for i in range(n + 2):
            row, a, b = q[c, i], before[c, (i - 1) % n], after[c, (i - 1) % n]
            for j in range(n):
                row[np.uintp(j + 1)] = np.float32(0.5) * (a[j] + b[j])
            row[0], row[n + 1] = row[n], row[1]
    rate, slope, spread = np.float32(1 / gap), np.float32(n / 2), np.float32(viscosity * n * n)
    half, four, defects, size = np.float32(0.5), np.float32(4), np.float32(0), np.float32(0)
    for c in range(2):
        for i in range(n):
            west, east, south, north, here = q[c, i, 1:], q[c, i + 2, 1:], q[c, i + 1], q[c, i + 1, 2:], q[c, i + 1, 1:]
            other, a, b = q[1 - c, i + 1, 1:], before[c, i], after[c, i]
            for j in range(n):
                along_x = other[j] if c else half * (east[j] + west[j])
                along_y = half * (north[j] + south[j]) if c else other[j]
                advection = slope * (along_x * (east[j] - west[j]) + along_y * (north[j] - south[j]))
                defect = (
                    rate * (b[j] - a[j])
                    + advection
                    - spread * (east[j] + west[j] + north[j] + south[j] - four * here[j])
                )
                defects, size = defects + defect * defect, size + here[j] * here[j]
    return float(np.sqrt(defects / (size + 1e-30)))
