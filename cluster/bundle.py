"""A study, recipe or validation packed into a folder with the files and modules that it names."""

import json
import modulefinder
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shoal.core.errors import ShoalError
from shoal.emulators.folder import CHECKPOINT
from shoal.ensemble.running import catalogue
from shoal.ensemble.spec.model_file import read_model_file
from shoal.ensemble.spec.references import MODEL_KEYS, is_reference
from shoal.ensemble.spec.scipy_inputs import is_scipy
from shoal.ensemble.store.paths import is_remote

DOCUMENT = "shoal-job.yaml"

# The files that may be executed, which Ray's archive forgets.
_PROGRAMS = "shoal-programs.json"
_LARGEST = 450 * 2**20


def pack(document: Mapping[str, Any], base: Path, folder: Path) -> None:
    """An absolute path that is not on this machine is left for the cluster to find."""

    def carry(source: Path, name: Path) -> None:
        size = sum(path.stat().st_size for path in (source, *source.rglob("*"), *folder.rglob("*")) if path.is_file())
        if size > _LARGEST:
            raise ShoalError(
                f"with {source}, the job's files are over {_LARGEST >> 20} MB: copy it to the cluster's disk"
            )
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns(CHECKPOINT), dirs_exist_ok=True)
        else:
            shutil.copy(source, folder / name)

    def carry_model_file(source: Path, place: str) -> str:
        """What it names keeps its place relative to it. What it names by an absolute path is the cluster's."""
        described, home = read_model_file(source), Path(os.path.abspath(source)).parent  # noqa: PTH100, as links stay
        relative = [path for path in described.paths(home) if not Path(path).expanduser().is_absolute()]
        paths = [Path(os.path.normpath(home / path)) for path in (source.name, *relative)]
        paths += [path for module in described.modules for path in _local_modules(module, home)]
        root = os.path.commonpath([home, *paths])
        for path in paths:
            if not path.exists():
                raise ShoalError(f"{source} names {path}, which does not exist: check the path")
            carry(path, Path(place, path.relative_to(root)))
        return str(Path(place, paths[0].relative_to(root)))

    def packed(value: Any, parent: str, key: str, place: str) -> Any:
        if isinstance(value, Mapping):
            return {k: packed(v, key, k, f"{place}/{n}") for n, (k, v) in enumerate(value.items())}
        if isinstance(value, list | tuple):
            within = (parent, key) if key in MODEL_KEYS else (key, "")  # a ladder's items are models too
            return [packed(item, *within, f"{place}/{n}") for n, item in enumerate(value)]
        if isinstance(value, np.ndarray) and value.ndim > 1 and parent not in ("designs", "problem"):
            (folder / place).mkdir(parents=True)
            np.save(folder / place / "array.npy", value)
            return f"{place}/array.npy"
        if is_scipy(value):
            raise ShoalError(f"a job cannot carry the object under '{key}': write {{distribution: NAME, ...}} there")
        if callable(value):
            raise ShoalError(f"a job cannot carry the function under '{key}': name it as module:name")
        if isinstance(value, np.ndarray) and parent == "problem" and catalogue.is_import(str(document.get("model"))):
            raise ShoalError(f"a job cannot carry the array under '{key}': load it inside the function")
        if not isinstance(value, str | Path) or not is_reference(parent, key):
            return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        text, source = str(value), base / Path(value).expanduser()
        if key in MODEL_KEYS and text in (*catalogue.names(), *catalogue.PROBLEMS, "none"):
            return text
        if key in MODEL_KEYS and source.exists() and catalogue.is_model_file(source):
            return carry_model_file(source, place)
        if source.exists():
            inside = (
                not Path(text).is_absolute() and source.resolve().is_relative_to(base.resolve()) and ".." not in text
            )
            name = Path(text) if inside else Path(place, source.resolve().name)
            carry(source, name)
            return str(name)
        if key in MODEL_KEYS and catalogue.is_import(module := text.removesuffix("/solver")):
            for path in _local_modules(module.split(":")[0], base):
                carry(path, path.relative_to(base))
        elif not Path(text).is_absolute() and not is_remote(text):
            raise ShoalError(f"{key}: '{text}' is not a file, a folder or a model: check it")
        return text

    (folder / DOCUMENT).write_text(json.dumps(packed(document, "", "", "shoal-files")))
    programs = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_mode & stat.S_IXUSR]
    (folder / _PROGRAMS).write_text(json.dumps([str(path.relative_to(folder)) for path in programs]))


@contextmanager
def in_own_copy() -> Iterator[None]:
    """Work in a copy of the job's folder. Each Ray node on this machine deletes that one, to unpack it anew."""
    with tempfile.TemporaryDirectory(dir=Path.cwd().parent) as folder:
        os.chdir(shutil.copytree(".", folder, dirs_exist_ok=True))
        for name in json.loads(Path(_PROGRAMS).read_text()) if Path(_PROGRAMS).exists() else ():
            Path(name).chmod(0o755)
        yield


def _local_modules(name: str, base: Path) -> list[Path]:
    """The module, if it lies under `base`, and those there that it imports."""
    finder = modulefinder.ModuleFinder([str(base)])
    try:
        finder.import_hook(name)
    except ImportError:
        return []
    except SyntaxError as error:
        raise ShoalError(f"'{name}' cannot be imported ({error}): mend it") from None
    return [Path(file) for module in finder.modules.values() if (file := getattr(module, "__file__", None))]
