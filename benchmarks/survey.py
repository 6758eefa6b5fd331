"""The check of each emulator's answers, on states that people type in; and what it costs on the usual ones.

    python survey.py [final | tuning | usual] [MODEL ...]

Each time is asked for alone, so that it is accepted or rejected alone. An answer is *bad* if it errs by more than twice
the card's worst, against the solver on a finer grid than the check's own.
"""

import sys
import time

import numpy as np
from harness import SEED, TIMES, fresh_states, use_one_core
from states import FINAL, TUNING, draw

import shoal
from shoal.physics.measures import relative_error

STENCILS = ["burgers/stencil", "burgers/stencil-coarse"]
NETWORKS = [f"burgers/{kind}{loss}" for kind in ("fno", "resnet") for loss in ("", "-residual")]
HEAT = ["heat/fno", "heat/resnet"]
SURVEYED_TIMES = [0, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1]
# The models, their problem's settings, the states of each kind, and the settings of the solver that gives the truth.
CASES = [
    (STENCILS, {"viscosity": 0.01}, 6, {"refinement": 2}),
    (STENCILS + NETWORKS, {}, 8, {"refinement": 2}),
    (STENCILS, {"viscosity": 0.003}, 4, {"refinement": 1.5}),
    (STENCILS, {"viscosity": 0.002}, 3, {"refinement": 1.4}),
    (STENCILS, {"viscosity": 0.001}, 2, {"refinement": 1.25}),
    (STENCILS, {"grid": 100, "viscosity": 0.003}, 2, {"refinement": 1.5}),
    (STENCILS, {"grid": 128}, 3, {"refinement": 1.5}),
    (STENCILS, {"grid": 128, "viscosity": 0.0015}, 1, {"refinement": 1.25}),
    (STENCILS, {"grid": 200, "viscosity": 0.01}, 2, {"refinement": 1.5}),
    (STENCILS, {"grid": 256}, 2, {"refinement": 1.5}),
    (STENCILS, {"grid": 256, "viscosity": 0.003}, 1, {"refinement": 1.5}),
    (HEAT, {}, 4, {}),
]
# Viscosities, and how many usual states are run at each.
USUAL = {0.01: 1024, 0.005: 2048, 0.004: 1024, 0.003: 1024, 0.002: 2048, 0.0015: 512, 0.001: 512}
USUAL_ON_FINER_GRIDS = {(0.005, 100): 1024, (0.005, 256): 1024, (0.002, 128): 512, (0.001, 256): 256}


def fields(model, outputs):
    return np.stack([outputs[name] for name in model.problem.components], axis=2, dtype=float)


def judge(predictor, initial, true):
    """The errors of the answers within the model's range, and whether each was accepted."""
    model, errors, accepted = predictor.model, [], []
    inside = np.delete(np.arange(len(initial)), list(model.objections({"initial": initial})))
    for place, when in enumerate(SURVEYED_TIMES):
        if len(inside) and (model.architecture.any_step or round(when / model.card.step, 6).is_integer()):
            inputs = {"initial": initial[inside]}
            own, answer = (
                fields(model, model.evaluate(inputs, [when])),
                predictor.predict(inputs, [when], fallback=True),
            )
            accepted.append(answer["status"].values == 0)
            own[accepted[-1]] = fields(model, answer)[accepted[-1]]  # the check may have refined them
            errors.append(relative_error(own[:, 0], true[inside, place]))
    return len(inside), np.ravel(errors), np.ravel(accepted).astype(bool)


def survey(kinds, wanted):
    for names, settings, count, finer in CASES:
        predictors = [shoal.load(name, **settings) for name in names if name in wanted]
        if not predictors:
            continue
        problem = predictors[0].model.problem
        initial = np.concatenate([draw(kinds, kind, count, problem.grid, SEED) for kind in kinds])
        initial = np.ascontiguousarray(initial[:, : len(problem.components)])
        solver = shoal.load(f"{problem.name}/solver", **settings, **finer).model
        true = fields(solver, solver.evaluate({"initial": initial}, SURVEYED_TIMES))
        for predictor in predictors:
            (inside, errors, accepted), model = judge(predictor, initial, true), predictor.model
            bad = ~(errors <= 2 * model.card.worst_error)
            print(
                f"{model.name} {settings}: {inside} of {len(initial)} states in range, {len(errors)} answers, "
                f"{accepted.sum()} accepted; {bad.sum()} bad, {(bad & accepted).sum()} missed, "
                f"{(~bad & ~accepted).sum()} false alarms; worst accepted is "
                f"{errors[accepted].max(initial=0) / model.card.worst_error:.2f} of the card's",
                flush=True,
            )


def usual(name, viscosity, count, times, grid=64):
    """CPU time per member of the bare stencil and of `predict`, which take turns, and the members rerouted."""
    predictor, bare, checked, rerouted = shoal.load(name, viscosity=viscosity, grid=grid), 0, 0, 0
    predictor.predict(fresh_states(1, grid), times, fallback=True)
    random, batch = np.random.default_rng(SEED), max(1, 64**3 // grid**2)
    for start in range(0, count, batch):
        states = fresh_states(min(batch, count - start), grid, random)
        began = time.process_time()
        predictor.model.evaluate({"initial": states}, times)
        middle = time.process_time()
        rerouted += np.count_nonzero(predictor.predict(states, times, fallback=True)["status"])
        bare, checked = bare + middle - began, checked + time.process_time() - middle
    print(
        f"{name}, ν = {viscosity}, {grid}², {len(times)} times to {times[-1]}: {1e3 * bare / count:.2f} ms bare, "
        f"{1e3 * checked / count:.2f} ms checked ({checked / bare - 1:+.0%}); reroutes {rerouted} of {count}",
        flush=True,
    )


if __name__ == "__main__":
    part, *named = sys.argv[1:] or ["final"]
    np.seterr(invalid="ignore", divide="ignore")
    use_one_core()
    if part == "usual":
        for stencil in named or STENCILS:
            for viscosity, count in USUAL.items():
                usual(stencil, viscosity, count, TIMES)
            for (viscosity, grid), count in USUAL_ON_FINER_GRIDS.items():
                usual(stencil, viscosity, count, TIMES, grid)
            for alone in (1, 0.1, 0.01):
                usual(stencil, 0.005, 1024, [alone])
    else:
        survey({"final": FINAL, "tuning": TUNING}[part], named or STENCILS + NETWORKS + HEAT)
