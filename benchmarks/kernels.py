"""Each kernel's share of one core's measured float32 peak. Operations are counted from the formulas."""

import itertools

import numpy as np
from harness import fresh_states, kernel_seconds, seconds, use_one_core
from numba import njit

import shoal
from shoal.emulators.stepping.stencil import sweep
from shoal.physics.kernels.simd import WIDTH, aligned, load, store
from shoal.physics.levee import Levee
from shoal.reference.boussinesq.basin import Basin
from shoal.reference.burgers_kernel import integrate

# Per point: a sweep of the stencil without its network, and each pair of units; an Euler step of the solver; and a
# time step of the levee's solver, of which the dispersive part acts on the sea's three quarters.
SWEEP, PAIR, EULER, LEVEE_STEP = 117, 29, 3 * 28 + 4, 3 * 380 + 0.75 * 215

use_one_core()


@njit
def multiply_add(values, rounds):
    a, b, c, d, x = load(values, 0), load(values, 1), load(values, 2), load(values, 3), load(values, 4)
    e, f, g, h, i, j = a + b, a + c, a + d, b + c, b + d, c + d
    for _ in range(rounds):
        a, b, c, d, e = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x
        f, g, h, i, j = f * x + x, g * x + x, h * x + x, i * x + x, j * x + x
    store(values, 0, a + b + c + d + e + f + g + h + i + j)


peak = 10 * 2 * WIDTH * 10**7 / seconds(lambda: multiply_add(aligned(2 * WIDTH), 10**7))
states, rates = fresh_states(8), {}

stencil = shoal.load("burgers/stencil").model
rows, design = stencil.weights["rows"], stencil.architecture
speeds = np.ptp(states, axis=(2, 3)).max(axis=1) / 2
sweeps = sum(
    2 * np.ceil(0.1 * sweep.step_rate(speed, 0.005, 64, design.courant, design.diffusion)) + 1 for speed in speeds
)
took = seconds(lambda: sweep.advance(states, 0.1, 0.005, design.courant, design.diffusion, rows), 20)
rates["burgers/stencil"] = sweeps * 64**2 * (SWEEP + PAIR * len(rows)) / took

fine = fresh_states(1, 128)[0]
rates["burgers/solver"] = (
    4 * 50 * 128**2 * EULER / seconds(lambda: integrate(fine, np.zeros(2), 0.005, 0.0, 0.05, 50), 20)
)

levee = Levee()
basin = Basin(levee.cell, levee.depth(), np.zeros((250, 250), bool), levee.wave()[:, :, None] + np.zeros(250))
marching = basin.march(1000)
rates["levee/solver"] = 50 * 250**2 * LEVEE_STEP / seconds(lambda: list(itertools.islice(marching, 50)))

scinet = shoal.load("levee/scinet").model
weights = sum(values.size for name, values in scinet.weights.items() if name.endswith(".weight"))
rates["levee/scinet"] = 2e5 * weights / seconds(lambda: scinet.evaluate({"a": np.ones(10**5), "n": np.ones(10**5)}, ()))

for name in ("burgers/fno", "burgers/resnet"):
    model = shoal.load(name).model
    rates[name] = model.architecture.operations() * 64**2 / model.card.step / kernel_seconds(name, states, 1)

print(f"Peak of multiply-adds: {peak / 1e9:.0f} GFLOP/s")
for name, rate in rates.items():
    print(f"{name:16}{rate / 1e9:5.0f} GFLOP/s  {rate / peak:.0%}")
