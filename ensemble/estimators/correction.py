"""The reference's mean and spread, and all its statistics together, from the members and an audit's `Pairs`."""

import math

import numpy as np

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.distribution import corrected_probabilities, corrected_quantiles
from shoal.ensemble.estimators.intervals import Margins, student, with_interval
from shoal.ensemble.estimators.pairs import BULK, Pairs
from shoal.ensemble.estimators.sample import Sample
from shoal.ensemble.estimators.statistics import (
    as_probabilities,
    mean_margins,
    share_bounds,
    variance_margins,
    variance_of,
)

CORRECTED = ("mean", "std", "quantile", "exceedance", "below")


def correct(raw: Arrays, sample: Sample, pairs: Pairs, counted: Pairs) -> Arrays:
    """The `raw` statistics of the members, corrected, with their plain values under `_raw`.

    Probabilities take the `counted` pairs, which have no line if only counts of the members are at hand.

    `_NAME_sampling` is the half-width that the members alone cause, and `_step_variance` each step's part of the
    variance of the mean. A tolerance is planned by them.
    """
    found = raw | {f"{name}_raw": raw[name] for name in CORRECTED if name in raw} | describe_errors(pairs)
    if sample.count and len(pairs.top.fresh) > 1:
        found |= _corrected_mean(sample, pairs)
        found |= _corrected_spread(sample, pairs, found["mean"])
        found |= corrected_quantiles(sample, pairs) if "quantile" in raw else {}
        return found | (corrected_probabilities(sample, counted) if sample.request.cuts else {})
    for name in (name for name in CORRECTED if name in raw):
        ends = (0, 1) if name in ("exceedance", "below") else (0 if name == "std" else -math.inf, math.inf)
        found |= with_interval(name, raw[name], *(np.full(raw[name].shape, float(end)) for end in ends))
    return found


def describe_errors(pairs: Pairs) -> Arrays:
    """Those of the members' model on the random pairs, and `_reference_square`, the mean of the reference's squares."""
    errors, count = pairs.top.first - pairs.top.upper, len(pairs.top.fresh) or math.nan
    return {
        "error_rms": np.sqrt(np.square(errors).sum(axis=0) / count),
        "error_max": np.abs(errors).max(axis=0, initial=0),
        "_reference_square": np.square(pairs.top.upper).sum(axis=0) / count,
    }


def _corrected_mean(sample: Sample, pairs: Pairs) -> Arrays:
    """E f = E h + E[f − h]. Hidden errors of the variance v add v/m to the estimate's, for m random pairs."""
    centre = pairs.line(sample.moments.mean)
    terms = [(block.before - centre, block.after - centre) for block in pairs.blocks]
    sampling = mean_margins(sample) * pairs.line.slope
    shift, margins, sampling = _shift(sample, pairs, terms, sampling, pairs.hidden_variance)
    steps = np.zeros((len(pairs.lines) - 1, len(centre)))
    steps[-1] = pairs.hidden_variance / len(pairs.top.fresh)
    for block in pairs.blocks:
        gaps = np.nan_to_num(block.after - block.before)
        steps[block.step] += gaps.var(axis=0) * block.share**2 * block.unsolved / max(len(gaps) - 1, 1)
    return margins.around("mean", centre + shift) | {"_mean_sampling": sampling.half_width, "_step_variance": steps}


def _corrected_spread(sample: Sample, pairs: Pairs, mean: np.ndarray) -> Arrays:
    """var f = E(h − μ)² + E[(f − μ)² − (h − μ)²], about the corrected mean μ.

    A hidden error e adds 2e(f − μ) + e² to a pair's term.
    """
    square = pairs.line.slope**2
    plain = square * variance_of(sample) + (pairs.line(sample.moments.mean) - mean) ** 2
    terms = [((block.before - mean) ** 2 - plain, (block.after - mean) ** 2 - plain) for block in pairs.blocks]
    sampling, hidden = variance_margins(sample) * square, pairs.hidden_variance * (4 * plain + pairs.known[1] ** 2)
    shift, margins, sampling = _shift(sample, pairs, terms, sampling, hidden)
    found = {name: np.sqrt(np.maximum(end, 0)) for name, end in margins.around("std", plain + shift).items()}
    low, high = (np.sqrt(np.maximum(plain + shift + gap, 0)) for gap in (-sampling.below, sampling.above))
    return found | {"_std_sampling": (high - low) / 2}


def _shift(
    sample: Sample, pairs: Pairs, terms: list[tuple[np.ndarray, np.ndarray]], sampling: Margins, hidden: np.ndarray
) -> tuple[np.ndarray, Margins, Margins]:
    """E[ψ(f) − ψ(h)] among the members that the reference would answer, the estimate's margins, and the members' part.

    `terms` has each block's ψ(h) and ψ(f), for a ψ whose mean over the members is 0. A targeted stratum stands for
    members and not for their distribution. So where ψ(f) varies more there than ψ(h), their sampling error is larger.
    """
    confidence, count = sample.request.confidence, len(pairs.top.fresh)
    terms = [(before, np.nan_to_num(after) if pairs.unknown else after) for before, after in terms]
    total, (squares, gaps, cubes) = pairs.total([after - before for before, after in terms]), np.zeros((3, len(hidden)))
    for block, (before, after) in zip(pairs.blocks, terms, strict=True):
        if block.stratum != BULK:
            squares += block.share * (after * after - before * before).mean(axis=0)
            gaps += block.share * np.square(after - before).mean(axis=0)
            cubes += block.share * (after * after * after - before * before * before).mean(axis=0)
    t = student(count, confidence)
    excess = Margins.of(np.maximum(squares, gaps) / sample.count, cubes / sample.count**2, t)
    margins = sampling + excess + total.margins(confidence, hidden / count)
    answered = max(1 - pairs.unknown, 1 / count)
    return total.value / answered, margins * (1 / answered), (sampling + excess) * (1 / answered)


def allow_for(raw: Arrays, sample: Sample, error: np.ndarray) -> Arrays:
    """The `raw` statistics, with intervals that hold even if the model is off by `error` at every member.

    That is for a model with no reference to audit it: a study's members may all lie where its errors have one sign.
    `_NAME_fixed` is the part of a half-width that more members would not remove.
    """
    found, request = dict(raw), sample.request
    for name in (name for name in ("mean", "std", "quantile") if name in raw):
        found |= {f"{name}_low": raw[f"{name}_low"] - error, f"{name}_high": raw[f"{name}_high"] + error}
        found[f"_{name}_fixed"] = np.broadcast_to(error, raw[name].shape)
    found["std_low"] = np.maximum(found["std_low"], 0)
    if request.cuts:
        cuts, best = np.array(request.cuts)[:, np.newaxis], sample.moments.above / (sample.count or math.nan)
        least, most = np.zeros(best.shape), np.ones(best.shape)
        if len(sample.values) and sample.count:
            least, most = ((sample.ordered.T[:, np.newaxis] > cuts + gap).mean(axis=0) for gap in (error, -error))
        low, high = share_bounds(sample, least, request.members)[0], share_bounds(sample, most, request.members)[1]
        found |= as_probabilities(request, best, low, high)
        fixed = (most - least) / 2
        found |= {
            "_exceedance_fixed": fixed[: len(request.thresholds)],
            "_below_fixed": fixed[len(request.thresholds) :],
        }
    return found
