"""Statistics of stored fields, against plain xarray on Dask's threads over the same store."""

import sys
import tempfile
import warnings
from pathlib import Path

import dask
import xarray as xr
from harness import SEED, seconds, watching_memory

import shoal
from shoal.core.progress import silent
from shoal.ensemble.methods.statistics import estimate_outputs
from shoal.ensemble.methods.study import load_study
from shoal.ensemble.running.session import Session
from shoal.ensemble.running.workers import Threads

warnings.filterwarnings("ignore", "The specified chunks separate")


def ours(study, path):
    setup = load_study(study)
    with Session(path, lambda *_: Threads(), silent, max_failed=0) as session:
        estimate_outputs(session, setup, session.find("members", setup.plan), setup.plan.measured)


def plain(study, path, chunks):
    fields = xr.open_zarr(path, group="members", consolidated=False, chunks=chunks)[["u", "v"]]
    wanted = [fields.mean("member"), fields.std("member", ddof=1), (fields["u"] > 0.5).mean("member")]
    dask.compute(wanted + ([fields.quantile(study["quantiles"], "member")] if study["quantiles"] else []))


for members in map(int, sys.argv[1:] or (2048, 20_480)):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        study = {"model": "burgers/stencil", "members": members, "seed": SEED, "times": [0.1, 0.5, 1], "quantiles": []}
        study |= {"exceedance": {"u": 0.5}, "correct_with": "none"}
        path = Path(folder, "s.zarr").resolve()
        shard = shoal.run(study, path, workers=0).attrs["shard_size"]
        # xarray's own choice of chunks is the store's small inner ones. These are its best.
        for quantiles, chunks in (
            ([], {"member": shard, "time": -1, "x": -1}),
            ([0.05, 0.5, 0.95], {"member": -1, "time": 1, "x": -1}),
        ):
            asked, laps = study | {"quantiles": quantiles}, []
            for run in (lambda: ours(asked, path), lambda: plain(asked, path, chunks)):  # noqa: B023
                with watching_memory(every=0.25) as samples:
                    laps.append((seconds(run, repeats=3 if members < 10_000 else 1), max(samples) - samples[0]))
            sides = " against ".join(f"{took:.2f} s (+{memory:.2f} GB)" for took, memory in laps)
            print(f"{members:,} members, {len(quantiles)} quantiles: {sides}: {laps[1][0] / laps[0][0]:.1f}x")
