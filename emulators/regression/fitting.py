"""Fitting SciNet, the β-VAE of Iten et al., to a table."""

from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from shoal.core.errors import ShoalError
from shoal.core.model import Device, rows_of
from shoal.core.problem import Arrays, settings_of
from shoal.core.residuals import Residuals, reduce_errors
from shoal.emulators.curves import draw_curves
from shoal.emulators.folder import CHECKPOINT, write_folder
from shoal.emulators.optimisation import arithmetic, make_optimizer, write_checkpoint
from shoal.emulators.regression.config import RegressionConfig
from shoal.emulators.regression.emulator import RegressionCard, RegressionEmulator
from shoal.emulators.regression.features import SciNetArchitecture, questions_of
from shoal.emulators.regression.neighbours import principal_directions

# A column of whole numbers with no more values than this is a choice: nothing between them is accepted.
_MOST_CHOICES = 12
_WARM_UP = 50
_FIRST_LOG_SPREAD = -3.0
_FLAG_WIDTH, _FLAG_STEPS = 32, 4000


def _layers(first: int, width: int, last: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Linear(*pair) for pair in pairwise((first, width, width, last)))


def _apply(layers: nn.ModuleList, values: Tensor) -> Tensor:
    return layers[2](layers[1](layers[0](values).relu()).relu())


class SciNet(nn.Module):
    def __init__(self, architecture: SciNetArchitecture, seen: int, asked: int, answers: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = _layers(seen, architecture.width, architecture.latent * (2 if architecture.beta else 1))
        self.decoder = _layers(architecture.latent + asked, architecture.width, answers)

    def forward(self, seen: Tensor, asked: Tensor, random: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """The answers, and the latent's divergence. With β = 0 the latent has no spread."""
        latent, divergence = _apply(self.encoder, seen), torch.zeros(())
        if self.architecture.beta:
            latent, log_spread = (
                latent[:, : self.architecture.latent],
                latent[:, self.architecture.latent :] + _FIRST_LOG_SPREAD,
            )
            divergence = ((latent**2 + (2 * log_spread).exp() - 1) / 2 - log_spread).sum(1).mean()
            if random:
                latent = latent + log_spread.exp() * torch.randn(latent.shape, generator=random)
        return _apply(self.decoder, torch.cat([latent, asked], 1)), divergence


class Fitting:
    """Features and outputs are scaled by the training rows' mean and spread. An array's points share one spread."""

    def __init__(self, config: RegressionConfig) -> None:
        self.config, training, count = config, ~config.held_out, len(config.held_out)
        asked = [config.inputs[name][:, np.newaxis] for name in questions_of(config.problem, config.inputs)]
        answers = [values[:, np.newaxis] for values in config.outputs.values()]
        self.centres, self.scales, self.tables = [], [], []
        for blocks in (config.problem.features(config.inputs), asked, answers):
            table = np.concatenate([np.empty((count, 0)), *blocks], axis=1)
            spreads = [[block[training].var(axis=0).mean() ** 0.5 or 1.0] * block.shape[1] for block in blocks]
            self.centres.append(table[training].mean(axis=0))
            self.scales.append(np.concatenate([[], *spreads]))
            self.tables.append(torch.tensor((table - self.centres[-1]) / self.scales[-1], dtype=torch.float32))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            self.network = SciNet(config.architecture, *(table.shape[1] for table in self.tables))
        self.optimizer = make_optimizer(self.network, config.optimizer, 0.0)
        self.epoch, self.curves = 0, list[tuple[int, float, float]]()

    @arithmetic("cpu")
    def run(self, until: int) -> None:
        """Up to that epoch. The rate falls linearly to 0 over the last three quarters of all steps."""
        config, architecture, losses = self.config, self.config.architecture, [np.nan]
        rows, steps = torch.from_numpy(np.flatnonzero(~config.held_out)), config.epochs * config.steps_per_epoch
        while self.epoch < until:
            self.epoch += 1
            random, losses = torch.Generator().manual_seed(hash((config.seed, self.epoch)) % 2**63), []
            batches = rows[torch.randperm(len(rows), generator=random)].tensor_split(config.steps_per_epoch)
            for step, batch in enumerate(batches, (self.epoch - 1) * len(batches)):
                seen, asked, true = (table[batch] for table in self.tables)
                answers, divergence = self.network(seen, asked, random)
                loss = (answers - true).square().mean() + 2 * architecture.noise**2 * architecture.beta * divergence
                if not loss.isfinite():
                    raise ShoalError(
                        f"training diverged in epoch {self.epoch}: lower the learning_rate, with a new --out"
                    )
                self.optimizer.param_groups[0]["lr"] = config.learning_rate * min(
                    (step + 1) / _WARM_UP, 1, 4 / 3 * (1 - step / steps)
                )
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
                losses.append(loss.item())
        with torch.no_grad():
            seen, asked, true = (table[config.held_out] for table in self.tables)
            error = (self.network(seen, asked)[0] - true).square().mean().sqrt().item()
        self.curves.append((self.epoch * config.steps_per_epoch, float(np.mean(losses)), error))

    def finish(self) -> RegressionEmulator:
        """Measured through the code that will serve it."""
        config, weights = self.config, self._weights()
        numbers = {name: values for name, values in config.inputs.items() if values.ndim == 1}
        choices = {
            n: np.unique(v) for n, v in numbers.items() if (v % 1 == 0).all() and len(np.unique(v)) <= _MOST_CHOICES
        }
        card = RegressionCard(
            config.equation,
            settings_of(config.problem) if config.equation else {},
            asdict(config.architecture),
            {name: values.shape[1:] for name, values in config.inputs.items()},
            tuple(config.outputs),
            tuple(config.flags),
            {name: (float(v.min()), float(v.max())) for name, v in numbers.items() if name not in choices},
            {name: tuple(values.astype(float).tolist()) for name, values in choices.items()},
            *(0.0, 0.0, 0.0),
        )
        model = RegressionEmulator("scinet", config.problem, config.problem, card, weights, Residuals())
        answers = model.evaluate(config.inputs, ())
        errors = {name: answers[name] - true for name, true in config.outputs.items()}
        shaped = any(block.shape[1] > 1 for block in config.problem.features(rows_of(config.inputs, slice(1))))
        reach = 1.05 * model.distances(rows_of(config.inputs, config.held_out)).max() if shaped else 0
        # The card has room for one figure, which must understate no output's error.
        rms = (np.max(list(model.errors(held_out).values())) for held_out in (True, False))
        reach, error, training_error = (float(f"{figure:.3g}") for figure in (reach, *rms))
        residuals = Residuals.of({name: reduce_errors(e[config.held_out], timed=False) for name, e in errors.items()})
        return replace(
            model, card=replace(card, reach=reach, error=error, training_error=training_error), residuals=residuals
        )

    def _weights(self) -> Arrays:
        """With the scales folded in."""
        config, latent = self.config, self.config.architecture.latent
        state = self.network.state_dict() | (self._flagger().state_dict(prefix="flagger.") if config.flags else {})
        weights = {name: values.numpy().copy() for name, values in state.items()}
        # Directions in which no row varies keep their random start, and would only add noise.
        span = principal_directions(self.tables[0][~config.held_out].double().numpy())
        for part in ("encoder", "flagger") if config.flags else ("encoder",):
            first = weights[f"{part}.0.weight"][:, : span.shape[1]]
            first[:] = first @ span.T @ span
        for kind in ("weight", "bias"):
            weights[f"encoder.2.{kind}"] = weights[f"encoder.2.{kind}"][:latent]
        (seen, asked, _), plain = zip(self.centres, self.scales, strict=True), (np.zeros(latent), np.ones(latent))
        for part, given in (("encoder", [seen]), ("decoder", [plain, asked]), ("flagger", [seen, asked])):
            if f"{part}.0.weight" in weights:
                weights[f"{part}.centre"], scale = np.concatenate(given, axis=1)
                weights[f"{part}.0.weight"] /= scale
        weights |= {"output.centre": self.centres[2], "output.scale": self.scales[2], "rows.held_out": config.held_out}
        weights |= {f"rows.{name}": values for name, values in (config.inputs | config.outputs).items()}
        return {name: np.ascontiguousarray(values) for name, values in weights.items()}

    @arithmetic("cpu")
    def _flagger(self) -> nn.ModuleList:
        """A small classifier of its own, as the latent keeps only what the outputs need."""
        config, training = self.config, ~self.config.held_out
        given = torch.cat(self.tables[:2], 1)[training]
        flags = torch.tensor(np.transpose(list(config.flags.values()))[training], dtype=torch.float32)
        steps = min(_FLAG_STEPS, config.epochs * config.steps_per_epoch // 4)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            layers = _layers(given.shape[1], _FLAG_WIDTH, flags.shape[1])
            optimizer = make_optimizer(layers, "soap", 0.0)
            for step in range(steps):
                optimizer.param_groups[0]["lr"], rows = (
                    0.01 * (1 - step / steps),
                    torch.randint(len(given), [config.batch]),
                )
                optimizer.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(_apply(layers, given[rows]), flags[rows]).backward()
                optimizer.step()
        return layers


def advance(config: RegressionConfig, folder: Path, until: int, device: Device) -> tuple[int, float, float]:
    """Train from the checkpoint up to that epoch, and at the last write the model. Gives the curves' last row."""
    fitting = Fitting(config)
    if (folder / CHECKPOINT).exists():
        saved = torch.load(folder / CHECKPOINT, weights_only=True)
        fitting.network.load_state_dict(saved["network"])
        fitting.optimizer.load_state_dict(saved["optimizer"])
        fitting.epoch, fitting.curves = saved["epoch"], saved["curves"]
    if fitting.epoch < until:
        fitting.run(until)
        saved = {"network": fitting.network.state_dict(), "optimizer": fitting.optimizer.state_dict()}
        write_checkpoint(folder, saved | {"epoch": fitting.epoch, "curves": fitting.curves}, fitting.curves)
    if until == config.epochs:
        model = fitting.finish()
        draw_curves(folder, fitting.curves)
        write_folder(folder, model.card, model.weights, model.residuals)
    return fitting.curves[-1]
