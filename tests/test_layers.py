import re
import subprocess
import sys

import pytest

from support import ROOT

RANKS = {"cluster": 1, "ensemble": 2, "emulators": 3, "reference": 3, "physics": 4, "core": 5}


@pytest.mark.parametrize("layer", RANKS)
def test_imports_point_downwards(layer):
    sources = list((ROOT / layer).rglob("*.py"))
    assert sources
    for path in sources:
        for used in re.findall(r"^\s*(?:from|import) shoal\.?(\w*)", path.read_text(), re.MULTILINE):
            assert used == layer or RANKS.get(used, 0) > RANKS[layer], f"{path} imports shoal.{used}"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import shoal, shoal.cli", "torch ray numba xarray"),
        ("import shoal.emulators.stepping.training.trainer, shoal.emulators.stepping.stencil.module", "ray dask zarr"),
        ("shoal.load('burgers/stencil').predict(numpy.zeros((2, 64, 64)))", "torch ray"),
        ("shoal.run({'model': 'burgers/stencil', 'members': 3}, 'small.zarr')", "torch ray"),
    ],
)
def test_heavy_packages_load_only_when_needed(code, absent, tmp_path):
    script = f"import sys, numpy, shoal; {code}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path).split()
    assert not set(absent.split()) & set(loaded)
