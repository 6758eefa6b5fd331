"""Which files are a user's own, and what they hold."""

import ast
import contextlib
import hashlib
import os
import site
import sys
import tempfile
from collections import deque
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/share")
_CACHES = {"__pycache__", ".cache"}
_MOST_LISTED = 2000
# Files that no model is taken to read.
FOR_PEOPLE = {".html", ".png", ".pdf", ".svg", ".md", ".log", ".ipynb"}


@cache
def installed() -> tuple[str, ...]:
    """The folders of the system, of Python and of its packages."""
    environments = (Path(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in ("bin", "lib", "share"))
    return tuple(f"{folder}/" for folder in (*_SYSTEM, *environments, *site.getsitepackages(), site.USER_SITE))


def is_users(path: str) -> bool:
    """Of an absolute path."""
    return not path.startswith(installed()) and _CACHES.isdisjoint(path.split("/"))


def is_users_module(module: object) -> bool:
    name, file = getattr(module, "__name__", ""), getattr(module, "__dict__", {}).get("__file__")
    return name == "__main__" or (isinstance(file, str) and is_users(file) and name.split(".")[0] != "shoal")


def file_digest(path: Path) -> str | None:
    """The SHA-256 of its content, or None if it is not a file. Comments and layout of Python code do not count."""
    with contextlib.suppress(OSError):
        if path.is_file():
            return _digest(path, changed_at(path), path.stat().st_size)
    return None


@lru_cache(maxsize=4096)
def _digest(path: Path, changed: int, size: int) -> str:
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            return hashlib.sha256(ast.unparse(ast.parse(path.read_bytes())).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_at(path: Path) -> int:
    """In nanoseconds. Unlike the time of modification, this moves when an older file is put in its place."""
    return path.stat().st_ctime_ns


def is_terminal_output(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def turn_file(folder: Path, name: str) -> Path:
    """The lock by which calls take turns. It lies in their `folder`, so that it holds for all nodes that share that."""
    return Path(folder if os.access(folder, os.W_OK) else tempfile.gettempdir(), f".shoal-{os.getuid()}-{name}.lock")


def change_times(folders: Iterable[Path], most_folders: int = _MOST_LISTED) -> dict[Path, int]:
    """Of the first files in and under `folders`, level by level. Hidden ones, caches and Shoal's own are left out."""
    waiting, found = deque(dict.fromkeys(folders)), dict[Path, int]()
    for _ in range(most_folders):
        with contextlib.suppress(OSError, IndexError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                if len(found) == _MOST_LISTED:
                    return found
                own = entry.name.startswith((".", "shoal-program-")) or entry.name.endswith((".zarr", ".failed"))
                if not (own or entry.name in _CACHES):
                    if entry.is_file():
                        found[Path(entry.path)] = entry.stat().st_ctime_ns
                    elif entry.is_dir(follow_symlinks=False):
                        waiting.append(Path(entry.path))
        if not waiting:
            break
    return found
