"""The check of each emulator's answers, on states that people type in; and what it costs on the usual ones.

    python survey.py [final | fresh | tuning | usual | cost] [MODEL ...]

Each time is asked for alone, so that it is accepted or rejected alone. An answer is *bad* if it errs by more than twice
the card's worst, against the solver on a finer grid than the check's own.
"""

import sys
import time

import numpy as np
from harness import SEED, TIMES, fresh_states
from states import FINAL, FRESH, TUNING, draw

import shoal
from shoal.ensemble.running.catalogue import solver_for
from shoal.ensemble.running.checking import checked
from shoal.physics.measures import relative_error

STENCILS = ["burgers/stencil", "burgers/stencil-coarse"]
NETWORKS = [f"burgers/{kind}{loss}" for kind in ("fno", "resnet") for loss in ("", "-residual")]
HEAT = ["heat/fno", "heat/resnet"]
SURVEYED_TIMES = [0, 0.01, 0.02, 0.025, 0.05, 0.1, 0.25, 0.5, 1]
# The models, their problem's settings, the states of each kind, and the settings of the solver that gives the truth.
CASES = [
    (STENCILS + NETWORKS, {}, 10, {"refinement": 2}),
    (STENCILS, {"viscosity": 0.01}, 6, {"refinement": 2}),
    (STENCILS, {"viscosity": 0.003}, 4, {"refinement": 1.5}),
    (STENCILS, {"viscosity": 0.002}, 3, {"refinement": 1.4}),
    (STENCILS, {"viscosity": 0.001}, 2, {"refinement": 1.25}),
    ([*STENCILS, "burgers/fno"], {"grid": 100}, 2, {"refinement": 1.5}),
    (STENCILS, {"grid": 256, "viscosity": 0.002}, 1, {"refinement": 1.25}),
    (HEAT, {}, 4, {}),
]
FRESH_CASES = [
    (STENCILS, {"viscosity": viscosity}, count, {"refinement": refinement})
    for viscosity, count, refinement in ((0.003, 6, 1.5), (0.005, 8, 2), (0.01, 6, 2), (0.002, 3, 1.4))
]


def fields(model, outputs):
    return np.stack([outputs[name] for name in model.problem.components], axis=2, dtype=float)


def judge(model, initial, true):
    """The errors of the answers within the model's range, and whether each was accepted."""
    inside = np.delete(np.arange(len(initial)), list(model.objections({"initial": initial})))
    check, errors, accepted = checked(model, solver_for(model.problem)), [], []
    for place, when in enumerate(SURVEYED_TIMES):
        if len(inside) and (model.architecture.any_step or round(when / model.card.step, 6).is_integer()):
            inputs = {"initial": initial[inside]}
            errors.append(relative_error(fields(model, model.evaluate(inputs, [when]))[:, 0], true[inside, place]))
            accepted.append(check.evaluate(inputs, [when])["status"] == 0)
    return len(inside), np.ravel(errors), np.ravel(accepted).astype(bool)


def survey(kinds, cases, wanted):
    for names, settings, count, finer in cases:
        models = [shoal.load(name, **settings).model for name in names if name in wanted]
        if not models:
            continue
        problem = models[0].problem
        initial = np.concatenate([draw(kinds, kind, count, problem.grid, SEED) for kind in kinds])
        initial = np.ascontiguousarray(initial[:, : len(problem.components)])
        true = fields(models[0], solver_for(problem, finer).evaluate({"initial": initial}, SURVEYED_TIMES))
        for model in models:
            inside, errors, accepted = judge(model, initial, true)
            bad = ~(errors <= 2 * model.card.worst_error)
            print(
                f"{model.name} {settings}: {inside} of {len(initial)} states in range, {len(errors)} answers, "
                f"{accepted.sum()} accepted; {bad.sum()} bad, {(bad & accepted).sum()} missed, "
                f"{(~bad & ~accepted).sum()} false alarms; worst accepted is "
                f"{errors[accepted].max(initial=0) / model.card.worst_error:.2f} of the card's",
                flush=True,
            )


def usual(wanted):
    for name in wanted:
        for settings, count in (
            [({}, 4096), ({"viscosity": 0.002}, 512), ({"viscosity": 0.001}, 256)] if name in STENCILS else [({}, 256)]
        ):
            model = shoal.load(name, **settings)
            states = model.model.problem.default_inputs()["initial"]
            initial = states.realise(states.draw(np.random.default_rng(SEED), count))
            status = np.concatenate([model.predict(part, fallback=True)["status"] for part in np.split(initial, 8)])
            print(f"{name} {settings}: reroutes {(status > 0).sum()} of {count} usual states", flush=True)


def cost():
    """The least of five CPU times, with and without the check in turn, in batches as a study makes them."""
    cases = [(0.005, 1024, times) for times in (TIMES, [1], [0.1], [0.01])]
    for viscosity, count, times in cases + [
        (viscosity, 128, TIMES) for viscosity in (0.01, 0.004, 0.003, 0.002, 0.001)
    ]:
        model = shoal.load("burgers/stencil", viscosity=viscosity).model
        batches, laps = np.split(fresh_states(count), count // 8), []
        for each in [model, checked(model, solver_for(model.problem))] * 5:
            began = time.process_time()
            for batch in batches:
                each.evaluate({"initial": batch}, times)
            laps.append(time.process_time() - began)
        print(f"ν = {viscosity}, {len(times)} times to {times[-1]}: adds {min(laps[1::2]) / min(laps[::2]) - 1:.0%}")


if __name__ == "__main__":
    part, *named = sys.argv[1:] or ["final"]
    chosen = named or STENCILS + NETWORKS + HEAT
    np.seterr(invalid="ignore", divide="ignore")
    if part == "cost":
        cost()
    elif part == "usual":
        usual(chosen)
    else:
        survey(
            {"final": FINAL, "fresh": FRESH, "tuning": TUNING}[part], FRESH_CASES if part == "fresh" else CASES, chosen
        )
