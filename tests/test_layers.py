"""The shape of the source: which way imports point, and what they load."""

import ast
import graphlib
import subprocess
import sys

import pytest

from support import ROOT

# From the top down. Folders in one row do not import each other.
LAYERS = [
    ["api"],
    ["cluster"],
    ["ensemble/report"],
    ["ensemble/methods"],
    ["ensemble/running"],
    ["ensemble/estimators"],
    ["ensemble/store"],
    ["ensemble/spec"],
    ["ensemble/sampling", "ensemble/io"],
    ["emulators", "reference"],
    ["physics"],
    ["core"],
]
RANKS = {folder: rank for rank, row in enumerate(LAYERS) for folder in row}
SOURCES = {
    path.relative_to(ROOT).with_suffix("").as_posix(): path
    for folder in RANKS
    for path in (ROOT / folder).rglob("*.py")
}


def source_of(dotted):
    path = dotted.replace(".", "/").removeprefix("shoal").strip("/")
    return next((name for name in (path, f"api/{path or '__init__'}") if name in SOURCES), None)


def imports(name):
    """Shoal's own files that a file imports, anywhere in it."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[name].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "shoal":
            found |= {source_of(f"{node.module}.{alias.name}") or source_of(node.module) for alias in node.names}
        elif isinstance(node, ast.Import):
            found |= {source_of(alias.name) for alias in node.names if alias.name.split(".")[0] == "shoal"}
    return found


def layer(name):
    return next(folder for folder in RANKS if name.startswith(f"{folder}/"))


def test_every_source_file_is_in_a_layer_and_no_folder_is_crowded():
    assert [path.name for path in (ROOT / "ensemble").glob("*.py")] == ["__init__.py"]
    folders = [path.parent for path in SOURCES.values() if path.stem != "__init__"]
    assert {folder for folder in folders if folders.count(folder) > 15} == set()


def test_imports_point_downwards():
    pairs = [(name, used) for name in SOURCES for used in imports(name) if layer(used) != layer(name)]
    assert len(pairs) > 100
    assert [(name, used) for name, used in pairs if RANKS[layer(used)] <= RANKS[layer(name)]] == []


def test_imports_form_no_circle_but_to_load_torch_late():
    def needs_torch(name):
        return any(line.startswith(("import torch", "from torch")) for line in SOURCES[name].read_text().splitlines())

    graph = {name: {used for used in imports(name) if needs_torch(name) or not needs_torch(used)} for name in SOURCES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import shoal, shoal.cli", "torch ray numba xarray"),
        ("import shoal.emulators.stepping.training.trainer, shoal.emulators.regression.fitting", "ray dask zarr"),
        ("import shoal.emulators.stepping.stencil.module, shoal.emulators.stepping.networks.fno", "ray dask zarr"),
        ("import shoal.reference.levee_solver, shoal.reference.function.probing", "ray dask zarr torch"),
        ("shoal.load('burgers/stencil').predict(numpy.zeros((2, 64, 64)))", "torch ray"),
        ("shoal.run({'model': 'burgers/stencil', 'members': 3}, 'small.zarr')", "torch ray"),
    ],
)
def test_heavy_packages_load_only_when_needed(code, absent, tmp_path):
    script = f"import sys, numpy, shoal; {code}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path).split()
    assert not set(absent.split()) & set(loaded)
