"""Keeping a second writer away from an output folder."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from shoal.core.errors import ShoalError
from shoal.core.locks import exclusive
from shoal.ensemble.store.lease import Held, lease


@contextmanager
def lock_output(folder: Path) -> Iterator[None]:
    """Hold a lock that dies with this process. It lies beside the folder, where Zarr does not see it."""
    with ExitStack() as stack:
        try:
            lock = folder.with_name(f".{folder.name}.lock")
            stack.enter_context(lease(lock) if "://" in str(folder) else exclusive(lock, blocking=False))
        except (Timeout, Held):
            raise ShoalError(f"another process is writing {folder}: let it finish, or choose another --out") from None
        except Exception as error:  # each file system's library has its own
            cause = getattr(error, "strerror", None) or f"{error!s:.150}"
            raise ShoalError(f"{folder} cannot be written ({cause}): choose another --out") from None
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise ShoalError(
                f"the disk under {folder} is full: free some space, and the same command resumes"
            ) from None
