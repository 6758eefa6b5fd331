"""Where a store lies: in a folder, or at an fsspec URL. Both are handled as paths."""

import asyncio
import os
import shutil
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from zarr.abc.buffer import Buffer
from zarr.storage import FsspecStore, LocalStore

from shoal.core.errors import ShoalError


def locate(place: str | Path) -> Path:
    """Credentials come from each node's own environment. In a URL they would end up in logs, so they are refused."""
    text = str(place).removeprefix("file://")
    if not is_remote(text):
        return Path(text).expanduser().resolve()
    from upath import UPath

    check_no_credentials(text)
    try:
        return cast(Path, UPath(text.rstrip("/"), use_listings_cache=False))
    except (ValueError, ImportError) as error:
        raise ShoalError(f"{text} cannot be opened ({error!s:.150}): install its fsspec package") from None


def check_no_credentials(url: str) -> None:
    parts = urlsplit(url)
    if parts.password is not None or parts.query:
        raise ShoalError(f"the {parts.scheme} URL holds a password or a query: give credentials in the environment")


def is_remote(path: str | Path) -> bool:
    return "://" in str(path)


class DurableStore(LocalStore):
    """Each file is on the disk before the next is begun, so that a status never outlives its data."""

    async def set(self, key: str, value: Buffer) -> None:
        await super().set(key, value)
        await asyncio.to_thread(self._flush, key)

    def _flush(self, key: str) -> None:
        for path in (self.root / key, (self.root / key).parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def zarr_store(path: Path) -> Any:
    return FsspecStore.from_url(str(path), {"use_listings_cache": False}) if is_remote(path) else DurableStore(path)


def remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif is_remote(path):
        cast(Any, path).fs.rm(str(path), recursive=True)
    else:
        shutil.rmtree(path)


def move(source: Path, target: Path) -> None:
    """In an object store this is a copy. The group's metadata goes first from the one, and comes last to the other."""
    if not is_remote(source):
        source.rename(target)
        return
    fs, marker = cast(Any, source).fs, source / "zarr.json"
    names = [name for name in fs.find(str(source)) if name != cast(Any, marker).path]
    remove(target)
    fs.copy(names, [str(target) + name.removeprefix(cast(Any, source).path) for name in names])
    if marker.exists():
        fs.mv(str(marker), str(target / "zarr.json"))
    remove(source)
