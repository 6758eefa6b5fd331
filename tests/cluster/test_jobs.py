"""One cluster of several real nodes, started by `shoal cluster` and scraped by its Prometheus."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests
import xarray as xr

import shoal
from shoal.cluster.access import free_port
from shoal.cluster.bundle import pack
from support import (
    ENVIRONMENT,
    NEEDS_FENICS,
    ROOT,
    eventually,
    files,
    program,
    programs,
    running,
    start,
    states,
    write_program,
)

TOKEN = "a-token-for-this-cluster"
SLOW = """
import os, psutil, time
from helper import SECONDS

def model(x):
    time.sleep(0 if os.path.exists({log!r} + ".quick") else SECONDS * len(x))
    if len(x) > 1:
        with open({log!r}, "a") as log:
            print(psutil.Process().parent().ppid(), len(x), file=log)
    return {{"q": x * x}}

model.cost = SECONDS

model.cost = SECONDS
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    program("prometheus")
    folder, ports = tmp_path_factory.mktemp("cluster"), [free_port("127.0.0.1", 0) for _ in range(4)]
    own = {"RAY_AUTH_TOKEN": TOKEN, "XDG_STATE_HOME": str(folder)}
    names = ("--port", "--metrics-port", "--prometheus-port", "--serve-port")
    options = [word for pair in zip(names, ports, strict=True) for word in pair]
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in own.items():
            patch.setenv(name, value)
        head = stack.enter_context(running(start("cluster", "--cpus", 1, *options, environment=own, cwd=folder)))
        found = dict(head.stdout.readline().strip().split(": ") for _ in range(4))

        def add_node(*prefix):
            private = {
                "RAY_AUTH_MODE": "token",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_USAGE_STATS_ENABLED": "0",
            }
            command = [*prefix, sys.executable, ROOT / "tests" / "cluster" / "node.py", found["Ray"]]
            node = stack.enter_context(
                running(subprocess.Popen(command, env=ENVIRONMENT | own | private, stdout=subprocess.PIPE))
            )
            assert node.stdout.readline()
            return psutil.Process(node.pid)

        def query(text):
            answer = requests.get(f"{found['Prometheus']}/api/v1/query", {"query": text}).json()
            assert answer["status"] == "success", answer
            return [float(series["value"][1]) for series in answer["data"]["result"]]

        eventually(lambda: query("shoal_members_total"))
        yield SimpleNamespace(address=found["Jobs"], add_node=add_node, query=query, own=own, serve_port=ports[3])


def slow_study(folder, members, seconds):
    (folder / "slow.py").write_text(SLOW.format(log=str(folder / "calls")))
    (folder / "helper.py").write_text(f"SECONDS = {seconds}")
    (folder / "calls").touch()
    study = {"model": "slow:model", "members": members, "inputs": {"x": {"distribution": "normal", "std": 1}}}
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def calls(folder):
    """The raylet under which each batch ran, and its members."""
    return [tuple(map(int, line.split())) for line in (folder / "calls").read_text().splitlines()]


def succeeded(job):
    assert job.wait() == "succeeded", job.logs()
    return job


def test_a_study_loses_a_node_and_gains_another(cluster, tmp_path):
    def raylet(node):
        return next(child.pid for child in node.children() if child.name() == "raylet")

    (tmp_path / "private").mkdir()
    hiding = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && exec "$@"',
        tmp_path / "private",
    ]
    doomed, _ = cluster.add_node(*hiding), cluster.add_node()
    study = slow_study(tmp_path, 10_000, 0.004)

    unshared = shoal.submit(study, tmp_path / "private" / "study.zarr", address=cluster.address)
    assert unshared.wait() == "failed"
    assert "cannot see" in unshared.logs()
    assert not list((tmp_path / "private").iterdir())
    assert not calls(tmp_path)

    job = shoal.submit(study, tmp_path / "disturbed.zarr", address=cluster.address)
    eventually(lambda: raylet(doomed) in dict(calls(tmp_path)))
    for process in (*doomed.children(recursive=True), doomed):
        process.kill()
    newcomer = cluster.add_node()
    succeeded(job)
    assert raylet(newcomer) in dict(calls(tmp_path))
    assert eventually(lambda: cluster.query('sum(shoal_members_total{model="custom"}) >= 10000')) == [10_000]
    (tmp_path / "calls.quick").touch()
    assert start("run", study, "--out", tmp_path / "calm.zarr", "--workers", 0).wait(60) == 0
    assert files(tmp_path / "disturbed.zarr") == files(tmp_path / "calm.zarr")


def test_the_commands_cancel_resume_and_fetch_a_job(cluster, tmp_path):
    def command(*arguments):
        output, errors = (process := start(*arguments, environment=cluster.own, cwd=tmp_path)).communicate(timeout=120)
        assert process.returncode == 0, output + errors
        return output

    submission = (
        "submit",
        slow_study(tmp_path, 3200, 0.008),
        "--out",
        "study.zarr",
        "--address",
        cluster.address,
        "--workers",
        2,
    )
    first = command(*submission).strip()
    eventually(lambda: len(calls(tmp_path)) > 20)
    assert command("cancel", first) == "cancelled\n"
    assert "members" in command("logs", first)
    with pytest.raises(shoal.ShoalError, match="is cancelled: fetch it once"):
        shoal.job(first).fetch(tmp_path / "early")
    second = command(*submission, "--wait").split()[0]
    assert sum(members for _, members in calls(tmp_path)) <= 3200 + 2 * 100
    assert command("status", second).startswith("succeeded")
    command("fetch", second)
    assert "3,200 members of slow:model" in (tmp_path / second / "report.html").read_text()
    fetched, stored = (
        xr.open_zarr(tmp_path / path, consolidated=False)
        for path in (f"{second}/statistics.zarr", "study.zarr/statistics")
    )
    xr.testing.assert_identical(fetched, stored)


def test_jobs_run_side_by_side_with_the_files_that_they_name(cluster, tmp_path, recipe):
    np.save(tmp_path / "state.npy", states(1)[0])
    inputs = {"initial": {"distribution": "perturbed", "state": tmp_path / "state.npy", "scale": 0.1}}
    study = {
        "model": ROOT / "emulators" / "shipped" / "burgers" / "stencil",
        "members": 200,
        "times": [0.1],
        "inputs": inputs,
    }
    jobs = [
        shoal.submit(source, tmp_path / name, address=cluster.address, workers=workers)
        for source, name, workers in (
            (study, "s.zarr", None),
            (recipe, "model", 1),
            (study | {"seed": 1}, "t.zarr", None),
        )
    ]
    (tmp_path / "state.npy").unlink()
    for job in jobs:
        succeeded(job)
    jobs[1].fetch(tmp_path / "fetched")
    assert shoal.load(tmp_path / "fetched").model.fingerprint == shoal.load(tmp_path / "model").model.fingerprint


def test_a_program_travels_with_its_files_and_ends_with_its_job(cluster, tmp_path):
    (case := tmp_path / "own" / "case").mkdir(parents=True)
    (case.parent / "helper").write_text('#!/bin/sh\necho "y = $(cat deck.in)"\n')
    (case.parent / "helper").chmod(0o755)
    (case / "post.py").write_text("def one(folder):\n    return 1\n")
    outputs = {"y": {"pattern": r"y = (\S+)"}, "one": {"function": "post:one"}}
    with chdir(case):
        write_program(
            "[ $(cat deck.in) = 600 ] && { (setsid sleep 600 &); sleep 600; }; ./helper", outputs, files=["../helper"]
        )
    studies = [{"model": case / "model.yaml", "inputs": {"x": x}} for x in ([1, 2, 3, 4], [1, 2, 600])]
    job, hanging = (
        shoal.submit(s, tmp_path / f"{n}.zarr", address=cluster.address, workers=1) for n, s in enumerate(studies)
    )
    shutil.rmtree(case.parent)
    case.mkdir(parents=True)
    with chdir(case):
        eventually(lambda: len(programs()) == 3)
        assert hanging.cancel() == "cancelled"
        eventually(lambda: not programs(), 10)
    succeeded(job)
    assert xr.open_zarr(tmp_path / "0.zarr", group="members", consolidated=False)["y"].values.tolist() == [1, 2, 3, 4]


def test_mistakes_are_named_before_a_job_starts(cluster, tmp_path, monkeypatch):
    study = {"model": "burgers/stencil", "members": 1}
    for source, out, address, message in [
        (study | {"membres": 1}, tmp_path, cluster.address, "did you mean 'members'"),
        (study | {"inputs": {"initial": "lost.npy"}}, tmp_path, cluster.address, "'lost.npy' is not a file"),
        (
            study,
            "s3://user:secret@bucket/s.zarr",
            cluster.address,
            "^(?!.*secret).*give credentials in the environment",
        ),
        (study, tmp_path, f"127.0.0.1:{free_port('127.0.0.1', 0)}", "no Ray dashboard answers"),
    ]:
        with pytest.raises(shoal.ShoalError, match=message):
            shoal.submit(source, out, address=address)
    with pytest.raises(shoal.ShoalError, match="has no job"):
        shoal.job("shoal-job-0", cluster.address).status()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    with pytest.raises(shoal.ShoalError, match="set RAY_AUTH_TOKEN"):
        shoal.submit(study, tmp_path, address=cluster.address)


@NEEDS_FENICS
def test_every_panel_has_data_after_real_runs(cluster, tmp_path):
    validation = {"model": "heat/fno", "against": "heat/fenics", "members": 2, "times": [0.1]}
    training = {"equation": "levee", "network": {"kind": "scinet", "width": 8}, "epochs": 4}
    with running(start("serve", "levee/scinet", "--port", cluster.serve_port, cwd=tmp_path)) as server:
        # The server's own Ray is then up, which the jobs must not take for theirs.
        url = server.stdout.readline().split()[2].rstrip(";")
        jobs = [
            shoal.submit(job, tmp_path / name, address=cluster.address, workers=1)
            for job, name in ((validation, "v.zarr"), (training, "m"))
        ]
        assert [path.suffix for path in succeeded(jobs[0]).fetch(tmp_path / "fetched")] == [
            ".html",
            ".zarr",
            ".png",
            ".zarr",
        ]
        succeeded(jobs[1])
        queries = [
            target["expr"].replace("$__rate_interval", "10m")
            for board in (ROOT / "dashboards" / "grafana" / "dashboards").glob("*.json")
            for panel in json.loads(board.read_text())["panels"]
            for target in panel["targets"]
        ]
        assert len(queries) > 20

        def empty():
            requests.post(f"{url}/models/levee/scinet/predict", json={"inputs": {"a": 1, "n": 1}}).raise_for_status()
            return [query for query in queries if not cluster.query(query)]

        try:
            eventually(lambda: not empty(), 45)
        except TimeoutError:
            pytest.fail(f"no data: {empty()}")
    assert cluster.query('sum(shoal_mpi_solves_total{outcome="solved"})') == [2]
    assert cluster.query("sum(shoal_queued_members)") == [0]


def test_an_array_constant_is_not_turned_into_a_list(tmp_path):
    with pytest.raises(shoal.ShoalError, match="cannot carry the array under 'weights'"):
        pack({"model": "m:f", "problem": {"weights": np.ones(3)}}, tmp_path, tmp_path)
