"""A problem whose field has no time and no `x`, with an exact model and one that is 10% too high."""

from dataclasses import dataclass

import numpy as np

from shoal.core.distributions import Uniform
from shoal.core.model import Model
from shoal.core.problem import Problem, Variable
from shoal.core.residuals import Residuals


@dataclass(frozen=True)
class Plume(Problem):
    width: float = 1.0

    name = "plume"
    uncertain = ("width",)
    inputs = {"rate": Variable((), "float64", "release rate")}  # noqa: RUF012
    outputs = {  # noqa: RUF012
        "peak": Variable((), "float64", "highest concentration"),
        "concentration": Variable(("lat", "lon"), "float64", "concentration", is_field=True),
    }

    def coordinates(self, times):
        return {"lat": np.arange(-2.0, 3), "lon": np.arange(-3.0, 4)}

    def default_inputs(self):
        return {"rate": Uniform(0, 1)}

    def remarks(self, outputs):
        return [f"The largest peak is {outputs['peak'].max().item():.2g}."]


@dataclass(frozen=True)
class Exact(Model):
    problem: Plume

    name = "plume/solver"
    gain = 1.0

    def cost(self, times):
        return 1e-4

    def evaluate(self, inputs, times, device="cpu"):
        lat, lon = self.problem.coordinates(times).values()
        peak, shape = self.gain * inputs["rate"], np.exp(-np.add.outer(lat**2, lon**2) / self.problem.width**2)
        return {"peak": peak, "concentration": np.multiply.outer(peak, shape), "status": np.zeros(len(peak), np.int8)}


class Rough(Exact):
    name = "plume/rough"
    gain, reference, known_errors = 1.1, "plume/solver", Residuals()

    def objections(self, inputs):
        return dict.fromkeys(np.flatnonzero(inputs["rate"] > 0.9).tolist(), "its rate is over 0.9")
