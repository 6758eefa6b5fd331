"""A process that ends embedded Ray's processes once its parent has done with them, or has been killed.

Left alone, Ray's agents outlive a killed driver by a minute. This file is also the process's script.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator

import psutil


@contextlib.contextmanager
def reaper() -> Iterator[Callable[[], None]]:
    """Gives a function that dooms every descendant started since the block began."""
    with subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, start_new_session=True) as process:
        spared = psutil.Process().children(recursive=True)

        def doom() -> None:
            assert process.stdin is not None
            doomed = (child for child in psutil.Process().children(recursive=True) if child not in spared)
            process.stdin.write("".join(f"{child.pid}\n" for child in doomed).encode())
            process.stdin.flush()

        yield doom


def _reap() -> None:
    # psutil remembers when each process began, so an id that is reused later is safe.
    processes = []
    for line in sys.stdin:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(line)))
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    _reap()
