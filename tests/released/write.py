"""Write small stores and model folders of every kind, and the values that later releases must read from them.

Run this at a release, with the released code. Commit the two files that it writes beside itself, and add the
version to `RELEASES` in `tests/test_released.py`:

    cd tests && python -m released.write VERSION

`VERSION.tar.xz` holds the stores and folders, with the studies, recipes, tables and module that made them.
`VERSION.json` holds the expected values. Never write a past release's files again: `tests/test_released.py` is only
worth something while they are that release's own bytes.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from released.contents import contents

import shoal
from support import Interrupt, interrupt_at

HERE = Path(__file__).resolve().parent


def uniform(low, high):
    return {"distribution": "uniform", "low": low, "high": high}


SMOOTH = {"distribution": "fourier", "modes": 1, "amplitude": 1, "offset": 0.3}
BURGERS = {"viscosity": 0.02, "grid": 16}
SOLVER = {"model": "burgers/solver", "problem": BURGERS, "inputs": {"initial": SMOOTH}, "times": [0.1, 0.2]}
# The shipped stencil covers no grid under 64². States that vary along x alone take little room in the archive.
PLANE = {"distribution": "fourier", "modes": [4, 0]}
STENCIL = {"model": "burgers/stencil", "inputs": {"initial": PLANE}, "times": [0.1]}
GROWTH = {"model": "released_models:rough_growth", "inputs": {"x": uniform(0, 1)}}
BEAM = {
    "model": "released_models:beam",
    "inputs": {"load": {"distribution": "lognormal", "median": 2, "sigma": 0.2}, "length": uniform(1, 2)},
}

STUDIES = {
    "stencil_fields": STENCIL
    | {"members": 12, "exceedance": {"u": [0.5], "energy": [1]}, "correct_with": {"members": 8}},
    "stencil_quantities": STENCIL
    | {"members": 6, "exceedance": {"u": [0.5]}, "keep": "quantities", "correct_with": "none"},
    "trained_stencil": {
        "model": "models/stencil",
        "inputs": {"initial": SMOOTH},
        "times": [0.2],
        "members": 16,
        "exceedance": {"u": [0.5], "energy": [0.15]},
        "correct_with": {"members": 8},
    },
    "solver": SOLVER | {"members": 6, "seed": 3, "exceedance": {"u": [0.5], "energy": [0.15]}},
    "solver_quantities": SOLVER | {"members": 6, "keep": "quantities", "exceedance": {"u": [0.5]}},
    "lhs": SOLVER
    | {
        "problem": {"grid": 16},
        "inputs": {"initial": SMOOTH, "viscosity": uniform(0.02, 0.04)},
        "times": [0.1],
        "members": 32,
        "design": "lhs",
        "keep": "quantities",
    },
    "heat": {"model": "heat/solver", "problem": {"grid": 16}, "times": [0.5], "members": 4},
    "levee_designs": {
        "model": "levee/scinet",
        "designs": {"name": ["bow", "wave", "straight"], "a": [-8, 7, 0], "n": [1, 4, 1]},
        "offsets": {"a": {"distribution": "normal", "std": 0.25}},
        "members": 32,
        "exceedance": {"d_star": [0.53]},
        "correct_with": "none",
    },
    "levee_solver": {"model": "levee/solver", "problem": {"grid": 32}, "members": 24},
    "function_sobol": BEAM | {"members": 64, "design": "sobol", "sensitivity": {"members": 64}},
    "function_corrected": GROWTH
    | {"members": 600, "exceedance": {"y": [2]}, "correct_with": {"model": "released_models:growth", "members": 32}},
    "tolerance": GROWTH
    | {"inputs": {"x": uniform(0, 0.9)}, "tolerance": {"y_mean": 0.03}, "correct_with": "released_models:growth"},
    "set_aside": GROWTH
    | {"inputs": {"x": uniform(0, 0.9)}, "members": 64, "correct_with": {"model": "released_models:growth"}},
}
UNFINISHED_STUDY = STENCIL | {"model": "burgers/solver", "problem": {"grid": 16}, "members": 128, "times": [1.0]}

STEPPING = {
    "equation": "burgers",
    "problem": BURGERS,
    "inputs": [SMOOTH],
    "step": 0.05,
    "horizon": 0.2,
    "loss": {"kind": "teacher", "pool": 8, "reuse": 10},
    "unroll": [1, 2],
    "steps": 40,
    "batch": 4,
    "learning_rate": 0.01,
    "validate_every": 20,
    "validation_members": 4,
    "covers": {"members": 64},
}
SCINET = {"network": {"kind": "scinet", "width": 8}, "epochs": 100, "learning_rate": 0.01}
RECIPES = {
    "stencil": STEPPING | {"network": {"kind": "stencil"}, "vary": {"viscosity": [0.02, 0.04]}},
    "fno": STEPPING | {"network": {"kind": "fno", "layers": 2, "width": 4, "modes": 3, "kernel": 3, "comoving": True}},
    "heat_resnet": STEPPING
    | {
        "equation": "heat",
        "problem": {"grid": 16, "diffusivity": 0.003},
        "inputs": [{"distribution": "hill"}],
        "network": {"kind": "resnet", "layers": 3, "width": 4, "history": 2, "bias": False},
        "loss": {"kind": "residual"},
    },
    "own_equation": STEPPING
    | {
        "equation": "released_models:allen_cahn",
        "problem": {"components": ["u"], "grid": 16, "diffusivity": 0.005},
        "network": {"kind": "resnet", "layers": 3, "width": 4},
    },
    "table": SCINET | {"data": "table.csv", "inputs": ["load", "profile"], "outputs": ["sag", "tilt"]},
    "levee": SCINET | {"equation": "levee", "data": "stores/levee_solver.zarr"},
}
UNFINISHED_RECIPE = RECIPES["stencil"] | {"steps": 4, "validate_every": 2, "covers": {"members": 4}}


def document(path, keys):
    """JSON is YAML too. Studies and recipes lie at the top, since the paths in them are relative to their file."""
    Path(path).write_text(json.dumps(keys, indent=2) + "\n")
    return path


def write_table():
    load, height = np.random.default_rng(0).uniform(1, 2, (2, 60)).round(3)
    profile = np.outer(height, [0.5, 1, 0.25])
    columns = {f"profile_{point}": values for point, values in enumerate(profile.T)}
    table = pd.DataFrame({"load": load, **columns, "sag": load / height, "tilt": 100 * load + 30 * height})
    table.to_csv("table.csv", index=False, float_format="%.6g")


def run(name, study):
    return shoal.run(document(f"{name}.study.yaml", study), f"stores/{name}.zarr", workers=0)


def train(name):
    shoal.train(document(f"{name}.recipe.yaml", RECIPES[name]), f"models/{name}", workers=0)
    Path(f"models/{name}/curves.png").unlink()
    Path(f"models/{name}/checkpoint.pt").unlink(missing_ok=True)


def write_stores():
    """Also trains the stencil that one of them runs."""
    train("stencil")
    # The later run of this study asks for another audit, and so sets this one aside.
    run("set_aside", STUDIES["set_aside"] | {"correct_with": "released_models:rough_growth"})
    for name, study in STUDIES.items():
        run(name, study)
    study = document("validation.yaml", {key: SOLVER[key] for key in ("problem", "inputs", "times")})
    shoal.validate("models/stencil", "burgers/solver", "stores/validation.zarr", members=4, study=study, workers=0)


def write_unfinished():
    study = document("unfinished.study.yaml", UNFINISHED_STUDY)
    with contextlib.suppress(Interrupt):
        shoal.run(study, "stores/unfinished.zarr", workers=0, progress=interrupt_at("members", 1))
    status = xr.open_zarr("stores/unfinished.zarr", group="members", consolidated=False)["status"]
    assert set(status.values) == {-1, 0}, "the run must stop between two shards"
    recipe = document("unfinished.recipe.yaml", UNFINISHED_RECIPE)
    with contextlib.suppress(Interrupt):
        shoal.train(recipe, "models/unfinished", workers=0, progress=interrupt_at("training", 3))
    Path("models/unfinished/curves.png").unlink(missing_ok=True)


def write_inputs(name):
    """Two members of the kind that a model was trained on, as `inputs/NAME.npz`; returns the times to predict."""
    recipe = RECIPES[name]
    if name == "table":
        rows = pd.read_csv("table.csv")[:2]
        inputs = {"load": [1.3, 1.6], "profile": rows.filter(like="profile").to_numpy()}
    elif name == "levee":
        members = xr.open_zarr(recipe["data"], group="members", consolidated=False)
        inputs = {"a": members["a"].values[:2], "n": members["n"].values[:2]}
    else:
        study = {"model": f"{recipe['equation']}/solver", "problem": recipe["problem"], "times": [0.1], "members": 2}
        with tempfile.TemporaryDirectory() as scratch:
            tree = shoal.run(study | {"inputs": {"initial": recipe["inputs"][0]}}, f"{scratch}/s.zarr", workers=0)
            inputs = {"initial": tree["members/initial"].values}
    np.savez(f"inputs/{name}.npz", **inputs)
    return {"times": [0.1, 0.2]} if "initial" in inputs else {}


def pin_model(name, options):
    """Fields are pinned at every fifth point, and the quantities answer for the rest."""
    answer = shoal.load(f"models/{name}").predict(dict(np.load(f"inputs/{name}.npz")), **options)
    answer = answer.thin({"x": 5, "y": 5}) if "x" in answer.dims else answer
    return {"options": options, "outputs": {key: rounded(values) for key, values in answer.items()}}


def rounded(values):
    return np.vectorize(lambda value: float(f"{value:.7g}"))(values).tolist()


def write_predictions():
    np.save("inputs/states.npy", np.load("inputs/stencil.npz")["initial"])
    for suffix in ("zarr", "nc"):
        command = ["predict", "models/stencil", "inputs/states.npy", "--times", "0.1,0.2"]
        subprocess.run([sys.executable, "-m", "shoal", *command, "--out", f"predictions/stencil.{suffix}"], check=True)


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_release(version):
    for folder in ("stores", "models", "inputs", "predictions"):
        Path(folder).mkdir()
    shutil.copy(HERE / "released_models.py", ".")
    write_table()
    write_stores()
    write_unfinished()
    for name in RECIPES:
        if not Path(f"models/{name}").exists():
            train(name)
    models = {name: pin_model(name, write_inputs(name)) for name in RECIPES}
    write_predictions()
    arrays = sorted([*Path("stores").glob("*.zarr"), *Path("predictions").glob("stencil.*")])
    expected = {
        "contents": {str(path): contents(path) for path in arrays},
        "rankings": {name: shoal.rank(f"stores/{name}.zarr").to_dict("list") for name in STUDIES},
        "models": models,
    }
    # One line for each store or model keeps the file short.
    sections = (
        f'"{section}": {{\n' + ",\n".join(f'  "{name}": {json.dumps(pins)}' for name, pins in entries.items()) + "\n}"
        for section, entries in expected.items()
    )
    (HERE / f"{version}.json").write_text("{" + ",\n".join(sections) + "}\n")
    with tarfile.open(HERE / f"{version}.tar.xz", "w:xz", preset=9) as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_release(sys.argv[1])
