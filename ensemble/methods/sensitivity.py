"""`sensitivity`: the share of each output's variance that each input causes."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from shoal.core.errors import ShoalError
from shoal.core.model import has_answer
from shoal.ensemble.estimators.sobol import indices
from shoal.ensemble.methods.method import Method
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.methods.statistics import labelled
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import over_members, reduce
from shoal.ensemble.running.session import Session
from shoal.ensemble.sampling.saltelli import REPLICATES, Variants
from shoal.ensemble.spec.study import MOST_MEMBERS

# By default there are as many rows as this time and space allow, within these limits.
_SECONDS, _BYTES, _FEWEST, _MOST = 60.0, 5e8, 256, 16384


class Sensitivity(Method):
    members: Annotated[int, Field(ge=64, le=MOST_MEMBERS)] | None = None

    def plans(self, setup: Setup) -> dict[str, Plan]:
        if not (one := Variants(setup.draws, 1)).names:
            raise ShoalError("sensitivity needs an uncertain input: give one a distribution")
        (plan := Plan(setup.model, one, setup.times, "outputs")).check_size()
        affordable = 2 ** math.floor(math.log2(min(_SECONDS / plan.cost, _BYTES / plan.bytes)))
        rows = self.members or min(max(affordable, _FEWEST), _MOST)
        return {"sensitivity": replace(plan, points=Variants(setup.draws, rows))}

    def run(self, session: Session, setup: Setup, statistics: xr.Dataset) -> xr.Dataset:
        names, share = Variants(setup.draws, 1).names, session.max_failed
        # A row fails with any of its variants.
        share = max(share, min(share * (2 + len(names)), 0.5))
        rows = session.evaluate("sensitivity", self.plans(setup)["sensitivity"], share)
        estimate = partial(indices, replicates=REPLICATES, confidence=setup.study.confidence)
        found = reduce({n: over_members(estimate, [rows[n]], whole=2) for n in setup.plan.measured}, session.workers)
        facts = {"sobol_of": setup.model.name, "sobol_rows": int(has_answer(rows["status"]).sum())}
        return labelled(setup.plan, found, lambda *_: ("input", np.array(names, object))).assign_attrs(facts)
