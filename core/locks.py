"""A lock between processes, on one machine or on a shared disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def exclusive(path: Path, *, blocking: bool) -> Iterator[None]:
    """Hold a lock that dies with this process, and leaves no file. Without `blocking`, a held one raises Timeout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path, blocking=blocking):
        try:
            yield
        finally:
            # filelock notices when the file it has just locked was unlinked, and tries again.
            path.unlink(missing_ok=True)
