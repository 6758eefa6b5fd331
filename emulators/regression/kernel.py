"""A small network's arithmetic. BLAS is not used, as its rounding may follow the batch and its thread count."""

import numpy as np
from numba import njit

from shoal.physics.kernels.simd import WIDTH, aligned, broadcast, load, store

# Members go through together in four vectors, and neurons two at a time.
_TILE = 4 * WIDTH


@njit(cache=True, nogil=True)
def three_layers(
    features: np.ndarray, centre: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray
) -> np.ndarray:
    """Two ReLU layers and a linear one, on (member, feature) − `centre`. A matrix's last column is its bias."""
    count, size = features.shape
    result = np.empty((count, len(third)), np.float32)
    room = _TILE * (max(size, len(first), len(second), len(third)) + 1)
    here, there = aligned(room), aligned(room)
    for start in range(0, count, _TILE):
        members = min(_TILE, count - start)
        for member in range(members):
            for feature in range(size):
                here[np.uintp(feature * _TILE + member)] = features[start + member, feature] - centre[feature]
        _layer(first, here, there, 0.0)
        _layer(second, there, here, 0.0)
        _layer(third, here, there, -np.inf)
        for member in range(members):
            for neuron in range(len(third)):
                result[start + member, neuron] = there[np.uintp(neuron * _TILE + member)]
    return result


@njit(cache=True, nogil=True, _nrt=False)
def _layer(matrix: np.ndarray, source: np.ndarray, target: np.ndarray, floor: float) -> None:
    size, lowest = matrix.shape[1] - 1, broadcast(floor)
    for upper in range(0, len(matrix), 2):
        lower = min(upper + 1, len(matrix) - 1)
        a = b = c = d = broadcast(matrix[upper, size])
        e = f = g = h = broadcast(matrix[lower, size])
        for k in range(size):
            x, y, at = matrix[upper, k], matrix[lower, k], k * _TILE
            p, q, r, s = (
                load(source, at),
                load(source, at + WIDTH),
                load(source, at + 2 * WIDTH),
                load(source, at + 3 * WIDTH),
            )
            a, b, c, d = a + x * p, b + x * q, c + x * r, d + x * s
            e, f, g, h = e + y * p, f + y * q, g + y * r, h + y * s
        # In this order, `max` passes a NaN on.
        for place, value in enumerate((a, b, c, d, e, f, g, h)):
            store(target, upper * _TILE + place * WIDTH, max(lowest, value))
