"""Correcting an emulator's statistics by pairs of its answers and the solver's. See docs/uncertainty.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from shoal.core.model import Device, Model, Needs, Status, UserCode, Wrapper, failures, fill, rows_of
from shoal.core.problem import Arrays, Variable
from shoal.ensemble.estimators.statistics import share_interval, student
from shoal.ensemble.running.guard import Guard

# No error is taken to be more than this many times the largest that has been seen.
BOUND_FACTOR = 1.5


@dataclass(frozen=True)
class Paired(Wrapper):
    """Gives each output `q`, and as `q_error` how far it lies above the solver's. Without `fields`, quantities only."""

    solver: Model
    fields: bool = True

    @property
    def name(self) -> str:
        return f"{self.inner.name} with {self.solver.name}"

    @property
    def fingerprint(self) -> str:
        physics = isinstance(self.inner, Guard) and self.inner.physics
        return f"{self.inner.fingerprint}{' on physics' * physics}, less {self.solver.fingerprint}"

    @property
    def needs(self) -> Needs:
        return replace(self.solver.needs, gpu=self.inner.needs.gpu)

    @property
    def user_code(self) -> tuple[UserCode, ...]:
        return (*self.inner.user_code, *self.solver.user_code)

    def outputs(self, times: Sequence[float]) -> Mapping[str, Variable]:
        given = self.inner.outputs(times).items()
        own = {name: v for name, v in given if not v.is_flag and (self.fields or not v.is_field)}
        return own | {f"{name}_error": replace(v, description=f"error in {name}") for name, v in own.items()}

    def cost(self, times: Sequence[float]) -> float:
        return self.inner.cost(times) + self.solver.cost(times)

    def evaluate(self, inputs: Arrays, times: Sequence[float], device: Device = "cpu") -> Arrays:
        answers = self.inner.evaluate(inputs, times, device)
        status, fallback = answers["status"], getattr(self.inner, "solver", None)
        solved = (status == Status.REROUTED_TO_SOLVER) & bool(
            fallback and fallback.fingerprint == self.solver.fingerprint
        )
        open_rows = (status != Status.FAILED) & ~solved
        names = [name for name in self.outputs(times) if name in answers]
        truth = {name: answers[name].copy() for name in (*names, "status", "reason") if name in answers}
        if open_rows.any():
            fill(truth, open_rows, self.solver.evaluate(rows_of(inputs, open_rows), times))
        outputs, sound = failures(self, times, len(status)), truth["status"] != Status.FAILED
        fill(outputs, sound, rows_of(answers | {f"{name}_error": answers[name] - truth[name] for name in names}, sound))
        return outputs | ({"reason": truth["reason"]} if "reason" in truth else {})


def compare(answers: np.ndarray, errors: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """(pair, cell) values to rows: the errors' mean, variance and largest size, the solver's mean square, the
    errors' largest deviation, and for each threshold the answers above it, wrongly below, and wrongly above."""
    sound = ~np.isnan(errors[:, 0])
    answers, errors = answers[sound].astype(float), errors[sound].astype(float)
    truth = answers - errors
    rows = [errors.mean(0), errors.var(0, ddof=1), np.abs(errors).max(0), np.square(truth).mean(0)]
    rows.append(np.abs(errors - rows[0]).max(0))
    for threshold in thresholds:
        said, is_above = answers > threshold, truth > threshold
        rows += [said.sum(0), (~said & is_above).sum(0), (said & ~is_above).sum(0)]
    return np.array(rows)


def error_variance(table: np.ndarray, pairs: int, floor: np.ndarray | float) -> np.ndarray:
    """A few large errors may carry most of the bias. So the largest counts twice, and validation sets a floor."""
    return np.maximum(table[1] + table[4] ** 2 / pairs, np.square(floor))


class Flips(NamedTuple):
    """By how many members the solver's count above each threshold exceeds the emulator's, and the squares of the
    margins below and above that. `crossings` counts those that differ either way."""

    shift: np.ndarray
    below: np.ndarray
    above: np.ndarray
    crossings: np.ndarray

    @classmethod
    def of(cls, members: np.ndarray, audited: np.ndarray, wrong: np.ndarray, confidence: float, among: bool) -> "Flips":
        """From (side, stratum, ...) counts, with side 0 below. The audited may be `among` the members."""
        known, unknown = wrong * among, members - audited * among
        share = wrong / np.maximum(audited, 1)
        low, high = share_interval(share, audited * members / np.maximum(unknown, 1e-6), confidence)
        found = members * share
        less = np.square(found - np.maximum(members * low, known)).sum(1)
        more = np.square(np.minimum(members * high, known + unknown) - found).sum(1)
        return cls((found[0] - found[1]).sum(0), less[0] + more[1], more[0] + less[1], found.sum((0, 1)))


def correct(
    raw: Arrays,
    count: int,
    table: np.ndarray,
    pairs: int,
    floor: np.ndarray | float,
    worst: np.ndarray | float,
    confidence: float,
    flips: Flips | None = None,
) -> Arrays:
    """The `raw` statistics of `count` members, moved and widened by the table of `pairs`.

    `floor` and `worst` are the spread and the largest size of errors seen elsewhere. Without `flips` from a
    stratified audit, exceedances rest on these pairs too. Independent margins add in squares.
    """
    variance, reach = error_variance(table, pairs, floor), BOUND_FACTOR * np.maximum(table[2], worst)
    mean = raw["mean"] - table[0]
    half = np.hypot(raw["mean_high"] - raw["mean"], student(pairs, confidence) * np.sqrt(variance / pairs))
    corrected = raw | {"mean": mean, "mean_low": mean - half, "mean_high": mean + half, "mean_raw": raw["mean"]}
    corrected["std_bound"] = np.sqrt(variance * (pairs - 1) / chdtri(pairs - 1, confidence))
    corrected["error_rms"] = np.sqrt(table[0] ** 2 + table[1] * (pairs - 1) / pairs)
    corrected["error_max"] = table[2]
    if "quantile" in raw:
        corrected |= {"quantile_low": raw["quantile_low"] - reach, "quantile_high": raw["quantile_high"] + reach}
        corrected["quantile_bound"] = reach
    if "exceedance" in raw:
        share = raw["exceedance"]
        if flips is None:
            said, *wrong = table[5::3], table[6::3], table[7::3]
            sides = ([count * (1 - share), count * share], [pairs - said, said], wrong)
            members, audited, mistaken = (np.array(side)[:, np.newaxis] for side in sides)
            flips = Flips.of(members, audited, mistaken, confidence, among=False)
        best = np.clip(share + flips.shift / count, 0, 1)
        low, high = share_interval(best, raw["trials"], confidence)
        # A replicated design evens out the emulator's count, but not the members on which the two differ.
        noise = ndtri((1 + confidence) / 2) ** 2 * flips.crossings * (raw["trials"] != count)
        corrected["exceedance_low"] = np.maximum(
            best - np.sqrt((best - low) ** 2 + (flips.below + noise) / count**2), 0
        )
        corrected["exceedance_high"] = np.minimum(
            best + np.sqrt((high - best) ** 2 + (flips.above + noise) / count**2), 1
        )
        corrected |= {"exceedance": best, "exceedance_raw": share}
    return corrected
