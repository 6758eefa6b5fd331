"""Progress where nobody has asked for it: in a terminal or a notebook, but not in a log."""

import html
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from shoal.core.progress import Progress, Report, silent
from shoal.reference.function.child import NESTING

_SECONDS_BETWEEN_UPDATES = 0.2


def shown(progress: Report | None) -> AbstractContextManager[Report]:
    """The caller's own report, or else the one that suits the place where this runs."""
    if progress is not None:
        return nullcontext(progress)
    if NESTING in os.environ:
        return nullcontext(silent)
    if hasattr(_shell(), "kernel"):
        return _notebook_bars()
    if sys.stderr and sys.stderr.isatty():
        from shoal.display import progress_bars

        return progress_bars()
    return nullcontext(silent)


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


@contextmanager
def _notebook_bars() -> Iterator[Report]:
    """One output of plain HTML that is updated in place, which needs no widgets in the front end."""
    stages, notes, updated = dict[str, Progress](), list[str](), 0.0
    output = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)

    def update() -> None:
        lines = [f"{p.stage} {p.done:,}/{p.total:,}  {p.figures_text}".strip() for p in stages.values()]
        bars = [f'<progress value="{p.done}" max="{max(p.total, 1)}"></progress> ' for p in stages.values()]
        rows = [*map(html.escape, notes), *(bar + html.escape(line) for bar, line in zip(bars, lines, strict=True))]
        output.update({"text/html": "<br>".join(rows), "text/plain": "\n".join([*notes, *lines])}, raw=True)

    def report(progress: Progress) -> None:
        nonlocal updated
        is_new = progress.stage not in stages
        if progress.note:
            notes.append(progress.note)
        elif progress.total:
            stages[progress.stage] = progress
        if is_new or progress.done == progress.total or time.monotonic() - updated > _SECONDS_BETWEEN_UPDATES:
            updated = time.monotonic()
            update()

    try:
        yield report
    finally:
        update()
