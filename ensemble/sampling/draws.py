"""Members' inputs, as a function of the seed and the member's index alone."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from shoal.core.distributions import Distribution
from shoal.core.layout import Layout
from shoal.core.model import count_of, rows_of
from shoal.core.problem import Arrays
from shoal.ensemble.sampling.copula import Copula
from shoal.ensemble.sampling.points import Axis, digest

# Part of the store's format: another block size draws other members.
BLOCK = 256

Sampling = Literal["random", "lhs", "sobol"]


class Stream(IntEnum):
    """The random numbers of each are apart from the others', and from those of training."""

    MEMBERS = 100
    AUDIT = 101
    BOUNDARY = 102
    PILOT = 103
    SENSITIVITY = 104
    LADDER = 105


def generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


@dataclass(frozen=True, eq=False)
class Listed:
    """Given values, of which member i takes number i // `stride`, over and over."""

    values: np.ndarray
    stride: int = 1

    def at(self, members: np.ndarray) -> np.ndarray:
        return self.values[members // self.stride % len(self.values)]

    @cached_property
    def _digest(self) -> str:
        return digest(self.values)

    def identity(self) -> dict[str, Any]:
        if self.values.size == 1:
            return {"distribution": "constant", "value": self.values.item()}
        return {
            "distribution": "listed",
            "count": len(self.values),
            "stride": self.stride,
            "values": self._digest,
        }


@dataclass(frozen=True)
class Draws:
    """A study's members. In a replicated design, member i is point i // `replicates` of replicate i % `replicates`.

    Each of the `candidates`, a study's `designs`, is a column of values to try with every member. A drawn
    `NAME_offset` is added to it. `layouts` label the inputs that are random fields.
    """

    distributions: Mapping[str, Distribution]
    listed: Mapping[str, Listed]
    count: int
    seed: int
    sampling: Sampling = "random"
    replicates: int = 16
    candidates: Arrays = field(default_factory=dict)
    stream: Stream = Stream.MEMBERS
    # If not 0, listed values are those of a random one of this many members.
    population: int = 0
    copulas: tuple[Copula, ...] = ()
    layouts: Mapping[str, Layout] = field(default_factory=dict)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis("design", count_of(self.candidates), frozenset(self.candidates)),) if self.candidates else ()

    @property
    def dimension(self) -> int:
        return sum(distribution.dimension for distribution in self.distributions.values())

    def afresh(self, stream: Stream, count: int) -> "Draws":
        """Independent members from the same population."""
        population = self.count if any(len(listed.values) > 1 for listed in self.listed.values()) else 0
        return dataclasses.replace(self, count=count, sampling="random", stream=stream, population=population)

    def identity(self) -> dict[str, Any]:
        given: dict[str, Distribution | Listed] = {**self.distributions, **self.listed}
        joined = {name: {"correlation": copula.partners(name)} for copula in self.copulas for name in copula.names}
        return {
            "inputs": {name: source.identity() | joined.get(name, {}) for name, source in given.items()},
            "design": self.sampling,
            "seed": self.seed,
            "replicates": None if self.sampling == "random" else self.replicates,
            "designs": {name: digest(values) for name, values in self.candidates.items()} or None,
            "population": self.count if self.sampling == "lhs" else self.population or None,
        }

    def inputs(self, members: range, batch: int) -> Iterator[Arrays]:
        # A window of draws serves several batches, so that no block is drawn often and no sequence begun often.
        window = batch * max(1, (2**20 // (self.dimension or 1)) // batch)
        for first in members[::window]:
            draws = self._draw(range(first, min(first + window, members.stop)))
            for start in range(0, len(draws[""]), batch):
                yield self.cross(self.realise(rows_of(draws, slice(start, start + batch))))

    def realise(self, draws: Arrays) -> Arrays:
        """`draws` holds each distribution's, and under the empty name the members whose listed values are taken."""
        for copula in self.copulas:
            draws = draws | copula.couple(draws)
        drawn = {name: distribution.realise(draws[name]) for name, distribution in self.distributions.items()}
        return drawn | {name: listed.at(draws[""]) for name, listed in self.listed.items()}

    def cross(self, inputs: Arrays) -> Arrays:
        count = count_of(inputs) if inputs else 1
        for name, values in self.candidates.items():
            # The zero of text is the empty word.
            offset = inputs.pop(f"{name}_offset", np.zeros(count, values.dtype))
            inputs[name] = values + offset.reshape(-1, *[1] * values.ndim)
        return inputs

    def transform(self, uniforms: np.ndarray) -> Arrays:
        edges = np.cumsum([distribution.dimension for distribution in self.distributions.values()], dtype=int)
        parts = zip(self.distributions.items(), np.split(uniforms, edges, axis=1), strict=False)
        return {name: distribution.transform(part) for (name, distribution), part in parts}

    def _draw(self, members: range) -> Arrays:
        if self.sampling != "random" and self.dimension:
            key = (self.seed, self.stream, self.replicates, self.dimension)
            points = sobol(*key, members) if self.sampling == "sobol" else _hypercubes(*key, self.count)[members]
            return self.transform(points) | {"": np.array(members)}
        blocks = [self._block(block) for block in range(members.start // BLOCK, (members.stop - 1) // BLOCK + 1)]
        rows = slice(members.start % BLOCK, members.start % BLOCK + len(members))
        return {name: np.concatenate([block[name] for block in blocks])[rows] for name in blocks[0]}

    def _block(self, block: int) -> Arrays:
        random = (
            generator(self.seed, block) if self.stream == Stream.MEMBERS else generator(self.seed, self.stream, block)
        )
        draws = {name: distribution.draw(random, BLOCK) for name, distribution in self.distributions.items()}
        places = random.integers(self.population, size=BLOCK) if self.population else block * BLOCK + np.arange(BLOCK)
        return draws | {"": places}


def sobol(seed: int, stream: Stream, replicates: int, dimension: int, members: range) -> np.ndarray:
    """Points of interleaved, separately scrambled Sobol sequences."""
    points = np.empty((len(members), dimension))
    for place, member in enumerate(members[:replicates]):
        engine = copy.deepcopy(_scrambled(seed, stream, member % replicates, dimension))
        if member >= replicates:
            engine.fast_forward(member // replicates)
        with warnings.catch_warnings(action="ignore"):  # any number of points is unbiased, if not perfectly balanced
            points[place::replicates] = engine.random(len(members[place::replicates]))
    return points + 2.0**-31


@lru_cache(maxsize=64)
def _scrambled(seed: int, stream: Stream, replicate: int, dimension: int) -> Any:
    """A sequence at its start. Scrambling it takes longer than drawing a shard's points does."""
    from scipy.stats import qmc

    return qmc.Sobol(dimension, rng=generator(seed, stream, replicate))


@lru_cache(maxsize=1)
def _hypercubes(seed: int, stream: Stream, replicates: int, dimension: int, count: int) -> np.ndarray:
    from scipy.stats import qmc

    points = np.empty((count, dimension))
    for replicate in range(min(replicates, count)):
        engine = qmc.LatinHypercube(dimension, rng=generator(seed, stream, replicate))
        points[replicate::replicates] = engine.random(len(points[replicate::replicates]))
    return points.clip(2.0**-54, 1 - 2.0**-53)
