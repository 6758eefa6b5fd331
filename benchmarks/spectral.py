"""Exponax's spectral solver, as the benchmarks run it."""

import exponax
import jax
from harness import TIMES


def exponax_rollout(viscosity, grid, order, steps, dealiasing):
    """From a state on `grid` to its frames, with `steps` between two. It stays in Fourier space between them."""
    options = {"diffusivity": viscosity, "order": order, "dealiasing_fraction": dealiasing}
    stepper = exponax.stepper.Burgers(2, 1.0, grid, 0.1 / steps, **options)
    return jax.jit(exponax.rollout(exponax.RepeatedStepper(stepper, steps), len(TIMES)))
