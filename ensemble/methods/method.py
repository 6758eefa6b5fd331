"""What a further question to a study is made of."""

from typing import ClassVar

import xarray as xr

from shoal.ensemble.methods.setup import Setup
from shoal.ensemble.running.plan import Plan
from shoal.ensemble.running.session import Session
from shoal.ensemble.spec.documents import Document


class Method(Document):
    """Its fields are the options under its key in a study. It runs once the members have their statistics.

    It keeps no state. After an interruption it is run again from its start, and `evaluate` gives what is stored.
    """

    # Whether it evaluates more than its `plans`. It is then run again with its study, as only that shows what is left.
    adaptive: ClassVar[bool] = False

    def plans(self, setup: Setup) -> dict[str, Plan]:
        """The groups that it will evaluate, as far as is known beforehand. They count for space, time and workers."""
        return {}

    def run(self, session: Session, setup: Setup, statistics: xr.Dataset) -> xr.Dataset:
        """What it adds to the `statistics`. Single numbers are shown, as are the sentences in `attrs["remarks"]`."""
        raise NotImplementedError
