"""The commands for clusters: jobs, serving and monitoring."""

import base64
import contextlib
import signal
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import shoal

service = typer.Typer()

Workers = Annotated[int | None, Option(help="Ray workers; 0 runs in this process. [default: by the job's size]")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU where one pays.")]
Address = Annotated[str | None, Option(help="Join this Ray cluster, instead of starting an embedded one.")]
Dashboard = Annotated[str | None, Option("--address", help="Ray's dashboard. [default: the job's, or this machine's]")]
JobName = Annotated[str, Argument(metavar="JOB", help="As `shoal submit` printed it.")]


@service.command()
def submit(
    file: Annotated[Path, Argument(help="A YAML study, recipe or validation.")],
    out: Annotated[str, Option(help="A path or URL on the cluster. The same submission resumes it.")],
    address: Dashboard = None,
    workers: Workers = None,
    device: Device = "auto",
    wait: Annotated[bool, Option("--wait", help="Follow the job's log until it ends.")] = False,
) -> None:
    """Start a job on a Ray cluster, and print its name."""
    job = shoal.submit(file, out, address=address, workers=workers, device=device)
    print(job.name, flush=True)
    if wait:
        _print_log(job, follow=True)


@service.command()
def status(job: JobName, address: Dashboard = None) -> None:
    """Print a job's state and the last line of its log."""
    found = shoal.job(job, address)
    print(found.status(), *found.logs().strip().splitlines()[1:][-1:], sep="\n")


@service.command()
def logs(
    job: JobName, address: Dashboard = None, follow: Annotated[bool, Option("--follow", help="Until it ends.")] = False
) -> None:
    """Print a job's log."""
    _print_log(shoal.job(job, address), follow)


def _print_log(found: Any, follow: bool) -> None:
    shown = 0
    while True:
        state, log = found.status(), found.logs()
        print(log[shown:], end="", flush=True)
        if not follow or state not in ("pending", "running"):
            raise typer.Exit(int(follow and state != "succeeded"))
        shown = len(log)
        time.sleep(1)


@service.command()
def cancel(job: JobName, address: Dashboard = None) -> None:
    """Stop a job. Submitting it again resumes it."""
    print(shoal.job(job, address).cancel())


@service.command()
def fetch(
    job: JobName,
    out: Annotated[Path | None, Option(help="A new folder. [default: the job's name]")] = None,
    address: Dashboard = None,
) -> None:
    """Bring back a job's statistics and report, or its model."""
    print(*shoal.job(job, address).fetch(out or Path(job).name), sep="\n")


@service.command()
def serve(
    models: Annotated[
        list[str] | None, Argument(metavar="[MODEL ...]", help="[default: all of `shoal models`]")
    ] = None,
    port: int = 8000,
    host: Annotated[str, Option(help="Any but a loopback address needs SHOAL_TOKEN.")] = "127.0.0.1",
    replicas: Annotated[int, Option(help="How many are always warm.")] = 1,
    max_replicas: Annotated[int | None, Option(help="[default: one per GPU, or per two CPUs]")] = None,
    stores: Annotated[str, Option(help="The folder or URL for submitted studies.")] = "served",
    max_batch: Annotated[int, Option(min=1, help="Requests answered together.")] = 64,
    max_queue: Annotated[int, Option(min=1, help="Requests waiting for one model.")] = 256,
    max_members: Annotated[int, Option(min=1, help="Members in one request.")] = 100_000,
    max_body: Annotated[int, Option(min=1, help="Megabytes in one request.")] = 32,
    device: Device = "auto",
    address: Address = None,
) -> None:
    """Serve predictions and studies over HTTP and UM-Bridge."""
    from shoal.cluster.serving.messages import Limits
    from shoal.cluster.serving.server import run_server

    run_server(
        models or (),
        host,
        port,
        replicas=(replicas, max_replicas),
        stores=stores,
        limits=Limits(batch=max_batch, queue=max_queue, members=max_members, body_bytes=max_body << 20),
        device=device,
        address=address,
        ready=lambda url: print(f"Serving at {url}; its routes are described at {url}/docs", flush=True),
    )


@service.command()
def cluster(
    cpus: Annotated[int | None, Option(min=1, help="[default: this machine's]")] = None,
    port: Annotated[int, Option(help="Of Ray's dashboard, which takes jobs.")] = 8265,
    metrics_port: int = 9464,
    prometheus_port: Annotated[int, Option(help="0 starts no Prometheus.")] = 9090,
    serve_port: Annotated[int, Option(help="Where Prometheus looks for `shoal serve`.")] = 8000,
    data: Annotated[Path, Option(help="Prometheus's folder.")] = Path("prometheus-data"),
) -> None:
    """Run a cluster on this machine, with Prometheus, until interrupted."""
    from shoal.cluster.local import local_cluster

    with (
        contextlib.suppress(KeyboardInterrupt),
        local_cluster(cpus, port, metrics_port, prometheus_port, serve_port, data) as addresses,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(*(f"{name}: {address}" for name, address in addresses.items()), sep="\n", flush=True)
        while True:
            time.sleep(3600)


@service.command(hidden=True)
def job(file: Path, out: Annotated[str, Option()], workers: Workers = None, device: Device = "auto") -> None:
    """What a submitted job runs on the cluster."""
    from shoal.cluster.bundle import in_own_copy
    from shoal.cluster.connection import own_cluster
    from shoal.display import progress_bars, show_models, show_study, show_validation
    from shoal.ensemble.methods.submission import check_document, split_validation
    from shoal.ensemble.methods.validation import check_error
    from shoal.ensemble.spec.documents import load

    with in_own_copy(), progress_bars() as progress:
        options: dict[str, Any] = {"workers": workers, "device": device, "address": own_cluster(), "progress": progress}
        match check_document(document := load(file, "job")[0]):
            case "study":
                show_study(shoal.run(file, out, **options), out)
            case "recipe":
                shoal.train(file, out, **options)
                show_models([out])
            case "validation":
                own, study = split_validation(document)
                options |= {"study": study, "ranks": own.ranks, "settings": own.settings}
                show_validation(results := shoal.validate(study["model"], own.against, out, **options))
                check_error(results, own.max_error)


@service.command(hidden=True)
def pack(place: str) -> None:
    """What `fetch` runs on the cluster."""
    from shoal.ensemble.report.archive import MARK, archive

    print(MARK, base64.encodebytes(archive(place)).decode(), MARK, sep="\n")
