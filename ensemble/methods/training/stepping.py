"""The recipe of a time-stepping emulator, as its user writes it."""

import dataclasses
import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import Field, PositiveFloat, PositiveInt

from shoal.core.errors import ShoalError, suggestion
from shoal.core.problem import as_json
from shoal.core.progress import Report
from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.training.config import (
    Cases,
    Purpose,
    ResidualLossConfig,
    Schedule,
    TeacherLossConfig,
    TrainingConfig,
)
from shoal.ensemble.running.catalogue import is_import, load_problem, load_reference
from shoal.ensemble.spec.distributions import Uncertain
from shoal.ensemble.spec.documents import Document
from shoal.ensemble.spec.recipe import Recipe, Training
from shoal.physics.fields import FieldProblem
from shoal.physics.rollout import SAME_TIME
from shoal.physics.schemes import Scheme, Space

_Inputs = Annotated[tuple[Uncertain, ...], Field(min_length=1)]


class TeacherLoss(Document):
    kind: Literal["teacher"]
    pool: PositiveInt = 256
    reuse: PositiveInt = 16

    def build(self) -> TeacherLossConfig:
        return TeacherLossConfig(self.pool, self.reuse)


class ResidualLoss(Document):
    kind: Literal["residual"]
    time: Literal["euler", "crank_nicolson"] | Annotated[float, Field(ge=0, le=1)] = "crank_nicolson"
    space: Space = "central"
    penalty: Literal["squared", "relative"] = "relative"
    carry: bool = True

    def build(self) -> ResidualLossConfig:
        theta = {"euler": 0.0, "crank_nicolson": 0.5}[self.time] if isinstance(self.time, str) else self.time
        return ResidualLossConfig(Scheme(self.space, theta), self.penalty, self.carry)


class Covers(Document):
    until: PositiveFloat | None = None
    grids: tuple[PositiveInt, ...] = ()
    inputs: _Inputs | None = None
    vary: dict[str, tuple[PositiveFloat, PositiveFloat]] = Field(default_factory=dict)
    restarts: tuple[PositiveFloat, ...] = ()
    members: PositiveInt = 256


class SteppingRecipe(Recipe):
    equation: str
    vary: dict[str, tuple[PositiveFloat, PositiveFloat]] = Field(default_factory=dict)
    inputs: _Inputs | None = None
    states: PositiveInt | None = None
    step: PositiveFloat
    horizon: PositiveFloat
    solver: dict[str, Any] = Field(default_factory=dict)
    loss: Annotated[TeacherLoss | ResidualLoss, Field(discriminator="kind")] = TeacherLoss(kind="teacher")
    unroll: tuple[PositiveInt, PositiveInt] = (1, 4)
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    decay: float | None = Field(None, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0)
    precision: Literal["bfloat16", "tf32", "float32"] = "tf32"
    validate_every: PositiveInt = 100
    validation_members: PositiveInt = 64
    covers: Covers = Covers()

    def plan(self, base: Path, report: Report) -> Training:
        config = _configure(self, base)
        record = self.model_dump(mode="json", exclude={"problem": True, "inputs": True, "covers": {"inputs"}})
        record |= {"problem": as_json(self.problem), "equation_hash": config.problem.equation_hash}
        for section, cases in ((record, config.training), (record["covers"], config.covered)):
            section["inputs"] = [d.identity() for problem, d in cases.sources if problem == config.problem]
        return Training(config, record, lambda launcher, out, report: launcher.train_in_group(config, out, report))


def _configure(recipe: SteppingRecipe, base: Path) -> TrainingConfig:
    problem = cast(FieldProblem, load_problem(recipe.equation, recipe.problem, base))
    if "initial" not in problem.inputs:
        raise ShoalError(f"{problem.name} has no state to step in time: train a network of the kind scinet on it")
    _check(recipe, problem)

    def cases(purpose: Purpose, inputs: _Inputs | None, grids: tuple[int, ...] = ()) -> Cases:
        sources = []
        for grid in sorted({problem.grid, *grids}):
            variant = dataclasses.replace(problem, grid=grid)
            built = [spec.build(variant, base) for spec in inputs or ()] or [variant.default_inputs()["initial"]]
            sources += [(variant, distribution) for distribution in built]
        return Cases(sources, recipe.vary, recipe.seed, purpose)

    covers, teacher = recipe.covers, partial(load_reference, f"{problem.name}/solver", recipe.solver)
    covered = cases(Purpose.RANGE, covers.inputs or recipe.inputs, covers.grids)
    covered = dataclasses.replace(covered, vary=recipe.vary | covers.vary)
    until = covers.until or recipe.horizon
    teacher(problem).check([max(until, recipe.horizon)])
    schedule = {field.name: getattr(recipe, field.name) for field in dataclasses.fields(Schedule)}
    if recipe.epochs and recipe.states:
        schedule["steps"] = recipe.epochs * math.ceil(recipe.states / recipe.batch)
    return TrainingConfig(
        problem=problem,
        network=recipe.network,
        step=recipe.step,
        horizon=recipe.horizon,
        loss=recipe.loss.build(),
        schedule=Schedule(**schedule),
        seed=recipe.seed,
        teacher=teacher,
        training=cases(Purpose.TRAINING, recipe.inputs),
        states=recipe.states,
        validation=cases(Purpose.VALIDATION, recipe.inputs),
        validation_members=recipe.validation_members,
        usual=dataclasses.replace(cases(Purpose.ERROR, recipe.inputs if is_import(recipe.equation) else None), vary={}),
        covered=covered,
        covered_members=max(covers.members, len(covered.sources) * (1 + len(covers.restarts))),
        restarts=tuple(sorted(set(covers.restarts))),
        until=until,
    )


def _check(recipe: SteppingRecipe, problem: FieldProblem) -> None:
    architecture = load_architecture(recipe.network)
    architecture.check(problem)
    if (recipe.steps is None) == (recipe.epochs is None) or (recipe.epochs and not recipe.states):
        raise ShoalError("the length of training is unclear: give either 'steps', or 'epochs' and 'states'")
    if recipe.decay and not recipe.epochs:
        raise ShoalError("decay is a factor per epoch: give 'epochs' and 'states' in place of 'steps'")
    if recipe.vary and recipe.loss.kind == "residual":
        raise ShoalError("vary needs a teacher: drop it, or set the loss's kind to teacher")
    portable = problem.periodic and problem.forcing() is None
    if any(grid < problem.grid or (grid > problem.grid and not portable) for grid in recipe.covers.grids):
        raise ShoalError("covers.grids: weights carry over only to finer periodic grids with no source: drop the rest")
    for name, (low, high) in (*recipe.vary.items(), *recipe.covers.vary.items()):
        if name not in architecture.inputs:
            fix = suggestion(name, architecture.inputs) if architecture.inputs else "drop 'vary'"
            raise ShoalError(f"vary: this network does not take '{name}' as an input: {fix}")
        if not low <= getattr(problem, name) <= high:
            raise ShoalError(f"vary: {name} is {getattr(problem, name)}, outside {low} to {high}: change one of them")
    for key, time in (("horizon", recipe.horizon), ("covers.until", recipe.covers.until or recipe.horizon)):
        if abs(time - recipe.step * max(1, round(time / recipe.step))) > SAME_TIME:
            raise ShoalError(f"{key} is {time}: give a multiple of the step, {recipe.step}")
    steps = round(recipe.horizon / recipe.step)
    if not recipe.unroll[0] <= recipe.unroll[1] <= steps:
        raise ShoalError(f"unroll is {list(recipe.unroll)}: give a growing pair, up to the horizon's {steps} steps")
