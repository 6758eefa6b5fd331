"""`shoal cluster`: a Ray cluster on this machine that takes jobs, with Prometheus scraping it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import ray

from shoal.cluster.access import free_port
from shoal.cluster.connection import embedded
from shoal.cluster.exporter import exporter
from shoal.cluster.jobs import TOKEN_FILE
from shoal.core.errors import ShoalError
from shoal.ensemble.running.workers import cores


@contextmanager
def local_cluster(
    cpus: int | None, port: int, metrics_port: int, prometheus_port: int, serve_port: int, data: Path
) -> Iterator[dict[str, str]]:
    """Gives the addresses. Prometheus keeps its data in `data`; with the port 0 it is not started."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    prometheus, token, ray_metrics = shutil.which("prometheus", path=path), _token(), free_port("127.0.0.1", 0)
    if prometheus_port and not prometheus:
        raise ShoalError("prometheus is not on the PATH: install it, or give --prometheus-port 0")
    for wanted in (port, metrics_port, prometheus_port):
        free_port("127.0.0.1", wanted)
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, PATH=path, SHOAL_METRICS_PORT=str(metrics_port)))
        dashboard = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": port}
        stack.enter_context(embedded(cpus or cores(), None, token, _metrics_export_port=ray_metrics, **dashboard))
        ray.get(exporter().apply.remote([]))
        addresses = {"Jobs": f"http://127.0.0.1:{port}", "Metrics": f"http://127.0.0.1:{metrics_port}/metrics"}
        addresses["Ray"] = ray.get_runtime_context().gcs_address
        if prometheus_port and prometheus:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shoal-prometheus-")))
            shutil.copytree(
                str(files("shoal.dashboards") / "prometheus"), folder, dirs_exist_ok=True, copy_function=shutil.copyfile
            )
            folder.chmod(0o700)
            for name, secret in (("ray", token), ("shoal", os.environ.get("SHOAL_TOKEN") or "none")):
                (folder / f"{name}.token").write_text(secret)
            for name, ports in (("ray", [ray_metrics]), ("shoal", [metrics_port, serve_port])):
                (folder / f"{name}-targets.json").write_text(
                    json.dumps([{"targets": [f"127.0.0.1:{p}" for p in ports]}])
                )
            options = {"config.file": folder / "prometheus.yml", "storage.tsdb.path": data, "log.level": "warn"}
            options["web.listen-address"] = f"127.0.0.1:{prometheus_port}"
            command = [
                "setpriv",
                "--pdeathsig",
                "TERM",
                prometheus,
                *(f"--{key}={value}" for key, value in options.items()),
            ]
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            addresses["Prometheus"] = f"http://127.0.0.1:{prometheus_port}"
        yield addresses


def _token() -> str:
    """The one that Ray's own commands use."""
    file = TOKEN_FILE.expanduser()
    if not (os.environ.get("RAY_AUTH_TOKEN") or file.exists()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
        file.write_text(secrets.token_hex(32))
    return os.environ.get("RAY_AUTH_TOKEN") or file.read_text().strip()
