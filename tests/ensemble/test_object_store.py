"""Stores on a real S3 server. Each command is its own process, which takes its credentials from its environment."""

import json
import signal
import socket
import subprocess

import pytest
import s3fs

import shoal
from shoal.cluster.access import free_port
from support import eventually, files, program, running, start, write_program

KEY, SECRET = "the-access-key", "the-secret-key"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    identity = {
        "name": "user",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port("127.0.0.1", 0)
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    options |= {
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.preStopSeconds": 0,
        "volume.max": 32,
    }
    command = [program("weed"), "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
    with running(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)) as server:
        url = f"http://127.0.0.1:{ports['s3.port']}"
        eventually(lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close() is None)
        system = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=url, use_listings_cache=False)
        system.mkdir("stores")
        names = {
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "ENDPOINT_URL": url,
            "EC2_METADATA_DISABLED": "true",
        }
        yield system, {f"AWS_{name}": value for name, value in names.items()}
        server.kill()


def test_a_killed_study_resumes_to_the_store_that_a_folder_gets(bucket, tmp_path):
    system, environment = bucket
    (tmp_path / "model.py").write_text(
        "import time\ndef f(x):\n    time.sleep(0.004 * len(x))\n    return {'q': x}\nf.cost = 0.004"
    )
    study = {"model": "model:f", "members": 2000, "inputs": {"x": {"distribution": "normal", "std": 1}}}
    (tmp_path / "study.yaml").write_text(json.dumps(study | {"correct_with": {"model": "model:f", "members": 8}}))

    def run(*options, **changes):
        return start(
            "run",
            tmp_path / "study.yaml",
            "--out",
            "s3://stores/a/study.zarr",
            *options,
            environment=environment | changes,
        )

    with running(run("--workers", 1)) as first:
        eventually(lambda: system.exists("stores/a/study.zarr/members/status/c/0"))
        assert "another process is writing" in run("--workers", 0).communicate(timeout=60)[1]
        first.kill()
    assert not json.loads(system.cat("stores/a/study.zarr/zarr.json"))["attributes"]["complete"]
    printed = "".join(run("--workers", 0).communicate(timeout=120))
    assert "2,000 members" in printed
    shoal.run(tmp_path / "study.yaml", tmp_path / "local.zarr", workers=0)
    system.get("stores/a/", str(tmp_path / "copy"), recursive=True)
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["study.zarr"]
    assert files(tmp_path / "copy" / "study.zarr") == files(tmp_path / "local.zarr")

    (tmp_path / "study.yaml").write_text(json.dumps(study | {"correct_with": "none", "quantiles": [0.3]}))
    printed += "".join(run("--workers", 0).communicate(timeout=120))
    assert "q0.3" in printed
    printed += run(AWS_SECRET_ACCESS_KEY=f"not-{SECRET}").communicate(timeout=60)[1]
    assert printed.splitlines()[-1].startswith("error: s3://stores/a/study.zarr cannot be written")
    assert (
        start("report", "s3://stores/a/study.zarr", "--out", tmp_path / "r.html", environment=environment).wait(60) == 0
    )
    for text in (printed.encode(), *system.cat(system.find("stores")).values()):
        assert KEY.encode() not in text
        assert SECRET.encode() not in text


def test_a_programs_finished_runs_wait_in_the_bucket_for_their_shard(bucket, in_tmp_path, tmp_path):
    system, environment = bucket
    script = 'x=$(cat deck.in); [ $x = 3 -a -e "$HERE/hold" ] && { touch "$HERE/held"; sleep 600; }; sleep 0.05'
    write_program(f'{script}; echo $x | tee -a "$HERE/calls"', {"y": {"pattern": r"(\S+)"}}, cost=0.001)
    (tmp_path / "study.yaml").write_text(json.dumps({"model": "model.yaml", "inputs": {"x": [1, 2, 3]}}))
    (tmp_path / "hold").touch()
    arguments = ("run", "study.yaml", "--out", "s3://stores/program.zarr")
    with running(start(*arguments, environment=environment)) as driver:
        eventually((tmp_path / "held").exists)
        driver.send_signal(signal.SIGINT)
        driver.wait(30)
    (tmp_path / "hold").unlink()
    assert start(*arguments, environment=environment).wait() == 0
    assert (tmp_path / "calls").read_text().split() == ["1", "2", "3"]
    assert not [name for name in system.find("stores/program.zarr") if name.endswith(".npz")]
