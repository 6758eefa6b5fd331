"""The `shoal` command."""

import sys
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import shoal
from shoal.physics.errors import ShoalError

app = typer.Typer(
    help="Ensemble emulation: uncertain inputs in, statistics out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Workers = Annotated[int | None, Option(help="Ray workers; 0 runs in this process. [default: by the job's size]")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU where one pays.")]
Address = Annotated[str | None, Option(help="Join this Ray cluster, instead of starting an embedded one.")]


@app.command()
def models() -> None:
    """List the models, with their errors and what they cover."""
    from shoal.display import show_models

    show_models()


@app.command()
def predict(
    model: Annotated[str, Argument(help="A name from `shoal models`, or a folder from `shoal train`.")],
    inputs: Annotated[Path, Argument(metavar="INPUT", help="Initial states: .npy, .nc or .zarr.")],
    out: Annotated[Path, Option(help=".nc or .zarr for everything, .csv for the quantities.")],
    times: Annotated[str | None, Option(help="Such as 0.1,0.5. [default: 0.1, 0.2, ..., 1]")] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as viscosity=0.01.")] = None,
    fallback: Annotated[bool, Option("--fallback", help="Let the solver answer what is out of range.")] = False,
    device: Device = "auto",
) -> None:
    """Run a model on given inputs."""
    from shoal.ensemble.export import check_destination, write_prediction
    from shoal.ensemble.inputs import read_arrays

    predictor = shoal.load(model, **dict(_setting(text) for text in settings or ()))
    check_destination(out, inputs)
    asked = None if times is None else times.split(",")
    answer = predictor.predict(read_arrays(inputs), asked, fallback=fallback, device=device)
    write_prediction(answer, out)
    rerouted, failed = (int((answer["status"] == status).sum()) for status in (1, 2))
    print(f"Wrote {answer.sizes['member']:,} members to {out}" + f"; the solver answered {rerouted:,}" * bool(rerouted))
    raise typer.Exit(1 if failed else 0)


@app.command()
def run(
    study: Annotated[Path, Argument(help="A YAML study.")],
    out: Annotated[Path, Option(help="The Zarr store. The same command resumes or extends it.")],
    workers: Workers = None,
    device: Device = "auto",
    address: Address = None,
    plot: Annotated[Path | None, Option(help="Draw the mean and spread fields into this .png.")] = None,
) -> None:
    """Run a study and print its statistics."""
    from shoal.display import progress_bars, show_statistics
    from shoal.ensemble.pictures import check_picture, draw_mean_and_spread

    if plot:
        check_picture(plot)
    with progress_bars() as progress:
        tree = shoal.run(study, out, workers=workers, device=device, address=address, progress=progress)
    show_statistics(tree)
    print(f"Store: {out}")
    if plot:
        draw_mean_and_spread(tree, plot)
        print(f"Mean and spread fields: {plot}")


@app.command()
def demo(out: Annotated[Path, Option(help="The folder for its store and picture.")] = Path("out")) -> None:
    """Run 4,096 perturbations of one Burgers state on an embedded Ray."""
    from shoal.ensemble.workers import cores

    study = Path(str(files("shoal") / "demo" / "study.yaml"))
    run(study, out / "demo.zarr", workers=min(cores(), 8), device="cpu", plot=out / "demo.png")


@app.command()
def train(
    recipe: Annotated[Path, Argument(help="A YAML recipe.")],
    out: Annotated[Path, Option(help="The model folder. The same command resumes it.")],
    workers: Workers = None,
    device: Device = "auto",
    address: Address = None,
) -> None:
    """Train an emulator."""
    from shoal.display import progress_bars, show_models

    with progress_bars() as progress:
        shoal.train(recipe, out, workers=workers, device=device, address=address, progress=progress)
    show_models([str(out)])


@app.command()
def explain(
    model: Annotated[str, Argument(help="An fno or a resnet, by name or folder.")],
    out: Annotated[Path, Option(help="The picture: .png, .pdf or .svg.")] = Path("explanation.png"),
    inputs: Annotated[Path | None, Option("--input", help="One initial state. [default: a random one]")] = None,
    point: Annotated[tuple[float, float], Option(metavar="X Y", help="Where the prediction is made.")] = (0.5, 0.5),
    component: Annotated[str, Option(help="What is predicted there.")] = "u",
) -> None:
    """Show what a prediction at one point rests on."""
    from shoal.display import show_explanation
    from shoal.ensemble.explanation import draw_explanation
    from shoal.ensemble.inputs import read_arrays
    from shoal.ensemble.pictures import check_picture

    check_picture(out)
    explanation = shoal.explain(model, read_arrays(inputs) if inputs else None, point=point, component=component)
    show_explanation(explanation)
    draw_explanation(explanation, out)
    print(f"Picture: {out}")


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ShoalError(f"--set {text} has no value: write KEY=VALUE, such as viscosity=0.01")
    return key.strip(), value.strip()


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # for ± and ≤ in an ASCII locale
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="shoal")
    except ShoalError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
