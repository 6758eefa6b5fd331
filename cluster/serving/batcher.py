"""The queue of one model's requests. They wait only while replicas are busy, and then go out together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from shoal.cluster.metrics import Event, Metrics
from shoal.cluster.serving.messages import Call, Limits, Refusal, Reply

# A batch stops growing at this size, as its replies are held together.
_BATCH_BYTES = 2**20

_Waiting = tuple[Call, asyncio.Future[Reply]]


class Batcher:
    """At most `lanes` batches are with the replicas at once."""

    def __init__(
        self,
        send: Callable[[list[Call]], Awaitable[list[Reply]]],
        lanes: int,
        limits: Limits,
        metrics: Metrics,
        label: str,
    ) -> None:
        self._send, self._lanes, self._limits, self._metrics, self._label = send, lanes, limits, metrics, (label,)
        self._waiting: deque[_Waiting] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._open = 0

    async def ask(self, call: Call) -> Reply:
        if self._open >= self._limits.queue:
            raise Refusal(429, f"{self._open} requests for this model are waiting: try again shortly")
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append((call, reply))
        self._count(1)
        if len(self._senders) < self._lanes:
            self._senders.add(asyncio.create_task(self._drain()))
        try:
            return await reply
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._open += change
        self._metrics.apply([Event("waiting", self._label, "inc", change)])

    async def _drain(self) -> None:
        while self._waiting:
            batch, size = list[_Waiting](), 0
            while self._waiting and len(batch) < self._limits.batch and size < _BATCH_BYTES:
                batch.append(self._waiting.popleft())
                size += len(batch[-1][0].body)
            self._metrics.apply(
                [Event("batches", self._label, "inc", 1), Event("batched", self._label, "inc", len(batch))]
            )
            for (_, future), reply in zip(batch, await self._ask([call for call, _ in batch]), strict=True):
                if not future.done():
                    future.set_result(reply)
        self._senders.discard(asyncio.current_task())

    async def _ask(self, calls: list[Call]) -> list[Reply]:
        """If a replica dies under a batch, each request is tried alone, so that only the one at fault fails."""
        try:
            return await self._send(calls)
        except Exception as error:
            if len(calls) == 1:
                return [Reply(503, f"the replica was lost ({type(error).__name__}): try again".encode())]
            return [(await self._ask([call]))[0] for call in calls]
