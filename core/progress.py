"""The one callback through which lower layers say how far they are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    """`note` is a line for the user. `seconds` holds the durations of what has finished since the last report.

    A stage's first report tells what earlier runs have done.
    """

    stage: str
    done: int
    total: int
    figures: Mapping[str, float] = field(default_factory=dict)
    model: str = ""
    note: str = ""
    seconds: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @property
    def figures_text(self) -> str:
        return "  ".join(f"{name} {value:,.6g}" for name, value in self.figures.items() if value)


def note(text: str) -> Progress:
    return Progress("note", 0, 0, note=text)


Report = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The report that goes nowhere."""


def percent(share: float) -> str:
    """To two digits, but never rounded up to the whole."""
    return "over 99%" if 0.995 <= share < 1 else f"{float(f'{100 * share:.2g}'):,g}%"
