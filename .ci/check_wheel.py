"""Fail unless the wheel holds every source and data file of the installed folders, the weights among them."""

import sys
import tomllib
import zipfile
from pathlib import Path

folders = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
expected = {
    (Path(*package.split(".")) / path.relative_to(folder)).as_posix()
    for package, folder in folders.items()
    for path in Path(folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
held = set(zipfile.ZipFile(sys.argv[1]).namelist())
weights = sorted(name for name in held if name.endswith(".safetensors"))
if expected - held or not weights:
    sys.exit(f"The wheel lacks {sorted(expected - held) or 'weights'}")
print(f"The wheel holds all {len(expected)} files, with {len(weights)} sets of weights")
