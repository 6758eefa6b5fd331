"""The dispersive step.

With H = h + η, U the velocity that the shallow-water step carries, U + δ the depth's mean, and s = U·∇h:

    η_t = −∇·(H δ)                          H δ = ∇Q − (3Q / 2H + H s / 4) ∇h
    U_t = ∇(W²/2) − (curl U) k × δ          W = 3Q / H² − s / 2

Q is H³ ∇·U / 3 + H² s / 2, smoothed along each axis by the inverse of 1 − κ H³ ∂(∂ / H). κ is that of a
velocity taken at 0.531 of the depth, which gives Nwogu's dispersion relation. The flux along an axis takes a Q that
was smoothed along that axis last: with one order for both, ripples grow along steep crests on fine grids.
For linear waves U does not change in this step, so one Euler step takes it exactly.
"""

from math import sqrt
from typing import Any

import numpy as np

from shoal.physics.kernels.simd import WIDTH, load, store, transpose
from shoal.reference.boussinesq.layout import GHOSTS, PITCH, THINNEST, Layout, formula, kernel, reflect
from shoal.reference.boussinesq.shallow import RISE

_KAPPA = (1 - (1 - 0.531) ** 2) / 2
# Dispersion fades out as |η| / h rises to the first of these, over the second. The wave then breaks as a shock.
BREAKING, FADE = 0.8, 0.05

# Planes of work: 1 / √H where dispersion acts and else 0, κ H³, each Q, the elimination's factors, s, and curl U.
# Lengths along x and y are counted in cells.
_ROOT, _CUBE, _QX, _QY, _FACTOR, _S, _SPIN = range(PLANES := 7)
# Scratch rows: for x and two rows of y faces, δ, H δ and the change in W²/2. Then room for transposed blocks.
_FACES = 3 * PITCH
_X_FACES, _Y_FACES, _BLOCKS = WIDTH, WIDTH + _FACES, WIDTH + 3 * _FACES
_BLOCK = WIDTH * PITCH
SCRATCH = _BLOCKS + (_FACTOR + 1) * _BLOCK


@kernel
def disperse(
    state: np.ndarray,
    depth: np.ndarray,
    fade: np.ndarray,
    profile: np.ndarray,
    work: np.ndarray,
    scratch: np.ndarray,
    layout: Layout,
    columns: tuple[int, int],
    cell: float,
    duration: float,
) -> None:
    """`fade` is 1 / (FADE h) in cells that may disperse, all of which lie within `columns`, and else negative."""
    _, rows, width, plane = layout
    first, last = columns
    kappa, span = _KAPPA / cell**2, last - first
    for at in range(GHOSTS * width, (GHOSTS + rows) * width, width):
        for i in range(first, last, WIDTH):
            surface, steepness, u, v = load(state, at + i), load(fade, at + i), plane + at + i, 2 * plane + at + i
            acting = max(min(min(BREAKING / FADE - abs(surface) * steepness, steepness), 1), 0)
            water, s = max(surface + load(depth, at + i), THINNEST), 2 * load(state, u) * load(profile, RISE + i)
            spread = _change(state, u, 1) + _change(state, v, width)
            store(work, _ROOT * plane + at + i, acting / sqrt(water))
            store(work, _CUBE * plane + at + i, kappa * water * water * water)
            # The small constant keeps the elimination's tails from becoming denormal numbers, which are slow.
            q = water * water * (water * spread * (1 / 3) + 0.5 * s) + 1e-15
            store(work, _QX * plane + at + i, q)
            store(work, _QY * plane + at + i, q)
            store(work, _S * plane + at + i, s)
            store(work, _SPIN * plane + at + i, _change(state, v, 1) - _change(state, u, width))

    _smooth(work, GHOSTS * width + first, width, rows, span, plane, _QX * plane)
    block = _BLOCKS + WIDTH
    for top in range(GHOSTS * width + first, (GHOSTS + rows) * width, WIDTH * width):
        for k in range(_FACTOR):
            for i in range(0, span, WIDTH):
                transpose(work, k * plane + top + i, width, scratch, block + k * _BLOCK + i * WIDTH, WIDTH)
        for k in range(_QX, _FACTOR):
            _smooth(scratch, block, WIDTH, span, WIDTH, _BLOCK, k * _BLOCK)
            for i in range(0, span, WIDTH):
                transpose(scratch, block + k * _BLOCK + i * WIDTH, WIDTH, work, k * plane + top + i, width)
    _smooth(work, GHOSTS * width + first, width, rows, span, plane, _QY * plane)

    ratio = duration / cell**3
    for row in range(GHOSTS - 1, GHOSTS + rows):
        at, below, above = row * width, _Y_FACES + row % 2 * _FACES, _Y_FACES + (1 - row % 2) * _FACES
        _cross(state, depth, work, at, width, plane, scratch, above, columns)
        if row < GHOSTS:
            continue
        _cross(state, depth, work, at, 1, plane, scratch, _X_FACES, columns)
        for i in range(first, last, WIDTH):
            x, y = _gather(scratch, _X_FACES + i - 1, _X_FACES + i), _gather(scratch, below + i, above + i)
            spin, u, v = load(work, _SPIN * plane + at + i), plane + at + i, 2 * plane + at + i
            store(state, at + i, load(state, at + i) + ratio * (x[1] + y[1]))
            store(state, u, load(state, u) + ratio / 2 * (x[2] + spin * y[0]))
            store(state, v, load(state, v) + ratio / 2 * (y[2] - spin * x[0]))
    reflect(state, layout)


@formula
def _change(state: np.ndarray, at: int, stride: int) -> Any:
    return 0.5 * (load(state, at + stride) - load(state, at - stride))


@kernel
def _smooth(work: np.ndarray, start: int, stride: int, count: int, span: int, plane: int, q: int) -> None:
    """Thomas's algorithm for Q, in place, along `span` lines of `count` cells. Zeros flank the lines."""
    root, factor = _ROOT * plane, _FACTOR * plane
    for line in range(start, start + count * stride, stride):
        for at in range(line, line + span, WIDTH):
            here = load(work, _CUBE * plane + at) * load(work, root + at)
            behind, ahead = here * load(work, root + at - stride), here * load(work, root + at + stride)
            pivot = 1 / (1 + behind + ahead - behind * load(work, factor + at - stride))
            store(work, factor + at, ahead * pivot)
            store(work, q + at, (load(work, q + at) + behind * load(work, q + at - stride)) * pivot)
    for line in range(start + (count - 2) * stride, start - stride, -stride):
        for at in range(line, line + span, WIDTH):
            store(work, q + at, load(work, q + at) + load(work, factor + at) * load(work, q + at + stride))


@kernel
def _cross(
    state: np.ndarray,
    depth: np.ndarray,
    work: np.ndarray,
    at: int,
    stride: int,
    plane: int,
    scratch: np.ndarray,
    faces: int,
    columns: tuple[int, int],
) -> None:
    """The terms on the faces between a row's cells and those `stride` further on."""
    q = (_QX if stride == 1 else _QY) * plane
    for i in range(columns[0], columns[1], WIDTH):
        left, right = at + i, at + i + stride
        h_left, q_left, bed_left, w_left = _cell(state, depth, work, left, plane, load(work, q + left))
        h_right, q_right, bed_right, w_right = _cell(state, depth, work, right, plane, load(work, q + right))
        water, acting = 0.5 * (h_left + h_right), load(work, _ROOT * plane + left) * load(work, _ROOT * plane + right)
        delta = acting * (q_right - q_left - 0.5 * (bed_left + bed_right) * (load(depth, right) - load(depth, left)))
        store(scratch, faces + i, delta)
        store(scratch, faces + PITCH + i, water * delta)
        store(scratch, faces + 2 * PITCH + i, 0.5 * acting * water * (w_right + w_left) * (w_right - w_left))


@formula
def _cell(state: np.ndarray, depth: np.ndarray, work: np.ndarray, at: int, plane: int, q: Any) -> Any:
    """H, Q, the factor of ∇h, and W."""
    water, s = load(state, at) + load(depth, at), load(work, _S * plane + at)
    thin = load(work, _ROOT * plane + at) * load(work, _ROOT * plane + at)
    return water, q, 1.5 * q * thin + 0.25 * water * s, 3 * q * thin * thin - 0.5 * s


@formula
def _gather(scratch: np.ndarray, low: int, high: int) -> Any:
    return (
        load(scratch, low) + load(scratch, high),
        load(scratch, low + PITCH) - load(scratch, high + PITCH),
        load(scratch, low + 2 * PITCH) + load(scratch, high + 2 * PITCH),
    )
