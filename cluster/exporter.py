"""The actor that holds a cluster's metrics. It outlives jobs, so a short job's last counts are still scraped."""

import os
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

import ray
from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from ray.exceptions import RayError

from shoal.cluster.access import check_address, is_authorised
from shoal.cluster.metrics import Event, Metrics, Translator
from shoal.core.progress import Progress, Report

PORT = 9464
_BEAT, _PATIENCE = 1.0, 30.0


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


class Exporter(Metrics):
    """Its address and token are those in the head node's environment."""

    def __init__(self) -> None:
        super().__init__()
        host, token = os.environ.get("SHOAL_METRICS_HOST", "127.0.0.1"), os.environ.get("SHOAL_TOKEN", "")
        check_address(host, token)
        serve = make_wsgi_app(self.registry)

        def guarded(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
            if is_authorised(request.get("HTTP_AUTHORIZATION", ""), token):
                return list(serve(request, respond))
            respond("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            return []

        server = make_server(
            host, int(os.environ.get("SHOAL_METRICS_PORT", PORT)), guarded, ThreadingWSGIServer, _Quiet
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()


def exporter() -> Any:
    """The connected cluster's, started if need be."""
    naming = {"name": "metrics", "namespace": "shoal", "lifetime": "detached", "get_if_exists": True}
    placing = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}, "max_restarts": -1}
    # With a job's own environment, it would keep that job's files alive.
    return ray.remote(Exporter).options(runtime_env={"working_dir": None}, **naming, **placing).remote()


@contextmanager
def metered(report: Report, hear: Callable[[str, list[Event], dict[str, int]], None]) -> Iterator[Report]:
    """`report`, which also tells `hear` each second, and once more at the end. Metrics never fail a run."""
    run, translator, events = uuid.uuid4().hex, Translator(), list[Event]()
    lock, done = threading.Lock(), threading.Event()

    def both(progress: Progress) -> None:
        with lock:
            events.extend(translator.events(progress))
        report(progress)

    def send() -> None:
        last = False
        while not last:
            last = done.wait(_BEAT)
            with lock:
                some, events[:] = events[:], []
            try:
                hear(run, some, {} if last else translator.queue)
            except RayError as error:
                warnings.warn(f"this run has no metrics: {str(error).strip().splitlines()[-1]:.200}", stacklevel=1)
                return

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        yield both
    finally:
        done.set()
        sender.join()


@contextmanager
def exported(report: Report) -> Iterator[Report]:
    """`report`, which also feeds the connected cluster's metrics."""
    actor = exporter()
    with metered(report, lambda *news: ray.get(actor.hear.remote(*news), timeout=_PATIENCE)) as both:
        yield both
