"""The text in a user's file."""

import math
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from shoal.core.errors import ShoalError


def read_text(path: Path) -> str:
    """As Unicode with or without a byte-order mark, or as Windows saves it."""
    # The first of these encodings that fits is right. Judging the text as prose would garble a short table, so the
    # sample that is judged is one character, and no verdict on it rules an encoding out.
    options: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": math.inf, "preemptive_behaviour": False}
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], **options).best()
    if text is None:
        raise ShoalError(f"{path} is not readable text: save it as UTF-8")
    return str(text)
