"""Keeping a second writer away from an output folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from shoal.physics.errors import ShoalError


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a lock that dies with this process. It lies beside the folder, where Zarr does not see it."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_name(f".{folder.name}.lock"), blocking=False)
        lock.acquire()
    except Timeout:
        raise ShoalError(f"another process is writing {folder}: let it finish, or choose another --out") from None
    except OSError as error:
        raise ShoalError(f"{folder} cannot be written ({error.strerror}): choose another --out") from None
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ShoalError(f"the disk under {folder} is full: free some space, and the same command resumes") from None
    finally:
        # filelock notices when the file it has just locked was unlinked, and tries again.
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
