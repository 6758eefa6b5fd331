"""The cost of Burgers' mean energy at t = 1 to a half-width: Shoal's ladder against PyApprox's estimators.

    pip install 'pyapprox[cvxpy]==2.0.0'
    python benchmarks/ladder.py [--viscosity 0.005] [--members 1024] [--random 0.003] [--sobol 0.003 0.001 0.0003]

The solver and the stencil at three refinements answer one table of members. That gives their covariance and the CPU
time of a run of each, and every cost below is a number of runs times those times. The allocations assume random
sampling and a known covariance, and are not rounded. The studies are real: they pay for their pilots, and must meet the
half-width with their own intervals, on other members than the table's.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import SEED, use_one_core
from scipy.optimize import brentq
from scipy.special import ndtri

import shoal
from shoal.ensemble.estimators.allocation import allocate, ladders
from shoal.ensemble.estimators.pairs import fit_line
from shoal.ensemble.methods.setup import set_up
from shoal.ensemble.spec.study import Study

use_one_core()


from pyapprox import statest  # noqa: E402
from pyapprox.optimization.minimize.scipy.slsqp import ScipySLSQPOptimizer  # noqa: E402
from pyapprox.statest.acv.allocation import default_allocator_factory  # noqa: E402
from pyapprox.statest.acv.search import ACVSearch  # noqa: E402
from pyapprox.statest.acv.strategies import TreeDepthRecursionStrategy  # noqa: E402
from pyapprox.statest.groupacv import MLBLUESPDAllocationOptimizer  # noqa: E402
from pyapprox.util.backends.numpy import NumpyBkd  # noqa: E402

HALF_WIDTHS = (0.003, 0.001, 0.0003)
Z = ndtri(0.975)
BATCH = 32
# Here the models go from the cheapest to the reference. PyApprox has the reference first.
NAMES = ("stencil 0.25", "stencil 0.5", "stencil", "solver")
# The place in NAMES of each model of a study's `sizing`.
PLACES = (2, 0, 1)


def study(viscosity, half, **more):
    fixed = {"model": "burgers/stencil", "times": [1], "keep": "quantities", "seed": SEED}
    return fixed | {"problem": {"viscosity": viscosity}, "tolerance": {"energy_mean": half}} | more


def measure(viscosity, count):
    """The (model, member) energies, the seconds of a run of each model, and the fewest pairs above each stencil."""
    setup = set_up(Study(**study(viscosity, 1, design="random", seed=SEED + 1)), Path(), {})
    rungs = [setup.audit.choices[PLACES.index(place)] for place in range(len(PLACES))]
    models = [*(rung.model for rung in rungs), setup.audit.solver]
    draws = setup.draws.afresh(setup.draws.stream, count)
    energies, seconds = [[] for _ in models], np.zeros(len(models))
    for model in models:
        model.evaluate(next(draws.inputs(range(1), 1)), setup.times)
    for batch in draws.inputs(range(count), BATCH):
        for place, model in enumerate(models):
            began = time.process_time()
            energies[place].extend(model.evaluate(batch, setup.times)["energy"][:, 0])
            seconds[place] += time.process_time() - began
    return np.array(energies, float), seconds / count, [rung.least_pairs_above(growing=True) for rung in rungs]


def pair_models(ladder):
    """The models that run the members, and each step's pairs. A pair also runs the members' model, for its stratum."""
    return [{ladder[0]}, *({ladder[0], *step} for step in itertools.pairwise(ladder))]


def runs_of(groups, counts):
    """Each model's runs, when each group of models answers so many inputs."""
    return np.array([[model in group for group in groups] for model in range(len(NAMES))]) @ np.array(counts, float)


def shoal_allocation(table, costs, half, fewest):
    """Each model's runs on the cheapest ladder, with the `fewest` pairs above each model."""
    options = []
    for ladder in ladders(len(table)):
        slope, variances = 1.0, []
        for lower, upper in reversed(list(itertools.pairwise(table[list(ladder), :, None]))):
            line = fit_line(lower, upper)[0]
            variances.insert(0, slope**2 * np.var(upper - line(lower), ddof=1))
            slope *= line.slope.item()
        variances.insert(0, slope**2 * np.var(table[ladder[0]], ddof=1))
        groups = pair_models(ladder)
        each = np.array([costs[list(group)].sum() for group in groups])
        least = np.array([1, *(fewest[model] for model in ladder[:-1])])
        options.append(runs_of(groups, allocate(np.array(variances) * (Z / half) ** 2, each, least)))
    return min(options, key=lambda runs: runs @ costs)


def mean_statistic(covariance):
    statistic = statest.MultiOutputMean(1, NumpyBkd())
    statistic.set_pilot_quantities(covariance[::-1, ::-1].copy())
    return statistic


def mlblue_allocation(table, costs, half, fewest):
    """Each model's runs under MLBLUE, over all groups of models, with the `fewest` runs of the reference.

    Its semidefinite program gives the least variance for a budget, so the budget is searched for. For the program's
    conditioning, runs are counted in units of those that plain Monte Carlo needs. The variance is computed anew from
    the allocation, as the program's own bound is only as exact as its solver.
    """
    covariance = np.cov(table)
    unit = covariance[-1, -1] * (Z / half) ** 2
    estimator = statest.MLBLUEEstimator(mean_statistic(covariance / covariance[-1, -1]), costs[::-1] / costs[0])
    variance = statest.GroupACVTraceObjective(NumpyBkd())
    variance.set_estimator(estimator)

    def solve(budget):
        return MLBLUESPDAllocationOptimizer(estimator).optimize(budget, fewest / unit, round_nsamples=False)

    def excess(budget):
        return np.log(variance(solve(budget).npartition_samples[:, None]).item())

    plain = costs[-1] / costs[0]
    least = 0.5 + plain * fewest / unit
    budget = brentq(excess, least, least + plain, rtol=1e-4)
    return unit * solve(budget).nsamples_per_model[::-1]


def acv_allocations(table, costs, half):
    """For each family of control variates, its cost with the best recursion index and subset of models."""
    statistic, budget = mean_statistic(np.cov(table)), shoal_allocation(table, costs, half, [1] * len(PLACES)) @ costs
    for family in ("MLMC", "MFMC", "GMF", "GIS", "GRD"):
        search = ACVSearch(
            statistic,
            costs[::-1].copy(),
            [getattr(statest, f"{family}Estimator")],
            statest.AllSubsetsStrategy(),
            # A depth of None means every tree. MLMC and MFMC have one index each.
            recursion_strategy=None if family in ("MLMC", "MFMC") else TreeDepthRecursionStrategy(None),
            allocator_factory=lambda estimator: default_allocator_factory(
                estimator, ScipySLSQPOptimizer(maxiter=500, ftol=1e-10)
            ),
        )
        best = search.search(budget, allow_failures=True).best
        yield family, best.actual_cost() * best.covariance().item() * (Z / half) ** 2


def shoal_study(viscosity, half, design):
    """Each model's runs in all groups of a real study's store, those groups' sizes, its half-width and its CPU time."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        began = time.process_time()
        tree = shoal.run(study(viscosity, half, design=design), Path(folder, "s.zarr"), workers=0)
        took = time.process_time() - began
        reached = (tree["statistics"]["energy_mean_high"] - tree["statistics"]["energy_mean_low"]).values.item() / 2
    ladder = [*(PLACES[place] for place in tree.attrs["sizing"]["models"]), len(NAMES) - 1]
    members, *steps = pair_models(ladder)
    models = {"pilot": {0}, "pilot_audit": set(range(len(NAMES))), "members": members}
    if steps:
        models |= {f"rung_{place}": step for place, step in enumerate(steps[:-1], 1)}
        models |= {"audit": steps[-1], "boundary": {ladder[0], ladder[-1]}}
    sizes = {name: group.sizes["member"] for name, group in tree.children.items() if "member" in group.sizes}
    return runs_of([models[name] for name in sizes], list(sizes.values())), sizes, reached, took


def show(label, runs, costs, best, more=""):
    counts = "".join(f"{count:>13,.0f}" for count in runs)
    print(f"  {label:<32}{counts}{runs @ costs:9.2f} s{runs @ costs / best:7.2f}x{more}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--viscosity", type=float, default=0.005)
    parser.add_argument("--members", type=int, default=1024, help="in the table")
    parser.add_argument("--random", type=float, nargs="*", default=HALF_WIDTHS[:1], help="half-widths of real studies")
    parser.add_argument("--sobol", type=float, nargs="*", default=HALF_WIDTHS, help="the same, with a Sobol design")
    asked = parser.parse_args()
    table, costs, fewest = measure(asked.viscosity, asked.members)
    print(f"ν = {asked.viscosity}: the energy's standard deviation is {table[-1].std(ddof=1):.3g}")
    for name, answers, cost in zip(NAMES, table, costs, strict=True):
        print(f"  {name}: {1e3 * cost:.3g} ms a run, with errors that spread by {np.std(answers - table[-1]):.2g}")
    halves = sorted({*HALF_WIDTHS, *asked.random, *asked.sobol}, reverse=True)
    for half in halves:
        print(f"± {half:<32g}{''.join(f'{name:>13}' for name in NAMES)}")
        best = (runs := mlblue_allocation(table, costs, half, 1)) @ costs
        show("PyApprox, MLBLUE", runs, costs, best)
        show(f"  with {fewest[-1]} solver runs or more", mlblue_allocation(table, costs, half, fewest[-1]), costs, best)
        show("Shoal's allocation", shoal_allocation(table, costs, half, [1] * len(fewest)), costs, best)
        show("  with its fewest pairs", shoal_allocation(table, costs, half, fewest), costs, best)
        for design in ("random", "sobol"):
            if half in getattr(asked, design):
                runs, sizes, reached, took = shoal_study(asked.viscosity, half, design)
                show(f"Shoal's study, {design}", runs, costs, best, f"  ± {reached:.2g}, {took:.1f} s of CPU in all")
                print("   ", ", ".join(f"{name} {size:,}" for name, size in sorted(sizes.items())))
    print(f"PyApprox's other estimators at ± {halves[-1]:g}, whose costs go as 1/half-width²:")
    for family, cost in acv_allocations(table, costs, halves[-1]):
        print(f"  {family}: {cost:.2f} s, {cost / best:.3f}x")


if __name__ == "__main__":
    main()
