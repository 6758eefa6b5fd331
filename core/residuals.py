"""What is known of a model's errors from members that it was never trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shoal.core.problem import Arrays


def reduce_errors(errors: np.ndarray, timed: bool) -> np.ndarray:
    """(member, [time], ...) errors to (member, time, 3): their mean, mean square and largest size."""
    rows = errors.reshape(len(errors), errors.shape[1] if timed else 1, -1)
    return np.stack([rows.mean(2, float), np.square(rows).mean(2, float), np.abs(rows).max(2)], axis=-1)


@dataclass(frozen=True)
class Residuals:
    """Each output's errors on members never trained on: their spread and largest size, at any `times`."""

    times: tuple[float, ...] = ()
    spread: dict[str, tuple[float, ...]] = field(default_factory=dict)
    worst: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, reduced: Arrays, times: Sequence[float] = ()) -> "Residuals":
        """From `reduce_errors` of each output. Failed members are passed over."""
        spread, worst = {}, {}
        for name, rows in reduced.items():
            if len(sound := rows[np.isfinite(rows).all(axis=(1, 2))]):
                mean, square, _ = sound.mean(axis=0).T
                spread[name] = tuple(float(f"{value:.3g}") for value in np.abs(square - mean**2) ** 0.5)
                worst[name] = tuple(float(f"{value:.3g}") for value in sound[:, :, 2].max(axis=0))
        return cls(tuple(round(time, 9) for time in times), spread, worst)
