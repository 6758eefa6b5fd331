"""The levee solver and SciNet: speed, and agreement with FUNWAVE-TVD and the laboratory."""

import os
import sys
import tempfile
from functools import reduce
from pathlib import Path
from time import perf_counter
from typing import Annotated
from unittest.mock import patch

import numpy as np
import pandas as pd
import typer
from harness import SEED, seconds, use_one_core

import shoal
from shoal.ensemble.report.pictures import panels, save
from shoal.physics.levee import GRAVITY, Levee
from shoal.reference.boussinesq.basin import Basin

# Designs that played no part in choosing the scheme.
OTHERS = "8.5,1 -7.3,2 9.2,1 6.4,3 -8.8,5 3.3,4 -2.1,3 9.1,3 8.2,4 2.2,5 -8.1,1 5.5,6 7.1,1 8.6,2 -5.7,5 1.4,2"

app = typer.Typer(add_completion=False)
Folder = Annotated[Path, typer.Argument(help="With funwave_*.csv, gauges/ and lab/.")]


def d_star(a, n, **settings):
    return shoal.load("levee/solver", **settings).predict({"a": a, "n": n})["d_star"].values


def run_funwave(program, a, n):
    """FUNWAVE-TVD's d*, and the seconds that it took. Its model file looks for `funwave` on the PATH."""
    problem = Levee()
    first, (crossings,) = problem.crossings({"a": np.array([a]), "n": np.array([n])})
    water = ~problem.solid(first, crossings).T
    planes = dict(zip(("eta", "u", "v"), problem.wave()[:, None] * water, strict=True))
    planes |= {"depth": problem.depth() + 0 * water, "water": water.astype(float)}
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, PATH=f"{folder}:{os.environ['PATH']}"):
        Path(folder, "funwave").symlink_to(program.resolve())
        model, began = shoal.load(Path(__file__).parent / "funwave" / "funwave.yaml"), perf_counter()
        level = model.predict({name: plane[np.newaxis] for name, plane in planes.items()})["d_star"].item()
        return level, perf_counter() - began


@app.command()
def speed(funwave: Path | None = None):
    """On one core. With FUNWAVE-TVD's program, also against that."""
    use_one_core()
    full, half = (seconds(lambda n=n: d_star(5, n)) for n in (2, 1))
    print(f"levee/solver: {full:.3f} s on the whole basin, {half:.3f} s on half")
    random = np.random.default_rng(SEED)
    inputs = {"a": random.uniform(-10, 10, 10**6), "n": random.integers(1, 7, 10**6)}
    for route in ("shape", "latent"):
        took = seconds(lambda model=shoal.load("levee/scinet", route=route): model.predict(inputs))  # noqa: B008
        print(f"A million predictions by {route}: {took:.2f} s, or {took / full:.1f} solver runs")
    if funwave:
        level, took = run_funwave(funwave, 5, 2)
        print(f"FUNWAVE-TVD at (5, 2): d* = {level:.6f} in {took:.1f} s ({took / full:.0f}x)")


@app.command()
def pairs(funwave: Path, designs: Annotated[list[str] | None, typer.Argument()] = None):
    """d* less FUNWAVE-TVD's, in mm, for designs written as A,N."""
    for a, n in (map(float, design.split(",")) for design in designs or OTHERS.split()):
        print(f"{a:g},{n:g}: {1e3 * (d_star(a, n).item() - run_funwave(funwave, a, n)[0]):+.2f}")


@app.command()
def gauges(folder: Folder, out: Path = Path("out/levee_gauges.png")):
    """Against FUNWAVE-TVD's recorded answers on the whole basin. Those on half of it had a wall along the middle."""
    drawn = pd.read_csv(folder / "funwave_dstar.csv").query("domain == 'full'")
    repeated = pd.read_csv(folder / "funwave_sensitivity.csv").query("variant == 'full_domain'")
    others = pd.read_csv(folder / "funwave_whole_basin.csv")
    theirs = pd.concat([drawn, repeated, others], ignore_index=True)[others.columns]
    theirs = theirs.fillna({name: getattr(Levee(), name) for name in others if name in Levee.uncertain})
    inputs = theirs.drop(columns="d_star")
    ours = shoal.load("levee/solver").predict(inputs)
    gaps = 1e3 * (ours["d_star"].values - theirs["d_star"])
    print(inputs.assign(mm=gaps.round(2)).to_string(index=False))
    print(f"median {gaps.abs().median():.2f} mm, largest {gaps.abs().max():.2f} mm")
    figure, grid = panels(1, len(drawn), 3, 2.4)
    for axes, row in zip(grid.flat, theirs[: len(drawn)].itertuples(), strict=True):
        series = pd.read_csv(folder / "gauges" / f"gauge_a{row.a:g}_n{row.n}.csv")
        axes.plot(series["t"], series["level"], color="0.7", linewidth=4, label="FUNWAVE-TVD")
        axes.plot(ours["gauge_time"], ours["gauge"][row.Index], label="levee/solver")
        axes.set(
            title=f"a = {row.a:g}, n = {row.n}", xlim=(8, 20), ylim=(0.5, 0.56), xlabel="t (s)", ylabel="level (m)"
        )
        axes.label_outer()
    grid[0, 0].legend()
    save(figure, out)


@app.command()
def halves(count: int = 48):
    """Half the basin against the whole, in mm: symmetric levees in the default sea, and then in random ones."""
    random, gaps = np.random.default_rng(SEED), []
    cases = [(10, 1, Levee()), (-10, 1, Levee())]
    for index in range(2, count):
        level = random.uniform(0.45, 0.7)
        sea = {"water_level": level, "wave_height": level * random.uniform(-0.1, 0.2)}
        sea |= {"wave_width": random.uniform(2, 15), "friction": random.choice([0, 0.002])}
        cases.append((random.uniform(-10, 10), random.choice([1, 3, 5]), Levee(**sea if index > count / 3 else {})))
    for a, n, problem in cases:
        first, (crossings,) = problem.crossings({"a": np.array([a]), "n": np.array([n])})
        solid, middle = problem.solid(first, crossings), problem.grid // 2
        whole, half = peaks(problem, solid, mirrored=False), peaks(problem, solid[:, :middle], mirrored=True)
        gaps.append(1e3 * np.abs(whole - np.hstack([half, half[:, ::-1]])).max())
    print(f"The highest level of any cell differs by a median of {np.median(gaps):.2g}, and at most {max(gaps):.2g}")


def peaks(problem, solid, mirrored):
    """The highest surface in each cell, which is d* for a gauge there."""
    start = problem.wave()[:, :, None] + np.zeros(solid.shape[1])
    basin = Basin(problem.cell, problem.depth(), solid, start, problem.friction, mirrored=mirrored)
    return reduce(np.maximum, (basin.state[0].copy() for _ in basin.march(problem.duration)))


@app.command()
def beach(folder: Folder, out: Path = Path("out/levee_beach.png")):
    """Synolakis's solitary waves on a 1:19.85 beach, in units of the depth."""
    x = 90 - (np.arange(2500) + 0.5) * 0.04
    depth, (figure, grid) = np.minimum(x / 19.85, 1), panels(4, 2, 6, 1.7)

    def basin(height, dispersive=True):
        gamma = np.sqrt(0.75 * height)
        wave = height / np.cosh(gamma * (x - 19.85 - np.arccosh(20**0.5) / gamma)) ** 2
        state = np.stack([wave, wave * GRAVITY**0.5, 0 * wave])[:, :, None] + np.zeros(4)
        return Basin(0.04, depth, np.zeros((len(x), 4), bool), state, dispersive=dispersive)

    surface = (flume := basin(0.019, dispersive=False)).state[0, :, 0]
    run_up = max(surface[surface + depth > 2e-4][-1] for _ in flume.march(60 / GRAVITY**0.5))
    analytic = pd.read_csv(folder / "lab" / "bp1_analytic_profiles.csv").drop(columns="x").max(axis=None)
    print(f"Run-up {run_up:.4f}; analytic {analytic:.4f}; the run-up law {2.831 * 19.85**0.5 * 0.019**1.25:.4f}")
    for column, height in zip(grid.T, (0.0185, 0.3), strict=True):
        measured = pd.read_csv(folder / "lab" / f"bp4_lab_profiles_H{height}.csv").groupby("t")
        for place, (time, points) in enumerate(measured):
            list((flume := basin(height)).march(time / GRAVITY**0.5))
            gap = np.interp(points["x"], x[::-1], flume.state[0, ::-1, 0]) - points["eta"]
            print(f"H = {height}, t = {time}: RMS difference {np.sqrt(np.mean(gap**2)) / height:.0%} of H")
            for axes in column[place : place + 1]:
                axes.fill_between(x, -depth, -1, color="0.85")
                axes.plot(x, np.where(flume.state[0, :, 0] + depth > 2e-4, flume.state[0, :, 0], np.nan))
                axes.plot(points["x"], points["eta"], "k.", markersize=3)
                axes.set(title=f"H = {height}, t = {time}", xlim=(-8, 20), ylim=(-0.1 * height - 0.02, height + 0.07))
    save(figure, out)


@app.command()
def sensitivities():
    """What the report lists, as physics/data/levee_sensitivities.csv."""
    designs = {"a = 5, n = 1": (5, 1), "a = -10, n = 3": (-10, 3), "a = 10, n = 6": (10, 6), "a = 5.3, n = 6": (5.3, 6)}
    changes = {
        "Friction of 0.002": {"friction": 0.002},
        "Cells half as large": {"grid": 500},
        "No dispersion": {"dispersion": False},
        "A wave 10% higher": {"wave_height": 0.055},
        "Ending 1 s later": {"duration": 21},
    }
    a, n = np.transpose(list(designs.values()))
    usual = d_star(a, n)
    table = pd.DataFrame(
        {name: 1e3 * (d_star(a, n, **settings) - usual) for name, settings in changes.items()}, list(designs)
    )
    (table.round(1) + 0).T.to_csv(sys.stdout, index_label="change", float_format="%+.1f")


app(sys.argv[1:] or ["speed"])
