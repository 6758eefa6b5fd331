"""Time per member on one core, t = 0 to 1: against neuraloperator and Exponax."""

import numpy as np
from harness import converged, errors, fresh_states, kernel_seconds, seconds, unchecked, use_one_core

import shoal
from shoal.physics.periodic import resample

use_one_core()


import torch  # noqa: E402
from neuralop.models import FNO  # noqa: E402
from spectral import exponax_rollout  # noqa: E402

torch.set_num_threads(1)


def error_of(name, initial, true, **settings):
    return errors(unchecked(shoal.load(name, **settings), initial), true).mean()


@torch.inference_mode()
def fno_seconds(initial):
    """The paper's size and its 200 steps: 4 layers of width 20, and 12 modes each way. At its best batch."""
    network = FNO((24, 22), 2, 2, 20, lifting_channel_ratio=0, use_channel_mlp=False).eval()

    def roll_out(state):
        for _ in range(200):
            state = network(state)

    states = torch.from_numpy(initial)
    return min(seconds(lambda n=n: roll_out(states[:n]), repeats=1) / n for n in (1, 2, 4))


def exponax_runs(initial, true):
    """(seconds, error, settings) over grids, orders, steps and dealiasing. Resampling is not charged to it."""
    steps_by_order = [(2, 40), (3, 20), (3, 25), (4, 16), (4, 20), (4, 25)]
    for grid, dealiasing in ((80, 1.0), (96, 1.0), (112, 1.0), (144, 2 / 3)):
        for order, steps in steps_by_order:
            roll_out = exponax_rollout(0.005, grid, order, steps, dealiasing)
            fine = [resample(state, grid) for state in initial]
            predicted = []
            for state in fine:
                predicted.append([resample(np.array(frame), 64) for frame in roll_out(state)])
                if not errors(np.array(predicted), true[: len(predicted)]).mean() < 0.003:
                    break
            else:
                time = seconds(lambda f=roll_out, q=fine[0]: f(q).block_until_ready(), repeats=2)
                settings = f"{grid}², order {order}, {10 * steps} steps, dealiasing {dealiasing:.2g}"
                yield time, errors(np.array(predicted), true).mean(), settings


initial = fresh_states(128)
true = converged(initial)
stencil, solver = (kernel_seconds(name, initial) for name in ("burgers/stencil", "burgers/solver"))
stencil_error = error_of("burgers/stencil", initial, true)
print(f"burgers/stencil  {1e3 * stencil:8.2f} ms  error {stencil_error:.4f}")
print(f"burgers/solver   {1e3 * solver:8.2f} ms  error {error_of('burgers/solver', initial, true):.4f}")

untrained = shoal.load("burgers/stencil")
untrained.model.weights["rows"] = np.zeros_like(untrained.model.weights["rows"])
error = errors(unchecked(untrained, initial), true).mean()
print(f"  with the stencil's network switched off, error {error:.4f}")

time = fno_seconds(initial)
print(f"neuraloperator   {1e3 * time:8.0f} ms: the stencil is {time / stencil:.0f}x")

few = slice(8)
ours = [
    (
        kernel_seconds("burgers/solver", initial[few], refinement=r),
        error_of("burgers/solver", initial[few], true[few], refinement=r),
    )
    for r in np.arange(0.6, 1.41, 0.05)
]
print("On 8 members, Exponax's best settings, each beside the quickest burgers/solver that is no less accurate:")
runs = sorted(exponax_runs(initial[few], true[few]))
for index, (time, error, settings) in enumerate(runs):
    matches = [run for run in ours if run[1] <= error]
    if matches and all(error < faster[1] for faster in runs[:index]):
        solver = min(matches)[0]
        laps = f"{1e3 * time:4.0f} ms against {1e3 * solver:5.2f} ms"
        print(f"  error {error:.5f}  {laps}  {time / solver:3.0f}x  {settings}")
