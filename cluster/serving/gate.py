"""What every request passes before it reaches a route."""

import re
import time

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shoal.cluster.access import is_authorised, is_loopback
from shoal.cluster.metrics import Event, Metrics
from shoal.cluster.serving.messages import JSON, NPZ, Limits, Refusal

_OPEN = ("/health", "/docs", "/redoc", "/openapi.json")
UM_BRIDGE = (
    "/Info",
    "/ModelInfo",
    "/InputSizes",
    "/OutputSizes",
    "/Evaluate",
    "/Gradient",
    "/ApplyJacobian",
    "/ApplyHessian",
)


def refuse(path: str, code: int, message: str) -> Response:
    if path in UM_BRIDGE:
        kind = {404: "ModelNotFound", 501: "UnsupportedFeature"}.get(code, "InvalidInput")
        return JSONResponse({"error": {"type": kind, "message": message}}, 400 if code in (404, 422, 501) else code)
    return JSONResponse(
        {"detail": message}, code, {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(code)
    )


class Gate:
    """Checks and times every request before a route, or a byte of its body, is reached."""

    def __init__(self, app: ASGIApp, token: str, limits: Limits, metrics: Metrics) -> None:
        self._app, self._token, self._limits, self._metrics, self._held = app, token, limits, metrics, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, code, size = time.perf_counter(), 500, 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size, self._held = size + len(message.get("body", b"")), self._held + len(message.get("body", b""))
            self._check_size(size)
            return message

        async def noted(message: Message) -> None:
            nonlocal code
            code = message.get("status", code)
            await send(message)

        try:
            self._check(Request(scope))
            await self._app(scope, limited, noted)
        except Refusal as refusal:
            await refuse(scope["path"], refusal.code, refusal.message)(scope, receive, noted)
        finally:
            self._held -= size
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.apply(
                [
                    Event("requests", (route, str(code)), "inc", 1),
                    Event("latency", (route,), "observe", time.perf_counter() - began),
                ]
            )

    def _check(self, request: Request) -> None:
        """Without a token, a page in the user's browser must not get in, by a name of its own or by a form."""
        if not (self._token or is_loopback(re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]"))):
            raise Refusal(403, "without SHOAL_TOKEN, this server answers to localhost only")
        if request.scope["path"] not in _OPEN and not is_authorised(
            request.headers.get("authorization", ""), self._token
        ):
            raise Refusal(401, "send the server's token, as 'Authorization: Bearer TOKEN'")
        self._check_size(int(request.headers.get("content-length", 0)))
        if request.method == "POST" and media_type(request) not in (JSON, NPZ):
            raise Refusal(415, f"send the body as {JSON} or {NPZ}")

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise Refusal(413, f"the body is over {self._limits.body_bytes >> 20} MB: send fewer members")
        if size and self._held > self._limits.queue_bytes:
            raise Refusal(429, "too much is waiting: try again shortly")


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").split(";")[0].strip().lower()
