"""The padded layout in which kernels hold a periodic two-component field.

Each component is a flat plane. Point (i, j) lies at `origin(n) + i * pitch(n) + j`, rows start on
cache lines, and the periodic images of the nearest HALO points surround the field.
"""

import numpy as np
from numba import njit

from shoal.physics.kernels.simd import WIDTH, aligned, load, store

HALO = 3


@njit(inline="always")
def pitch(n: int) -> int:
    return (n + WIDTH - 1) // WIDTH * WIDTH + WIDTH


@njit(inline="always")
def origin(n: int) -> int:
    return HALO * pitch(n) + WIDTH


@njit(inline="always")
def plane(n: int) -> int:
    """The distance from a point of the first component to the same point of the second."""
    return (n + 2 * HALO) * pitch(n) + WIDTH


@njit(cache=True)
def allocate(n: int) -> np.ndarray:
    return aligned(2 * plane(n))


@njit(cache=True)
def wrap(padded: np.ndarray, n: int, axis: int) -> None:
    """Fill the halo at both ends of an axis."""
    if axis == 0:
        _wrap_x(padded, n)
    else:
        _wrap_y(padded, n)


@njit(cache=True)
def _wrap_x(padded: np.ndarray, n: int) -> None:
    period = n * pitch(n)
    for first in (origin(n), origin(n) + plane(n)):
        for offset in range(0, HALO * pitch(n), WIDTH):
            at = first + offset
            store(padded, at + period, load(padded, at))
            at -= HALO * pitch(n)
            store(padded, at, load(padded, at + period))


@njit(cache=True)
def _wrap_y(padded: np.ndarray, n: int) -> None:
    for first in (origin(n), origin(n) + plane(n)):
        for i in range(n):
            row = first + i * pitch(n)
            for j in range(HALO):
                padded[np.uintp(row + n + j)] = padded[np.uintp(row + j)]
                padded[np.uintp(row - 1 - j)] = padded[np.uintp(row + n - 1 - j)]


@njit(cache=True)
def pack(state: np.ndarray, frame: np.ndarray, padded: np.ndarray) -> None:
    """Copy a (2, n, n) velocity in, as seen from a frame moving at velocity `frame`."""
    n = state.shape[-1]
    for component in range(2):
        speed = np.float32(frame[component])
        for i in range(n):
            row = origin(n) + component * plane(n) + i * pitch(n)
            for j in range(n):
                padded[np.uintp(row + j)] = state[component, i, j] - speed


@njit(cache=True)
def unpack(padded: np.ndarray, frame: np.ndarray, cells: np.ndarray, state: np.ndarray) -> None:
    """The inverse of `pack`, once the frame has moved a whole number of `cells` along each axis."""
    n = state.shape[-1]
    down, across = int(cells[0]) % n, int(cells[1]) % n
    for component in range(2):
        speed = np.float32(frame[component])
        for i in range(n):
            row = origin(n) + component * plane(n) + i * pitch(n)
            target = state[component, (i + down) % n]
            for j in range(n - across):
                target[np.uintp(j + across)] = padded[np.uintp(row + j)] + speed
            for j in range(across):
                target[j] = padded[np.uintp(row + n - across + j)] + speed
