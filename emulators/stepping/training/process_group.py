"""One worker's place among those that train together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from shoal.core.model import Device


@dataclass(frozen=True)
class ProcessGroup:
    """With `size` above 1, torch.distributed must have been initialised."""

    device: Device = "cpu"
    threads: int = 1
    rank: int = 0
    size: int = 1

    def share(self, count: int) -> range:
        """This worker's indices among `count` things."""
        return range(self.rank, count, self.size)

    def add_up(self, values: Tensor) -> Tensor:
        """The sum over all workers, in place."""
        if self.size > 1:
            torch.distributed.all_reduce(values)
        return values
