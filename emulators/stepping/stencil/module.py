"""The learned stencil in torch: for training, and for GPUs."""

from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shoal.emulators.stepping.networks.network import Network, Settings
from shoal.emulators.stepping.stencil import sweep as formula
from shoal.emulators.stepping.stencil.sweep import (
    BIAS,
    DIFFUSION_IN,
    EVEN_IN,
    EVEN_OUT,
    ODD_IN,
    ODD_OUT,
    OVERSHOOT,
    ROW,
    SCALES,
    Values,
)

if TYPE_CHECKING:
    from shoal.emulators.stepping.stencil.architecture import StencilArchitecture

# Compiling for a GPU takes most of a minute, which a smaller batch does not repay.
_MANY = 256


class Stencil(Network):
    def __init__(self, sizes: "StencilArchitecture") -> None:
        super().__init__()
        self.sizes = sizes
        rows = torch.zeros(sizes.pairs, ROW)
        rows[:, :BIAS].normal_(std=0.5)
        rows[:, BIAS].normal_(std=0.1)
        self.rows = nn.Parameter(rows)

    def forward(self, window: Tensor, step: float, settings: Settings) -> Tensor:
        """The same steps as the kernel's `advance`. A member that needs fewer than others idles with Δt = 0."""
        states, viscosity = window[:, -1], settings["viscosity"]
        n = states.shape[-1]
        low, high = states.detach().flatten(2).aminmax(dim=2)
        cells = ((low + high) / 2 * (step * n)).round().nan_to_num(0, 0, 0)
        frame = cells / (step * n)
        speed = torch.maximum(high - frame, frame - low).amax(dim=1)
        rate = formula.step_rate(speed.nan_to_num(0, 0, 0), viscosity, n, self.sizes.courant, self.sizes.diffusion)
        steps = (step * rate).ceil()
        sweeps = torch.arange(2 * int(steps.max()) + 1, device=states.device).unsqueeze(1)
        shares = 0.5 * (sweeps < 2 * steps) + 0.5 * ((sweeps > 0) & (sweeps <= 2 * steps))
        courants = (shares * (step * n / steps))[..., None, None]
        diffusions = courants * (viscosity * n)[:, None, None]
        limit = (OVERSHOOT * speed + 1e-5)[:, None, None]

        sweep = _compiled(self.training) if states.is_cuda and (self.training or len(states) >= _MANY) else _sweep
        u, v = (states[:, axis] - frame[:, axis, None, None] for axis in (0, 1))
        rows = self.rows * self.rows.new_tensor(SCALES)
        for index, (courant, diffusion) in enumerate(zip(courants, diffusions, strict=True)):
            constants = (courant.clone(), diffusion.clone(), rows, limit if self.training else None)
            if index % 2 == 0:
                u, v = sweep(u, v, -2, *constants)
            else:
                v, u = sweep(v, u, -1, *constants)
        moved = torch.stack([u, v], dim=1)
        sound = moved.detach().abs().amax(dim=(1, 2, 3)) <= limit.flatten()
        frame = torch.where(sound.unsqueeze(1), frame, torch.nan)
        return _shift(moved, cells.long()) + frame[..., None, None]


def _sweep(
    along: Tensor, across: Tensor, dim: int, cells: Tensor, diffusion: Tensor, rows: Tensor, limit: Tensor | None
) -> tuple[Tensor, Tensor]:
    """In training, a `limit` on speeds keeps gradients finite while the weights are still unstable."""
    d_along, d_across = (formula.differences(tuple(q.roll(2 - k, dim) for k in range(6))) for q in (along, across))
    even, odd = formula.features(d_along, cells, diffusion)
    if limit is None:
        learned = formula.corrections(even, odd, rows, [row[BIAS] + row[DIFFUSION_IN] * diffusion for row in rows])
    else:
        learned = _corrections(even, odd, rows)
    weights = formula.stencil(even, odd, learned)
    (u_behind, u_ahead), (v_behind, v_ahead) = formula.shares(d_along, weights), formula.shares(d_across, weights)
    along, across = along + u_behind + u_ahead.roll(1, dim), across + v_behind + v_ahead.roll(1, dim)
    return (along, across) if limit is None else (along.clamp(-limit, limit), across.clamp(-limit, limit))


def _corrections(even: Values, odd: Values, rows: Tensor) -> Values:
    """`formula.corrections` as matrix products, whose gradients are far cheaper."""
    inputs = torch.stack(torch.broadcast_tensors(*even, *odd)).flatten(1)
    e = torch.addmm(rows[:, BIAS, None], rows[:, EVEN_IN:ODD_IN], inputs[EVEN_IN:ODD_IN])
    o = rows[:, ODD_IN:BIAS] @ inputs[ODD_IN:BIAS]
    plus, minus = (e + o).relu(), (e - o).relu()
    outputs = (rows[:, EVEN_OUT:ODD_OUT].T @ (plus + minus), rows[:, ODD_OUT:].T @ (plus - minus))
    return tuple(row for output in outputs for row in output.view(-1, *odd[0].shape))


@cache
def _compiled(training: bool) -> Any:
    """For inference, the limit on fusion is lifted so that all the work on a face is one GPU kernel."""
    compiled = torch.compile(_sweep, options=None if training else {"max_fusion_size": 4096})

    def sweep(along: Tensor, across: Tensor, dim: int, cells: Tensor, diffusion: Tensor, *rest: Any) -> Any:
        for batched in (along, across, cells, diffusion):
            torch._dynamo.maybe_mark_dynamic(batched, 0)  # one compilation then serves every batch size
        return compiled(along, across, dim, cells, diffusion, *rest)

    return sweep


def _shift(states: Tensor, cells: Tensor) -> Tensor:
    """Roll each member by its own (x, y) number of cells."""
    n = states.shape[-1]
    sources = (torch.arange(n, device=states.device) - cells.unsqueeze(2)) % n
    flat = (sources[:, 0, :, None] * n + sources[:, 1, None, :]).flatten(1)
    return states.flatten(2).gather(2, flat.unsqueeze(1).expand(-1, 2, -1)).view_as(states)
