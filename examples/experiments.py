"""The experiments of Luo et al., "Zero or Infinite Data?", each a command that prints figures and draws one.

python examples/experiments.py table --out out
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import typer
from matplotlib.figure import Figure
from ruamel.yaml import YAML

import shoal
from shoal.ensemble.running.prediction import evaluate
from shoal.physics.heat import Heat, Hills, Noise
from shoal.physics.measures import r_squared, relative_error
from shoal.physics.random_fields import FourierStates

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)

NETWORKS = ["burgers/fno", "burgers/fno-residual", "burgers/resnet", "burgers/resnet-residual", "burgers/stencil"]
TIMES = [k / 10 for k in range(1, 11)]
OUT = Path("out")


def draw(distribution, count):
    """Members from a stream that no training, validation or tuning uses."""
    return distribution.realise(distribution.draw(np.random.default_rng(512), count))


def predict(name, initial, times=TIMES, device="auto", **settings):
    """The model's own frames, also for the odd member that lies just outside its range."""
    model = shoal.load(name, **settings).model
    outputs = evaluate(model, {"initial": initial}, times, device)
    return np.stack([outputs[component] for component in model.problem.components], axis=2)


def save(figure, out, name):
    out.mkdir(parents=True, exist_ok=True)
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    figure.axes[0].legend(fontsize=8)
    figure.savefig(out / f"{name}.png", dpi=100)
    print(f"Drew {out / name}.png")


def new_axes(**labels):
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    return figure, figure.add_subplot(**labels)


def over_time(distribution, members, device, out, name):
    times = [k / 20 for k in range(1, 21)]
    initial = draw(distribution, members)
    true = predict("burgers/solver", initial, times, refinement=1.5)
    figure, axes = new_axes(xlabel="t", ylabel="RMSE (mean, and ± one deviation)", yscale="log", xlim=(0, 1))
    for model in NETWORKS:
        predicted = predict(model, initial, times, device)
        rmse = np.sqrt(np.square(predicted - true).mean(axis=(2, 3, 4)))
        mean, spread = rmse.mean(axis=0), rmse.std(axis=0)
        axes.plot(times, mean, label=model)
        axes.fill_between(times, np.maximum(mean - spread, mean / 4), mean + spread, alpha=0.12)
        error, score = (measure(predicted[:, 1::2], true[:, 1::2]).mean() for measure in (relative_error, r_squared))
        print(f"{model:26}RMSE {mean[9]:.4f} at t = 0.5, {mean[-1]:.4f} at 1; error {error:.4f}; R² {score:.4f}")
    axes.axvspan(0.5, 1, color="0.93", zorder=0, label="extrapolation (FNOs and ResNets)")
    save(figure, out, name)


@app.command()
def rmse(members: int = 512, device: str = "auto", out: Path = OUT):
    """RMSE over time (Fig. 3a)."""
    over_time(FourierStates(64), members, device, out, "rmse")


@app.command()
def out_of_distribution(members: int = 512, device: str = "auto", out: Path = OUT):
    """RMSE over time on states with uniform coefficients (Figs. 4a and 12)."""
    over_time(FourierStates(64, "uniform"), members, device, out, "out_of_distribution")


@app.command()
def table(members: int = 512, device: str = "auto", out: Path = OUT):
    """Relative error and R², with their variance over members (Table 1)."""
    initial = draw(FourierStates(64), members)
    true = predict("burgers/solver", initial, refinement=1.5)
    figure, axes = new_axes(xlabel="relative error of a member", xscale="log")
    for row, model in enumerate(NETWORKS):
        predicted = predict(model, initial, device=device)
        error, score = relative_error(predicted, true).mean(axis=1), r_squared(predicted, true).mean(axis=(1, 2))
        print(f"{model:26}error {error.mean():.4f} (variance {error.var():.1e})", end="  ")
        print(f"R² {score.mean():.4f} (variance {score.var():.1e})")
        axes.boxplot(error, positions=[row], tick_labels=[model], orientation="horizontal", widths=0.6)
    for label, reported, style in (("the paper's FNO", 0.158, "--"), ("the paper's ResNet", 0.302, ":")):
        axes.axvline(reported, linestyle=style, color="k", label=label)
    save(figure, out, "table")


@app.command()
def super_resolution(members: int = 32, largest: int = 512, device: str = "auto", out: Path = OUT):
    """The FNO on finer grids, without retraining (Figs. 4b and 14)."""
    figure, axes = new_axes(xlabel="t", ylabel="relative error of burgers/fno")
    for grid in (grid for grid in (64, 128, 256, 512) if grid <= largest):
        initial = draw(FourierStates(grid), members)
        true = predict("burgers/solver", initial, grid=grid, refinement=1.5)
        error = relative_error(predict("burgers/fno", initial, device=device, grid=grid), true).mean(axis=0)
        print(f"{grid}²: error {error.mean():.4f}")
        axes.plot(TIMES, error, label=f"{grid}²")
    axes.set_ylim(0)
    save(figure, out, "super_resolution")


@app.command()
def timing(largest: int = 512, out: Path = OUT):
    """Time for one member on one core, against resolution (Figs. 3b and 10a)."""
    figure, axes = new_axes(xlabel="points per side", ylabel="seconds per member", yscale="log")
    for name in ("burgers/fno", "burgers/stencil", "burgers/solver"):
        laps = {}
        for grid in (g for g in (64, 128, 256, 512) if g <= largest and (g <= 256 or "stencil" not in name)):
            model, inputs = shoal.load(name, grid=grid).model, {"initial": draw(FourierStates(grid), 1)}
            model.evaluate(inputs, TIMES[:1])
            began = time.perf_counter()
            model.evaluate(inputs, TIMES)
            laps[grid] = time.perf_counter() - began
        print(f"{name:18}", "  ".join(f"{grid}²: {1e3 * lap:.3g} ms" for grid, lap in laps.items()))
        axes.plot([str(grid) for grid in laps], list(laps.values()), "o-", label=name)
    save(figure, out, "timing")


@app.command()
def training_states(
    counts: str = "1,4,16,256", steps: int = 400, members: int = 64, device: str = "auto", out: Path = OUT
):
    """Error against the number of initial states trained on, for short runs on the residual loss (Fig. 15)."""
    recipe = YAML(typ="safe").load(Path(__file__).with_name("burgers_resnet-residual.yaml"))
    recipe |= {"steps": steps, "validate_every": steps, "validation_members": 2, "covers": {"members": 1}}
    initial = draw(FourierStates(64), members)
    true, errors = predict("burgers/solver", initial, refinement=1.5), {}
    for count in map(int, counts.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            shoal.train(recipe | {"states": count}, Path(folder, "model"), workers=0, device=device)
            errors[count] = relative_error(predict(Path(folder, "model"), initial, device=device), true).mean()
        print(f"{count:6} states: error {errors[count]:.4f}")
    figure, axes = new_axes(xlabel="initial states trained on", ylabel="relative error", xscale="log", yscale="log")
    axes.plot(list(errors), list(errors.values()), "o-", label=f"ResNet, residual loss, {steps} steps")
    save(figure, out, "training_states")


@app.command()
def heat(members: int = 128, device: str = "auto", out: Path = OUT):
    """Heat on hills and on noise, against the exact series and the scheme trained on (Figs. 6 and 7)."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    card = shoal.load("heat/fno").model.card
    cases = (("hills", Hills(Heat())), ("noise", Noise((1, 64, 64))))
    for axes, (label, distribution) in zip(figure.subplots(1, 2), cases, strict=True):
        initial = draw(distribution, members)
        path = [torch.from_numpy(initial).double()]
        for _ in range(round(1 / card.step)):
            path.append(card.scheme.advance(Heat(), path[-1], card.step))
        series = predict("heat/solver", initial)
        scheme = np.stack([path[round(t / card.step)].numpy() for t in TIMES], axis=1)
        answers = {name: predict(name, initial, device=device) for name in ("heat/fno", "heat/resnet")}
        for name, frames in (answers | {"the scheme": scheme, "no change": initial[:, np.newaxis]}).items():
            error = relative_error(frames, series).mean(axis=0)
            print(f"{label:7}{name:13}{error.mean():.5f} from the series", end=", ")
            print(f"{relative_error(frames, scheme).mean():.5f} from the scheme")
            axes.plot(TIMES, error, label=name)
        axes.set(title=label, xlabel="t", ylabel="relative error from the exact series", yscale="log")
    save(figure, out, "heat")


if __name__ == "__main__":
    app()
