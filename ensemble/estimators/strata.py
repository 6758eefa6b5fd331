"""Which members an audit solves beside its random pairs: those that random pairs would miss and that matter most.

They are the members nearest each threshold, and the most extreme ones. Around a threshold, and down a tail whose most
extreme member was a surprise, the members are put into shells, each three times as wide as the last. An error carries
a member of each next shell about a third as often, so shells get pairs in proportion to their size over 3ᵏ, which is
Neyman's allocation (Cochran, Sampling Techniques, ch. 5).
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.ensemble.estimators.pairs import BULK

# The stratum of the members that are solved for certain. Shell k is stratum 2k + 2 at thresholds, and 2k + 3 in tails.
CERTAIN = 1
_GROWTH, _MOST_SHELLS = 3, 5
# The first shell of a tail holds this many members, and all its shells at most this share of them.
_FIRST_OF_TAIL, _TAIL_SHARE = 4, 1 / 8
_MOST_STRATA = 64


class Shells(NamedTuple):
    """Shells about `centre` in one `column` of values. Each ends at one of the `edges`, which are distances.

    `side` is 0 about a threshold, 1 down from the largest value, and −1 up from the least. `sizes` counts the members.
    """

    column: Hashable
    centre: float
    edges: np.ndarray
    side: int
    sizes: np.ndarray

    @classmethod
    def about(cls, column: Hashable, values: np.ndarray, centre: float, typical: float, reach: float) -> "Shells":
        """From the size of a `typical` error out to the `reach` of the largest."""
        first = min(max(typical, reach / _GROWTH ** (_MOST_SHELLS - 1)), reach)
        count = math.ceil(math.log(reach / first, _GROWTH) - 0.4)
        return cls._counted(column, values, centre, np.append(first * _GROWTH ** np.arange(float(count)), reach), 0)

    @classmethod
    def down_tail(cls, column: Hashable, values: np.ndarray, side: int) -> "Shells":
        ordered = np.sort(side * values[~np.isnan(values)])[::-1]
        most = max(_TAIL_SHARE * len(ordered), min(_FIRST_OF_TAIL, len(ordered) - 1))
        ranks = _FIRST_OF_TAIL * _GROWTH ** np.arange(20)
        edges = ordered[0] - ordered[np.append(ranks[ranks < most / 2], int(most))]
        return cls._counted(column, values, side * ordered[0], edges, side)

    @classmethod
    def _counted(cls, column: Hashable, values: np.ndarray, centre: float, edges: np.ndarray, side: int) -> "Shells":
        shells = cls(column, centre, edges, side, edges)
        return shells._replace(sizes=np.bincount(shells.locate(values)[1], minlength=len(edges)))

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of the values that lie in a shell, and the number of each one's."""
        distances = self.side * (self.centre - values) if self.side else np.abs(values - self.centre)
        near = np.flatnonzero(distances <= self.edges[-1])
        return near, np.searchsorted(self.edges, distances[near])


def stratify(shells: Sequence[Shells], column: Callable[[Any], np.ndarray], count: int) -> np.ndarray:
    """The stratum of each of `count` points: that of the smallest shell that holds it, or the bulk."""
    strata, smallest = np.full(count, BULK, np.int8), np.full(count * bool(shells), np.inf, np.float32)
    for some in shells:
        near, shell = some.locate(column(some.column))
        smaller = some.sizes[shell] < smallest[near]
        near, shell = near[smaller], shell[smaller]
        strata[near], smallest[near] = 2 * shell + 2 + abs(some.side), some.sizes[shell]
    return strata


def choose(
    strata: np.ndarray, fresh: np.ndarray, budgets: tuple[int, int], order: np.ndarray, solved: Mapping[int, object]
) -> np.ndarray:
    """The members to solve, given the `strata` of all members and of the `fresh` pairs.

    `budgets` are the most pairs for thresholds and for tails. A stratum gives its members in a random `order` that
    never changes, so a later choice mostly includes an earlier one, and it takes as many more as are `solved` already.
    """
    sizes, have = (np.bincount(some, minlength=_MOST_STRATA) for some in (strata, fresh))
    counts = np.minimum(np.maximum(2 - have, 0), sizes)
    counts[CERTAIN] = sizes[CERTAIN]
    for first, left in enumerate(budgets, CERTAIN + 1):
        shells = [stratum for stratum in range(first, _MOST_STRATA, 2) if sizes[stratum]]
        claims = [sizes[stratum] / _GROWTH ** (stratum // 2) for stratum in shells]
        # No shell's claim is let fall far below the mean, as its errors may be of another kind.
        claims = [max(claim, sum(claims) / (2 * len(claims))) for claim in claims]
        for place, stratum in enumerate(shells):
            share = round(left * claims[place] / sum(claims[place:]))
            counts[stratum] = min(max(share, counts[stratum]), sizes[stratum])
            left -= counts[stratum]
    chosen = [np.empty(0, int)]
    for stratum in np.flatnonzero(np.where(np.arange(_MOST_STRATA) == BULK, counts, sizes)).tolist():
        members, count = np.flatnonzero(strata == stratum), counts[stratum]
        if stratum != CERTAIN:
            members = members[np.argsort(order[members], kind="stable")]
        while count < len(members) and members[count] in solved:
            count += 1
        chosen.append(members[:count])
    return np.sort(np.concatenate(chosen))


def extremes(values: np.ndarray) -> dict[str, np.ndarray]:
    """For (member, cell) values: each cell's least and largest `member`, and its `score` in standard deviations."""
    if not len(rows := np.flatnonzero(~np.isnan(values[:, 0]))):
        return {"member": np.zeros((2, values.shape[1]), int), "score": np.zeros((2, values.shape[1]))}
    values = values[rows] if len(rows) < len(values) else values
    places, spread = np.array([values.argmin(axis=0), values.argmax(axis=0)]), values.std(axis=0, dtype=float)
    gaps = np.abs(np.take_along_axis(values, places, axis=0) - values.mean(axis=0, dtype=float))
    return {"member": rows[places], "score": np.where(places[0] != places[1], gaps / (spread + 1e-300), 0)}
