"""FEniCSx against plain Newton, on one and two ranks, and as the reference for every shipped model."""

import tempfile
import time
from pathlib import Path

import numpy as np
import ufl
from harness import SEED, TIMES, converged, errors, fresh_states
from petsc4py import PETSc

import shoal
from shoal.ensemble.running.catalogue import shipped
from shoal.reference.fenics.job import Job
from shoal.reference.fenics.ranks import Stepper
from shoal.reference.fenics.space import compiled

CELLS = 64


class Newton(Stepper):
    """The implicit midpoint rule on the same elements. Each iteration factorises the coupled Jacobian, with MUMPS."""

    def __init__(self, job, cells):
        super().__init__(job, cells)
        q, test = ufl.TrialFunction(self.space.functions), ufl.TestFunction(self.space.functions)
        self.gradients = [compiled(ufl.grad(w)[axis] * q * test * ufl.dx) for w in self.wind for axis in range(2)]
        self.blocks = [self.space.matrix(form) for form in self.gradients]
        self.nest, self.jacobian = PETSc.Mat().createNest([self.blocks[:2], self.blocks[2:]]), None
        self.direct = PETSc.KSP().create()
        self.direct.setType("preonly")
        self.direct.getPC().setType("lu")
        self.direct.getPC().setFactorSolverType("mumps")

    def _advance(self, state, slopes, source, length):
        self.rate.value = 2 / length
        middles = [q + length / 2 * slope for q, slope in zip(state, slopes, strict=True)]
        loads = [self.mass @ (2 / length * q) for q in state]
        while True:
            for function, middle in zip(self.wind, middles, strict=True):
                self.space.set(function, middle)
            self.space.assemble(self.matrix, self.form)
            residual = np.concatenate([(self.matrix @ m - load).array for m, load in zip(middles, loads, strict=True)])
            if np.linalg.norm(residual) < 1e-6 * loads[0].norm():
                break
            for block, form in zip(self.blocks, self.gradients, strict=True):
                self.space.assemble(block, form)
            for block in self.blocks[::3]:
                block.axpy(1, self.matrix, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
            self.jacobian = self.nest.convert("aij", self.jacobian or PETSc.Mat())
            self.direct.setOperators(self.jacobian)
            change = self.jacobian.createVecRight()
            self.direct.solve(PETSc.Vec().createWithArray(residual), change)
            for middle, part in zip(middles, np.split(change.array, 2), strict=True):
                middle.array[:] -= part
        for q, slope, middle in zip(state, slopes, middles, strict=True):
            slope.array[:] = 2 / length * (middle.array - q.array)
            q.axpy(length, slope)


initial = fresh_states(1)
job, true = Job(True, 0.005, True, 64, 2, 1e-8, 500, TIMES[:2], [], []), converged(initial)[:, :2]
for kind, steps in ((Stepper, (0.002, 0.001)), (Newton, (0.004, 0.002))):
    stepper = kind(job, CELLS)
    for step in steps:
        began = time.perf_counter()
        frames = stepper.solve(initial[0], np.zeros((64, 64)), step)
        took = time.perf_counter() - began
        print(
            f"{kind.__name__:8} step {step}: error {errors(frames[None], true).item():.5f} to t = 0.2 in {took:.2f} s"
        )

laps = {1: [], 2: []}
for ranks in (1, 2, 1, 2):
    began = time.perf_counter()
    shoal.load("burgers/fenics", ranks=ranks).predict(initial)
    laps[ranks].append(time.perf_counter() - began)
one, two = (min(lap) for lap in laps.values())
print(f"A default solve, launch included: {one:.1f} s on one rank and {two:.1f} s on two ({one / two:.2f}x)")

with tempfile.TemporaryDirectory() as folder:
    for name in ("burgers/solver", "heat/solver", *(name for name in shipped() if not name.startswith("levee"))):
        problem = name.split("/")[0]
        found = shoal.validate(
            name, f"{problem}/fenics", Path(folder, problem), members=8, study={"seed": SEED}, workers=0
        )
        mean, worst, fit = (
            found[key].item() for key in ("relative_error_mean", "relative_error_worst", "r_squared_mean")
        )
        seconds = f"{found.attrs['model_seconds']:.2g} s against {found.attrs['reference_seconds']:.2g}"
        print(f"{name:24} error {mean:.2g}, worst {worst:.2g}, R² {fit:.5f}; {seconds}")
