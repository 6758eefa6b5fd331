"""Marching a state through the requested times."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

State = TypeVar("State")

# Times closer than this are one time: float32(0.3), 0.1 + 0.2 and 0.3 all mean the same frame.
SAME_TIME = 1e-7


def rollout(
    state: State, times: Sequence[float], stride: float, advance: Callable[[State, float], State]
) -> Iterator[State]:
    """Yield the state at each of the increasing `times`. `advance` must leave its argument unchanged.

    The trajectory moves in whole strides, and a time between two of them branches off the earlier one.
    So the answer at one time never depends on which other times were asked for.
    """
    strides = 0
    for time in times:
        while strides < math.floor((time + SAME_TIME) / stride):
            state = advance(state, stride)
            strides += 1
        rest = time - strides * stride
        yield advance(state, rest) if rest > SAME_TIME else state
