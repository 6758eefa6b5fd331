"""Importing `module:name` as it is on the disk now, whatever this process has imported before."""

import contextlib
import hashlib
import importlib
import pkgutil
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError
from shoal.reference.function.files import changed_at, file_digest, is_users, is_users_module

_importing = threading.RLock()
# Users' modules that an `Import` has brought into this process, and the folders that it looked in.
_imported: set[str] = set()
_folders: set[str] = set()


class FreshBytecode:
    """An import hook that finds nothing itself. It deletes the cached bytecode of users' edited modules.

    Python judges that cache by a file's size and whole seconds, and so misses a quick edit.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.cached and is_users(spec.origin):
            with contextlib.suppress(OSError):
                if changed_at(Path(spec.cached)) <= changed_at(Path(spec.origin)):
                    Path(spec.cached).unlink()


def resolve(name: str, base: Path) -> Any:
    """`module:name`, looked for in `base` and then on Python's path."""
    sys.path[:] = [str(base), *(entry for entry in sys.path if entry != str(base))]
    if FreshBytecode not in sys.meta_path:
        sys.meta_path.insert(0, FreshBytecode)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise ShoalError(f"'{name}' cannot be imported ({error!r:.150}): check it and its module") from None


@dataclass(frozen=True)
class Import:
    """A user's function that has to run in this process. Each instance, on each worker, imports it anew."""

    name: str
    base: Path

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._loaded[0](*arguments, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "base": self.base}

    @property
    def source(self) -> str:
        """A hash of the user's modules that it was imported from."""
        return self._loaded[1]

    @cached_property
    def _loaded(self) -> tuple[Any, str]:
        with _importing:
            _folders.add(str(self.base))
            hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if self._may_be_outdated(name)}
            kept, before = {name: hidden[name] for name in hidden.keys() - _imported}, set(sys.modules)
            try:
                function = resolve(self.name, self.base)
                new = sorted(name for name in sys.modules.keys() - before if _is_users_source(name))
                digests = [file_digest(Path(str(sys.modules[name].__file__))) for name in new]
                _imported.update(set(new) - kept.keys())
            finally:
                sys.modules.update(kept)  # those that the user's own program holds
        return function, hashlib.sha256(repr(digests).encode()).hexdigest()

    def _may_be_outdated(self, name: str) -> bool:
        if not _is_users_source(name):
            return False
        top = name.split(".")[0]
        named = top == self.name.replace(":", ".").split(".")[0]
        return named or name in _imported or any(PathFinder.find_spec(top, [folder]) for folder in _folders)


def _is_users_source(name: str) -> bool:
    module = sys.modules.get(name)
    return name != "__main__" and is_users_module(module) and str(getattr(module, "__file__", "")).endswith(".py")
