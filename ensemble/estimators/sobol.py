"""Sobol indices from the rows of Saltelli's scheme (Saltelli et al., Computer Physics Communications 181, 2010):

    first order   Sᵢ = E[g(B) (g(Aᵢ) − g(A))] / V,     total   Tᵢ = (E[(g(A) − g(Aᵢ))²] / 2 − N) / V,

where Aᵢ is A with input i from B, and V the variance of g. N = E[(g(A) − g′(A))²] / 2 is the variance between two runs
of a random model on the same inputs, which belongs to no input. Intervals are Student's, from the replicates' own
indices.

**With an emulator.** Either index is ‖P g‖²/V for an orthogonal projection P. For the reference f = a + b g + r,

    ‖P f‖² = b² ‖P g‖² + 2b c + ‖P r‖²,   c = E[r P g].

P g needs only the emulator, so the audit's pairs give c with no further run of the reference. The last term is small,
and lies between c²/‖P g‖² and the variance of r.
"""

import math
from typing import NamedTuple

import numpy as np

from shoal.core.problem import Arrays
from shoal.ensemble.estimators.intervals import Margins, ratio, student, with_interval
from shoal.ensemble.estimators.pairs import Pairs

ORDERS = ("first", "total")
# A spread under this share of the values' size is round-off, in double and in single precision.
_DOUBLE_ROUND_OFF, _SINGLE_ROUND_OFF = 3e-13, 2e-6


class Indices(NamedTuple):
    """The (order, input, cell) indices and the noise's (cell) share, their half-widths, and each cell's moments."""

    best: np.ndarray
    half: np.ndarray
    noise: np.ndarray
    noise_half: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def arrays(self) -> Arrays:
        return _named(self.best, self.best - self.half, self.best + self.half) | self._noise()

    def raw(self) -> Arrays:
        return {f"sobol_{order}_raw": values.clip(0, 1) for order, values in zip(ORDERS, self.best, strict=True)}

    def _noise(self) -> Arrays:
        ends = Margins(self.noise_half, self.noise_half).around("sobol_noise", self.noise)
        return {name: values.clip(0, 1) for name, values in ends.items()}


def round_off(values: np.ndarray) -> np.ndarray:
    """The spread that rounding alone could give each cell of (member, cell) values, which have no NaN."""
    with np.errstate(over="ignore"):
        single = (values.astype(np.float32) == values).all(axis=0) & (np.rint(values) != values).any(axis=0)
    return np.asarray(np.abs(values).max(axis=0) * np.where(single, _SINGLE_ROUND_OFF, _DOUBLE_ROUND_OFF))


def indices(values: np.ndarray, repeats: np.ndarray | None, replicates: int, confidence: float) -> Indices:
    """From (row, variant, cell) outputs, and for a random model the (row, cell) `repeats` of A.

    Rows in which any run lacks the output are left out. A constant's indices are 0.
    """
    values = np.concatenate([values, (values[:, 0] if repeats is None else repeats)[:, np.newaxis]], 1, dtype=float)
    sound = ~np.isnan(values[:, :, 0]).any(axis=1)
    if sound.sum() < 2:
        values, sound = np.zeros_like(values), np.ones_like(sound)
    plain = values[sound, :2].reshape(-1, values.shape[-1])
    mean, variance = plain.mean(axis=0), plain.var(axis=0)
    variance *= np.sqrt(variance) > round_off(plain)
    # The first-order estimator is noisy unless the mean is 0.
    scaled = (values - mean) * ratio(1, np.sqrt(variance))

    def estimate(rows: np.ndarray) -> np.ndarray:
        """The first-order indices, the total ones, and the noise's share."""
        if len(rows) < 2:
            return np.zeros((2 * values.shape[1] - 5, len(mean)))
        gaps = rows[:, 2:] - rows[:, :1]
        first, squares = (rows[:, 1:2] * gaps[:, :-1]).mean(axis=0), np.square(gaps).mean(axis=0) / 2
        return ratio(np.concatenate([first, squares[:-1] - squares[-1], squares[-1:]]), rows[:, :2].var(axis=(0, 1)))

    best = estimate(scaled[sound])
    parts = [estimate(scaled[first::replicates][sound[first::replicates]]) for first in range(replicates)]
    half = student(replicates, confidence) * np.std(parts, axis=0, ddof=1) / math.sqrt(replicates)
    shape = (len(ORDERS), -1, len(mean))
    return Indices(best[:-1].reshape(shape), half[:-1].reshape(shape), best[-1], half[-1], mean, variance)


def projections(answers: np.ndarray, swapped: np.ndarray, inputs: int) -> np.ndarray:
    """Unbiased (pair, order, input, cell) values of P g at the pairs, at which g has the (pair, cell) `answers`.

    `swapped` is (pair, variant, cell): for each of several fresh points B, g at B, at B with each input from the pair,
    and at the pair with each input from B. A run that failed adds nothing.
    """
    rounds = swapped.reshape(len(swapped), -1, 1 + 2 * inputs, swapped.shape[-1]).astype(float)
    first, total = rounds[:, :, 1 : 1 + inputs] - rounds[:, :, :1], answers[:, None, None] - rounds[:, :, 1 + inputs :]
    return np.asarray(np.nan_to_num(np.stack([first, total], axis=1)).mean(axis=2))


def corrected_indices(plain: Indices, pairs: Pairs, projected: np.ndarray, confidence: float) -> Arrays:
    """The reference's indices. `pairs` has one step, and its blocks' `rows` are those of the `projected` values."""
    slope, centre, variance = pairs.line.slope, pairs.line(plain.mean), pairs.line.slope**2 * plain.variance
    gaps = [np.nan_to_num(block.after - block.before) for block in pairs.blocks]
    bias = pairs.total(gaps).value
    gaps = [gap - bias for gap in gaps]
    squares = pairs.total([gap * gap for gap in gaps]).value
    growth = [gap * (gap + 2 * (block.before - centre)) for block, gap in zip(pairs.blocks, gaps, strict=True)]
    whole = np.maximum(variance + pairs.total(growth).value, 0) * (variance + squares > round_off(pairs.top.upper) ** 2)
    scale, count = ratio(1, whole), len(pairs.top.fresh)
    best, low, high = np.empty((3, *plain.best.shape))
    for place in np.ndindex(plain.best.shape[:2]):
        own = variance * plain.best[place]
        products = [gap * slope * projected[block.rows, *place] for block, gap in zip(pairs.blocks, gaps, strict=True)]
        # A random emulator's noise is both in r and in its value at the pair.
        total, is_total = pairs.total(products), ORDERS[place[0]] == "total"
        product, unsure = total.value + variance * plain.noise * is_total, variance * plain.noise_half * is_total
        sure = np.maximum(np.abs(product) - np.sqrt(total.variance) - unsure, 0)
        least = np.minimum(ratio(sure**2, np.maximum(own, 0) + variance * plain.half[place]), squares)
        best[place] = index = (own + 2 * product + least) * scale
        linear = [(2 * terms - index * grown) * scale for terms, grown in zip(products, growth, strict=True)]
        hidden = 4 * pairs.hidden_variance * scale * np.abs(index) / count
        sampling = Margins(*[np.hypot(plain.half[place] * variance, 2 * unsure) * scale] * 2)
        lower = pairs.population_total(linear)
        upper = pairs.population_total([terms + gap * gap * scale for terms, gap in zip(linear, gaps, strict=True)])
        low[place] = index - (sampling + lower.margins(confidence, hidden)).below
        high[place] = index + (sampling + upper.margins(confidence, hidden)).above
        high[place] += (squares - least + pairs.hidden_variance) * scale
        low[place] -= pairs.hidden_variance * scale * np.abs(index)
    return plain.arrays() | _named(best, low, high)


def widened_indices(plain: Indices, error: np.ndarray) -> Arrays:
    """With intervals that hold for any model within the RMS `error` of this one.

    An index is the squared cosine of the angle between the model and its projection, and such an error turns the model
    by at most arcsin(error/√V).
    """
    turn = np.where(error**2 < plain.variance, np.arcsin(np.sqrt(ratio(error**2, plain.variance).clip(0, 1))), np.pi)
    angles = (np.arccos(np.sqrt((plain.best + side * plain.half).clip(0, 1))) - side * turn for side in (-1, 1))
    low, high = (np.cos(angle.clip(0, np.pi / 2)) ** 2 for angle in angles)
    return plain.arrays() | _named(plain.best, np.where(low < 1e-30, 0, low), high)


def _named(*ends: np.ndarray) -> Arrays:
    """An estimate may stray outside 0 to 1, where no index lies."""
    found: Arrays = {}
    for order, (best, low, high) in zip(ORDERS, np.swapaxes(ends, 0, 1).clip(0, 1), strict=True):
        found |= with_interval(f"sobol_{order}", best, low, high)
    return found
