"""A user's functions and equation. The archive holds its own copy, which is the one that its stores were made with."""

import numpy as np


def beam(load, length):
    along = np.linspace(0.25, 1, 4)
    tip = load * length**3 / 3
    return {"deflection": tip, "shape": np.outer(tip, along**2 * (3 - along) / 2)}


def growth(x):
    """Fails on about one member in 200."""
    return {"y": np.where(x < 0.995, np.exp(x), np.nan)}


def rough_growth(x):
    """Fails on about one member in 20."""
    return {"y": np.where(x < 0.95, 1 + x + 0.7 * x**2, np.nan)}


def allen_cahn(q, derivatives, diffusivity):
    return diffusivity * derivatives.laplacian(q) + q - q**3


# Seconds per member. Without them the functions are timed, and the shards depend on the machine.
beam.cost = rough_growth.cost = 1e-6
growth.cost = 1e-3
