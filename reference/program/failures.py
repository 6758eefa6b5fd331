"""What is told, and what is kept, of a run that failed."""

import os
import shlex
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from shoal.core.journal import current_journal
from shoal.core.locks import exclusive
from shoal.reference.program.supervisor import STDERR, STDOUT

SCRIPT, REASON = "shoal-rerun.sh", "shoal-reason.txt"

_LINES, _CHARACTERS = 3, 200


def end_of_log(folder: Path) -> str:
    """The last lines of both logs, on one line, and without the folder's path, which differs from run to run."""
    parts = []
    for name in (STDERR, STDOUT):
        if (log := folder / name).is_file():
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - 4096))
                text = file.read().decode(errors="replace").replace(f"{folder}/", "").replace(str(folder), ".")
            lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
            if end := "".join(c if c.isprintable() else "?" for c in " | ".join(lines[-_LINES:])[-_CHARACTERS:]):
                parts.append(f"; {name} ends: {end}")
    return "".join(parts)


def write_script(folder: Path, command: Sequence[str], variables: Mapping[str, str], stdin: str | None) -> None:
    """For a person. Shoal never runs it."""
    line = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *command])
    given = f" < {shlex.quote(stdin)}" if stdin else ""
    text = f'#!/bin/sh\ncd "$(dirname "$0")" && exec {line}{given}\n'
    (folder / SCRIPT).write_text(text, errors="surrogateescape")
    (folder / SCRIPT).chmod(0o755)


def keep(folder: Path, reason: str, most: int) -> str:
    """Move the folder among the `most` latest that have failed. Gives what to add to the reason.

    A store's reasons name no folder, as they would then depend on where and when it was made.
    """
    journal = current_journal()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shoal", "failed")
    root = (journal and journal.failed) or cache
    single = journal and journal.failed and len(journal.members) == 1
    name = f"{journal.group}-{journal.members[0]}" if journal and single else f"run-{uuid.uuid4().hex[:8]}"
    try:
        (folder / REASON).write_text(f"{reason}\n", errors="replace")
        with exclusive(root / ".lock", blocking=True):
            shutil.rmtree(root / name, ignore_errors=True)
            shutil.move(folder, root / name)
            kept = sorted(root.glob(f"*/{REASON}"), key=lambda file: file.stat().st_mtime_ns)
            for file in kept[:-most]:
                shutil.rmtree(file.parent, ignore_errors=True)
    except OSError:  # a full or read-only disk must not hide the member's own reason
        return ""
    return "" if journal and journal.members else f"; its folder is {root / name}"
