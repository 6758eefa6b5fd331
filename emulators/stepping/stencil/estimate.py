"""An estimate of the stencil's error, from the `norms` of its own trajectory.

The stencil errs where the grid is too coarse for the flow. All here is in grid units, and so serves every viscosity
and grid.

**For any state there is a cautious bound.** It adds five sources of error in squares:

- the fronts and ripples of that frame;
- what the initial state held near the limit of the grid, or would steepen before the first frame. It fades as the
  spread does;
- a small share of that which shifts the mean, and so outlasts a flow that decays;
- slip and shear, once for each cell that the flow crosses. The tangential component is not conserved at a front, and
  the splitting errs where the flow turns. This sum fades with the spread too;
- the whole error of the stride before, where the flow decays fast. It may lie in longer waves than the flow does, so
  with a share s of the spread left, (1 − s) √s of it counts.

Past a cell Reynolds number of 8 the bound is raised in proportion, as errors then grow along fronts. Its coefficients
were chosen on the tuning states of `benchmarks/survey.py`.

**For disordered flows there is a regression.** In a symmetric state, every front may meet the grid in the worst way,
and the bound must allow for that. In a random field they meet it in all ways, so the error is an average that the norms
predict well, and about a third of the bound. A small network gives the mean μ and the deviation σ of its logarithm, and
the estimate is exp(μ + 3σ + max(d − 6, 0)/2). Here d is the Mahalanobis distance of the frame's `features` from those
of random fields, which is usually about 4. Past `RADIUS` only the bound counts. `benchmarks/fit_estimate.py` fits it.

**Where the grid has been coarsened,** the bound takes each frame on its own grid. The regression takes the run as if it
had all been on the present one, and counts only if the flow was disordered on the first. A frame that is interpolated
to the problem's grid also errs between its points, by a multiple of its ringing and ripple.
"""

import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numba import njit

from shoal.emulators.stepping.stencil.norms import (
    BEND,
    FRONT,
    RINGING,
    RIPPLE,
    SHEAR,
    SIZE,
    SLIP,
    SPEED,
    SPREAD,
    SWAY,
    norms,
)
from shoal.physics.kernels.halo import allocate
from shoal.physics.periodic import resample
from shoal.physics.rollout import SAME_TIME

# Three affine maps, each with its offset as the last row: one that whitens the features, and the network's layers.
REGRESSION = Path(__file__).with_name("regression.json")
# The Mahalanobis distance that holds 99.8% of the frames of random fields, and hardly any of a typed-in state.
RADIUS = 11.0
# No σ is below this, so that a fit cannot be overconfident.
LEAST_DEVIATION = 0.03
# The error of interpolation, over the ringing and ripple of the state.
_BETWEEN_POINTS = 1.5


def with_strides(times: Sequence[float], stride: float) -> tuple[list[float], np.ndarray]:
    """`times` among the whole strides that lead up to them, and their places in that list."""
    strides = (stride * k for k in range(1, math.floor((times[-1] + SAME_TIME) / stride) + 1))
    merged = sorted([*times, *(time for time in strides if all(abs(time - asked) > SAME_TIME for asked in times))])
    return merged, np.searchsorted(merged, times)


def estimate_errors(
    start: np.ndarray, states: Sequence[np.ndarray], times: Sequence[float], stride: float, viscosity: float, grid: int
) -> np.ndarray:
    """The relative error of one member at each time.

    A time between two strides branches off the earlier one, so its estimate does not depend on the other times.

    Args:
        start: Its first state, on the grid of its first stride.
        states: Its state at each time, on that grid or a coarser one.
        times: Those of `with_strides`.
        stride: The length of a stride.
        viscosity: The problem's.
        grid: The points per side to which the states are interpolated.
    """
    first, points = start.shape[-1], [state.shape[-1] for state in states]
    padded = allocate(first)
    starts = {n: norms(resample(start, n, low_pass=True), viscosity, padded) for n in {first, *points}}
    present = np.array([norms(state, viscosity, padded) for state in states])
    course = (np.array([starts[n] for n in points]), present, np.array(points), np.array(times, float))
    return _estimate(starts[first], first, *course, stride, viscosity, grid, *_regression())


@cache
def _regression() -> list[np.ndarray]:
    return [np.array(matrix) for matrix in json.loads(REGRESSION.read_text()).values()]


@njit(cache=True, nogil=True)
def _estimate(
    start: np.ndarray,
    first: int,
    coarsened: np.ndarray,
    present: np.ndarray,
    points: np.ndarray,
    times: np.ndarray,
    stride: float,
    viscosity: float,
    grid: int,
    whitening: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
) -> np.ndarray:
    """`start` has the first state's norms on its grid of `first` points, and `coarsened` on that of each time."""
    errors = np.zeros(len(times))
    curved, rough = math.hypot(start[BEND], start[SWAY]), math.hypot(start[RINGING], start[RIPPLE])
    steep, caution = math.hypot(start[FRONT], start[SLIP]), max(1.0, start[SPEED] / (8 * viscosity * first))
    fading = math.sqrt((0.8 * curved) ** 2 + (2.2 * rough) ** 2 + (0.9 * steep) ** 2)
    lasting = math.hypot(0.1 * curved, 0.16 * steep)
    time_before, spread_before, carried_before, bound_before, disordered = 0.0, start[SPREAD], 0.0, fading, False
    for index, time in enumerate(times):
        if time <= SAME_TIME:
            continue
        now, n = present[index], points[index]
        cells = now[SPEED] * (time - time_before) * n
        left = _share(now[SPREAD], spread_before)
        carried = left * carried_before + cells * math.hypot(0.025 * now[SLIP], 0.0015 * now[SHEAR])
        own = math.hypot(0.46 * now[FRONT], 1.95 * now[RIPPLE])
        bound = math.sqrt(own**2 + (fading * _share(now[SPREAD], start[SPREAD])) ** 2 + lasting**2 + carried**2)
        bound = math.hypot(bound, (1 - left) * math.sqrt(left) * bound_before)
        error, white = caution * bound, _affine(features(coarsened[index], now, time, viscosity, n), whitening)
        distance = math.sqrt((white**2).sum())
        if distance < RADIUS and (n == first or disordered):
            mean, log_deviation = _affine(np.maximum(_affine(white, hidden), 0), output)
            margin = 3 * (math.exp(log_deviation) + LEAST_DEVIATION) + max(distance - 6, 0) / 2
            error = min(error, start[SPREAD] * math.exp(mean + margin))
        if n % grid:
            error = math.hypot(error, _BETWEEN_POINTS * math.hypot(now[RINGING], now[RIPPLE]))
        errors[index] = error / (now[SIZE] + 1e-30)
        if abs(time - stride * round(time / stride)) <= SAME_TIME:
            time_before, spread_before, carried_before, bound_before = time, now[SPREAD], carried, bound
            disordered = distance < RADIUS if n == first else disordered
    return errors


@njit(cache=True)
def features(start: np.ndarray, now: np.ndarray, time: float, viscosity: float, n: int) -> np.ndarray:
    """Logarithms of the first and present norms and ν/Δx, over the initial spread, and of the cells it has crossed."""
    unit = start[SPREAD] + 1e-30
    speeds = np.concatenate((start[SPEED:], now[SPREAD:], np.array([viscosity * n])))
    return np.log(np.append(speeds / unit, unit * time * n) + 1e-4)


@njit(cache=True)
def _affine(vector: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    result = matrix[-1].copy()
    for row, value in enumerate(vector):
        for column in range(len(result)):
            result[column] += value * matrix[row, column]
    return result


@njit(inline="always")
def _share(now: float, before: float) -> float:
    return now / before if now < before else 1.0
