"""Studies, training and validation as Ray jobs, which outlive the client that submits them."""

import base64
import io
import logging
import os
import shlex
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from shoal.cluster.access import is_loopback
from shoal.cluster.bundle import DOCUMENT, pack
from shoal.cluster.placement import Placement
from shoal.core.errors import ShoalError
from shoal.ensemble.methods.submission import check_document
from shoal.ensemble.report.archive import MARK
from shoal.ensemble.spec.documents import Source, load
from shoal.ensemble.store.paths import check_no_credentials, is_remote, locate

LOCAL = "http://127.0.0.1:8265"
TOKEN_FILE = Path("~/.ray/auth_token")
_SECONDS_BETWEEN_LOOKS = 0.3
# Ray does not put its own environment's programs on the PATH.
_SHOAL = 'PATH="$PATH:$(dirname "$(readlink /proc/$PPID/exe)")" HOME="${SHOAL_USER_HOME:-$HOME}" exec shoal'

logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)


@dataclass(frozen=True)
class Job:
    name: str
    address: str

    @classmethod
    def find(cls, name: str, address: str | None = None) -> "Job":
        """Without an address, a job is looked for where this user submitted it."""
        note = _notes() / Path(name).name
        return cls(name, _url(address or (note.read_text() if note.is_file() else None)))

    def status(self) -> str:
        """One of pending, running, succeeded, failed and cancelled."""
        return str(self._info().status.value).lower().replace("stopped", "cancelled")

    def logs(self) -> str:
        with self._talking():
            return str(self._client.get_job_logs(self.name))

    def wait(self) -> str:
        while (status := self.status()) in ("pending", "running"):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return status

    def cancel(self) -> str:
        """What the job has finished stays in its store, and the same submission resumes it."""
        with self._talking():
            self._client.stop_job(self.name)
        return self.wait()

    def fetch(self, out: str | Path) -> list[Path]:
        """Bring the results into the new folder `out`. They come through the log of a job that packs them."""
        out = Path(out).expanduser()
        if (status := self.status()) != "succeeded":
            raise ShoalError(f"{self.name} is {status}: fetch it once it has succeeded; `shoal logs` tells more")
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise ShoalError(f"{out} is not empty: choose another --out")
        packing = self._start(["pack", self._info().metadata["out"]], {})
        finished, log = packing.wait(), packing.logs()
        with self._talking():
            self._client.delete_job(packing.name)
        if finished != "succeeded":
            raise ShoalError(
                f"the results cannot be fetched: {log.strip().splitlines()[-1].removeprefix('error: '):.300}"
            )
        zipfile.ZipFile(io.BytesIO(base64.b64decode(log.split(MARK)[1]))).extractall(out)
        return sorted(out.iterdir())

    def _start(self, arguments: list[str], metadata: dict[str, str], **options: Any) -> "Job":
        job = Job(f"shoal-{arguments[0]}-{uuid.uuid4().hex[:8]}", self.address)
        with self._talking():
            command = f"{_SHOAL} {shlex.join(arguments)}"
            self._client.submit_job(entrypoint=command, submission_id=job.name, metadata=metadata, **options)
        return job

    def _info(self) -> Any:
        with self._talking():
            return self._client.get_job_info(self.name)

    @cached_property
    def _client(self) -> JobSubmissionClient:
        """The token that `shoal cluster` keeps in a file is sent to this machine only."""
        local = is_loopback(urlsplit(self.address).hostname or "") and TOKEN_FILE.expanduser().is_file()
        token = os.environ.get("RAY_AUTH_TOKEN") or (local and TOKEN_FILE.expanduser().read_text().strip())
        return JobSubmissionClient(self.address, headers={"Authorization": f"Bearer {token}"} if token else None)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise ShoalError(f"{self.address} wants another token: set RAY_AUTH_TOKEN to the cluster's") from None
        except OSError:
            raise ShoalError(
                f"no Ray dashboard answers at {self.address}: check --address, or start `shoal cluster`"
            ) from None
        except Exception as error:
            cause = " ".join(str(error).split())
            if "does not exist" in cause:
                raise ShoalError(f"{self.address} has no job {self.name}: check its name and --address") from None
            raise ShoalError(f"{self.address} refused ({cause:.150}): check --address") from None


def submit(source: Source, out: str | Path, address: str | None, workers: int | None, device: str) -> Job:
    address = _url(address)
    Placement(workers, address=address)
    document, base = load(source, "job")
    check_document(document)
    if is_remote(out):
        check_no_credentials(str(out))
    elif is_loopback(urlsplit(address).hostname or ""):
        out = locate(out)
    elif not Path(out).is_absolute():
        raise ShoalError(
            f"{out} would be lost with the job's own folder: give an absolute path on the cluster, or a URL"
        )
    arguments = ["job", DOCUMENT, f"--out={out}", f"--device={device}", *[f"--workers={workers}"] * bool(workers)]
    with tempfile.TemporaryDirectory() as folder:
        pack(document, base, Path(folder))

        job = Job("", address)._start(arguments, {"out": str(out)}, runtime_env={"working_dir": folder})
    _notes().mkdir(parents=True, exist_ok=True)
    (_notes() / job.name).write_text(address)
    return job


def _url(address: str | None) -> str:
    url = address or os.environ.get("RAY_API_SERVER_ADDRESS") or LOCAL
    url = url if "://" in url else f"http://{url}"
    check_no_credentials(url)
    if urlsplit(url).scheme not in ("http", "https"):
        raise ShoalError(f"{url} is not the address of Ray's dashboard: give one such as {LOCAL}")
    return url.rstrip("/")


def _notes() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "shoal", "jobs")
