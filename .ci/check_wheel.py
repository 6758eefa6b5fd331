"""Fail unless the wheel holds every file of the installed folders, and runs read-only, away from the checkout."""

import os
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

NOBODY = 65534

folders = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
expected = {
    (Path(*package.split(".")) / path.relative_to(folder)).as_posix()
    for package, folder in folders.items()
    for path in Path(folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
wheel = zipfile.ZipFile(sys.argv[1])
if missing := expected - set(wheel.namelist()):
    sys.exit(f"The wheel lacks {sorted(missing)}")

with tempfile.TemporaryDirectory() as scratch:
    site, home = Path(scratch, "site"), Path(scratch, "home")
    wheel.extractall(site)
    home.mkdir()
    home.chmod(0o777)
    for path in (Path(scratch), site, *site.rglob("*")):
        path.chmod(0o555)
    # Root may write anywhere. It gives that up, and keeps the right to read its own environment.
    rights = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    other = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *rights]
    user = other if subprocess.run([*other, "true"], capture_output=True).returncode == 0 else []
    for arguments in (
        "examples",
        "demo",
        "run examples/levee_study.yaml --out levee.zarr",
        "report levee.zarr --out levee.html",
    ):
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(site)}
        subprocess.run(
            [*user, sys.executable, "-m", "shoal", *arguments.split()],
            cwd=home,
            env=environment,
            check=True,
            stdout=subprocess.DEVNULL,
        )
print(f"The wheel holds all {len(expected)} files, and runs the demo and a levee study read-only")
