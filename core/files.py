"""Writing a file so that it appears whole."""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """By a rename, after a flush. At a URL, an object appears whole by itself."""
    if "://" in str(path):
        path.write_bytes(content)
        return
    path.parent.mkdir(exist_ok=True)
    with (draft := path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
