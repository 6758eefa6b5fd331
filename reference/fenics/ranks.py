"""What each MPI rank runs: `python -m shoal.reference.fenics.ranks FOLDER` solves the batch in that folder."""

import json
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI
from petsc4py import PETSc

from shoal.reference.fenics.job import ANSWERS, INPUTS, JOB, Job
from shoal.reference.fenics.space import Space, compiled

# Where diffusion is stiff, steps begin short and grow by this factor, so that no fine mode is left to ring.
_GROWTH = 1.1


class Diverged(Exception):
    """With PETSc's reason."""


class Stepper:
    """Crank-Nicolson for q_t + (w·∇)q = κ Δq + f. For Burgers, w is q extrapolated to the middle of the step.

    So each step is one linear system, whose matrix serves both components. Its preconditioner, an incomplete
    factorisation of the part without w, is kept for as long as the step's length is.
    """

    def __init__(self, job: Job, cells: int) -> None:
        self.job, self.space = job, Space(cells, job.degree, job.periodic, job.grid)
        functions = self.space.functions
        self.wind = [fem.Function(functions) for _ in range(2 * job.advects)]
        self.rate, diffusivity = (fem.Constant(functions.mesh, float(value)) for value in (1, job.diffusivity))
        q, test = ufl.TrialFunction(functions), ufl.TestFunction(functions)
        dx = ufl.dx(metadata={"quadrature_degree": 2 * job.degree + 1})
        still = self.rate * q * test + diffusivity * ufl.dot(ufl.grad(q), ufl.grad(test))
        self.still_form = compiled(still * dx)
        self.mass, self.still = self.space.matrix(compiled(q * test * dx)), self.space.matrix(self.still_form)
        self.matrix = self.still
        if self.wind:
            self.form = compiled((still + ufl.dot(ufl.as_vector(self.wind), ufl.grad(q)) * test) * dx)
            self.matrix = self.space.matrix(self.form)
        self.krylov = PETSc.KSP().create(self.space.comm)
        self.krylov.setType("gmres")
        self.krylov.getPC().setType("bjacobi")
        self.krylov.setOperators(self.matrix, self.still)
        self.krylov.setInitialGuessNonzero(True)
        self.krylov.setTolerances(job.tolerance, max_it=job.iterations)

    def solve(self, initial: np.ndarray, forcing: np.ndarray, step: float) -> np.ndarray:
        """(time, component, x, y) frames. A time between two steps is interpolated."""
        job, space = self.job, self.space
        state, source = [space.from_grid(component) for component in initial], space.from_grid(forcing)
        slopes, frames = [space.vector() for _ in state], []
        now, length, earlier = 0.0, min(step, 1 / (job.diffusivity * (np.pi * job.grid) ** 2)), 0.0
        for time in job.times:
            while now < time - 1e-6 * length:
                self._advance(state, slopes, source, length)
                now, earlier, length = now + length, length, min(step, _GROWTH * length)
            back = max(now - time, 0) if earlier else 0
            frames.append([space.to_grid(q - back * slope) for q, slope in zip(state, slopes, strict=True)])
        return np.array(frames, np.float32)

    def _advance(
        self, state: Sequence[PETSc.Vec], slopes: Sequence[PETSc.Vec], source: PETSc.Vec, length: float
    ) -> None:
        """Solve for the state in the middle of the step, starting from the last step's `slopes`."""
        middles = [q + length / 2 * slope for q, slope in zip(state, slopes, strict=True)]
        if self.rate.value != 2 / length:
            self.rate.value = 2 / length
            self.space.assemble(self.still, self.still_form)
        if self.wind:
            for function, middle in zip(self.wind, middles, strict=True):
                self.space.set(function, middle)
            self.space.assemble(self.matrix, self.form)
        for q, slope, middle in zip(state, slopes, middles, strict=True):
            self.krylov.solve(self.mass @ (2 / length * q + source), middle)
            if (reason := self.krylov.getConvergedReason()) < 0:
                raise Diverged(reason)
            slope.array[:] = 2 / length * (middle.array_r - q.array_r)
            q.axpy(length, slope)
        PETSc.garbage_cleanup(self.space.comm)


def main(folder: Path) -> None:
    comm, given = MPI.COMM_WORLD, None
    if comm.rank == 0:
        given = Job(**json.loads((folder / JOB).read_bytes())), dict(np.load(folder / INPUTS))
    job, inputs = comm.bcast(given)
    initial, stepper = inputs["initial"], lru_cache(maxsize=1)(lambda cells: Stepper(job, cells))
    frames = np.full((len(initial), len(job.times), *initial.shape[1:]), np.nan, np.float32)
    reasons = np.zeros(len(initial), np.int8)
    for member in np.argsort(job.cells, kind="stable"):
        try:
            frames[member] = stepper(job.cells[member]).solve(initial[member], inputs["forcing"], job.steps[member])
        except Diverged as error:
            reasons[member] = error.args[0]
    if comm.rank == 0:
        np.savez(folder / "draft.npz", frames=frames, reasons=reasons)
        (folder / "draft.npz").rename(folder / ANSWERS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
