"""The user's files that a program's answers rest on, and their way into a member's folder."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from shoal.core.errors import ShoalError
from shoal.reference.function.files import file_digest

_LEFT_OUT = {"__pycache__", ".git"}


@dataclass(frozen=True)
class Home:
    """The folder of the model file, which is `relative` to the study's `base`."""

    base: Path
    relative: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.base, self.relative)

    @cached_property
    def path(self) -> Path:
        return self.base / self.relative


def _arrive(base: Path, relative: Path) -> Home:
    """On another node, a job's files are in the working folder."""
    return Home(base if base.is_dir() else Path.cwd(), relative)


@dataclass(frozen=True)
class Source:
    """A file at `path` from the model file, and its `place` in a member's folder, if it has one there.

    A program that is `on_path` has only a name, and may lie elsewhere on each node.
    """

    path: str
    digest: str
    place: str = ""
    mode: int = 0
    on_path: bool = False


def search_path() -> str:
    """The PATH, and then the programs of Python's own environment, which need not be activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def place_of(path: str) -> str:
    """A path keeps its folders, unless it leads out of the model file's."""
    given = PurePosixPath(os.path.normpath(path))
    return given.name if given.is_absolute() or given.parts[:1] in (("..",), ("~",)) else str(given)


@lru_cache(maxsize=4096)
def _located(home: Path, path: str) -> Path:
    return home / Path(path).expanduser()


def source(home: Path, path: str, place: str = "") -> Source:
    file = _located(home, path)
    if (digest := file_digest(file)) is None:
        raise ShoalError(f"{os.path.normpath(file)} is not a file that can be read: check the path")
    return Source(path, digest, place, file.stat().st_mode & 0o777)


def sources_under(home: Path, path: str, skipped: Collection[str]) -> Iterator[Source]:
    """A file, or all in a folder but those whose places are `skipped`. An empty folder has no digest."""
    if not (root := _located(home, path)).is_dir():
        yield source(home, path, place_of(path))
        return
    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = sorted(set(folders) - _LEFT_OUT)
        inner = Path(folder).relative_to(root)
        yield Source(str(path / inner), "", str(place_of(path) / inner))
        for name in sorted(files):
            if (place := str(place_of(path) / inner / name)) not in skipped:
                yield source(home, str(path / inner / name), place)


def check_unchanged(home: Path, sources: Collection[Source], model: str) -> None:
    for held in (held for held in sources if held.digest and not held.on_path):
        digest = file_digest(_located(home, held.path))
        if digest is None:
            raise ShoalError(f"{model} cannot read {held.path}: put it back, on a disk that every worker sees")
        if digest != held.digest:
            raise ShoalError(
                f"{held.path} has changed since {model} was loaded: put it back to resume, or load it again, "
                "and choose another --out"
            )


def furnish(folder: Path, home: Path, copies: Collection[Source], links: Mapping[str, str]) -> None:
    """Copies may be written to, even if their originals may not."""
    for held in copies:
        (folder / held.place if not held.digest else (folder / held.place).parent).mkdir(parents=True, exist_ok=True)
        if held.digest:
            shutil.copyfile(_located(home, held.path), folder / held.place)
            (folder / held.place).chmod(held.mode | 0o600)
    for place, path in links.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).symlink_to(_located(home, path))
