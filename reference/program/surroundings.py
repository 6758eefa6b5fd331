"""What a program may read or write outside a member's folder. It runs unseen, so its texts and the disk must tell."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shoal.reference.function.files import FOR_PEOPLE, change_times, file_digest, is_terminal_output, is_users
from shoal.reference.program.sources import Home

_ABSOLUTE_PATHS = re.compile(r"(?:(?<![\w./)}\"'])|(?<=[\s(=][\"'])|(?<![\w.])(~|\$HOME|\$\{HOME\}))(/[\w.+@/-]+)")
_OWN_FOLDER = re.compile(r"\$\{?0|BASH_SOURCE|__file__|argv\[0\]|@__DIR__|mfilename")
_IMPORTS = re.compile(r"(?m)(?:^|;)\s*(?:import|from) ([^;#\n]+)")
_DOCUMENT = re.compile(r"""(?m)(?:^|[{,] ?)["']?(?:model|command)["']?:""")
_LONGEST_SCRIPT, _END_OF_LOG, _FEW_FOLDERS = 1_000_000, 4096, 20


@dataclass(frozen=True)
class Surroundings:
    """Paths are from `home`, if they lie under it.

    `named` has the hashes of the user's files that the program names and its fingerprint does not cover, and `covered`
    those that it does. `places` are all the files and folders that it names. It `leads_out` of a member's folder if it
    names any, or looks for its own. `ends` has the size and the last bytes of each named file.
    """

    home: Home
    named: Mapping[str, str]
    covered: Mapping[str, str]
    places: tuple[str, ...]
    leads_out: bool
    ends: Mapping[str, tuple[int, bytes]]

    @classmethod
    def of(
        cls, home: Home, texts: Iterable[str], scripts: Iterable[Path], covered: Mapping[str, str], own: Collection[str]
    ) -> "Surroundings":
        """Follow the paths in `texts` and `scripts`, and in the scripts that those name. `own` are a member's files."""
        waiting = [path for path in scripts if _is_users(str(path))]
        places = [path for text in texts for path in _absolute_paths(text)]
        waiting += filter(is_code, places)
        seen, leads_out = set[Path](), False
        while waiting:
            if (script := waiting.pop()) not in seen:
                seen.add(script)
                text = _script_text(script)
                names = [f"{n.replace('.', '/')}.py" for line in _IMPORTS.findall(text) for n in _words(line)]
                if _OWN_FOLDER.search(text):
                    names, leads_out = [*names, *(name for name in _words(text) if name not in own)], True
                beside = filter(os.path.isfile, (Path(os.path.normpath(script.parent / name)) for name in names))
                found = [*_absolute_paths(text), *beside]
                places += found
                waiting += filter(is_code, found)

        def name(path: Path) -> str:
            return str(path.relative_to(home.path) if path.is_relative_to(home.path) else path)

        known = {name(home.path / Path(path).expanduser()): digest for path, digest in covered.items()}
        named = {name(path): digest for path in places if name(path) not in known and (digest := file_digest(path))}
        folders = [home.path, *(script.parent for script in seen)]
        leads_out |= any(path.suffix != ".py" for path in places)
        ends = {name: _end_of(home.path / name) for name in named}
        return cls(home, named, known, tuple(sorted(set(map(name, [*folders, *places])))), leads_out, ends)

    def path(self, name: str) -> Path:
        return self.home.path / name

    def has_only_grown(self, name: str) -> bool:
        """Whether a named file has been added to, as a log is."""
        return _has_grown(self.path(name), *self.ends[name])

    def change_times(self, deep: bool = True) -> dict[Path, int]:
        """Of the places, and of the files in them. Unless it is `deep`, only a few of their folders are entered."""
        places = [Path(os.path.normpath(self.path(name))) for name in self.places]
        times = change_times(places) if deep else change_times(places, len(places) + _FEW_FOLDERS)
        for place in places:
            with contextlib.suppress(OSError):
                # A scratch file that is deleted again leaves its trace on its folder alone.
                path = place if place.exists() else place.parent
                times |= {path: path.stat().st_ctime_ns} if path != path.parent else {}
        return times

    def changed_since(self, since: float, hashes: Mapping[str, str], written: Collection[str]) -> bool:
        """Whether a file has changed that the program might read. Those that still have their `hashes` have not."""
        known = {self.path(name): digest for name, digest in {**self.covered, **hashes}.items()}
        skipped = {Path(os.path.normpath(self.path(name))) for name in written}
        changed = (path for path, time in self.change_times().items() if time > since * 1e9 and path not in skipped)
        return any(
            path.is_file()
            and not (path.suffix in FOR_PEOPLE or is_terminal_output(path))
            and not (path.suffix in (".yaml", ".yml") and _DOCUMENT.search(_script_text(path)))
            and (path not in known or file_digest(path) != known[path])
            for path in changed
        )


@dataclass
class Lookout:
    """Finds the files that runs share. One that two runs in a row change is `shared`, unless it is a log.

    `written` are all that the first has changed.
    """

    surroundings: Surroundings | None
    written: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    runs: int = 0

    @property
    def is_sure(self) -> bool:
        return self.runs > 1 or not self.shared

    def before_run(self) -> None:
        if around := self.surroundings:
            self._ends = {name: _end_of(around.path(name)) for name in self.shared}
            self._times = around.change_times(deep=around.leads_out)

    def after_run(self) -> None:
        if not (around := self.surroundings):
            return
        times = around.change_times(deep=around.leads_out)
        grown = {path.parent for path in times.keys() - self._times.keys()}
        paths = [path for path, time in times.items() if time != self._times.get(path) and path not in grown]
        changed = [os.path.relpath(path, around.home.path) for path in paths if not is_terminal_output(path)]
        if self.runs:
            self.shared = [n for n in self.shared if n in changed and not _is_log(around.path(n), *self._ends[n])]
        else:
            self.written, self.shared = changed, changed
        self.runs += 1


def is_code(path: Path) -> bool:
    return os.path.isfile(path) and (path.suffix in (".py", ".sh") or os.access(path, os.X_OK))  # noqa: PTH113


def _is_users(path: str) -> bool:
    """Shared memory is a usual place for scratch files."""
    return is_users(f"{path}/") or f"{path}/".startswith("/dev/shm/")


def _absolute_paths(text: str) -> Iterator[Path]:
    paths = (os.path.normpath(f"{Path.home() if tilde else ''}{path}") for tilde, path in _ABSOLUTE_PATHS.findall(text))
    return (Path(path) for path in paths if _is_users(path) and path.strip("/") and len(path) < 256)


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip("/") for word in re.findall(r"[\w.+@/-]+", text)))


def _script_text(path: Path) -> str:
    """Empty for a compiled program."""
    with contextlib.suppress(OSError):
        if path.stat().st_size < _LONGEST_SCRIPT and b"\0" not in (content := path.read_bytes()):
            return content.decode(errors="replace")
    return ""


def _end_of(path: Path, size: int | None = None) -> tuple[int, bytes]:
    """Its size, and the last bytes up to there."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        size = path.stat().st_size if size is None else size
        file.seek(max(0, size - _END_OF_LOG))
        return size, file.read(min(size, _END_OF_LOG))
    return 0, b""


def _has_grown(path: Path, size: int, end: bytes) -> bool:
    return end[-1:] in (b"", b"\n") and path.stat().st_size > size and _end_of(path, size) == (size, end)


def _is_log(path: Path, size: int, end: bytes) -> bool:
    """Whether lines were only added to it, and it was not read afterwards, as far as the disk records that."""
    now = path.stat()
    return bool(size) and _has_grown(path, size, end) and now.st_atime_ns <= now.st_mtime_ns
