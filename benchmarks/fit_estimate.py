"""Fits the regression in the stencil's error estimate, and writes it into the package. It takes about six minutes.

Run it again when the stencils' weights or the estimate's features change, and then run `survey.py`.
"""

import json

import numpy as np
import torch
from harness import TIMES, frames, fresh_states

import shoal
from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.stencil.estimate import LEAST_DEVIATION, RADIUS, REGRESSION, features
from shoal.emulators.stepping.stencil.norms import SIZE, SPREAD, norms
from shoal.physics.kernels.halo import allocate
from shoal.physics.measures import relative_error

FITTED_TIMES = sorted([0.01, 0.025, 0.05, 0.075, 0.15, 0.25, *TIMES])
# Viscosity, grid and states. The finer grids are also those on which a doubted answer is confirmed.
CASES = [
    (0.01, 64, 96), (0.005, 64, 256), (0.003, 64, 320), (0.002, 64, 1024), (0.0014, 64, 96), (0.001, 64, 128),
    (0.0014, 100, 48), (0.003, 128, 48), (0.002, 128, 128), (0.001, 128, 160), (0.002, 192, 48), (0.001, 256, 32),
]  # fmt: skip
# Of a relative error below this, it matters only that it is below.
SMALL = 0.005
HIDDEN, STEPS, BATCH = 16, 20_000, 1024


def random_field(grid, random):
    """Half are the problem's usual states. The others vary in their modes, amplitude and mean flow."""
    other = {"modes": (random.integers(3, 7),) * 2, "amplitude": random.uniform(0.8, 2.4), "offset": random.integers(2)}
    return fresh_states(1, grid, random, **(other if random.random() < 0.5 else {}))


def examples():
    """For each frame: its relative error, its size in units of the initial spread, and its features."""
    random, rows = np.random.default_rng(0), []
    for viscosity, grid, count in CASES:
        problem, padded = {"viscosity": viscosity, "grid": grid}, allocate(grid)
        solver = shoal.load("burgers/solver", refinement=1 if viscosity >= 0.002 else 0.8, **problem).model
        stencils = [shoal.load(f"burgers/{name}", **problem).model for name in ("stencil", "stencil-coarse")]
        # The regression is of runs that stay on one grid, which an architecture does as its card describes it.
        engines = [
            architecture.engine(model.trained, model.problem, model.card.step, model.weights, "cpu")
            for model in stencils
            if viscosity * grid >= (architecture := load_architecture(model.card.network)).resolution
        ]
        for _ in range(count):
            inputs = {"initial": random_field(grid, random)}
            (true,) = frames(solver.evaluate(inputs, FITTED_TIMES))
            start = norms(inputs["initial"][0], viscosity, padded)
            for engine in engines:
                (own,) = engine(inputs["initial"], FITTED_TIMES)
                for time, frame, error in zip(FITTED_TIMES, own, relative_error(own, true), strict=True):
                    now = norms(frame, viscosity, padded)
                    rows.append([error, now[SIZE] / start[SPREAD], *features(start, now, time, viscosity, grid)])
    rows = np.array(rows)
    return rows[np.isfinite(rows).all(axis=1)]


def fit(rows):
    """Maximum likelihood of a normal log error, censored below `SMALL`."""
    errors, sizes, inputs = rows[:, 0], rows[:, 1], rows[:, 2:]
    # The ridge keeps features that always agree in random fields from making the distance hypersensitive.
    scaling = np.linalg.cholesky(np.linalg.inv(np.cov(inputs.T) + 1e-3 * np.eye(inputs.shape[1])))
    white = (inputs - inputs.mean(axis=0)) @ scaling
    inside = np.linalg.norm(white, axis=1) < RADIUS
    print(f"{inside.mean():.1%} of {len(rows)} frames lie within the radius")
    columns = (white, np.log(np.maximum(errors, SMALL) * sizes), errors > SMALL)
    white, targets, seen = (torch.tensor(column[inside], dtype=torch.float32) for column in columns)

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(white.shape[1], HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 2))
    network[-1].bias.data = torch.tensor([targets.mean(), 0])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for batch in torch.randint(len(white), (STEPS, BATCH)):
        mean, log_deviation = network(white[batch]).T
        deviation = log_deviation.clamp(max=1).exp() + LEAST_DEVIATION
        score = (targets[batch] - mean) / deviation
        loss = torch.where(seen[batch] > 0, score**2 / 2 + deviation.log(), -torch.special.log_ndtr(score)).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        schedule.step()
    hidden, output = (torch.vstack([layer.weight.T, layer.bias]).detach().double().numpy() for layer in network[::2])
    return {"whitening": np.vstack([scaling, -inputs.mean(axis=0) @ scaling]), "hidden": hidden, "output": output}


def save(matrices):
    REGRESSION.write_text(json.dumps({name: matrix.round(5).tolist() for name, matrix in matrices.items()}) + "\n")


if __name__ == "__main__":
    save(fit(examples()))
