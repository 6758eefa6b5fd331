"""`sensitivity`: the share of each output's variance that each input causes."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from shoal.core.errors import ShoalError
from shoal.core.model import has_answer
from shoal.core.names import stored_name
from shoal.core.problem import Arrays
from shoal.ensemble.estimators.sobol import corrected_indices, indices, projections, round_off, widened_indices
from shoal.ensemble.methods.findings import Assembly, Findings
from shoal.ensemble.methods.method import Method
from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.methods.statistics import labelled
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.reductions import over_members, reduce
from shoal.ensemble.running.session import ANY_SHARE, Session
from shoal.ensemble.sampling.saltelli import REPLICATES, Variants
from shoal.ensemble.sampling.swaps import Repeats, Swaps
from shoal.ensemble.spec.study import MOST_MEMBERS

# By default there are as many rows as this time and space allow, within these limits.
_SECONDS, _BYTES, _FEWEST, _MOST = 60.0, 5e8, 256, 16384
# To see whether the model is random, this many rows are run twice. Of a user's, this share is, or so many seconds.
_TRIED_TWICE, _SHARE_TWICE, _SECONDS_TWICE = 32, 1 / 8, 5.0
# Each of the audit's pairs is swapped with up to this many fresh points.
_MOST_SWAPS = 8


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
        plan = self.plans(setup)["sensitivity"]
        variants, findings = Variants(setup.draws, plan.points.count), setup.findings
        # A row fails with any of its variants.
        share = max(session.max_failed, min(session.max_failed * plan.runs_each, 0.5))
        rows = session.evaluate("sensitivity", plan, share)
        repeats = _repeats(session, plan, variants, rows)
        swapped = None if findings is None else _swapped(session, plan, variants, findings)
        tasks = {}
        for name in setup.plan.measured:
            assembly, pairs = findings.of(name, direct=True) if findings else (None, [])
            arrays = [rows[name], *(runs[name] for runs in (repeats, swapped) if runs is not None), *pairs]
            options = (setup.study.confidence, repeats is not None, assembly, setup.allowances.get(name))
            tasks[name] = over_members(partial(_of_block, *options), arrays, whole=2)
        found = reduce(tasks, session.workers)
        noisy = [stored_name(name) for name, own in found.items() if own["sobol_noise"].any()]
        for own in found.values() if repeats is None else ():
            for key in [key for key in own if key.startswith("sobol_noise")]:
                del own[key]
        facts: dict[str, Any] = {
            "sobol_of": findings.reference.name if findings else setup.model.name,
            "sobol_rows": int(has_answer(rows["status"]).sum()),
            "sobol_rows_failed": int((~has_answer(rows["status"])).sum()),
            "sobol_noisy": noisy,
            "sobol_groups": [list(group) for group in variants.groups if len(group) > 1],
        }
        return labelled(setup.plan, found, lambda *_: ("input", np.array(variants.names, object))).assign_attrs(facts)


def _repeats(session: Session, plan: Plan, variants: Variants, rows: xr.Dataset) -> xr.Dataset | None:
    """A second run of each row's A, if that of the first few shows the model to be random."""
    more = max(_SHARE_TWICE * variants.count, _SECONDS_TWICE / plan.model.cost(plan.times)) * bool(plan.model.user_code)
    count = int(np.clip(more, _TRIED_TWICE, variants.count))
    again = session.evaluate("repeats", replace(plan, points=Repeats(variants, count)), ANY_SHARE)
    for name in plan.measured:
        first, second = (runs.values.reshape(count, -1) for runs in (rows[name][:count, 0], again[name]))
        both = ~np.isnan(first[:, 0] + second[:, 0])
        first, second = first[both], second[both]
        if both.any() and (np.abs(first - second) > round_off(first) + 1e-4 * first.std(axis=0)).any():
            return session.evaluate("repeats", replace(plan, points=Repeats(variants, variants.count)), ANY_SHARE)
    return None


def _swapped(session: Session, plan: Plan, variants: Variants, findings: Findings) -> xr.Dataset:
    """The members' model around each of the audit's pairs, for at most about as much work as the rows took."""
    parts = tuple(some.points for some in findings.direct)
    rounds = int(np.clip(variants.count // (2 * sum(part.count for part in parts)), 1, _MOST_SWAPS))
    (plan := replace(plan, points=Swaps(parts, variants, rounds))).check_size()
    return session.evaluate("swaps", plan, ANY_SHARE)


def _of_block(
    confidence: float,
    is_random: bool,
    assembly: Assembly | None,
    allowance: float | None,
    rows: np.ndarray,
    *rest: np.ndarray,
) -> Arrays:
    """The `rest` are the repeats of a random model, and then an audit's swaps and its own arrays."""
    plain = indices(rows, rest[0] if is_random else None, REPLICATES, confidence)
    if not assembly:
        return plain.arrays() if allowance is None else widened_indices(plain, np.array(allowance))
    swapped, *arrays = rest[is_random:]
    pairs = assembly(arrays, slice(None))
    if len(pairs.top.fresh) < 2:
        return widened_indices(plain, np.array(np.inf)) | plain.raw()
    # After the known errors, each part of the pairs has its answers and their errors.
    projected = projections(np.concatenate(arrays[1::2]), swapped, rows.shape[1] - 2)
    return corrected_indices(plain, pairs, projected, confidence) | plain.raw()
