"""Measuring weights on cases that they were never trained on: to choose among them, and for their card."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch

from shoal.core.problem import Arrays, settings_of
from shoal.core.progress import Progress, Report
from shoal.core.residuals import Residuals, reduce_errors
from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.emulator import Range, SteppingCard
from shoal.emulators.stepping.networks.network import Network, setting_tensors
from shoal.emulators.stepping.training.config import Case, ResidualLossConfig, TrainingConfig
from shoal.emulators.stepping.training.process_group import ProcessGroup
from shoal.emulators.stepping.training.teacher_loss import relative_errors
from shoal.physics.measures import describe, relative_error

# The range reaches this far past the extremes that were measured, so that their like is not refused.
_MARGIN = 0.05
_CASES_AT_ONCE = 32


def _tenths(until: float, step: float) -> list[float]:
    """Up to ten whole numbers of steps, evenly spread up to `until`."""
    steps = round(until / step)
    return [step * k for k in sorted({math.ceil(steps * tenth / 10) for tenth in range(1, 11)})]


class Validation:
    """The error by which checkpoints are chosen. It looks no further in time than training does."""

    def __init__(self, config: TrainingConfig, group: ProcessGroup) -> None:
        self._config, self._group = config, group
        self._times = _tenths(config.horizon, config.step)
        cases = [config.validation[index] for index in group.share(config.validation_members)]
        solved = config.solve(cases, [0.0, *self._times], group.threads)
        self._true = torch.from_numpy(np.stack(solved)).to(group.device)
        self._settings = setting_tensors(
            [c.problem for c in cases], load_architecture(config.network).inputs, group.device
        )

    @torch.no_grad()
    def error(self, network: Network) -> float:
        frames = network.frames(self._true[:, 0], self._times, self._config.step, self._settings)
        errors = relative_errors(torch.stack(list(frames), dim=1), self._true[:, 1:])
        return self._group.add_up(errors.mean(dim=1).sum()).item() / self._config.validation_members


def assess(
    config: TrainingConfig, weights: Arrays, group: ProcessGroup, report: Report
) -> tuple[SteppingCard, Residuals]:
    """Measure the weights through the engine that will serve them. What was measured becomes their range."""
    problem, architecture = config.problem, load_architecture(config.network)
    times, members = _tenths(config.until, config.step), config.covered_members
    engines, reduced = {}, {name: list[np.ndarray]() for name in problem.outputs}

    def errors_of(cases: Sequence[Case], record: bool = False) -> list[np.ndarray]:
        errors = []
        for case, true in zip(cases, config.solve(cases, times, group.threads), strict=True):
            if case.problem not in engines:
                engines[case.problem] = architecture.engine(problem, case.problem, config.step, weights, group.device)
            (predicted,) = engines[case.problem](case.initial[np.newaxis], times)
            errors.append(relative_error(predicted, true))
            if record:
                ours, theirs = (problem.observe(frames[np.newaxis]) for frames in (predicted, true))
                for name, rows in reduced.items():
                    rows.append(reduce_errors(ours[name] - theirs[name], timed=True))
        return errors

    own_errors, range_errors, measures = [], [], []
    for start in range(0, members, _CASES_AT_ONCE):
        indices = range(start, min(start + _CASES_AT_ONCE, members))
        usual = [config.usual[index] for index in indices]
        covered = _restarted(config, [config.covered[index] for index in indices], start, group)
        own_errors += errors_of(usual, record=True)
        range_errors += errors_of(covered)
        measures += [describe(case.initial[np.newaxis], problem.grid) for case in covered]
        report(Progress("measuring", indices.stop, members))

    grids = [source.grid for source, _ in config.covered.sources]
    covers = Range(
        config.until,
        {**config.covered.vary, "grid": (min(grids), max(grids))},
        envelope(measures, architecture.invariances),
    )
    # A member that fails counts as if it had predicted zero.
    usual_errors, all_errors = (np.nan_to_num(errors, nan=1, posinf=1) for errors in (own_errors, range_errors))
    # The worst is that of a single frame, as answers are held to it at each time.
    figures = (_rounded(figure) for figure in (usual_errors.mean(), all_errors.mean(), all_errors.max()))
    network = {"kind": config.network["kind"], **dataclasses.asdict(architecture)}
    scheme = config.loss.scheme if isinstance(config.loss, ResidualLossConfig) else None
    card = SteppingCard(problem.name, settings_of(problem), network, config.step, scheme, covers, *figures)
    return card, Residuals.of({name: np.concatenate(rows) for name, rows in reduced.items()}, times)


def envelope(measures: Sequence[Arrays], ignored: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The interval of each measure. One that comes near zero is taken down to zero."""
    intervals = {}
    for name in sorted(measures[0].keys() - ignored):
        values = np.concatenate([measure[name] for measure in measures])
        low, high = values.min() - _MARGIN * values.max(), (1 + _MARGIN) * values.max()
        intervals[name] = (_rounded(low) if low > 3 * _MARGIN * high else 0.0, _rounded(high))
    return intervals


def _restarted(config: TrainingConfig, cases: list[Case], start: int, group: ProcessGroup) -> list[Case]:
    """Each round of the sources starts from the next of t = 0 and the restart times, to cover developed states."""
    times = (0.0, *config.restarts)
    rounds = (index // len(config.covered.sources) for index in range(start, start + len(cases)))
    solved = zip(cases, config.solve(cases, times, group.threads), rounds, strict=True)
    return [Case(case.problem, frames[turn % len(times)]) for case, frames, turn in solved]


def _rounded(value: float | np.floating) -> float:
    return float(f"{value:.3g}")
