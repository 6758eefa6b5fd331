"""A batch of solves, and its launch under MPI."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from shoal.core.errors import ShoalError
from shoal.core.interruption import stop_if_abandoned

JOB, INPUTS, ANSWERS = "job.json", "inputs.npz", "answers.npz"

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_FINALISE = 0.02, 0.2
# Another launcher is given this long to end its ranks on other machines.
_SECONDS_TO_END = 5.0


@dataclass(frozen=True)
class Job:
    """`cells` and `steps` have an entry for each member."""

    advects: bool
    diffusivity: float
    periodic: bool
    grid: int
    degree: int
    tolerance: float
    iterations: int
    times: Sequence[float]
    cells: Sequence[int]
    steps: Sequence[float]


def launch(
    job: Job, initial: np.ndarray, forcing: np.ndarray, ranks: int, launcher: str
) -> tuple[np.ndarray, np.ndarray]:
    """The frames, and PETSc's reason for each member that failed. No rank outlives this call, or this process."""
    # The environment's own programs come first: its MPI, and the compiler that FFCx calls.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    # Unlike MPICH's usual launcher, this one opens no port.
    local = shutil.which("mpiexec.gforker", path=path) or "mpiexec"
    starter = shlex.split(launcher) or [local]
    if not any("{ranks}" in word for word in starter):
        starter += ["-n", "{ranks}"]
    if not shutil.which(starter[0], path=path):
        raise ShoalError(f"the launcher '{starter[0]}' is not on the PATH: install it, or set another launcher")
    with tempfile.TemporaryDirectory(prefix="shoal-fenics-") as name, Path(name, "log").open("w+") as log:
        folder = Path(name)
        (folder / JOB).write_text(json.dumps(asdict(job)))
        np.savez(folder / INPUTS, initial=initial, forcing=forcing)
        # mpi4py's runner aborts all ranks when one raises.
        rank = [
            "setpriv",
            "--pdeathsig",
            "KILL",
            sys.executable,
            "-P",
            "-m",
            "mpi4py",
            "-m",
            f"{__package__}.ranks",
            name,
        ]
        command = ["setpriv", "--pdeathsig", "TERM", *(word.replace("{ranks}", str(ranks)) for word in starter), *rank]
        environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        if not launcher:
            environment.setdefault("UCX_TLS", "self,sm")  # or each rank would listen on every interface
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        code = _wait(process, folder / ANSWERS, _SECONDS_TO_END if launcher else 0)
        if not (folder / ANSWERS).exists():
            log.seek(0)
            lines = [line.strip() for line in log if line.strip()] or ["no message"]
            cause = next((line for line in reversed(lines) if "Error" in line), lines[-1])
            raise ShoalError(f"FEniCSx's ranks ended with status {code} ({cause:.200}): check the launcher, then rerun")
        with np.load(folder / ANSWERS) as answers:
            return answers["frames"], answers["reasons"]


def _wait(process: "subprocess.Popen[bytes]", answers: Path, grace: float) -> int | None:
    """MPICH's launcher may spin for seconds after its ranks have ended, so the answers are watched too."""
    try:
        while process.poll() is None and not answers.exists():
            stop_if_abandoned()
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_FINALISE)
        return process.returncode
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        process.kill()
        process.wait()
