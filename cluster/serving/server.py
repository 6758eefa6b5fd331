"""Starting and stopping the replicas and the front."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import uvicorn
from ray import serve

from shoal.cluster.access import check_address, listen
from shoal.cluster.connection import capacity, connect, settle
from shoal.cluster.metrics import Metrics, model_label
from shoal.cluster.serving.app import build_app
from shoal.cluster.serving.batcher import Batcher
from shoal.cluster.serving.gate import Gate
from shoal.cluster.serving.messages import Call, Limits, Reply
from shoal.cluster.serving.replica import Replica
from shoal.cluster.serving.studies import Studies
from shoal.core.errors import ShoalError
from shoal.core.model import Model
from shoal.core.problem import settings_of
from shoal.emulators.devices import DeviceChoice, narrow_choice
from shoal.ensemble.running import catalogue
from shoal.ensemble.store.paths import locate

_MOST_BY_DEFAULT = 8


class _Deployed:
    def __init__(self, folder: Path, *arguments: Any) -> None:
        # Serve is about to open a port for this replica on every interface. The node's own address is enough.
        from ray.serve._private import replica

        bind, own = replica.add_port_to_grpc_server, f"{ray.util.get_node_ip_address()}:0"
        patch.object(replica, "add_port_to_grpc_server", lambda server, _: bind(server, own)).start()
        settle(folder)
        self._replica = Replica(*arguments)

    async def __call__(self, name: str, calls: list[Call]) -> list[Reply]:
        return await asyncio.to_thread(self._replica.answer, name, calls)


def run_server(
    names: Sequence[str],
    host: str,
    port: int,
    *,
    replicas: tuple[int, int | None],
    stores: str,
    limits: Limits,
    device: DeviceChoice,
    address: str | None,
    ready: Callable[[str], None],
) -> None:
    """Serve until interrupted. Replicas reserve no CPU, so that studies and jobs still find room."""
    token, (fewest, most) = os.environ.get("SHOAL_TOKEN", ""), replicas
    check_address(host, token)
    if not 1 <= fewest <= (most or fewest):
        raise ShoalError(f"replicas run from {fewest} to {most}: give at least 1, and no more than --max-replicas")
    models, sources = _load(names)
    device = narrow_choice(device, any(m.needs.gpu for m in models.values()))
    all_gpus = any(model.needs.gpus for model in models.values())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        listen(host, port) as listening,
        contextlib.suppress(KeyboardInterrupt),
        connect(address, None, device, all_gpus),
    ):
        cpus, gpus = capacity(device)
        most, name = most or max(fewest, gpus or min(cpus // 2, _MOST_BY_DEFAULT)), f"shoal-{uuid.uuid4().hex[:8]}"
        scaling = {"min_replicas": fewest, "max_replicas": most, "target_ongoing_requests": 1}
        deployment = serve.deployment(
            _Deployed,
            autoscaling_config=scaling | {"upscale_delay_s": 5, "downscale_delay_s": 120, "look_back_period_s": 15},
            max_ongoing_requests=4 * len(models) * most,
            ray_actor_options={"num_cpus": 0, "num_gpus": 1 / math.ceil(most / gpus) if gpus else 0},
            logging_config={"enable_access_log": False},
        )
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        serve.start(proxy_location="Disabled", logging_config={"log_level": "WARNING"})
        metrics = Metrics()
        studies = Studies(models, sources, locate(stores), limits, metrics)
        try:
            bound = deployment.bind(Path.cwd(), models, limits, "cuda" if gpus else "cpu")
            handle = serve.run(bound, name=name, route_prefix=None)
            batchers = {
                model: Batcher(
                    partial(handle.remote, model), most + 1, limits, metrics, model_label(model, catalogue.names())
                )
                for model in models
            }
            app = build_app({key: _describe(model) for key, model in models.items()}, batchers, studies, metrics, token)
            config = uvicorn.Config(Gate(app, token, limits, metrics), log_level="warning", lifespan="off", ws="none")
            ready(f"http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}")
            uvicorn.Server(config).run([listening])
        finally:
            studies.close()
            serve.delete(name)


def _load(names: Sequence[str]) -> tuple[dict[str, Model], dict[str, str | Model]]:
    """By default, all of the catalogue that can run here. A folder or a file is served under its last name.

    Also gives what a study is to load each from. A model that takes less from requests stands for itself.
    """
    models, sources, origins = {}, dict[str, str | Model](), dict[str, str]()
    for source in names or catalogue.names():
        loaded = catalogue.load_model(source, {})
        model = loaded.for_requests()
        try:
            model.check(())
        except ShoalError:
            if names:
                raise
            continue
        name = Path(source).resolve().name if source not in catalogue.names() and Path(source).exists() else source
        if origins.setdefault(name, source) != source:
            raise ShoalError(f"{origins[name]} and {source} would both be served as '{name}': rename one")
        models[name], sources[name] = model, source if model is loaded else model
    return models, sources


def _describe(model: Model) -> dict[str, Any]:
    inputs = {name: list(variable.dims) for name, variable in model.problem.inputs.items()}
    outputs = {name: list(variable.dims) for name, variable in model.outputs(model.problem.default_times).items()}
    return {
        "method": model.method,
        "covers": model.scope,
        "inputs": inputs,
        "outputs": outputs,
        "settings": settings_of(model.problem),
    }
