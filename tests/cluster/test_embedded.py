"""The command with its own embedded Ray, watched from outside."""

import ipaddress
import json
import os
import signal
import time

import psutil
import pytest
import xarray as xr

import shoal
from support import files, start

STUDY = {"model": "burgers/stencil", "members": 8000, "keep": "quantities"}

# Loaded by every Python process of the cluster. It notes each address that one looks up or connects to.
WATCH = """
import os, sys
def note(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        target = arguments[0] if "get" in event else arguments[1]
        if isinstance(target, tuple) or "get" in event:
            with open(os.environ["CONTACTS"], "a") as log:
                print(target[0] if isinstance(target, tuple) else target, file=log)
sys.addaudithook(note)
open(os.environ["CONTACTS"] + f".{os.getpid()}", "w").close()
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("calm") / "study.zarr"
    shoal.run(STUDY, out, workers=0)
    return files(out)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_local(host):
    return host == "localhost" or (address := ipaddress.ip_address(host)).is_loopback or address.ipv4_mapped.is_loopback


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


@pytest.mark.parametrize("ending", ["finish", "ctrl-c", "kill"])
def test_ray_stays_on_loopback_and_leaves_nothing_behind(ending, undisturbed, tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(STUDY))
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    out, contacts = tmp_path / "study.zarr", tmp_path / "contacts"
    contacts.touch()
    watched = {"PYTHONPATH": str(tmp_path), "CONTACTS": str(contacts)}
    arguments = ("run", tmp_path / "study.yaml", "--out", out, "--workers", 2, "--device", "cpu")
    command = start(*arguments, environment=watched, start_new_session=True)
    try:
        wait_for(lambda: (out / "members/status/c/1").exists() or command.poll() is not None)
        family = psutil.Process(command.pid).children(recursive=True)
        names = [process.name() for process in alive(family)]
        sockets = [s for p in (psutil.Process(command.pid), *alive(family)) for s in p.net_connections("inet")]
        with pytest.raises(shoal.ShoalError, match="another process is writing"):
            shoal.run(STUDY, out)
        if ending == "ctrl-c":
            os.killpg(command.pid, signal.SIGINT)
        elif ending == "kill":
            command.kill()
        _, errors = command.communicate(timeout=120)
    finally:
        command.kill()

    assert "raylet" in names
    assert sum(s.status == "LISTEN" for s in sockets) >= 3
    assert all(is_local(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end)
    assert len(list(tmp_path.glob("contacts.*"))) >= 4
    assert all(map(is_local, contacts.read_text().split()))
    assert command.returncode == {"finish": 0, "ctrl-c": 130, "kill": -9}[ending], errors
    assert "Traceback" not in errors
    wait_for(lambda: not alive(family), seconds=20)

    assert xr.open_zarr(out, consolidated=False).attrs["complete"] == (ending == "finish")
    first_shard = (out / "members/status/c/1").stat().st_mtime_ns
    shoal.run(STUDY, out, workers=0)
    assert (out / "members/status/c/1").stat().st_mtime_ns == first_shard
    assert files(out) == undisturbed
