"""A Runge-Kutta stage of the shallow-water equations: MUSCL slopes, hydrostatic reconstruction, HLL fluxes.

Slopes are van Leer's, of Yamamoto and Daiguji's fourth-order differences. The bed is handled as by Audusse et al.
Pressure enters only through differences of the surface, so a lake at rest stays at rest, also in float32
and beside dry land.
"""

from math import sqrt
from typing import Any

import numpy as np

from shoal.physics.kernels.simd import WIDTH, broadcast, load, store
from shoal.physics.levee import GRAVITY
from shoal.reference.boussinesq.layout import GHOSTS, PITCH, THINNEST, Layout, formula, kernel, reflect

_LARGEST_FROUDE = 3.0
_TINY = 1e-20
# Where the surface, the velocity along an axis and the velocity across it begin in a state.
_Planes = tuple[int, int, int]

# Scratch rows. A set of faces has four for the low side of its cells and four for the high side: surface, still
# depth, and the velocity across and along the face. A set of fluxes has mass, momentum across the face as the
# cell before and the cell after feel it, and momentum along it. A set of steps has the three variables' differences.
_STEPS, _HIGH, _FACES, _FLUXES = 3 * PITCH, 4 * PITCH, 8 * PITCH, 4 * PITCH
_X_FACES, _Y_FACES = WIDTH, WIDTH + _FACES
_X_FLUXES = _Y_FACES + 2 * _FACES
_Y_FLUXES = _X_FLUXES + _FLUXES
_X_STEPS = _Y_FLUXES + 2 * _FLUXES
_Y_STEPS = _X_STEPS + _STEPS
_LEVEL = _Y_STEPS + 2 * _STEPS
# The caller fills three: half the difference of the still depths at a column's faces, how far their mean is above
# the column's own, and 1 in the columns within the walls.
RISE, SAG, INSIDE = (_LEVEL + k * PITCH for k in (2, 3, 4))
SCRATCH = INSIDE + PITCH


@kernel
def stage(
    start: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    depth: np.ndarray,
    scratch: np.ndarray,
    layout: Layout,
    weight: float,
    ratio: float,
    drag: float,
) -> float:
    """target = start + weight (Euler step of source − start). Gives the speed of the fastest wave in it.

    `ratio` is the step over the cell size, and `drag` the step times the friction coefficient. The target may be
    either of the other two, as a row is written after its last reading.
    """
    _, rows, width, plane = layout
    fastest, along_x, along_y = broadcast(0), (0, plane, 2 * plane), (0, 2 * plane, plane)
    for row in range(GHOSTS - 3, GHOSTS + rows):
        at, now, then = row * width, row % 2, 1 - row % 2
        below, above = _Y_FACES + now * _FACES, _Y_FACES + then * _FACES
        behind, ahead = _Y_STEPS + now * _STEPS, _Y_STEPS + then * _STEPS
        _difference(source, at + width, width, along_y, scratch, ahead, width)
        _reconstruct(source, depth, at + width, along_y, scratch, behind, ahead, _LEVEL, above, width)
        _solve(scratch, below + _HIGH, above, _Y_FLUXES + then * _FLUXES, width)
        if row < GHOSTS:
            continue
        _difference(source, at, 1, along_x, scratch, _X_STEPS, width)
        _reconstruct(source, depth, at, along_x, scratch, _X_STEPS - 1, _X_STEPS, RISE, _X_FACES, width)
        _solve(scratch, _X_FACES + _HIGH, _X_FACES + 1, _X_FLUXES, width)
        for i in range(0, width, WIDTH):
            still, surface, first = load(depth, at + i), load(source, at + i), load(start, at + i)
            weighed = max(surface + still, 0) * GRAVITY
            x = _balance(scratch, _X_FLUXES + i - 1, _X_FLUXES + i, _X_FACES + i, weighed)
            y = _balance(scratch, _Y_FLUXES + now * _FLUXES + i, _Y_FLUXES + then * _FLUXES + i, below + i, weighed)
            old, recent = max(first + still, THINNEST), max(surface + still, THINNEST)
            p, q = old * load(start, plane + at + i), old * load(start, 2 * plane + at + i)
            p = p + weight * (recent * load(source, plane + at + i) - p + ratio * (x[1] + y[2]))
            q = q + weight * (recent * load(source, 2 * plane + at + i) - q + ratio * (x[2] + y[1]))
            surface = first + weight * (surface - first + ratio * (x[0] + y[0]))

            water, momentum = max(surface + still, THINNEST), sqrt(p * p + q * q)
            celerity = sqrt(max(surface + still, 0) * GRAVITY)
            if drag:
                water = water + weight * drag * momentum / water
            inside, limit = load(scratch, INSIDE + i), _LARGEST_FROUDE * celerity
            share = limit * inside / max(max(water * limit, momentum), _TINY)
            u, v = _flushed(p * share), _flushed(q * share)
            store(target, at + i, surface * inside)
            store(target, plane + at + i, u)
            store(target, 2 * plane + at + i, v)
            fastest = max(fastest, max(abs(u), abs(v)) + celerity * inside)
    reflect(target, layout)
    store(scratch, 0, fastest)
    top = 0.0
    for lane in range(WIDTH):
        top = max(top, scratch[lane])
    return top


@kernel
def _difference(
    state: np.ndarray, at: int, stride: int, planes: _Planes, scratch: np.ndarray, steps: int, width: int
) -> None:
    """The change from a row's cells to those `stride` on, less a sixth of the limited third difference."""
    for k in range(3):
        for i in range(0, width, WIDTH):
            cell = planes[k] + at + i
            here, there = load(state, cell), load(state, cell + stride)
            first, second, third = (
                here - load(state, cell - stride),
                there - here,
                load(state, cell + 2 * stride) - there,
            )
            high, low = 2 * max(min(min(first, second), third), 0), 2 * min(max(max(first, second), third), 0)
            bend = min(max(first, low), high) + min(max(third, low), high) - 2 * min(max(second, low), high)
            store(scratch, steps + k * PITCH + i, second - bend * (1 / 6))


@kernel
def _reconstruct(
    state: np.ndarray,
    depth: np.ndarray,
    at: int,
    planes: _Planes,
    scratch: np.ndarray,
    behind: int,
    ahead: int,
    rise: int,
    faces: int,
    width: int,
) -> None:
    """A row's values on its faces along one axis. Where the bed would leave a face dry, it tilts to keep it at 0."""
    for i in range(0, width, WIDTH):
        surface, still, slope = load(state, at + i), load(depth, at + i), _half_slope(scratch, behind + i, ahead + i)
        water = max(surface + still, 0)
        _spread(scratch, faces + i, surface, slope)
        sag = max(min(load(scratch, rise + PITCH + i), water), 0 - water)
        tilt = min(max(slope + load(scratch, rise + i), 0 - water - sag), water + sag) - slope
        _spread(scratch, faces + PITCH + i, still + sag, tilt)
        for k in range(1, 3):
            slope = _half_slope(scratch, behind + k * PITCH + i, ahead + k * PITCH + i)
            _spread(scratch, faces + (k + 1) * PITCH + i, load(state, planes[k] + at + i), slope)


@formula
def _half_slope(scratch: np.ndarray, low: int, high: int) -> Any:
    behind, ahead = load(scratch, low), load(scratch, high)
    return (behind * abs(ahead) + abs(behind) * ahead) / (2 * (abs(behind) + abs(ahead)) + _TINY)


@formula
def _spread(scratch: np.ndarray, at: int, middle: Any, half: Any) -> None:
    store(scratch, at, middle - half)
    store(scratch, at + _HIGH, middle + half)


@kernel
def _solve(scratch: np.ndarray, before: int, after: int, fluxes: int, width: int) -> None:
    """HLL fluxes through a row of faces. Each side's own hydrostatic pressure is left out of its momentum."""
    for i in range(0, width, WIDTH):
        left, right = before + i, after + i
        still = min(load(scratch, left + PITCH), load(scratch, right + PITCH))
        h_left, h_right = max(load(scratch, left) + still, 0), max(load(scratch, right) + still, 0)
        u_left, u_right = load(scratch, left + 2 * PITCH), load(scratch, right + 2 * PITCH)
        celerity = sqrt(max(h_left, h_right) * GRAVITY)
        ahead, behind = max(max(u_left, u_right) + celerity, _TINY), min(min(u_left, u_right) - celerity, 0)
        of_left = ahead / (ahead - behind)
        of_right, mixing = 1 - of_left, of_left * behind
        q_left, q_right = of_left * h_left * u_left, of_right * h_right * u_right
        from_left, from_right = q_left - mixing * h_left, q_right + mixing * h_right
        pressure = (h_right - h_left) * (h_right + h_left) * (GRAVITY / 2)
        across = from_left * u_left + from_right * u_right + of_right * pressure
        along = from_left * load(scratch, left + 3 * PITCH) + from_right * load(scratch, right + 3 * PITCH)
        store(scratch, fluxes + i, q_left + q_right + mixing * (h_right - h_left))
        store(scratch, fluxes + PITCH + i, across)
        store(scratch, fluxes + 2 * PITCH + i, across - pressure)
        store(scratch, fluxes + 3 * PITCH + i, along)


@formula
def _balance(scratch: np.ndarray, low: int, high: int, faces: int, weighed: Any) -> Any:
    """What cells gain along one axis: mass, momentum along that axis, and momentum along the other."""
    push = weighed * (load(scratch, faces) - load(scratch, faces + _HIGH))
    return (
        load(scratch, low) - load(scratch, high),
        load(scratch, low + 2 * PITCH) - load(scratch, high + PITCH) + push,
        load(scratch, low + 3 * PITCH) - load(scratch, high + 3 * PITCH),
    )


@formula
def _flushed(velocity: Any) -> Any:
    """Rounded to about 1e-14, as the faint forerunners of a wave would be denormal numbers, which are slow."""
    return (velocity + 1e-7) - 1e-7
