"""The `shoal` command."""

import atexit
import gc
import shutil
import sys
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import shoal
from shoal.core.errors import ShoalError
from shoal.service import Address, Device, Workers, service

app = typer.Typer(
    help="Ensemble emulation: uncertain inputs in, statistics out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as viscosity=0.01.")]
Finished = Annotated[str, Argument(help="A finished study's store.")]


@app.command()
def models() -> None:
    """List the models, with their errors and what they cover."""
    from shoal.display import show_models

    show_models()


@app.command()
def predict(
    model: Annotated[
        str, Argument(help="A name from `shoal models`, a folder from `shoal train`, a model file, or module:function.")
    ],
    inputs: Annotated[
        Path, Argument(metavar="INPUT", help="Initial states (.npy, .nc, .h5, ...) or a table (.csv, .xlsx, ...).")
    ],
    out: Annotated[Path, Option(help=".nc or .zarr for everything, .csv for the quantities.")],
    times: Annotated[str | None, Option(help="Such as 0.1,0.5. [default: 0.1, 0.2, ..., 1]")] = None,
    settings: Settings = None,
    fallback: Annotated[bool, Option("--fallback", help="Let the solver answer what the emulator cannot.")] = False,
    device: Device = "auto",
) -> None:
    """Run a model on given inputs."""
    from shoal.core.journal import keeping
    from shoal.ensemble.running.export import array_names, check_destination, write_prediction
    from shoal.ensemble.running.shard import drop_if_outdated, keep_for_retry, trial_journal

    predictor = shoal.load(model, **_settings(settings))
    check_destination(out, inputs)
    asked = None if times is None else times.split(",")
    given = predictor.read(inputs)
    if used := getattr(given, "note", ""):
        print(used)
    journal, own = trial_journal(out), predictor.model.problem.is_free
    assert journal and journal.failed
    drop_if_outdated(journal, predictor.model, inputs)
    with keeping(journal):
        answer = predictor.predict(given, asked, fallback=fallback, device=device)
    write_prediction(answer, out, given, spread=own)
    rerouted, failed = (int((answer["status"] == status).sum()) for status in (1, 2))
    if failed:
        keep_for_retry(journal)
    else:
        shutil.rmtree(journal.folder, ignore_errors=True)
    print(f"Wrote {answer.sizes['member']:,} members to {out}" + f"; the solver answered {rerouted:,}" * bool(rerouted))
    if out.suffix.lower() == ".csv" and not own and (left := array_names(answer)):
        print(f"Left out {', '.join(left)}: a .nc or .zarr file holds everything")
    for remark in predictor.model.problem.remarks(answer):
        print(remark)
    if failed and journal.failed.is_dir():
        print(f"The latest failed runs' folders are in {journal.failed}")
    raise typer.Exit(1 if failed else 0)


@app.command()
def run(
    study: Annotated[Path, Argument(help="A YAML study.")],
    out: Annotated[str, Option(help="The Zarr store, a path or URL. The same command resumes or extends it.")],
    workers: Workers = None,
    device: Device = "auto",
    address: Address = None,
    plot: Annotated[
        Path | None, Option(help="Draw mean and spread fields, or else histograms, into this .png.")
    ] = None,
) -> None:
    """Run a study and print its statistics."""
    from shoal.display import progress_bars, show_study
    from shoal.ensemble.report.pictures import check_picture

    if plot:
        check_picture(plot)
    with progress_bars() as progress:
        tree = shoal.run(study, out, workers=workers, device=device, address=address, progress=progress)
    show_study(tree, out, plot)


@app.command()
def rerun(
    study: Annotated[Path, Argument(help="A YAML study of a program.")],
    member: Annotated[int, Argument(min=0, help="Its index in the store.")],
    out: Annotated[Path | None, Option(help="A new folder for its files. [default: member-INDEX]")] = None,
    design: Annotated[int, Option(min=0, help="Its row in the table of designs.")] = 0,
) -> None:
    """Run one member of a program by hand, and keep its folder."""
    import numpy as np

    from shoal.ensemble.methods.study import study_type
    from shoal.ensemble.running.prediction import rerun_member
    from shoal.ensemble.spec.documents import read

    out = out or Path(f"member-{member}")
    outputs, reason = rerun_member(*read(study_type(), study), member, design, out)
    for name, values in outputs.items():
        print(f"{name}: {np.array2string(np.asarray(values), threshold=12, precision=10)}")
    print(f"Folder: {out}")
    if reason:
        raise ShoalError(f"member {member} {reason}")


@app.command()
def validate(
    model: Annotated[str, Argument(help="The model to measure.")],
    against: Annotated[str, Option(help="The reference, such as burgers/fenics.")],
    out: Annotated[str, Option(help="The Zarr store. It keeps the reference's solves for further models.")],
    members: Annotated[int | None, Option(help="[default: the study's]")] = None,
    study: Annotated[Path | None, Option(help="A study whose problem, inputs, seed and times are used.")] = None,
    ranks: Annotated[int | None, Option(help="MPI ranks of each FEniCSx solve.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Of the reference: cells=96.")
    ] = None,
    max_error: Annotated[float | None, Option(help="Exit with status 1 if the error is above this.")] = None,
    plot: Annotated[Path | None, Option(help="The picture. [default: a .png beside the store]")] = None,
    workers: Workers = None,
    device: Device = "auto",
    address: Address = None,
) -> None:
    """Measure a model against a reference on the same members."""
    from shoal.display import progress_bars, show_validation
    from shoal.ensemble.methods.validation import check_error
    from shoal.ensemble.report.pictures import check_picture, draw_validation, save

    if plot:
        check_picture(plot)
    with progress_bars() as progress:
        results = shoal.validate(
            model,
            against,
            out,
            members=members,
            study=study,
            ranks=ranks,
            settings=_settings(settings),
            workers=workers,
            device=device,
            address=address,
            progress=progress,
        )
    show_validation(results)
    beside = Path(Path(out).name if "://" in out else out).expanduser().resolve()
    plot = plot or beside.with_name(f"{beside.stem}-{str(results.name).removeprefix('validation_')}.png")
    save(draw_validation(results), plot)
    print(f"Store: {out}\nPicture: {plot}")
    check_error(results, max_error)


@app.command()
def report(store: Finished, out: Annotated[Path, Option(help="The .html page.")]) -> None:
    """Write a study as one self-contained page."""
    shoal.report(store, out)
    print(f"Report: {out}")


@app.command()
def rank(
    store: Finished,
    out: Annotated[Path, Option(help="The .csv file.")],
    by: Annotated[str | None, Option(help="A column, such as d_star_q0.95. [default: the first mean]")] = None,
    descending: Annotated[bool, Option("--descending", help="Put the highest first.")] = False,
) -> None:
    """Write a study's quantities as a table, with its designs ranked."""
    from shoal.ensemble.running.export import write_ranking

    write_ranking(shoal.rank(store, by, descending=descending), out)
    print(f"Table: {out}")


@app.command()
def demo(out: Annotated[Path, Option(help="The folder for its store and picture.")] = Path("out")) -> None:
    """Run 4,096 perturbations of one Burgers state on an embedded Ray."""
    from shoal.display import progress_bars, show_study
    from shoal.ensemble.running.workers import cores

    study = Path(str(files("shoal") / "demo" / "study.yaml"))
    with progress_bars() as progress:
        tree = shoal.run(study, out / "demo.zarr", workers=min(cores(), 8), device="cpu", progress=progress)
    show_study(tree, out / "demo.zarr", out / "demo.png")


@app.command()
def examples(out: Annotated[Path, Option(help="A new folder.")] = Path("examples")) -> None:
    """Copy the example studies, recipes and scripts into a folder."""
    if out.exists():
        raise ShoalError(f"{out} exists: choose another --out")
    left_out = shutil.ignore_patterns("__*")
    shutil.copytree(str(files("shoal.examples")), out, ignore=left_out, copy_function=shutil.copyfile)
    for folder in (out, *out.glob("*/")):
        folder.chmod(folder.stat().st_mode | 0o200)  # the installed ones may be read-only
    print(f"Examples: {out}")


@app.command()
def train(
    recipe: Annotated[Path, Argument(help="A YAML recipe.")],
    out: Annotated[str, Option(help="The model folder. The same command resumes it.")],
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
    model: Annotated[str, Argument(help="An fno, a resnet or a scinet, by name or folder.")],
    out: Annotated[Path, Option(help="The picture: .png, .pdf or .svg.")] = Path("explanation.png"),
    inputs: Annotated[Path | None, Option("--input", help="One initial state. [default: a random one]")] = None,
    point: Annotated[tuple[float, float], Option(metavar="X Y", help="Where the prediction is made.")] = (0.5, 0.5),
    component: Annotated[str, Option(help="What is predicted there.")] = "u",
) -> None:
    """Show what a prediction at one point rests on, or a SciNet's latent plane."""
    from shoal.display import show_explanation
    from shoal.ensemble.report.explanations import draw_explanation
    from shoal.ensemble.report.pictures import check_picture, save

    check_picture(out)
    explanation = shoal.explain(model, inputs and shoal.load(model).read(inputs), point=point, component=component)
    show_explanation(explanation)
    save(draw_explanation(explanation), out)
    print(f"Picture: {out}")


app.add_typer(service)


def _settings(texts: list[str] | None) -> dict[str, Any]:
    from shoal.ensemble.spec.documents import parse_setting

    return dict(map(parse_setting, texts or ()))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # for ± and ≤ in an ASCII locale
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Most of a short command is imports, and a fifth of those would be the collector's passes, at the exit too.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="shoal")
    except ShoalError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
