"""How far a shape is from those of a table."""

import numpy as np


class Neighbours:
    """Shapes span few directions, and a tree is quick only in those. Distances are root mean squares."""

    def __init__(self, shapes: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self._centre = shapes.mean(axis=0)
        self._span = principal_directions(shapes - self._centre)
        self._tree = KDTree((shapes - self._centre) @ self._span.T)

    def __call__(self, shapes: np.ndarray) -> np.ndarray:
        within = (centred := shapes - self._centre) @ self._span.T
        off = np.square(centred - within @ self._span).sum(axis=1)
        return np.asarray(np.sqrt((self._tree.query(within)[0] ** 2 + off) / shapes.shape[1]))


def principal_directions(centred: np.ndarray) -> np.ndarray:
    """Rows that span those of `centred`."""
    sizes, directions = np.linalg.eigh(centred.T @ centred)
    return np.asarray(directions.T[sizes >= 1e-9 * sizes.max()])
