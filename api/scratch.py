"""A study without an `out`: it runs in a temporary store, and its results are returned in memory."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import xarray as xr

from shoal.cluster.placement import Placement
from shoal.core.errors import ShoalError
from shoal.core.progress import Report
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.session import Session

# Past these bytes it would crowd the memory, and past these seconds on one core an interruption would lose too much.
_MOST_BYTES, _MOST_SECONDS = 1e9, 600.0
_FIX = "give an out, such as 'study.zarr', which keeps its runs and lets it resume"


class _SmallSession(Session):
    def expect(self, plans: Mapping[str, Plan], seconds: float = 0) -> None:
        work = [(found, found.unanswered()) for found in map(self.find, plans, plans.values())]
        if (size := sum(found.group.bytes_each() * count for found, count in work)) > _MOST_BYTES:
            raise ShoalError(f"the study takes {size / 1e9:,.3g} GB, too much to return in memory: {_FIX}")
        if (time := seconds + sum(found.plan.cost * count for found, count in work)) > _MOST_SECONDS:
            raise ShoalError(f"the study is about {time / 60:,.0f} min of work, too much to risk: {_FIX}")
        super().expect(plans, seconds)


def in_session(
    work: Callable[[Session], xr.DataTree],
    placement: Placement,
    out: str | Path | None,
    report: Report,
    max_failed: float,
) -> xr.DataTree:
    """Do the `work` in the store `out`, or without one in a store that is removed afterwards."""
    if out is not None:
        with placement.session(out, report, max_failed) as session:
            return work(session)
    if placement.address is not None:
        raise ShoalError("a cluster's workers write to a store: give an out that all nodes share")
    with (
        tempfile.TemporaryDirectory(prefix="shoal-") as folder,
        _SmallSession(Path(folder, "study.zarr"), placement.start_workers, report, max_failed) as session,
    ):
        results = work(session)
        results.root.load()
        return results
