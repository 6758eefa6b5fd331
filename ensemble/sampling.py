"""Members' inputs, as a function of the seed and the member's index alone."""

from collections.abc import Iterator, Mapping

import numpy as np

from shoal.physics.problem import Arrays, Distribution

# Part of the store's format: another block size draws other members.
BLOCK = 256


def sample(distributions: Mapping[str, Distribution], seed: int, members: range, batch: int) -> Iterator[Arrays]:
    """The inputs of consecutive `members`, `batch` at a time."""
    blocks: dict[int, Arrays] = {}
    for start in members[::batch]:
        stop = min(start + batch, members.stop)
        needed = range(start // BLOCK, (stop - 1) // BLOCK + 1)
        blocks = {block: blocks.get(block) or _draw(distributions, seed, block) for block in needed}
        rows = {block: slice(max(start - block * BLOCK, 0), stop - block * BLOCK) for block in needed}
        yield {
            name: distribution.realise(np.concatenate([blocks[block][name][rows[block]] for block in needed]))
            for name, distribution in distributions.items()
        }


def _draw(distributions: Mapping[str, Distribution], seed: int, block: int) -> Arrays:
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(block,)))
    return {name: distribution.draw(generator, BLOCK) for name, distribution in distributions.items()}
