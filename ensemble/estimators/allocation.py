"""The cheapest numbers of runs that bring an estimate's variance down to a target.

An estimate has independent parts: the members, and the pairs of each step of a ladder. With nᵢ runs at the cost cᵢ
each, part i has the variance vᵢ/nᵢ. For Σ vᵢ/nᵢ = 1, the cost Σ cᵢnᵢ is least at

    nᵢ = √(vᵢ/cᵢ) Σ √(vⱼcⱼ)

(Giles, Multilevel Monte Carlo methods, Acta Numerica 24, 2015). A part that has more runs than that already is held,
and the others share what it leaves of the variance.
"""

import itertools
from collections.abc import Iterator

import numpy as np


def allocate(variances: np.ndarray, costs: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Each part's runs, which are at `least` so many. `variances` are of one run, in units of the target."""
    counts, free = least.astype(float), variances > 0
    while free.any():
        left = 1 - (variances / least)[~free].sum()
        counts[free] = np.sqrt(variances / costs)[free] * np.sqrt(variances * costs)[free].sum() / left
        if not (held := counts < least).any():
            break
        counts[held], free = least[held], free & ~held
    return counts


def ladders(count: int) -> Iterator[tuple[int, ...]]:
    """Every rising choice among `count` models that ends at the last."""
    for size in range(count):
        yield from ((*some, count - 1) for some in itertools.combinations(range(count - 1), size))
