"""The server under 64 concurrent clients, and the driver's cost per shard on 64 workers."""

import asyncio
import collections
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
from harness import SEED, watching_memory

import shoal

CLIENTS = WORKERS = 64


async def load(url, duration):
    laps, codes, random, end = [], collections.Counter(), np.random.default_rng(SEED), time.perf_counter() + duration

    async def client(session):
        while (began := time.perf_counter()) < end:
            inputs = {"a": random.uniform(-10, 10), "n": int(random.integers(1, 7))}
            async with session.post(f"{url}/models/levee/scinet/predict", json={"inputs": inputs}) as reply:
                await reply.read()
            codes[reply.status] += 1
            laps.append(time.perf_counter() - began)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    return laps, dict(codes)


def serving():
    for batch, duration in ((64, 60), (1, 15)):
        command = [sys.executable, "-m", "shoal", "serve", "levee/scinet", "--port=0", f"--max-batch={batch}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[2].rstrip(";")
                asyncio.run(load(url, 3))
                with watching_memory(server.pid, every=5) as samples:
                    laps, codes = asyncio.run(load(url, duration))
            finally:
                server.terminate()
        middle, tail = 1e3 * np.quantile(laps, [0.5, 0.99])
        print(f"batch {batch}: {len(laps) / duration:,.0f} requests/s, p50 {middle:.0f} ms, p99 {tail:.0f} ms, {codes}")
        print("  GB:", *(f"{sample:.3f}" for sample in samples))


def scheduling():
    def sleeper(x):
        time.sleep(0.3)
        return {"q": x}

    # This nominal cost makes each member a shard.
    sleeper.cost, marks = 30.0, []
    study = {"model": sleeper, "inputs": {"x": {"distribution": "normal", "std": 1}}, "members": 3200}
    with shoal.pool(WORKERS, device="cpu") as pool, tempfile.TemporaryDirectory(dir=".") as folder:
        seen = set()
        while len(seen) < WORKERS:
            seen |= set(pool.map(lambda *_: time.sleep(1) or os.getpid(), range(WORKERS)))
        began = time.process_time()
        shoal.run(
            study,
            Path(folder, "s.zarr"),
            workers=pool,
            progress=lambda p: p.stage == "members" and marks.append(time.process_time()),
        )
        whole = (time.process_time() - began) / study["members"]
    each = (marks[-1] - marks[0]) / study["members"]
    print(f"The driver's CPU per task: {1e3 * each:.2f} ms, or {1e3 * whole:.2f} ms with the store's checks")
    print(f"  One core keeps {2 / each:,.0f} workers busy with tasks of 2 s, and {30 / each:,.0f} with tasks of 30 s")


for part in sys.argv[1:] or ("serving", "scheduling"):
    globals()[part]()
