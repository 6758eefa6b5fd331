"""Three ways to turn white noise into a stationary Gaussian field of unit variance.

Positions are in units of the correlation length. In each way the first numbers of the noise decide the field's large
scales, so that a Sobol sequence or a Latin hypercube can supply those.
"""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import scipy

Kernel = Callable[[np.ndarray], np.ndarray]

# The correlation at a distance of d correlation lengths, as scikit-learn's Matern and RBF define it.
KERNELS: dict[str, Kernel] = {
    "exponential": lambda d: np.exp(-d),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "matern52": lambda d: (1 + 5**0.5 * d + 5 / 3 * d**2) * np.exp(-(5**0.5) * d),
    "gaussian": lambda d: np.exp(-(d**2) / 2),
}

# Up to so many points, a Cholesky factor is the quickest; and it still fits in memory.
_FEW_POINTS, _MOST_DENSE = 512, 4096
# Variance that is added at each point, without which smooth kernels are singular in floating point.
_JITTER = 1e-9
# An embedding may have so many points, and err by this much in any correlation.
_LARGEST_EMBEDDING, _EMBEDDING_ERROR = 2**24, 1e-4
_NEIGHBOURS, _POINTS_AT_ONCE = 60, 512


class Root(Protocol):
    """A matrix A for which A Aᵀ is the field's covariance. It takes `size` standard normal numbers."""

    size: int

    def apply(self, noise: np.ndarray) -> np.ndarray:
        """The field at each point. It may overwrite the `noise`."""


def grid_root(axes: Sequence[np.ndarray], covariance: str) -> Root:
    """For a rectangular grid, given by the positions along each axis. The last axis varies fastest."""
    if math.prod(map(len, axes)) > _FEW_POINTS:
        if covariance == "gaussian" and len(axes) > 1 and max(map(len, axes)) <= _MOST_DENSE:
            return _Product([_Cholesky(axis[:, np.newaxis], KERNELS[covariance]) for axis in axes])
        if embedding := _Circulant.of(axes, KERNELS[covariance]):
            return embedding
    return scattered_root(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes)), covariance)


def scattered_root(points: np.ndarray, covariance: str) -> Root:
    """For (point, axis) positions."""
    return (_Cholesky if len(points) <= _MOST_DENSE else _Vecchia)(points, KERNELS[covariance])


class _Cholesky:
    """Exact. The points are taken from coarse to fine, each as far as can be from those before it."""

    def __init__(self, points: np.ndarray, kernel: Kernel) -> None:
        self.size, order = len(points), _coarse_to_fine(points, len(points))
        matrix = kernel(scipy.spatial.distance.cdist(points[order], points[order]))
        matrix[np.diag_indices(self.size)] += _JITTER
        self.matrix = scipy.linalg.cholesky(matrix, lower=True, overwrite_a=True)[np.argsort(order)]

    def apply(self, noise: np.ndarray) -> np.ndarray:
        return np.asarray(self.matrix @ noise)


class _Product:
    """Exact for the Gaussian kernel, which is a product over the axes of a grid."""

    def __init__(self, factors: Sequence[_Cholesky]) -> None:
        self._factors, self._shape = factors, [factor.size for factor in factors]
        self.size = math.prod(self._shape)
        self._places = np.argsort(np.argsort((np.indices(self._shape) + 1).prod(axis=0), axis=None, kind="stable"))

    def apply(self, noise: np.ndarray) -> np.ndarray:
        field = noise[self._places].reshape(self._shape)
        for factor in self._factors:
            field = np.tensordot(field, factor.matrix, (0, 1))
        return field.ravel()


class _Circulant:
    """Exact on an even grid, as a corner of a periodic one, whose covariance the Fourier transform diagonalises.

    This is the circulant embedding of Dietrich and Newsam, with the real (Hartley) form of the transform.
    """

    def __init__(self, eigenvalues: np.ndarray, shape: Sequence[int]) -> None:
        self.size, self._shape = eigenvalues.size, shape
        self._scales = np.sqrt(eigenvalues.clip(0) / eigenvalues.clip(0).sum())
        # Rounding keeps equal eigenvalues in the same order on every machine.
        self._largest = np.argsort(-np.round(eigenvalues / eigenvalues.max(), 6), axis=None, kind="stable")[:64]

    @classmethod
    def of(cls, axes: Sequence[np.ndarray], kernel: Kernel) -> "_Circulant | None":
        """None if the grid is uneven, or if its correlation is too long for any periodic grid that fits."""
        steps = [abs(axis[-1] - axis[0]) / max(len(axis) - 1, 1) for axis in axes]
        for axis, step in zip(axes, steps, strict=True):
            if np.abs(axis - np.linspace(axis[0], axis[-1], len(axis))).max() > 1e-3 * step:
                return None
        # The period exceeds the grid by a margin, over which the correlation has to die away.
        for margin in 4.5 * 1.25 ** np.arange(10):
            periods = [_period(len(axis), margin / step) if step else 1 for axis, step in zip(axes, steps, strict=True)]
            if math.prod(periods) > min(_LARGEST_EMBEDDING, 64 * math.prod(map(len, axes))):
                break
            lags = [step * np.minimum(np.arange(n), n - np.arange(n)) for n, step in zip(periods, steps, strict=True)]
            eigenvalues = scipy.fft.fftn(kernel(np.sqrt(sum(np.ix_(*(lag**2 for lag in lags)))))).real
            # In a period of under twice the grid, its two ends are neighbours across the margin.
            wraps = sum(period < 2 * len(axis) - 2 for period, axis in zip(periods, axes, strict=True))
            if wraps * kernel(margin) - eigenvalues.clip(max=0).mean() <= _EMBEDDING_ERROR:
                return cls(eigenvalues, [len(axis) for axis in axes])
        return None

    def apply(self, noise: np.ndarray) -> np.ndarray:
        first = np.arange(len(self._largest))
        noise[np.concatenate([self._largest, np.setdiff1d(first, self._largest)])] = noise[
            np.concatenate([first, np.setdiff1d(self._largest, first)])
        ]
        waves = noise.reshape(self._scales.shape) * self._scales
        for axis, length in reversed(list(enumerate(self._shape))):
            waves = scipy.fft.fft(waves, axis=axis)[(slice(None),) * axis + (slice(length),)]
        return np.ravel(waves.real - waves.imag)


def _period(points: int, margin: float) -> int:
    return int(scipy.fft.next_fast_len(points + math.ceil(min(margin, _LARGEST_EMBEDDING))))


class _Vecchia:
    """Vecchia's approximation: from coarse to fine, each point is drawn given the nearest of those before it."""

    def __init__(self, points: np.ndarray, kernel: Kernel) -> None:
        self.size, order = len(points), _coarse_to_fine(points, _FEW_POINTS)
        points, self._places = points[order], np.argsort(order)
        self._coarse = _Cholesky(points[:_FEW_POINTS], kernel)
        # Each round's points depend only on earlier rounds, and on each other through a triangular system.
        self._spreads, weights, columns, start = np.ones(self.size), [], [], _FEW_POINTS
        while start < self.size:
            stop = min(self.size, start + start // 2)
            tree = scipy.spatial.KDTree(points[:stop])
            for first in range(start, stop, _POINTS_AT_ONCE):
                rows = np.arange(first, min(first + _POINTS_AT_ONCE, stop))
                columns.append(_nearest_before(tree, rows))
                near, self._spreads[rows] = _kriging(points[rows], points[columns[-1]], kernel)
                weights.append(near)
            start = stop
        starts = _NEIGHBOURS * (np.arange(self.size + 1) - _FEW_POINTS).clip(0)
        entries = (np.concatenate(weights).ravel(), np.concatenate(columns).ravel(), starts)
        self._system = (scipy.sparse.eye_array(self.size) - scipy.sparse.csr_array(entries, (self.size,) * 2)).tocsc()

    def apply(self, noise: np.ndarray) -> np.ndarray:
        noise[:_FEW_POINTS] = self._coarse.apply(noise[:_FEW_POINTS])
        field = scipy.sparse.linalg.spsolve_triangular(self._system, noise * self._spreads, unit_diagonal=True)
        return np.asarray(field[self._places])


def _nearest_before(tree: "scipy.spatial.KDTree", rows: np.ndarray) -> np.ndarray:
    """For each of these points of the tree, the indices of its nearest ones among those of a lower index."""
    count = 2 * _NEIGHBOURS
    while ((near := tree.query(tree.data[rows], min(count, tree.n))[1]) < rows[:, None]).sum(1).min() < _NEIGHBOURS:
        count *= 2
    return np.take_along_axis(near, np.argsort(near >= rows[:, None], axis=1, kind="stable")[:, :_NEIGHBOURS], axis=1)


def _kriging(points: np.ndarray, neighbours: np.ndarray, kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
    """The weights of each point's (point, neighbour, axis) neighbours in its mean, and the spread that is left."""
    offsets = np.moveaxis(neighbours - points[:, np.newaxis], -1, 0)
    among = kernel(np.sqrt(sum((along[:, :, None] - along[:, None]) ** 2 for along in offsets)))
    towards = kernel(np.sqrt((offsets**2).sum(axis=0)))
    weights = np.linalg.solve(among + _JITTER * np.eye(_NEIGHBOURS), towards[..., np.newaxis])[..., 0]
    return weights, np.sqrt((1 + _JITTER - (weights * towards).sum(axis=1)).clip(0))


def _coarse_to_fine(points: np.ndarray, count: int) -> np.ndarray:
    """An order of `count` points from the middle on, each farthest from those before it, and then the rest."""
    along = np.ascontiguousarray(points.T)
    order = [int(np.argmin(((along - along.mean(axis=1, keepdims=True)) ** 2).sum(axis=0)))]
    distances = np.full(len(points), np.inf)
    for _ in range(count - 1):
        np.minimum(distances, ((along - along[:, order[-1:]]) ** 2).sum(axis=0), out=distances)
        distances[order[-1]] = -1
        order.append(int(np.argmax(distances)))
    taken, rest = np.array(order), np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(points)), order))
    # The rest come in rounds: those over half the largest gap from all that are taken, one to a cell of that size.
    while len(rest):
        gaps = scipy.spatial.KDTree(points[taken]).query(points[rest])[0]
        far = np.flatnonzero(gaps >= (width := gaps.max() / 2))
        if width > 0:
            far = far[np.sort(np.unique(points[rest[far]] // (2 * width), axis=0, return_index=True)[1])]
        taken, rest = np.concatenate([taken, rest[far]]), np.delete(rest, far)
    return taken
