"""The cost of meeting a tolerance, corrected quantiles against the solver's, and a million-member study.

UQpy, if it can be imported, drives the same model. It pins old packages, so install it with --no-deps, and its
small dependencies beside it: beartype, fire, scikit-learn and torchinfo.
"""

import contextlib
import sys
import tempfile
import time
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from harness import SEED, fresh_states, seconds, watching_memory

import shoal


def run(study, **options):
    """The statistics, the plan, and the seconds of CPU and of the clock."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        began = time.process_time(), time.perf_counter()
        tree = shoal.run(
            {"seed": SEED, "keep": "quantities"} | study, Path(folder, "s.zarr"), **{"workers": 0} | options
        )
        took = time.process_time() - began[0], time.perf_counter() - began[1]
        return tree["statistics"].to_dataset().load(), tree.attrs.get("sizing"), *took


def half_width(statistics, key):
    return (statistics[f"{key}_high"] - statistics[f"{key}_low"]).max().item() / 2


def sobol_members(study, key, half):
    """The size of the Sobol design that reaches `half`, between those tried.

    It is found on a cheap emulator, and the solver is not charged for that.
    """
    before = None
    for members in 16 * 2 ** np.arange(2, 16):
        sized = study | {"members": int(members), "design": "sobol", "correct_with": "none", "guard": "range"}
        width = np.mean([half_width(run(sized | {"seed": seed})[0], key) for seed in range(3)])
        if width <= half:
            return members / 2 ** (np.log(half / width) / np.log(before / width)) if before else members
        before = width
    raise ValueError(f"no Sobol design reaches {half}")


def tolerance():
    """Our CPU time is the mean of two whole studies. The solver's is that of a member, times as many as it needs."""
    burgers = {"model": "burgers/stencil", "times": [1], "quantiles": [0.95]}
    for label, study, viscosity, tried, goals in (
        ("ν = 0.005", burgers, 0.005, 1024, [("energy_mean", 3e-3), ("energy_mean", 1e-3), ("energy_quantile", 0.01)]),
        ("ν = 0.001", burgers, 0.001, 48, [("energy_mean", 3e-3), ("energy_mean", 1e-3), ("energy_quantile", 0.01)]),
        ("levee", {"model": "levee/scinet"}, None, 32, [("d_star_mean", 1e-4)]),
    ):
        problem = {"viscosity": viscosity} if viscosity else {}
        study, cheap = (
            study | {"problem": problem},
            study | {"problem": problem | {"refinement": 0.25} if problem else {}},
        )
        solver = study | {"model": study["model"].split("/")[0] + "/solver"}
        run(solver | {"members": 2})
        each = run(solver | {"members": tried})[2] / tried
        run(study | {"members": 64, "correct_with": {"members": 8}})
        for key, half in goals:
            runs = [run(study | {"tolerance": {key: half}, "seed": SEED + seed}) for seed in range(2)]
            ours, widest = np.mean([took for _, _, took, _ in runs]), max(half_width(found, key) for found, *_ in runs)
            members = sobol_members(cheap, key, half)
            print(f"{label}, {key} to ± {half:g}: ± {widest:.2g} in {ours:.1f} s, by {runs[0][0].attrs['ladder']}")
            print(f"  Sobol on the solver: {members:,.0f} runs, {members * each:,.0f} s ({members * each / ours:.1f}x)")


def quantiles():
    """On the demo's state and on others, against the solver on the same members."""
    states = [np.load(str(files("shoal") / "demo" / "state.npy")), *fresh_states(3)]
    for number, state in enumerate(states):
        study = {"members": 4096, "times": [0.1, 0.5, 1], "keep": "fields", "seed": SEED * bool(number)}
        study |= {"inputs": {"initial": {"distribution": "perturbed", "state": state, "scale": 0.2}}}
        ours, theirs = (run(study | {"model": f"burgers/{name}"})[0] for name in ("stencil", "solver"))
        for name in ("energy", "peak_speed", "u"):
            key = f"{name}_quantile"
            gaps, raw = (abs(ours[key + end] - theirs[key]) / theirs[f"{name}_std"] for end in ("", "_raw"))
            wider = (ours[f"{key}_high"] - ours[f"{key}_low"]) / (theirs[f"{key}_high"] - theirs[f"{key}_low"])
            off, plain, width = (np.quantile(values, [0.5, 0.99, 1]).round(3) for values in (gaps, raw, wider))
            print(f"state {number}, {name}: median, 99% and worst: off by {off} std (raw {plain}), {width} as wide")


def million():
    study = {"model": "levee/scinet", "members": 10**6, "correct_with": "none"}
    with shoal.pool(2) as pool:
        time.sleep(3)
        with watching_memory() as samples:
            run(study, workers=pool)
        print(f"A million members on Ray: {max(samples) - samples[0]:.2f} GB above its idle {samples[0]:.2f} GB")
        print(f"  {1e6 / run(study, workers=pool)[3]:,.0f} members/s on two warm workers")
    run(study)
    print(f"  {(ours := 1e6 / run(study)[3]):,.0f} members/s in this process")
    if find_spec("UQpy"):
        from UQpy import JointIndependent, MonteCarloSampling, PythonModel, RunModel, Uniform

        def drive():
            draws = MonteCarloSampling(JointIndependent([Uniform(-10, 20), Uniform(1, 6)]), nsamples=20_000)
            model = PythonModel(model_script="driven.py", model_object_name="d_star")
            return np.mean(RunModel(model=model, samples=draws.samples).qoi_list)

        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            sys.path.insert(0, folder)
            Path("driven.py").write_text(
                "import shoal\nmodel = shoal.load('levee/scinet').model\n"
                "def d_star(x):\n    return model.evaluate({'a': x[:, 0], 'n': x[:, 1] // 1}, ())['d_star']"
            )
            theirs = 20_000 / seconds(drive, repeats=2)
        print(f"  UQpy: {theirs:,.0f} members/s ({ours / theirs:.0f}x)")


for part in sys.argv[1:] or ("tolerance", "quantiles", "million"):
    globals()[part]()
