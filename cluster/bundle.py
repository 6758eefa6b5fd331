"""A study, recipe or validation packed into a folder with the files and modules that it names."""

import json
import modulefinder
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shoal.core.errors import ShoalError
from shoal.emulators.folder import CHECKPOINT
from shoal.ensemble.running import catalogue
from shoal.ensemble.spec.references import MODEL_KEYS, is_reference
from shoal.ensemble.spec.scipy_inputs import is_scipy
from shoal.ensemble.store.paths import is_remote

DOCUMENT = "shoal-job.yaml"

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
            shutil.copyfile(source, folder / name)

    def packed(value: Any, parent: str, key: str, place: str) -> Any:
        if isinstance(value, Mapping):
            return {k: packed(v, key, k, f"{place}/{n}") for n, (k, v) in enumerate(value.items())}
        if isinstance(value, list | tuple):
            return [packed(item, key, "", f"{place}/{n}") for n, item in enumerate(value)]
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


@contextmanager
def in_own_copy() -> Iterator[None]:
    """Work in a copy of the job's folder. Each Ray node on this machine deletes that one, to unpack it anew."""
    with tempfile.TemporaryDirectory(dir=Path.cwd().parent) as folder:
        os.chdir(shutil.copytree(".", folder, dirs_exist_ok=True))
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
