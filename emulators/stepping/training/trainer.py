"""The one training loop of all time-stepping emulators."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from shoal.core.errors import ShoalError
from shoal.core.files import write_atomically
from shoal.core.progress import Progress, Report
from shoal.emulators.curves import draw_curves
from shoal.emulators.folder import CHECKPOINT, DIVERGED, write_folder
from shoal.emulators.optimisation import arithmetic, make_optimizer, write_checkpoint
from shoal.emulators.stepping.architectures import load_architecture
from shoal.emulators.stepping.training.assessment import Validation, assess
from shoal.emulators.stepping.training.config import Purpose, TeacherLossConfig, TrainingConfig, generator
from shoal.emulators.stepping.training.process_group import ProcessGroup
from shoal.emulators.stepping.training.residual_loss import ResidualLoss
from shoal.emulators.stepping.training.teacher_loss import TeacherLoss

# A gradient is clipped to this multiple of the recent norm: one unstable unroll must not undo the rest.
_CLIP = 2.0
# A step is bad if its gradient is not finite, when it is skipped, or if its loss is this many times the
# first step's. So many bad steps in a row are a divergence.
_EXPLOSION, _PATIENCE = 100.0, 25


@dataclass
class _Record:
    """With the network, the optimiser and the loss's own state, this is a checkpoint."""

    step: int = 0
    bad_steps: int = 0
    first_loss: float = math.inf
    recent_norm: float = math.inf
    best_error: float = math.inf
    best_step: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    curves: list[tuple[int, float, float]] = field(default_factory=list)


class Trainer:
    """One worker's part in a run. It picks up from the checkpoint in `folder`, if there is one."""

    def __init__(self, config: TrainingConfig, folder: Path, group: ProcessGroup) -> None:
        self.config, self.folder, self.group = config, folder, group
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            self.network = load_architecture(config.network).build(config.problem).to(group.device)
        self.optimizer = make_optimizer(self.network, config.schedule.optimizer, config.schedule.weight_decay)
        self.loss = (
            TeacherLoss(config, config.loss, group)
            if isinstance(config.loss, TeacherLossConfig)
            else ResidualLoss(config, config.loss, group, self.network)
        )
        self.record = _Record()
        if (folder / CHECKPOINT).exists():
            saved = torch.load(folder / CHECKPOINT, map_location=group.device, weights_only=True)
            self.network.load_state_dict(saved["network"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.loss.restore(saved["loss"])
            self.record = _Record(**saved["record"])

    def train(self, report: Report) -> None:
        """Train to the end of the schedule, and leave the best weights in the folder as a model."""
        schedule, record = self.config.schedule, self.record
        with arithmetic(self.group.device, self.group.threads, tf32=schedule.precision != "float32"):
            self._take_steps(report)
        kept = f"the weights of step {record.best_step} are kept" if record.best_weights else "none were good"
        divergence = f"training diverged by step {record.step} ({kept}): lower the learning_rate, with a new --out"
        diverged = record.step < schedule.steps or not record.best_weights
        if self.group.rank == 0:
            draw_curves(self.folder, record.curves)
            if record.best_weights:
                self.network.load_state_dict(record.best_weights)
                weights = self.network.weights()
                card, residuals = assess(self.config, weights, self.group, report)
                write_folder(self.folder, card, weights, residuals)
            if diverged:
                write_atomically(self.folder / DIVERGED, divergence.encode())
        if diverged:
            raise ShoalError(divergence)

    def _take_steps(self, report: Report) -> None:
        schedule, record = self.config.schedule, self.record
        validation = Validation(self.config, self.group)
        losses: list[float] = []
        while record.step < schedule.steps and record.bad_steps < _PATIENCE:
            losses.append(self.take_step())
            if record.step % schedule.validate_every == 0 or record.step == schedule.steps:
                finite = [loss for loss in losses if math.isfinite(loss)]
                self._checkpoint(float(np.mean(finite or math.nan)), validation.error(self.network))
                losses.clear()
            figures = dict(zip(("loss", "validation"), record.curves[-1][1:], strict=True)) if record.curves else {}
            report(Progress("training", record.step, schedule.steps, figures, self.config.problem.name))

    def compute_gradient(self) -> tuple[float, float]:
        """Set every gradient to that of this step's whole batch. Gives the loss and the gradient's norm."""
        schedule, step = self.config.schedule, self.record.step
        random = generator(self.config.seed, Purpose.SCHEDULE, step)
        self.network.mixed_precision = schedule.precision == "bfloat16" and self.group.device == "cuda"
        loss = self.loss(self.network, step, schedule.draw_unroll(step, random), random) / schedule.batch
        self.network.mixed_precision = False
        parameters = list(self.network.parameters())
        gradients = torch.autograd.grad(loss, parameters)
        # One message carries the loss too, so that all workers agree on whether the step is sound.
        flat = self.group.add_up(torch.cat([*(g.reshape(-1) for g in gradients), loss.detach().reshape(1)]))
        for parameter, part in zip(parameters, flat[:-1].split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
        value, norm = torch.stack([flat[-1], flat[:-1].norm()]).tolist()
        return value, norm

    def take_step(self) -> float:
        record = self.record
        loss, norm = self.compute_gradient()
        if math.isfinite(loss + norm):
            limit = min(norm, _CLIP * record.recent_norm)
            if limit < norm:
                torch.nn.utils.clip_grads_with_norm_(self.network.parameters(), limit, torch.tensor(norm))
            record.recent_norm = min(record.recent_norm, 2 * limit) * 0.95 + limit * 0.05 or math.inf
            for group in self.optimizer.param_groups:
                group["lr"] = self.config.schedule.rate(record.step)
            self.optimizer.step()
        if not math.isfinite(record.first_loss):
            record.first_loss = loss
        record.bad_steps = 0 if math.isfinite(norm) and loss <= _EXPLOSION * record.first_loss else record.bad_steps + 1
        record.step += 1
        return loss

    def _checkpoint(self, loss: float, error: float) -> None:
        record = self.record
        record.curves.append((record.step, loss, error))
        if error < record.best_error:
            record.best_error, record.best_step = error, record.step
            record.best_weights = {name: values.clone() for name, values in self.network.state_dict().items()}
        saved = {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "loss": self.loss.state(),
            "record": asdict(record),
        }
        if self.group.rank == 0:
            write_checkpoint(self.folder, saved, record.curves)
