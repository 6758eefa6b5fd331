"""A model on a UM-Bridge server, as a `Simulator`."""

import hashlib
import json
import math
import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import numpy as np
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ReadTimeoutError

from shoal.core.errors import ShoalError, suggestion
from shoal.core.interruption import stop_if_abandoned
from shoal.core.layout import Layout
from shoal.core.model import Needs
from shoal.reference.program.simulator import Reading, Run, Values

_SECONDS_TO_CONNECT, _SECONDS_TO_DESCRIBE, _SECONDS_BETWEEN_LOOKS = 10.0, 60.0, 0.05
# The pause before a retry doubles, from the first of these to the second.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_WORTH_RETRYING = {408, 429}

_pool = urllib3.PoolManager(maxsize=64, retries=False)


class _Refused(Exception):
    """A request had no answer. The message is a member's reason."""


@dataclass(frozen=True, eq=False)
class Server:
    """`model` is its name on the server. The inputs are flattened and joined, and then cut into vectors of `sizes`."""

    name: str
    url: str
    model: str
    config: Mapping[str, Any]
    version: str
    token_variable: str
    timeout: float
    retries: int
    cost: float | None
    inputs: Mapping[str, Layout] = field(default_factory=dict)
    outputs: Mapping[str, Layout] = field(default_factory=dict)
    sizes: tuple[int, ...] = ()
    output_sizes: tuple[int, ...] = ()

    method: ClassVar[str] = "a UM-Bridge server"
    needs: ClassVar[Needs] = Needs(external=True)
    surroundings: ClassVar[None] = None
    parallel: ClassVar[bool] = True
    words: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    def with_names(
        self, inputs: Sequence[str] | Mapping[str, int], outputs: Sequence[str] | Mapping[str, int]
    ) -> "Server":
        """Ask the server for its sizes, and share them out: by name, or one number or one vector to each."""
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ShoalError(
                f"{self.name}: url: give one such as http://localhost:4242, and any password by 'token_variable'"
            )
        try:
            if self.model not in (served := self._ask("Info", None, _SECONDS_TO_DESCRIBE)["models"]):
                raise ShoalError(f"{self.url} has no model '{self.model}': {suggestion(self.model, served)}")
            taken = tuple(map(int, self._ask("InputSizes", {}, _SECONDS_TO_DESCRIBE)["inputSizes"]))
            given = tuple(map(int, self._ask("OutputSizes", {}, _SECONDS_TO_DESCRIBE)["outputSizes"]))
        except (_Refused, KeyError, TypeError, ValueError) as error:
            raise ShoalError(
                f"{self.url} does not describe '{self.model}' ({error!s:.200}): check {self.name}"
            ) from None
        layouts = self._share("inputs", inputs, taken), self._share("outputs", outputs, given)
        return replace(self, inputs=layouts[0], outputs=layouts[1], sizes=taken, output_sizes=given)

    def _share(self, key: str, names: Sequence[str] | Mapping[str, int], sizes: Sequence[int]) -> dict[str, Layout]:
        lengths = sizes if len(names) == len(sizes) else [1] * len(names)
        own = names if isinstance(names, Mapping) else dict(zip(names, lengths, strict=True))
        if sum(own.values()) != sum(sizes):
            raise ShoalError(
                f"{self.name}: the server's {key} are vectors of {list(sizes)} numbers: name each vector, or each "
                "number, or give each name its length"
            )
        edges, start = {0, *np.cumsum(sizes).tolist()}, 0
        for name, length in own.items():
            stop = start + length
            if any(start < edge < stop for edge in edges) and not {start, stop} <= edges:
                raise ShoalError(
                    f"{self.name}: {key}: '{name}' would be cut across the server's vectors of {list(sizes)} numbers: "
                    "list the names in the server's order"
                )
            start = stop
        return {name: Layout(() if length == 1 else (length,)) for name, length in own.items()}

    @property
    def fingerprint(self) -> str:
        """A `version` stands in for the URL, so that a server may come back at another address."""
        shapes = [[(name, layout.shape) for name, layout in side.items()] for side in (self.inputs, self.outputs)]
        facts = [self.version or self.url, self.model, self.config, shapes]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()

    def check(self) -> None:
        """Nothing of a server can be seen but its answers."""

    def run(self, values: Values, timeout: float, expected: Mapping[str, Layout]) -> Run:
        began, vectors = time.perf_counter(), self._vectors(values)
        try:
            answer = self._ask("Evaluate", {"input": vectors}, min(timeout, self.timeout))
            given = [np.array(vector, float).ravel() for vector in answer["output"]]
        except _Refused as error:
            return Run({}, str(error), time.perf_counter() - began)
        except (KeyError, TypeError, ValueError):
            given = []
        ends = np.cumsum([math.prod(layout.shape) for layout in self.outputs.values()])
        if (sizes := list(map(len, given))) != list(self.output_sizes):
            reason = f"answered with vectors of {sizes!s:.60} numbers in place of {list(self.output_sizes)}"
            return Run({}, reason, time.perf_counter() - began)
        parts = zip(self.outputs.items(), np.split(np.concatenate(given), ends[:-1]), strict=True)
        readings = {n: Reading(part.reshape(own.shape), own) for (n, own), part in parts if np.isfinite(part).all()}
        reasons = (f"gave '{name}' as NaN or infinite" for name in self.outputs if name not in readings)
        return Run(readings, next(reasons, ""), time.perf_counter() - began)

    def run_in(self, folder: Path, values: Values) -> Run:
        folder.mkdir(parents=True, exist_ok=True)
        request = {"name": self.model, "input": self._vectors(values), "config": self.config}
        (folder / "request.json").write_text(json.dumps(request, default=str))
        return self.run(values, math.inf, {})

    def _vectors(self, values: Values) -> list[list[float]]:
        for name, layout in self.inputs.items():
            if (given := np.asarray(values[name])).dtype.kind not in "fiu" or given.size != math.prod(layout.shape):
                raise ShoalError(f"{self.name} takes {math.prod(layout.shape)} numbers as '{name}': give as many")
        flat = np.concatenate([np.ravel(values[name]) for name in self.inputs], dtype=float)
        return [vector.tolist() for vector in np.split(flat, np.cumsum(self.sizes)[:-1])]

    def _ask(self, route: str, body: Mapping[str, Any] | None, timeout: float) -> Any:
        """With retries. A server that cannot be reached is no member's fault, and stops the study."""
        for attempt in range(self.retries + 1):
            _pause(attempt and min(_FIRST_PAUSE * 2 ** (attempt - 1), _LONGEST_PAUSE))
            problem: Exception
            try:
                reply = self._request(route, body, timeout)
            except ConnectTimeoutError:  # also a refused connection, or an unknown host
                problem = ShoalError(f"nothing answers at {self.url}: start the server, and the same command resumes")
            except ReadTimeoutError:
                problem = _Refused(f"ran past the timeout of {timeout:g} s")
            except HTTPError as error:
                problem = _Refused(f"broke off its answer ({type(error).__name__})")
            else:
                if reply.status == 200:
                    return _parsed(reply.data)
                if reply.status in (401, 403):
                    raise ShoalError(f"{self.url} wants a token: put it into the variable that 'token_variable' names")
                problem = _Refused(
                    f"answered {reply.status}: {' '.join(reply.data.decode(errors='replace').split()):.200}"
                )
                if reply.status < 500 and reply.status not in _WORTH_RETRYING:
                    break
        raise problem

    def _request(self, route: str, body: Mapping[str, Any] | None, timeout: float) -> urllib3.BaseHTTPResponse:
        """On a thread of its own, which is left behind if the study is interrupted. No redirection is followed."""
        token, reply = os.environ.get(self.token_variable), Future[urllib3.BaseHTTPResponse]()
        options: dict[str, Any] = {
            "headers": {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {}),
            "timeout": urllib3.Timeout(connect=_SECONDS_TO_CONNECT, read=timeout if timeout < math.inf else None),
            "redirect": False,
        }
        if body is not None:
            options["body"] = json.dumps({"name": self.model, "config": self.config, **body}, default=str).encode()

        def send() -> None:
            try:
                reply.set_result(_pool.request("GET" if body is None else "POST", f"{self.url}/{route}", **options))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=send, daemon=True).start()
        while not wait([reply], _SECONDS_BETWEEN_LOOKS).done:
            stop_if_abandoned()
        return reply.result()


def _pause(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        stop_if_abandoned()
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _parsed(content: bytes) -> Any:
    """The `umbridge` package's server spells what is not finite as Python does, which is not JSON."""
    try:
        return json.loads(re.sub(rb"(?<=[\[, ])-?(?:nan|inf)(?=[\], ])", b"NaN", content))
    except ValueError:
        raise _Refused("answered with something other than JSON") from None
