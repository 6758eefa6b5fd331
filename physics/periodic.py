"""Measuring and resampling fields on the periodic unit square, held as values at x_i = i/n."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit

from shoal.physics.kernels.halo import HALO, origin, pitch, plane
from shoal.physics.kernels.simd import WIDTH, aligned, broadcast, load, store

# Eight vectors of sums are enough to keep two multiply-add units busy.
TILE_ROWS, TILE_COLUMNS = 4, 2 * WIDTH


@njit(cache=True, nogil=True)
def bounds(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each component of a finite (component, x, y) float32 state."""
    low, high = np.empty(len(state)), np.empty(len(state))
    lanes = np.empty(WIDTH, np.float32)
    for component in range(len(state)):
        values = state[component].ravel()
        least = greatest = load(values, values.size - WIDTH)
        for at in range(0, values.size - WIDTH, WIDTH):
            least, greatest = min(least, load(values, at)), max(greatest, load(values, at))
        store(lanes, 0, least)
        low[component] = lanes.min()
        store(lanes, 0, greatest)
        high[component] = lanes.max()
    return low, high


@njit(cache=True, nogil=True)
def roughness(state: np.ndarray) -> float:
    """‖δ⁶q‖ / ‖q − mean‖ over both axes and all components, with δ⁶ the sixth difference.

    A wave with k periods on n points gives (2 sin(πk/n))⁶. A uniform state gives 0, and a state that
    is not finite gives NaN. Variation at the level of float32 rounding does not count.
    """
    n = state.shape[-1]
    row = pitch(n)
    padded = aligned(plane(n))
    inside = (np.arange(n + WIDTH) < n).astype(np.float32)
    sums = np.empty((3, WIDTH), np.float32)
    rough, spread, size = 0.0, 0.0, 0.0
    for q in state:
        values, corner = q.ravel(), q[0, 0]
        for i in range(-HALO, n + HALO):
            source, target = (i + n if i < 0 else i - n if i >= n else i) * n, origin(n) + i * row
            for side in range(0, n, WIDTH):
                j = min(side, n - WIDTH)
                store(padded, target + j, load(values, source + j) - corner)
            for j in range(HALO):
                padded[np.uintp(target + n + j)] = values[np.uintp(source + j)] - corner
                padded[np.uintp(target - 1 - j)] = values[np.uintp(source + n - 1 - j)] - corner
        first = second = sixth = broadcast(0)
        for i in range(n):
            for j in range(0, n, WIDTH):
                at, mask = origin(n) + i * row + j, load(inside, j)
                value = load(padded, at) * mask
                x, y = sixth_difference(padded, at, row) * mask, sixth_difference(padded, at, 1) * mask
                first, second, sixth = first + value, second + value * value, sixth + (x * x + y * y)
        for index, lanes in enumerate((first, second, sixth)):
            store(sums, index * WIDTH, lanes)
        mean = np.float64(sums[0].sum()) / n**2
        rough += sums[2].sum()
        spread += abs(sums[1].sum() - (n * mean) ** 2)
        size += (n * (mean + q[0, 0])) ** 2
    return np.sqrt(rough / (spread + 1e-4 * size + 1e-30))


@njit(inline="always")
def sixth_difference(q: np.ndarray, at: int, stride: int) -> Any:
    """δ⁶q at sixteen points from flat index `at` on, between neighbours that lie `stride` apart."""
    twice = 2 * load(q, at)
    near = load(q, at + stride) + load(q, at - stride) - twice
    middle = load(q, at + 2 * stride) + load(q, at - 2 * stride) - twice
    far = load(q, at + 3 * stride) + load(q, at - 3 * stride) - twice
    return far - 6 * middle + 15 * near


def resample(state: np.ndarray, n: int, *, low_pass: bool = False) -> np.ndarray:
    """Values of a (component, x, y) float32 state's trigonometric interpolant on an n × n grid.

    `low_pass` first drops the waves that the new grid cannot hold, which would otherwise alias.
    """
    source = state.shape[-1]
    if source == n or (source % n == 0 and not low_pass):
        return np.ascontiguousarray(state[:, :: source // n, :: source // n])
    return separable_product(state, _interpolation(source, n, low_pass))


@lru_cache(maxsize=64)
def _interpolation(source: int, target: int, low_pass: bool) -> np.ndarray:
    numbers = np.rint(np.fft.fftfreq(source, 1 / source))
    waves = np.exp(2j * np.pi * np.outer(numbers, np.arange(target) / target))
    if low_pass:
        waves[2 * np.abs(numbers) >= target] = 0
    return (np.fft.fft(waves, axis=0).real / source).astype(np.float32, order="C")


@njit(cache=True, nogil=True)
def separable_product(squares: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Mᵀ q M for each float32 square q. BLAS is not used, as its rounding may follow its thread count."""
    n = matrix.shape[1]
    result = np.empty((len(squares), n, n), np.float32)
    half = np.empty_like(matrix)
    for index in range(len(squares)):
        _multiply(squares[index], matrix, half)
        _multiply(matrix.T, half, result[index])
    return result


@njit(cache=True)
def _multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    rows, width = product.shape
    for top in range(0, rows, TILE_ROWS):
        for side in range(0, width, TILE_COLUMNS):
            multiply_tile(left, right, product, min(top, rows - TILE_ROWS), side, 0, len(right), 0)


@njit(inline="always")
def multiply_tile(
    left: np.ndarray, right: np.ndarray, product: np.ndarray, top: int, side: int, start: int, stop: int, down: int
) -> None:
    """One tile of a matrix product, summed over the terms from `start` to `stop`, and stored `down` rows further on.

    Rows wrap around. The product needs at least WIDTH columns: a tile at its edge overlaps its neighbour.
    """
    rows, width = product.shape
    near, far = min(side, width - WIDTH), min(side + WIDTH, width - WIDTH)
    a = b = c = d = e = f = g = h = broadcast(0)
    for k in range(start, stop):
        x, y, i, at = load(right, k * width + near), load(right, k * width + far), np.uintp(top), np.uintp(k)
        p, q, r, s = left[i, at], left[np.uintp(top + 1), at], left[np.uintp(top + 2), at], left[np.uintp(top + 3), at]
        a, b, c, d = a + p * x, b + q * x, c + r * x, d + s * x
        e, f, g, h = e + p * y, f + q * y, g + r * y, h + s * y
    _store_row(product, top + down, rows, near, far, a, e)
    _store_row(product, top + down + 1, rows, near, far, b, f)
    _store_row(product, top + down + 2, rows, near, far, c, g)
    _store_row(product, top + down + 3, rows, near, far, d, h)


@njit(inline="always")
def _store_row(product: np.ndarray, row: int, rows: int, near: int, far: int, first: Any, second: Any) -> None:
    at = (row - rows if row >= rows else row) * product.shape[1]
    store(product, at + near, first)
    store(product, at + far, second)
