"""Our FNO against neuraloperator's on one core: the paper's size, float32, each at its best batch."""

from harness import fresh_states, seconds, use_one_core

use_one_core()

import torch  # noqa: E402
from neuralop.models import FNO  # noqa: E402

from shoal.emulators.stepping.networks.architectures import FNOArchitecture  # noqa: E402
from shoal.physics.burgers import Burgers  # noqa: E402

torch.set_num_threads(1)
STEPS, UNROLL = 200, 2

ours, theirs = (
    FNOArchitecture().build(Burgers()),
    FNO((24, 22), 2, 2, 20, lifting_channel_ratio=0, use_channel_mlp=False),
)
networks = {"shoal": (ours, lambda q: ours(q[:, None], 0.005, {})), "neuraloperator": (theirs, theirs)}
states = torch.from_numpy(fresh_states(16))


def unrolled(step, state, steps):
    for _ in range(steps):
        state = step(state)
    return state


def inference(step, batch):
    with torch.inference_mode():
        return seconds(lambda: unrolled(step, states[:batch], STEPS), repeats=1) / batch


def training(network, step, batch):
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-6)

    def take_step():
        optimizer.zero_grad()
        (unrolled(step, states[:batch], UNROLL) - states.flip(0)[:batch]).square().mean().backward()
        optimizer.step()

    return seconds(take_step, repeats=5) / batch


laps = {}
for name, (network, step) in networks.items():
    size = sum(weights.numel() * (1 + weights.is_complex()) for weights in network.parameters())
    rollout, update = laps[name] = (
        min(inference(step, batch) for batch in (1, 2, 4, 8)),
        min(training(network, step, batch) for batch in (2, 4, 8, 16)),
    )
    print(
        f"{name:15}{size:,} weights; per member, {STEPS} steps {1e3 * rollout:.0f} ms, training {1e3 * update:.1f} ms"
    )
ratios = [slow / fast for fast, slow in zip(*laps.values(), strict=True)]
print(f"inference {ratios[0]:.1f}x, a training step {ratios[1]:.1f}x")
