"""The cost of meeting a tolerance, and a million-member study.

UQpy, if it can be imported, drives the same model. It pins old packages, so install it with --no-deps, and its
small dependencies beside it: beartype, fire, scikit-learn and torchinfo.
"""

import contextlib
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from harness import SEED, seconds, watching_memory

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


def tolerance():
    """The solver's totals are its measured time per member, times the members that each method needs.

    For Sobol sampling, that number is found on the emulator.
    """
    for emulator, name, half, more in (
        ("levee/scinet", "d_star", 1e-4, {}),
        ("burgers/stencil", "energy", 3e-3, {"times": [1]}),
    ):
        solver = emulator.split("/")[0] + "/solver"
        count = 64 if name == "d_star" else 1024
        run({"model": emulator, "members": 8, "correct_with": "none"} | more)
        each = run({"model": solver, "members": count} | more)[2] / count
        statistics, sizing, ours, _ = run({"model": emulator, "tolerance": {f"{name}_mean": half}} | more)
        reached, plain = (
            (statistics[f"{name}_mean_high"] - statistics[f"{name}_mean"]).item(),
            (1.96 * statistics[f"{name}_std"].item() / half) ** 2,
        )
        print(f"{emulator}: ± {reached:.2g} from {sizing['members']:,} members, {sizing['pairs']} pairs, {ours:.1f} s")
        print(f"  Monte Carlo: {plain:,.0f} runs of {each:.3g} s, {plain * each:,.0f} s ({plain * each / ours:.1f}x)")
        for members in 16 * 2 ** np.arange(4, 12):
            sobol = {"model": emulator, "members": int(members), "design": "sobol", "correct_with": "none"} | more
            widths = [
                (found := run(sobol | {"seed": seed})[0])[f"{name}_mean_high"] - found[f"{name}_mean"]
                for seed in range(3)
            ]
            if np.median(widths) <= half:
                break
        print(f"  Sobol: {members} runs, {members * each:,.0f} s ({members * each / ours:.2g}x)")
        statistics, _, both, _ = run({"model": emulator, "members": int(members), "design": "sobol"} | more)
        reached = (statistics[f"{name}_mean_high"] - statistics[f"{name}_mean"]).item()
        print(f"  As many on the corrected emulator: ± {reached:.2g} in {both:.1f} s ({members * each / both:.2g}x)")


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


for part in sys.argv[1:] or ("tolerance", "million"):
    globals()[part]()
