"""One real server, behind a token."""

import io
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests
import umbridge
from fastapi import FastAPI
from fastapi.testclient import TestClient

import shoal
from shoal.cluster.metrics import Metrics
from shoal.cluster.serving.gate import Gate
from shoal.cluster.serving.messages import NPZ, Limits
from support import eventually, programs, running, start, states, write_program

TOKEN = "a-secret"
SLEEPER = "import time\ndef model(x):\n    time.sleep(x.max())\n    return {'q': x}\nmodel.cost = 1e-6"
PROGRAM = "read -r x _ < deck.in; [ $x = 600 ] && sleep 600; [ $x = 13.0 ] && echo a-password || echo y = $x"
SERVED_PROGRAM = "/models/model.yaml/predict"
LEVEE = "/models/levee/scinet/predict"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "sleeper.py").write_text(SLEEPER)
    with chdir(folder):
        write_program(
            PROGRAM, {"y": {"pattern": r"y = (\S+)"}}, "{{ x }} {{ soil }}\n", choices={"soil": ["sand"]}, cost=2
        )
    shutil.copy(folder / "model.yaml", folder / "unserved.yaml")
    models = ("levee/scinet", "levee/solver", "burgers/stencil", "sleeper:model", folder / "model.yaml")
    limits = ("--max-queue", 24, "--max-members", 1000, "--max-body", 1)
    with running(
        start(
            "serve",
            *models,
            "--port",
            0,
            *limits,
            environment={"SHOAL_TOKEN": TOKEN, "XDG_CACHE_HOME": str(folder)},
            cwd=folder,
        )
    ) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        url = line.split()[2].rstrip(";")

        def call(method, path, headers=(), **options):
            return requests.request(
                method, url + path, headers={"Authorization": f"Bearer {TOKEN}", **dict(headers)}, **options
            )

        yield SimpleNamespace(
            folder=folder, url=url, pid=process.pid, call=call, post=lambda path, body: call("POST", path, json=body)
        )


def test_json_and_binary_answers_are_the_models_own(server):
    expected = shoal.load("levee/scinet").predict({"a": [2.5, -7], "n": 3})["d_star"].values.tolist()
    assert server.post(LEVEE, {"inputs": {"a": [2.5, -7], "n": 3}}).json()["outputs"]["d_star"] == expected
    assert server.post(LEVEE, {"inputs": {"a": [12], "n": 1}, "fallback": True}).json()["outputs"]["status"] == [1]
    np.savez(body := io.BytesIO(), initial=states(2))
    options = {"options": '{"times": [0.1], "settings": {"viscosity": 0.008}}'}
    reply = server.call(
        "POST",
        "/models/burgers/stencil/predict",
        {"Content-Type": NPZ, "Accept": NPZ},
        data=body.getvalue(),
        params=options,
    )
    np.testing.assert_array_equal(
        np.load(io.BytesIO(reply.content))["u"],
        shoal.load("burgers/stencil", viscosity=0.008).predict(states(2), 0.1)["u"],
    )


def test_the_umbridge_client_can_call_it(server):
    url = server.url.replace("//", f"//:{TOKEN}@")
    assert "levee/scinet" in umbridge.supported_models(url)
    levee, burgers = (umbridge.HTTPModel(url, name) for name in ("levee/scinet", "burgers/stencil"))
    assert (levee.get_input_sizes(), levee.get_output_sizes(), levee.supports_gradient()) == ([2], [1], False)
    assert levee([[2.5, 3]]) == [[shoal.load("levee/scinet").predict({"a": 2.5, "n": 3})["d_star"].item()]]
    with pytest.raises(Exception, match=r"InvalidInput.*a is 12"):
        levee([[12, 3]])
    with pytest.raises(Exception, match="one vector of 2"):
        levee([[1, 2, 3]])
    assert burgers.get_output_sizes({"times": [0.1]}) == [4096, 4096]
    answer = burgers([states(1).ravel().tolist()], {"times": [0.1]})
    np.testing.assert_array_equal(answer[1], shoal.load("burgers/stencil").predict(states(1), 0.1)["v"].values.ravel())


def test_all_but_health_and_the_pages_needs_the_token_and_only_loopback_listens(server):
    paths = requests.get(f"{server.url}/openapi.json").json()["paths"]
    assert len(paths) > 12
    for path, methods in paths.items():
        for method in methods:
            for header in ({}, {"Authorization": "Bearer wrong"}):
                code = requests.request(
                    method, server.url + re.sub("{.*}", "x", path), headers=header, json={}
                ).status_code
                assert code == (200 if path == "/health" else 401), path
    assert requests.get(f"{server.url}/docs").ok
    family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
    hosts = {c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"}
    assert hosts
    assert hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_without_a_token_other_addresses_and_names_are_refused():
    refused = start("serve", "levee/scinet", "--host", "0.0.0.0", environment={"SHOAL_TOKEN": ""})
    assert "set SHOAL_TOKEN" in refused.communicate(timeout=60)[1]
    gate = Gate(FastAPI(), "", Limits(), Metrics())
    codes = [
        TestClient(gate).get("/docs", headers={"Host": host}).status_code
        for host in ("localhost:8", "[::1]:8", "shoal.test")
    ]
    assert codes == [200, 200, 403]


@pytest.mark.parametrize(
    ("path", "body", "code", "message"),
    [
        ("/models/os:getcwd/predict", {"inputs": {}}, 404, "is not served"),
        (LEVEE, {"inputs": {"a": "designs.csv", "n": 1}}, 422, "give real numbers"),
        (LEVEE, {"inputs": {"a": [[1], [2, 3]], "n": 1}}, 422, "ragged"),
        (LEVEE, {"inputs": {"a": None, "n": 1}}, 422, "give real numbers"),
        (LEVEE, {"input": {}}, 422, "did you mean 'inputs'"),
        (LEVEE, [1], 422, "not application/json"),
        (LEVEE, {"inputs": {"a": 1, "n": 1}, "settings": {"launcher": "sh"}}, 422, "not a setting"),
        (LEVEE, {"inputs": {"a": [1] * 1001, "n": 1}}, 413, "at most 1,000 members"),
        (LEVEE, {"inputs": {"a": [1] * 400_000}}, 413, "over 1 MB"),
        (LEVEE, {"inputs": {"a": [12] * 900, "n": 1}, "fallback": True}, 413, "submit a study"),
        ("/models/sleeper:model/predict", {"inputs": {"x": [[1], [2, 3]]}}, 422, "ragged"),
        ("/models/unserved.yaml/predict", {"inputs": {"x": 1}}, 404, "is not served"),
        (SERVED_PROGRAM, {"inputs": {"x": 1, "soil": "../clay"}}, 422, "does not take"),
        (SERVED_PROGRAM, {"inputs": {"x": "a.csv", "soil": "sand"}}, 422, "only if it is listed"),
        (SERVED_PROGRAM, {"inputs": {"x": 1}, "settings": {"command": ["true"]}}, 422, "not a setting"),
        ("/studies", {"model": "unserved.yaml", "members": 1}, 422, "is not served"),
        ("/studies", {"model": {"command": ["true"]}, "members": 1}, 422, "is not served"),
        ("/studies", {"model": {"url": "http://127.0.0.1:1"}, "members": 1}, 422, "is not served"),
        ("/studies", {"model": "model.yaml", "members": 1, "correct_with": "unserved.yaml"}, 422, "is not served"),
        ("/studies", {"model": "model.yaml", "members": 1, "problem": {"x": "a"}}, 422, "not a setting"),
        ("/studies", {"model": "model.yaml", "inputs": {"x": ["a"], "soil": ["sand"]}}, 422, "only if it is listed"),
        ("/studies", {"model": "os:getcwd", "members": 1}, 422, "is not served"),
        ("/studies", {"model": "levee/scinet", "members": 1, "correct_with": "sleeper:other"}, 422, "is not served"),
        ("/studies", {"model": "levee/scinet", "inputs": "sleeper.py"}, 422, "cannot name files"),
        ("/studies", {"model": "levee/scinet", "inputs": {"design": "a.csv"}}, 422, "cannot name files"),
        ("/studies", {"model": "burgers/stencil", "inputs": {"initial": {"state": "a.npy"}}}, 422, "cannot name files"),
        ("/studies", {"model": "levee/scinet", "members": 1, "correct_with": {"validation": "v"}}, 422, "only 'model'"),
        ("/studies", {"model": "levee/scinet", "members": 10**8}, 413, "at most"),
        ("/studies", {"model": "levee/solver", "members": 10**5}, 413, "at most"),
    ],
)
def test_a_bad_request_is_refused(server, path, body, code, message):
    reply = server.post(path, body)
    assert (reply.status_code, message in reply.json()["detail"]) == (code, True), reply.text


def test_requests_are_batched_a_bad_one_fails_alone_and_a_full_queue_refuses(server):
    def counter(name):
        return float(re.search(rf'{name}_total{{model="custom"}} (.*)', server.call("GET", "/metrics").text)[1])

    bodies = [{"inputs": {"x": [0.5 + index / 1000] if index % 4 else "bad"}} for index in range(48)]
    with ThreadPoolExecutor(48) as threads:
        replies = list(threads.map(lambda body: server.post("/models/sleeper:model/predict", body), bodies))
    assert {reply.status_code for reply in replies} == {200, 422, 429}
    for body, reply in zip(bodies, replies, strict=True):
        if reply.status_code != 429:
            assert reply.json().get("outputs", {"q": "bad"})["q"] == body["inputs"]["x"]
    assert counter("batched_requests") > 2 * counter("request_batches")


def test_a_program_is_served_without_its_logs_and_ends_with_a_cancel(server):
    reply = server.post(SERVED_PROGRAM, {"inputs": {"x": [2.5, 13], "soil": "sand"}})
    assert reply.json()["outputs"]["y"] == [2.5, None] and "a-password" not in reply.text
    study = {"model": "model.yaml", "inputs": {"x": [600], "soil": ["sand"]}}
    path = f"/studies/{server.post('/studies', study).json()['id']}"
    with chdir(server.folder):
        eventually(programs)
        server.call("DELETE", path)
        eventually(lambda: server.call("GET", path).json()["status"] == "cancelled" and not programs(), 20)


def test_a_study_is_submitted_followed_and_fetched(server, tmp_path):
    study = {"model": "levee/scinet", "members": 4096, "design": "sobol", "correct_with": {"members": 8}}
    reply = server.post("/studies", study)
    path = f"/studies/{reply.json()['id']}"
    assert (reply.status_code, server.call("GET", f"{path}/statistics").status_code) == (202, 409)
    eventually(lambda: server.call("GET", path).json()["status"] not in ("pending", "running"))
    assert server.call("GET", path).json()["status"] == "succeeded"
    expected = shoal.run(study, tmp_path / "study.zarr")["statistics/d_star_mean_high"].item()
    assert server.call("GET", f"{path}/statistics").json()["data_vars"]["d_star_mean_high"]["data"] == expected
    assert (
        np.load(io.BytesIO(server.call("GET", f"{path}/statistics?format=npz").content))["d_star_mean_high"] == expected
    )
    assert "4,096 members" in server.call("GET", f"{path}/report").text
    assert server.call("GET", "/studies/unknown").status_code == 404

    path = f"/studies/{server.post('/studies', {'model': 'levee/solver', 'members': 200}).json()['id']}"
    server.call("DELETE", path)
    eventually(lambda: server.call("GET", path).json()["status"] == "cancelled")
