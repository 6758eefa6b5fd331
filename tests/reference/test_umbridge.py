"""A UM-Bridge server as a model, against the `umbridge` package's own server."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal import ShoalError
from shoal.reference.umbridge import Server
from support import UNIT, eventually, running

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SERVER = """
import collections, functools, sys, time, umbridge
from aiohttp import web

class Forward(umbridge.Model):
    seen = collections.Counter()
    def get_input_sizes(self, config): return [2]
    def get_output_sizes(self, config): return [1, 3]
    def supports_evaluate(self): return True
    def __call__(self, parameters, config):
        a, b = parameters[0]
        self.seen[a] += 1
        if a == -1 or (a == -2 and self.seen[a] < 3):
            raise RuntimeError
        time.sleep(3 * (a == -3))
        return [[float("nan") if a == -4 else config.get("scale", 1) * a * b], [a, b, self.seen[-1] * (a == -5)]]

web.run_app = functools.partial(web.run_app, host="127.0.0.1")
umbridge.serve_models([Forward("forward")], int(sys.argv[1]), max_workers=4)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@pytest.fixture(scope="module")
def url():
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running(subprocess.Popen([sys.executable, "-c", SERVER, str(port)], **quiet)):
        eventually(lambda: socket.create_connection(("127.0.0.1", port))).close()
        yield f"http://127.0.0.1:{port}"


def write(url, **keys):
    model = {"url": url, "name": "forward", "inputs": ["a", "b"], "outputs": ["product", "rest"]}
    Path("server.yaml").write_text(json.dumps(model | keys))
    return "server.yaml"


def test_a_study_of_a_server_has_its_exact_mean_and_knows_its_config(url):
    study = {"model": write(url, config={"scale": 4}), "inputs": {"a": UNIT, "b": UNIT}, "members": 128}
    tree = shoal.run(study | {"design": "sobol"}, "a.zarr")
    members = tree["members"]
    assert (members["product"] == 4 * members["a"] * members["b"]).all() and members["rest"].shape == (128, 3)
    assert tree["statistics/product_mean_low"] < 1 < tree["statistics/product_mean_high"]
    write(url, config={"scale": 5})
    with pytest.raises(ShoalError, match="different study"):
        shoal.run(study | {"design": "sobol"}, "a.zarr")


def test_a_vector_may_have_one_name(url):
    model = shoal.load(write(url, inputs=["theta"], outputs={"product": 1, "first": 2, "second": 1}))
    assert model.predict({"theta": [[2, 3]]})["first"].values.tolist() == [[2, 3]]


def test_retries_are_bounded_and_members_fail_alone(url):
    with pytest.warns(match="members 1, 3"):
        answer = shoal.load(write(url)).predict({"a": [3, -1, -2, -4], "b": 2})
    np.testing.assert_array_equal(answer["product"], [6, np.nan, -4, np.nan])
    assert "answered 500" in answer["reason"].values[1] and answer["rest"].values[3, 0] == -4
    assert shoal.load(write(url)).predict({"a": [-5], "b": 2})["rest"].values[0, 2] == 3
    with pytest.raises(ShoalError, match=r"timeout of 0\.5 s"):
        shoal.load(write(url, timeout=0.5, retries=0)).predict({"a": [-3], "b": 2})


def test_a_reply_must_have_the_vectors_that_the_server_declared(url, monkeypatch):
    model = shoal.load(write(url))
    monkeypatch.setattr(Server, "_ask", lambda *_: {"output": [[1, 2, 3], [4]]})  # the package's server checks its own
    with pytest.raises(ShoalError, match=r"vectors of \[3, 1\] numbers"):
        model.predict({"a": [1], "b": 2})


def test_a_wrong_server_is_named(url):
    for keys, message in [
        ({"name": "foreward"}, "did you mean 'forward'"),
        ({"outputs": {"rest": 3, "product": 1}}, "cut across"),
        ({"inputs": ["a", "b", "c"]}, r"vectors of \[2\] numbers"),
        ({"url": f"http://127.0.0.1:{free_port()}", "retries": 1}, "nothing answers"),
        ({"url": url.replace("//", "//me:secret@")}, "^(?!.*secret).*token_variable"),
    ]:
        with pytest.raises(ShoalError, match=message):
            shoal.load(write(**{"url": url} | keys))
