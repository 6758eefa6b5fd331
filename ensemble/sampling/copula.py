"""Rank correlations between inputs, by a Gaussian copula.

Independent uniform numbers u become Φ(S Φ⁻¹(u)), where S² is the correlation matrix of the normal scores. Each input
then inverts its own distribution function as before, so its marginal distribution is kept exactly.

Spearman's coefficient is the correlation of the mid-ranks. As a function of an input's normal score z, its mid-rank is
a sum of steps h·[z > a], and by Plackett's identity two steps whose scores have the correlation r have the covariance

    h h' / 2π · ∫ exp(−(a² − 2 a a' sin θ + a'²) / (2 cos² θ)) dθ,   from 0 to arcsin r.

A continuous input's rank Φ(z) is the mean of [z − w > 0] over a standard normal w: one step at 0, with r shrunk by √2.
Two of those give the usual ρ = 6/π · arcsin(r/2).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from shoal.core.distributions import Scalar
from shoal.core.errors import ShoalError
from shoal.core.problem import Arrays

Pairs = Mapping[tuple[str, str], float]

_NODES, _MOST_STEPS, _ROUND_OFF = 48, 800, 1e-9
# The quadrature gives the ends of a pair's range to about this.
_END_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Copula:
    """A group of inputs that correlations join. `pairs` has their Spearman coefficients, and `root` is S."""

    names: tuple[str, ...]
    pairs: Pairs
    root: np.ndarray

    def couple(self, uniforms: Arrays) -> Arrays:
        scores = [scipy.special.ndtri(uniforms[name]) for name in self.names]
        # A matrix product's rounding could depend on the size of the batch.
        mixed = (sum(weight * score for weight, score in zip(row, scores, strict=True)) for row in self.root)
        coupled = (scipy.special.ndtr(score).clip(2.0**-54, 1 - 2.0**-53) for score in mixed)
        return dict(zip(self.names, coupled, strict=True))

    def partners(self, name: str) -> dict[str, float]:
        return {b if a == name else a: rank for (a, b), rank in sorted(self.pairs.items()) if name in (a, b)}


def copulas(marginals: Mapping[str, Scalar], pairs: Pairs) -> tuple[Copula, ...]:
    """One for each group of inputs that the pairs join.

    Args:
        marginals: The distribution of each input in a pair. Its values must rise with its uniform number.
        pairs: Spearman's coefficients, none of them 0. Pairs that are left out are uncorrelated.
    """
    names = sorted(marginals)
    ranks, scores = np.eye(len(names)), np.eye(len(names))
    for (a, b), rank in pairs.items():
        places = ([names.index(a), names.index(b)], [names.index(b), names.index(a)])
        ranks[places], scores[places] = rank, _score_correlation(a, b, marginals, rank)
    count, groups = scipy.sparse.csgraph.connected_components(ranks != 0)
    found = []
    for group in (np.flatnonzero(groups == number) for number in range(count)):
        joined, block = tuple(names[place] for place in group), np.ix_(group, group)
        values, vectors = np.linalg.eigh(scores[block])
        if values[0] < -_ROUND_OFF:
            raise _impossible(joined, pairs, ranks[block], values[0])
        root = vectors * np.sqrt(np.where(values > _ROUND_OFF, values, 0)) @ vectors.T
        found.append(Copula(joined, {pair: rank for pair, rank in pairs.items() if pair[0] in joined}, root))
    return tuple(found)


def _impossible(names: tuple[str, ...], pairs: Pairs, ranks: np.ndarray, lowest: float) -> ShoalError:
    cause = (
        "contradict each other"
        if np.linalg.eigvalsh(ranks)[0] < -_ROUND_OFF
        else "are too strong for a Gaussian copula"
    )
    unlisted = [(a, b) for a in names for b in names if a < b and (a, b) not in pairs]
    fix = f"weaken them to about {np.floor(100 / (1 - lowest)) - 1:.0f}% of their size"
    if unlisted:
        fix += f", or give one for {' and '.join(unlisted[0])}, as a pair that is left out has 0"
    return ShoalError(f"correlation: those among {', '.join(names)} are impossible together, as they {cause}: {fix}")


class _Ranks(NamedTuple):
    """A mid-rank's steps: their `places` in the normal score and their `heights`, over its standard deviation."""

    places: np.ndarray
    heights: np.ndarray
    shrinking: float

    @classmethod
    def of(cls, name: str, marginal: Scalar) -> "_Ranks":
        if (steps := marginal.steps()) is None:
            return cls(np.zeros(1), np.sqrt([12.0]), np.sqrt(0.5))
        steps = np.unique(steps[(steps > _ROUND_OFF) & (steps < 1 - _ROUND_OFF)])
        if not len(steps):
            raise ShoalError(f"correlation: '{name}' always has the same value: drop it from there")
        if len(steps) > _MOST_STEPS:
            above = np.searchsorted(steps, scipy.special.ndtr(np.linspace(-6, 6, _MOST_STEPS // 2)))
            steps = steps[np.unique(np.clip([above - 1, above], 0, len(steps) - 1))]
        shares = np.diff(steps, prepend=0, append=1)
        spread = np.sqrt((1 - (shares**3).sum()) / 12)
        return cls(scipy.special.ndtri(steps), (shares[:-1] + shares[1:]) / 2 / spread, 1.0)


def _score_correlation(a: str, b: str, marginals: Mapping[str, Scalar], rank: float) -> float:
    """The r that gives two inputs this Spearman coefficient."""
    if marginals[a].steps() is None and marginals[b].steps() is None:
        return float(2 * np.sin(np.pi * rank / 6))
    first, second = _Ranks.of(a, marginals[a]), _Ranks.of(b, marginals[b])
    squares, products = np.add.outer(first.places**2, second.places**2), np.outer(first.places, second.places)

    def density(angles: np.ndarray) -> np.ndarray:
        terms = (np.exp((products * np.sin(angle) - squares / 2) / np.cos(angle) ** 2) for angle in angles)
        return np.array([first.heights @ term @ second.heights for term in terms]) / (2 * np.pi)

    def spearman(r: float) -> float:
        return float(
            scipy.integrate.fixed_quad(density, 0, np.arcsin(r * first.shrinking * second.shrinking), n=_NODES)[0]
        )

    low, high = spearman(-1), spearman(1)
    if not low - _END_TOLERANCE <= rank <= high + _END_TOLERANCE:
        raise ShoalError(
            f"correlation: {rank:g} is impossible for {a} and {b}, as equal values tie in rank: "
            f"give one from {np.ceil(1000 * low - 0.1) / 1000:g} to {np.floor(1000 * high + 0.1) / 1000:g}"
        )
    return float(scipy.optimize.brentq(lambda r: spearman(r) - np.clip(rank, low, high), -1, 1, xtol=1e-10))
