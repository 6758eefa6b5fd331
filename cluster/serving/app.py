"""The HTTP routes."""

import io
import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect

from shoal.cluster.metrics import Metrics
from shoal.cluster.serving.batcher import Batcher
from shoal.cluster.serving.gate import UM_BRIDGE, media_type, refuse
from shoal.cluster.serving.messages import JSON, NPZ, Call, Prediction, Refusal
from shoal.cluster.serving.studies import Studies
from shoal.core.errors import ShoalError
from shoal.ensemble.report.summary import grid_dims, remarks

_BINARY = {"schema": {"type": "string", "format": "binary"}}


async def _json(request: Request) -> Any:
    try:
        return from_json(await request.body())
    except ValueError as error:
        raise ShoalError(f"the body is not JSON ({error})") from None


def build_app(
    described: Mapping[str, Any], batchers: Mapping[str, Batcher], studies: Studies, metrics: Metrics, token: str
) -> FastAPI:
    """`described` has what /models says of each model."""
    # The gate checks the token. This dependency only puts it into the OpenAPI pages.
    app = FastAPI(
        title="Shoal", version=version("shoal"), dependencies=[Depends(HTTPBearer(auto_error=False))] * bool(token)
    )

    @app.exception_handler(Refusal)
    @app.exception_handler(ShoalError)
    @app.exception_handler(ClientDisconnect)
    async def refused(request: Request, error: Exception) -> Response:
        code = error.code if isinstance(error, Refusal) else 422
        return refuse(request.scope["path"], code, str(error).encode(errors="replace").decode())

    def served(name: Any) -> str:
        if not isinstance(name, str) or name not in batchers:
            raise Refusal(404, f"{name!r:.60} is not served: use one of {', '.join(batchers)}")
        return name

    async def ask(name: str, call: Call) -> Response:
        code, body = await batchers[name].ask(call)
        if code != 200:
            raise Refusal(code, body.decode())
        return Response(body, media_type=call.wanted_as)

    body = {"content": {JSON: {"schema": Prediction.model_json_schema()}, NPZ: _BINARY}, "required": True}
    options = {"name": "options", "in": "query", "schema": {"type": "string"}, "description": "The other keys, as JSON"}

    @app.post("/models/{name:path}/predict", openapi_extra={"requestBody": body, "parameters": [options]})
    async def predict(name: str, request: Request) -> Response:
        """The body is JSON, or an .npz of the inputs. With `Accept: application/x-npz`, so is the answer."""
        wanted = NPZ if NPZ in request.headers.get("accept", "") else JSON
        served(name)
        return await ask(
            name,
            Call(
                "predict", await request.body(), media_type(request), wanted, request.query_params.get("options", "{}")
            ),
        )

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/models")
    async def models() -> Mapping[str, Any]:
        return described

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post(
        "/studies", status_code=202, openapi_extra={"requestBody": {"content": {JSON: {"schema": {"type": "object"}}}}}
    )
    async def submit(request: Request) -> dict[str, Any]:
        """A study's keys, with served models and no files."""
        return await run_in_threadpool(studies.submit, await _json(request))

    @app.get("/studies/{study}")
    def follow(study: str) -> dict[str, Any]:
        return studies.state(study)

    @app.delete("/studies/{study}")
    def cancel(study: str) -> dict[str, Any]:
        return studies.cancel(study)

    @app.get("/studies/{study}/statistics")
    def statistics(study: str, form: Annotated[Literal["json", "npz"], Query(alias="format")] = "json") -> Response:
        """As JSON, those of the quantities. As .npz, those of the fields too."""
        tree = studies.results(study)
        found = tree["statistics"].to_dataset()
        if form == "npz":
            arrays = {
                str(name): np.array(values.values.tolist()) if values.dtype.kind in "OT" else values.values
                for name, values in found.variables.items()
            }
            np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
            return Response(content.getvalue(), media_type=NPZ)
        answer = found.drop_dims(grid_dims(found)).to_dict() | {"remarks": remarks(tree)}
        return Response(to_json(answer, inf_nan_mode="null"), media_type=JSON)

    @app.get("/studies/{study}/report")
    def report(study: str) -> HTMLResponse:
        from shoal.ensemble.report.page import render_report

        return HTMLResponse(render_report(studies.results(study)))

    @app.get("/Info", tags=["UM-Bridge"])
    async def info() -> dict[str, Any]:
        return {"protocolVersion": 1.0, "models": list(batchers)}

    async def bridge(request: Request) -> Response:
        given, action = await _json(request), request.scope["path"][1:]
        name = served(given.get("name") if isinstance(given, dict) else None)
        if action == "ModelInfo":
            support = {feature[1:]: feature == "/Evaluate" for feature in UM_BRIDGE[4:]}
            return Response(json.dumps({"support": support}), media_type=JSON)
        if action not in ("InputSizes", "OutputSizes", "Evaluate"):
            raise Refusal(501, f"{name} has no {action}")
        return await ask(name, Call(action, await request.body()))

    for path in UM_BRIDGE[1:]:
        app.post(path, tags=["UM-Bridge"], name=path[1:])(bridge)
    return app
