"""Moving periodic states between the problem's grid and the grid that a model works on.

The trigonometric interpolant between n and N points per side costs n N² operations, which on a large grid is more than
the model's own work. There a spline takes its place: Σ cᵢⱼ φ(x − i) φ(y − j) in cells, with the c that meet the state's
values. φ is the cubic B-spline plus 1/42 of its second derivative (the O-MOMS kernel), which spans
four points and errs by about 1e-4 on a wave of eight points.
"""

import math
from functools import lru_cache

import numpy as np
from numba import njit

from shoal.physics.kernels.simd import WIDTH, aligned, broadcast, load, store, transpose
from shoal.physics.periodic import TILE_COLUMNS, TILE_ROWS, multiply_tile, resample

# Up to this many points per side, the trigonometric interpolant costs little more.
LARGEST_TRIGONOMETRIC = 64
# The share of a state's spread that may be left to alias.
_ALIASED = 3e-5

# The points that φ spans, and how many of them lie before a cell's first.
_SPAN, _BEFORE = 4, 1
# φ is (4, 13, 4)/21 at whole points. The inverse of that filter is a recursion with this pole, forwards and backwards,
# which forgets its start to float32 precision within `_MEMORY` points.
_POLE, _MEMORY = (math.sqrt(105) - 13) / 8, 15


def frames_cost(grid: int, times: int) -> float:
    """Nominal seconds to take one member's state from `grid`, and to give that many frames and their quantities."""
    return (2e-9 + 4e-10 * times) * grid**2 + 3e-6 * times


def empty_frames(initial: np.ndarray, times: int) -> np.ndarray:
    """Room for the (member, time, component, x, y) frames of `initial` states. It begins on a cache line."""
    shape = (len(initial), times, *initial.shape[1:])
    memory = np.empty(math.prod(shape) + WIDTH, np.float32)
    return memory[-(memory.ctypes.data // 4) % WIDTH :][: math.prod(shape)].reshape(shape)


def read_state(state: np.ndarray, n: int, rough: float) -> np.ndarray:
    """A state without the waves that a grid cannot hold, on that grid. One that has none needs no filter.

    Args:
        state: (component, x, y) float32 values.
        n: The points per side to give.
        rough: The state's `roughness`, which bounds the share of those waves.
    """
    source = state.shape[-1]
    if source > max(n, LARGEST_TRIGONOMETRIC) and rough <= _ALIASED * (2 * math.sin(math.pi / 2 * n / source)) ** 6:
        if source % n == 0:
            return resample(state, n)
        nodes, weights = _polynomial(source, n)
        return _sample_rows(_sample_rows(np.ascontiguousarray(state), nodes, weights), nodes, weights)
    return resample(state, n, low_pass=True)


def write_frame(state: np.ndarray, frame: np.ndarray, down: int = 0, across: int = 0) -> None:
    """Interpolate a state into a frame.

    Args:
        state: (component, x, y) float32 values, on any grid.
        frame: A contiguous (component, x, y) float32 array to write into.
        down: The cells of the frame by which to move the state along x.
        across: The same along y.
    """
    source, target = state.shape[-1], frame.shape[-1]
    if source < target > LARGEST_TRIGONOMETRIC:
        _interpolate(np.ascontiguousarray(state), *_spline(source, target), frame, down % target, across % target)
    else:
        _roll(resample(state, target), frame, down % target, across % target)


@lru_cache(maxsize=64)
def _spline(source: int, target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The banded matrix from padded coefficients to targets, its transpose, and where each target's band starts."""
    starts, remainders = np.divmod(np.arange(target) * source, target)
    matrix = aligned((source + _SPAN) * target).reshape(-1, target)
    for node in range(_SPAN):
        distance = np.abs(remainders / target + _BEFORE - node)
        outer, inner = np.maximum(2 - distance, 0), np.maximum(1 - distance, 0)
        matrix[starts + node, np.arange(target)] = (outer**3 - 4 * inner**3) / 6 + (outer - 4 * inner) / 42
    return matrix, np.ascontiguousarray(matrix.T), starts


@lru_cache(maxsize=64)
def _polynomial(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """For each target: the six source points around it, and their weights in the polynomial through them."""
    starts, remainders = np.divmod(np.arange(target) * source, target)
    nodes = np.arange(-2, 4)
    weights = np.vander(remainders / target, len(nodes)) @ np.linalg.inv(np.vander(nodes))
    return (starts[:, np.newaxis] + nodes) % source, weights.astype(np.float32)


@njit(cache=True)
def _deconvolve(values: np.ndarray, n: int, result: np.ndarray, pitch: int, column: np.ndarray) -> None:
    """Undo φ along x in n × n `values`, and swap the axes. The rows of `result` are `pitch` apart."""
    gain, pole = np.float32((1 - _POLE) ** 2), np.float32(_POLE)
    for side in range(0, n, WIDTH):
        j, total = min(side, n - WIDTH), broadcast(0)
        for i in range(n - _MEMORY, n):
            total = load(values, i * n + j) + pole * total
        for i in range(n):
            total = load(values, i * n + j) + pole * total
            store(column, i * WIDTH, total)
        total = broadcast(0)
        for i in range(_MEMORY - 1, -1, -1):
            total = load(column, i * WIDTH) + pole * total
        for i in range(n - 1, -1, -1):
            total = load(column, i * WIDTH) + pole * total
            store(column, i * WIDTH, gain * total)
        for top in range(0, n, WIDTH):
            i = min(top, n - WIDTH)
            transpose(column, i * WIDTH, WIDTH, result, j * pitch + i, pitch)


@njit(cache=True, nogil=True)
def _interpolate(
    state: np.ndarray,
    matrix: np.ndarray,
    transposed: np.ndarray,
    starts: np.ndarray,
    frame: np.ndarray,
    down: int,
    across: int,
) -> None:
    n, target = state.shape[-1], frame.shape[-1]
    padded, swapped = np.empty((n, n + _SPAN), np.float32), np.empty(n * n, np.float32)
    half, spare = aligned((n + _SPAN) * target).reshape(-1, target), aligned(max(target, n * WIDTH))
    inside = half[_BEFORE : _BEFORE + n]
    for component in range(len(state)):
        _deconvolve(state[component], n, swapped, n, spare)
        _deconvolve(swapped, n, padded.ravel()[_BEFORE:], n + _SPAN, spare)
        for i in range(n):
            padded[i, 0] = padded[i, n]
            for j in range(_BEFORE, _SPAN):
                padded[i, n + j] = padded[i, j]
        for side in range(0, target, TILE_COLUMNS):
            start, stop = starts[min(side, target - WIDTH)], starts[min(side + TILE_COLUMNS, target) - 1] + _SPAN
            for top in range(0, n, TILE_ROWS):
                multiply_tile(padded, matrix, inside, min(top, n - TILE_ROWS), side, start, stop, 0)
        for i in range(n if across else 0):
            _copy(inside[i], 0, spare, 0, target)
            _roll_row(spare[:target], inside[i], across)
        flat = half.ravel()
        _copy(flat, n * target, flat, 0, _BEFORE * target)
        _copy(flat, _BEFORE * target, flat, (_BEFORE + n) * target, (_SPAN - _BEFORE) * target)
        result = frame[component]
        for block in range(0, target, TILE_ROWS):
            top = min(block, target - TILE_ROWS)
            start, stop = starts[top], starts[top + TILE_ROWS - 1] + _SPAN
            for side in range(0, target, TILE_COLUMNS):
                multiply_tile(transposed, half, result, top, side, start, stop, down)


@njit(cache=True, nogil=True)
def _sample_rows(state: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate along x, and swap the axes."""
    (components, source, width), target = state.shape, len(nodes)
    result, block = np.empty((components, width, target), np.float32), aligned(WIDTH * width)
    for component in range(components):
        for top in range(0, target, WIDTH):
            first = min(top, target - WIDTH)
            for i in range(first, first + WIDTH):
                for side in range(0, width, WIDTH):
                    j, total = min(side, width - WIDTH), broadcast(0)
                    for k in range(6):
                        total = total + weights[i, k] * load(state, (component * source + nodes[i, k]) * width + j)
                    store(block, (i - first) * width + j, total)
            for side in range(0, width, WIDTH):
                j = min(side, width - WIDTH)
                transpose(block, j, width, result, (component * width + j) * target + first, target)
    return result


@njit(cache=True, nogil=True)
def _roll(state: np.ndarray, frame: np.ndarray, down: int, across: int) -> None:
    n = state.shape[-1]
    for component in range(len(state)):
        for i in range(n):
            _roll_row(state[component, i], frame[component, (i + down) % n], across)


@njit(inline="always")
def _roll_row(row: np.ndarray, result: np.ndarray, across: int) -> None:
    _copy(row, 0, result, across, len(row) - across)
    _copy(row, len(row) - across, result, 0, across)


@njit(inline="always")
def _copy(source: np.ndarray, start: int, target: np.ndarray, place: int, count: int) -> None:
    """numba's own assignment of slices is not vectorised."""
    for k in range(count):
        target[np.uintp(place + k)] = source[np.uintp(start + k)]
