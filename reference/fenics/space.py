"""Lagrange elements on the unit square, with periodic or zero walls. Only MPI ranks import this.

The mesh is an ordinary distributed one. The walls are all in the map from its degrees of freedom to PETSc's
unknowns: opposite nodes share an unknown, and a node on a zero wall has none.
"""

import os
from pathlib import Path
from typing import Any

import basix.ufl
import numpy as np
from dolfinx import fem, jit, mesh
from dolfinx.fem.petsc import assemble_matrix
from filelock import FileLock
from mpi4py import MPI
from petsc4py import PETSc

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shoal", "forms")
_JIT = {"cache_dir": _CACHE, "cffi_extra_compile_args": ["-O3", "-g0"]}


def compiled(form: Any) -> Any:
    """A killed compile leaves a source without its marker, on which FFCx would wait. Under the lock, that is stale."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(_CACHE / "lock"):
        for source in _CACHE.glob("*.c"):
            if not source.with_suffix(".c.cached").exists():
                source.unlink()
        jit.ffcx_jit(MPI.COMM_SELF, form, {"scalar_type": np.float64}, _JIT)
    return fem.form(form, jit_options=_JIT)


class Space:
    """Values on the `grid` of a problem go in as their Fourier or sine series, and come out as the elements' own."""

    def __init__(self, cells: int, degree: int, periodic: bool, grid: int) -> None:
        self.comm = comm = MPI.COMM_WORLD
        square = mesh.create_unit_square(
            comm, cells, cells, mesh.CellType.quadrilateral, ghost_mode=mesh.GhostMode.none
        )
        element = basix.ufl.element("Lagrange", "quadrilateral", degree, basix.LagrangeVariant.equispaced)
        self.functions = fem.functionspace(square, element)

        side = cells * degree
        i, j = np.rint(self.functions.tabulate_dof_coordinates()[:, :2].T * side).astype(int)
        node = i % side * side + j % side
        owned = np.arange(len(node)) < self.functions.dofmap.index_map.size_local
        self._nodes = np.sort(node[owned & (np.maximum(i, j) < side) & (periodic | (np.minimum(i, j) > 0))])
        self._all_nodes = np.concatenate(comm.allgather(self._nodes))
        unknown = np.full(side**2, -1, PETSc.IntType)
        unknown[self._all_nodes] = np.arange(len(self._all_nodes))
        self._map, self._degree = PETSc.LGMap().create(unknown[node], comm=comm), degree

        self._free = np.flatnonzero(unknown[node] >= 0).astype(PETSc.IntType)
        ends = (PETSc.IS().createGeneral(places, PETSc.COMM_SELF) for places in (unknown[node][self._free], self._free))
        local = PETSc.Vec().createSeq(len(node), comm=PETSc.COMM_SELF)
        self._scatter = PETSc.Scatter().create(self.vector(), next(ends), local, next(ends))
        points = (np.arange(grid) + (not periodic)) / (grid + (not periodic))
        self._series, self._sampling = _series(points, side, periodic), _sampling(points, cells, degree)

    def vector(self) -> PETSc.Vec:
        return PETSc.Vec().createMPI((len(self._nodes), None), comm=self.comm)

    def matrix(self, form: Any) -> PETSc.Mat:
        row = (2 * self._degree + 1) ** 2
        matrix = PETSc.Mat().createAIJ(((len(self._nodes), None),) * 2, nnz=(row, row), comm=self.comm)
        matrix.setLGMap(self._map, self._map)
        self.assemble(matrix, form)
        return matrix

    def assemble(self, matrix: PETSc.Mat, form: Any) -> None:
        matrix.zeroEntries()
        assemble_matrix(matrix, form)
        matrix.assemble()

    def set(self, function: fem.Function, vector: PETSc.Vec) -> None:
        self._scatter.scatter(vector, PETSc.Vec().createWithArray(function.x.array, comm=PETSc.COMM_SELF))

    def from_grid(self, values: np.ndarray) -> PETSc.Vec:
        vector = self.vector()
        vector.array[:] = (self._series @ values @ self._series.T).ravel()[self._nodes]
        return vector

    def to_grid(self, vector: PETSc.Vec) -> np.ndarray:
        """On the first rank. The others get zeros."""
        side = len(self._series)
        lattice = np.zeros(side**2)
        if parts := self.comm.gather(vector.array_r):
            lattice[self._all_nodes] = np.concatenate(parts)
        return np.asarray(self._sampling @ lattice.reshape(side, side) @ self._sampling.T)


def _series(points: np.ndarray, side: int, periodic: bool) -> np.ndarray:
    """From values at `points` to their trigonometric interpolant at the nodes i / side."""
    nodes, count = np.arange(side) / side, len(points)
    if periodic:
        there, here = (np.exp(2j * np.pi * np.outer(x, np.fft.fftfreq(count, 1 / count))) for x in (nodes, points))
        return np.asarray((there @ here.conj().T).real / count)
    there, here = (np.sin(np.pi * np.outer(x, np.arange(1, count + 1))) for x in (nodes, points))
    return np.asarray(there @ here.T * 2 / (count + 1))


def _sampling(points: np.ndarray, cells: int, degree: int) -> np.ndarray:
    """From values at the nodes to the piecewise polynomial at `points`. The node at 1 is the one at 0."""
    cell, within = np.divmod(points * cells, 1)
    shapes = np.vander(within, degree + 1) @ np.linalg.inv(np.vander(np.linspace(0, 1, degree + 1)))
    sampling = np.zeros((len(points), cells * degree))
    nodes = (cell.astype(int)[:, np.newaxis] * degree + np.arange(degree + 1)) % (cells * degree)
    np.put_along_axis(sampling, nodes, shapes, axis=1)
    return sampling
