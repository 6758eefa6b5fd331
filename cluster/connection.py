"""Joining a Ray cluster, or starting a private one that stays on loopback."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from shoal.cluster.reaper import reaper
from shoal.core.errors import ShoalError
from shoal.emulators.devices import DeviceChoice, resolve_device
from shoal.ensemble.running.workers import cores

# By default Ray binds to the interface that faces the internet, and reports on itself.
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this selects 127.0.0.1 on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "http://127.0.0.1:9090",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_HOME = "SHOAL_USER_HOME"
# Only tasks' descriptions and statistics travel through Ray. Fields go straight to the store.
_OBJECT_STORE_BYTES = 512 * 2**20


@contextmanager
def connect(address: str | None, workers: int | None, device: DeviceChoice, all_gpus: bool = False) -> Iterator[None]:
    """Use the cluster at `address`, or the one this process has already joined, or an embedded one.

    That has the machine's GPUs if torch is to use them, or with `all_gpus`, for a program.
    """
    if ray.is_initialized():
        yield
    elif address is None:
        gpus = None if all_gpus or resolve_device(device) == "cuda" else 0
        with embedded(max(workers or 0, cores()), gpus):
            yield
    else:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            cause = str(error).splitlines()[0]
            raise ShoalError(f"cannot join Ray at {address} ({cause:.150}): check --address") from None
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def embedded(cpus: int, gpus: int | None, token: str | None = None, **options: Any) -> Iterator[None]:
    """A one-node cluster that listens on loopback, contacts nothing, and ends with the block. `options` are Ray's."""
    tokens = AuthenticationTokenLoader.instance()
    with ExitStack() as stack:
        stack.enter_context(_environment(_PRIVATE | {"RAY_AUTH_TOKEN": token or secrets.token_hex(32)}))
        # Ray read the first of those variables when it was imported.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Without this file in its home, Ray's head asks cloud metadata services where it is running.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shoal-ray-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        moved = {
            "HOME": str(home),
            _HOME: str(Path.home()),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        # The access token lasts as long as this cluster, and Ray would remember an earlier one.
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        doom = stack.enter_context(reaper())
        stack.callback(ray.shutdown, wait_for_processes=True)
        with _environment(moved), ExitStack() as starting:
            starting.callback(doom)  # also when the start is interrupted
            ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
                log_to_driver=False,
                include_dashboard=options.pop("include_dashboard", False),
                **options,
            )
        yield


def own_cluster() -> str:
    """The address of the cluster that runs this job. Ray's "auto" may be any that is, or was, on this machine."""
    words = (word for parent in psutil.Process().parents() for word in parent.cmdline())
    return next(word.removeprefix("--gcs-address=") for word in words if word.startswith("--gcs-address="))


def settle(folder: Path) -> None:
    """A worker takes the driver's working folder where its node has it, and the user's home, for credentials.

    Under an embedded Ray it would otherwise inherit the false home.
    """
    with suppress(OSError):
        os.chdir(folder)
    if _HOME in os.environ:
        os.environ["HOME"] = os.environ[_HOME]


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def capacity(device: DeviceChoice) -> tuple[int, int]:
    """The cluster's CPUs, and those of its GPUs that `device` allows."""
    resources = ray.cluster_resources()
    gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
    if device == "cuda" and not gpus:
        raise ShoalError("device is cuda, but the Ray cluster has no GPU: add one, or use --device cpu")
    return int(resources.get("CPU", 0)), gpus


def check_room(cpus: int, gpus: int = 0) -> None:
    """An empty cluster is let be, as it may be about to grow."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if nodes and (held := max(node.get("GPU", 0) for node in nodes)) < gpus:
        raise ShoalError(f"a run needs {gpus} GPUs, and no node has more than {held:g}: lower gpus, or add such a node")
    most = max((node["CPU"] for node in nodes), default=0)
    if 0 < most < cpus:
        raise ShoalError(
            f"a solve needs {cpus} CPUs, and the largest node has {most:g}: lower ranks or cpus, or set a launcher"
        )
