"""`burgers/fenics` and `heat/fenics`. This file does not import FEniCSx: only the ranks do."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from shoal.core.errors import ShoalError
from shoal.core.model import Device, Model, Needs, failures, fill
from shoal.core.problem import Arrays, Variable
from shoal.physics.burgers import Burgers
from shoal.physics.fields import answer
from shoal.physics.heat import Heat
from shoal.physics.measures import describe
from shoal.reference.fenics.job import Job, launch

_INSTALL = "micromamba install -c conda-forge fenics-dolfinx=0.11 mpich mpi4py"
_MOST_CELLS, _MOST_STEPS = 1024, 1_000_000
# Burgers' mesh keeps the Reynolds number between nodes below this, and its step the Courant number.
_REYNOLDS, _COURANT = 2.5, 0.45
_HEAT_STEP = 0.01
_LAUNCH_SECONDS = 1.0


@dataclass(frozen=True)
class FenicsSolver(Model):
    """`cells` per side and `step` follow each member's state unless they are given.

    `tolerance` and `iterations` are those of the Krylov solver. `launcher` takes the place of `mpiexec`.
    """

    problem: Burgers | Heat
    cells: Annotated[int, Field(ge=4, le=_MOST_CELLS)] | None = None
    degree: Annotated[int, Field(ge=1, le=4)] = 2
    step: PositiveFloat | None = None
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 1e-8
    iterations: PositiveInt = 500
    ranks: Annotated[int, Field(ge=1, le=65536)] = 1
    launcher: str = field(default_factory=lambda: os.environ.get("SHOAL_LAUNCHER", ""))

    method: ClassVar[str] = "finite elements on FEniCSx and MPI"
    scope: ClassVar[str] = f"any setting, and states that {_MOST_CELLS}² cells resolve"

    @property
    def name(self) -> str:
        return f"{self.problem.name}/fenics"

    @property
    def fingerprint(self) -> str:
        chosen = (f"{key} {getattr(self, key)}" for key in ("cells", "degree", "step", "tolerance", "iterations"))
        return ", ".join([f"{self.name} revision {self.revision}", *chosen])

    @property
    def needs(self) -> Needs:
        """Another launcher finds the ranks' CPUs itself."""
        return Needs(cpus=1 if self.launcher else self.ranks, overhead=_LAUNCH_SECONDS)

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        reason = Variable((), "int8", "PETSc's KSPConvergedReason if the solve failed, else 0")
        return {**self.problem.outputs, "petsc_reason": reason}

    def cost(self, times: Sequence[float]) -> float:
        cells, step = self._sizes(amplitude=2.0, speed=2.5)
        each = 3e-7 if isinstance(self.problem, Burgers) else 1e-7
        return each * (cells * self.degree) ** 2 * max(times[-1] / step, 1) / self.ranks

    def check(self, times: Sequence[float]) -> None:
        if not all(find_spec(package) for package in ("dolfinx", "petsc4py", "mpi4py")):
            raise ShoalError(
                f"{self.name} needs FEniCSx, which is not on PyPI: in a conda environment, run `{_INSTALL}`"
            )
        if times and times[-1] / self._sizes(amplitude=2.0, speed=2.5)[1] > _MOST_STEPS:
            raise ShoalError(
                f"t = {times[-1]:g} is over {_MOST_STEPS:,} steps away: ask for less, or set a longer step"
            )

    def objections(self, inputs: Arrays) -> dict[int, str]:
        return {
            member: f"its shocks need {cells}² cells, over the limit of {_MOST_CELLS}²; raise the viscosity"
            for member, (cells, _) in enumerate(self._all_sizes(inputs["initial"]))
            if cells > _MOST_CELLS
        }

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        problem, initial = self.problem, inputs["initial"]
        outputs, sizes = failures(self, times, len(initial)), self._all_sizes(initial)
        if rows := [member for member, (cells, _) in enumerate(sizes) if cells <= _MOST_CELLS]:
            cells, steps = zip(*(sizes[member] for member in rows), strict=True)
            diffusivity = problem.viscosity if isinstance(problem, Burgers) else problem.diffusivity
            equation = (isinstance(problem, Burgers), diffusivity, problem.periodic, problem.grid)
            job = Job(*equation, self.degree, self.tolerance, self.iterations, list(times), cells, steps)
            source = problem.forcing()
            forcing = np.zeros(initial.shape[2:]) if source is None else source
            frames, reasons = launch(job, initial[rows], forcing, self.ranks, self.launcher)
            fill(outputs, np.array(rows), answer(problem, frames) | {"petsc_reason": reasons})
        return outputs

    def _all_sizes(self, initial: np.ndarray) -> list[tuple[int, float]]:
        amplitudes, speeds = describe(initial, self.problem.grid)["amplitude"], np.abs(initial).max(axis=(1, 2, 3))
        return [self._sizes(*pair) for pair in zip(amplitudes.tolist(), speeds.tolist(), strict=True)]

    def _sizes(self, amplitude: float, speed: float) -> tuple[int, float]:
        """Each point of the grid has at least two nodes; for heat four, as its states may be noise."""
        nodes = 2.0 * (self.problem.grid + (not self.problem.periodic))
        if isinstance(self.problem, Heat):
            return self.cells or min(math.ceil(2 * nodes / self.degree), _MOST_CELLS), self.step or _HEAT_STEP
        nodes = max(nodes, amplitude / (_REYNOLDS * self.problem.viscosity))
        cells = self.cells or 16 * math.ceil(nodes / self.degree / 16)
        return cells, self.step or 0.1 / math.ceil(max(0.1 * speed * cells * self.degree / _COURANT, 10))
