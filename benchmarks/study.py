"""A study's throughput and memory on two warm Ray workers."""

import tempfile
import time
from pathlib import Path

from harness import SEED, fresh_states, kernel_seconds, watching_memory

import shoal

WORKERS = 2


def run(pool, members, **study):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        began = time.perf_counter()
        study = {
            "model": "burgers/stencil",
            "members": members,
            "seed": SEED,
            "keep": "quantities",
            "correct_with": "none",
        } | study
        shoal.run(study, Path(folder, "study.zarr"), workers=pool)
        return time.perf_counter() - began


def peak_memory(members, **study):
    """Idle Ray's memory, and the peak during a study, on a cluster of its own."""
    with shoal.pool(WORKERS, device="cpu") as pool:
        time.sleep(3)
        with watching_memory() as samples:
            run(pool, members, **study)
    return samples[0], max(samples)


with shoal.pool(WORKERS, device="cpu") as pool:
    run(pool, 1000)
    for _ in range(5):
        bare = 1 / kernel_seconds("burgers/stencil", fresh_states(4096), repeats=1)
        rates = {guard: 20_000 / run(pool, 20_000, guard=guard) for guard in ("physics", "range")}
        shares = (f"guard: {guard} {rate:,.0f}, {rate / WORKERS / bare:.0%}" for guard, rate in rates.items())
        print(f"members/s of a bare kernel {bare:,.0f}; of a study, and against {WORKERS} kernels:", *shares)

for members, study in ((20_000, {}), (4096, {"keep": "fields", "times": [0.1, 0.5, 1]})):
    (idle, peak), (_, tenfold) = (peak_memory(count, **study) for count in (members, 10 * members))
    print(
        f"keep: {study.get('keep', 'quantities')}: idle {idle:.2f} GB; peak {peak:.2f} GB at {members:,} members "
        f"and {tenfold:.2f} GB at ten times as many ({tenfold / peak - 1:+.0%})"
    )
