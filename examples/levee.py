"""The levee paper's experiments. Run `python examples/levee.py --help`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import shoal
from shoal.emulators.regression.config import random_split
from shoal.emulators.regression.features import SciNetArchitecture
from shoal.emulators.regression.fitting import Fitting
from shoal.ensemble.methods.training.recipes import plan_recipe
from shoal.ensemble.report.pictures import panels, save

HERE = Path(__file__).parent
# Latent neurons, width, beta, rows held out, and the paper's held-out RMSE.
CONFIGURATIONS = {
    "a": (2, 64, 0, 2000, 6e-5),
    "b": (2, 256, 0, 2000, 2.1e-5),
    "c": (2, 1024, 0, 2000, 5e-5),
    "d": (1, 64, 0, 2000, 3.0e-5),
    "e": (5, 64, 0, 2000, 7e-5),
    "f": (10, 64, 0, 2000, 6e-5),
    "g": (2, 64, 0.2, 2000, 7e-5),
    "h": (2, 64, 0.8, 2000, 4.1e-5),
    "i": (2, 64, 0, 120, 8e-5),
}

app = typer.Typer(add_completion=False)
Workers = Annotated[int | None, typer.Option()]
Address = Annotated[str | None, typer.Option()]


def interpolation_error(config):
    """The held-out RMSE of joining the training rows of each n by straight lines, continued straight past the ends."""
    from scipy.interpolate import make_interp_spline

    a, n, true, errors = config.inputs["a"], config.inputs["n"], config.outputs["d_star"], []
    for wave in np.unique(n):
        known, asked = (n == wave) & ~config.held_out, (n == wave) & config.held_out
        errors.append(make_interp_spline(a[known], true[known], k=1)(a[asked]) - true[asked])
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def fit(job, device):
    label, config = job
    fitting = Fitting(config)
    fitting.run(config.epochs)
    model = fitting.finish()
    latent = dataclasses.replace(model, route="latent").evaluate(config.inputs, ())["d_star"] - config.outputs["d_star"]
    return {
        "case": label,
        "loss": fitting.curves[-1][1],
        "trained on": model.card.training_error,
        "held out": model.card.error,
        "latent route": np.sqrt(np.mean(latent[config.held_out] ** 2)),
        "interpolation": interpolation_error(config),
    }


def fit_all(jobs, workers, address):
    with shoal.pool(workers, device="cpu", address=address) as pool:
        return pd.DataFrame(pool.map(fit, jobs))


def resplit(config, rows, seed):
    return dataclasses.replace(config, held_out=random_split(config.problem, config.inputs, rows, seed), seed=seed)


@app.command()
def table(out: Path = Path("out"), workers: Workers = None, address: Address = None):
    """The 12,006 runs, as out/levee.csv."""
    tree = shoal.run(HERE / "levee_table.yaml", out / "levee.zarr", workers=workers, address=address)
    runs = tree["members"].to_dataset()[["a", "n", "d_star", "peak_time", "peak_at_end"]].to_dataframe()
    twins = runs[(runs["n"] % 2 == 0) & (runs["a"] > 0)]
    whole = pd.concat([runs, twins.assign(a=-twins["a"])]).sort_values(["n", "a"])
    whole.round({"d_star": 7, "peak_time": 2}).to_csv(out / "levee.csv", index=False)


@app.command()
def table1(splits: int = 10, only: str = "abcdefghi", workers: Workers = None, address: Address = None):
    """The paper's Table 1: 50 epochs of each configuration, on random splits."""
    usual = dataclasses.replace(plan_recipe(HERE / "levee_scinet.yaml").config, epochs=50, batch=256)
    jobs = []
    for name in only:
        latent, width, beta, rows, _ = CONFIGURATIONS[name]
        # SOAP's eigendecompositions would take hours at the largest width.
        optimizer = {"optimizer": "adamw", "learning_rate": 1e-3} if width > 256 else {}
        config = dataclasses.replace(
            usual, architecture=SciNetArchitecture(latent=latent, width=width, beta=beta), **optimizer
        )
        jobs += [(name, resplit(config, rows, seed)) for seed in range(1, splits + 1)]
    results = fit_all(jobs, workers, address).groupby("case")
    summary = results.mean().assign(
        spread=results["held out"].std(), paper=[CONFIGURATIONS[c][4] for c in sorted(only)]
    )
    print(summary.to_string(float_format="{:.2g}".format))


@app.command()
def shipped():
    """The shipped model on its held-out rows, and the roughness of the table."""
    config = plan_recipe(HERE / "levee_scinet.yaml").config
    rows, true = config.held_out, config.outputs["d_star"]
    for route in ("shape", "latent"):
        answer = shoal.load("levee/scinet", route=route).predict(config.inputs)
        errors = np.abs(answer["d_star"].values - true)[rows]
        print(
            f"{route}: RMSE {np.sqrt(np.mean(errors**2)):.3g}, median {np.median(errors):.2g}, worst {errors.max():.2g}"
        )
    print(f"peak_at_end is right on {(answer['peak_at_end'].values == config.flags['peak_at_end'])[rows].mean():.1%}")
    print(f"interpolation: RMSE {interpolation_error(config):.2g}")
    # Second differences of independent noise have six times its variance.
    bends = np.concatenate([np.diff(true[config.inputs["n"] == n], 2) for n in np.unique(config.inputs["n"])])
    print(f"roughness {np.sqrt(np.mean(bends**2) / 6):.2g}, spread {true.std():.2g}")


@app.command()
def splits(epochs: int | None = None, workers: Workers = None, address: Address = None):
    """The shipped recipe on other random splits, on held-out intervals of a, and beyond the trained range."""
    config = plan_recipe(HERE / "levee_scinet.yaml").config
    config = dataclasses.replace(config, epochs=epochs or config.epochs)
    size = np.abs(config.inputs["a"])
    jobs = [(f"random, seed {seed}", resplit(config, 2000, seed)) for seed in (1, 2)]
    jobs.append(
        ("intervals of 0.5", dataclasses.replace(config, held_out=(size > 1) & ((size - 1) % 3 < 0.5) & (size < 10)))
    )
    jobs.append(("|a| > 9", dataclasses.replace(config, held_out=size > 9)))
    print(fit_all(jobs, workers, address).sort_values("case").to_string(float_format="{:.3g}".format, index=False))


@app.command()
def snapshots(out: Path = Path("out/snapshots.png"), seed: int = 0):
    """The paper's Figs. 3 and 4: the water at t = 4 and 12 around levees picked at random."""
    random, model = np.random.default_rng(seed), shoal.load("levee/solver")
    inputs = {"a": random.uniform(-10, 10, 4).round(2), "n": random.integers(1, 7, 4)}
    levels, along = model.predict(inputs, times=[4, 12])["level"], np.linspace(0, 1, 200)
    figure, grid = panels(2, 4, 3, 2.8)
    for column, level, line, a, n in zip(
        grid.T, levels, model.model.problem.lines(inputs, along), *inputs.values(), strict=True
    ):
        for axes, frame in zip(column, level, strict=True):
            image = axes.imshow(frame.T, origin="lower", extent=(0, 50, 0, 50), vmin=0.47, vmax=0.6)
            axes.plot(line, 10 + 30 * along, "w")
            axes.set(title=f"a = {a:g}, n = {n}, t = {frame['time'].item():g}")
    figure.colorbar(image, ax=grid, label="water level (m)", shrink=0.8)
    save(figure, out)


@app.command()
def designs(out: Path = Path("out")):
    """The levee of the lowest 95th percentile of d* under a building tolerance, confirmed by the solver."""
    ranking = shoal.rank(shoal.run(HERE / "levee_choice.yaml", out / "choice.zarr"), "d_star_q0.95")
    columns = ["rank", "a", "n", "d_star_mean", "d_star_q0.95"]
    print(ranking[columns].to_string(index=False))
    best = {
        "model": "levee/solver",
        "designs": ranking[["a", "n"]][:3].to_dict("list"),
        "members": 64,
        "design": "sobol",
    }
    best["offsets"] = {"a": {"distribution": "normal", "std": 0.25}}
    print("By the solver:")
    print(shoal.rank(shoal.run(best, out / "confirmed.zarr"), "d_star_q0.95")[columns].to_string(index=False))


if __name__ == "__main__":
    app()
