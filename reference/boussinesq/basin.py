"""A walled basin of water that can be marched in time."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import binary_erosion

from shoal.physics.kernels.simd import WIDTH, aligned
from shoal.physics.levee import GRAVITY
from shoal.reference.boussinesq import dispersion, shallow
from shoal.reference.boussinesq.layout import GHOSTS, SOLID, THINNEST, Layout, reflect

_COURANT = 0.5
# Waves this many times faster than at the start have blown up.
_RUNAWAY = 10.0


class Basin:
    """`depth` is that of still water in each column, negative on land. `solid` and `state` are indexed (x, y).

    `state` holds the surface above still water and the two velocities, and is a view that follows the march.
    `friction` is C in the bed stress C |u| u. A `mirrored` basin is the half, at low y, of one that is its own mirror
    image: beyond its last row lies open water, and not a wall.
    """

    def __init__(
        self,
        cell: float,
        depth: np.ndarray,
        solid: np.ndarray,
        state: np.ndarray,
        friction: float = 0.0,
        dispersive: bool = True,
        mirrored: bool = False,
    ) -> None:
        self._layout = layout = Layout.of(*solid.shape)
        self._cell, self._friction = cell, friction
        self._state, self._stage = aligned(3 * layout.plane), aligned(3 * layout.plane)
        self._depth, self._fade, self._scratch = aligned(layout.plane), aligned(layout.plane), aligned(shallow.SCRATCH)
        still = np.where(solid, SOLID, depth[:, np.newaxis])
        self._depth[:], self._fade[:] = SOLID, -1
        layout.cells(self._depth)[0] = still
        if mirrored:
            # With the last row's bed, the ghosts beyond it hold water, and the faces between take the usual fluxes.
            # The dispersive step needs no more: it passes nothing through a plane of symmetry, as through a wall.
            end = (GHOSTS + layout.rows) * layout.width
            self._depth[end : end + layout.width] = self._depth[end - layout.width : end]
        self.state = layout.cells(self._state)
        self.state[:] = np.where(solid, 0, [np.maximum(state[0], -still), *(state[1:] * (state[0] > -still))])
        reflect(self._state, layout)

        steps = np.diff(np.pad(depth, GHOSTS + 1, "symmetric"))
        self._scratch[shallow.RISE :][: len(steps) - 1] = (steps[1:] + steps[:-1]) / 4
        self._scratch[shallow.SAG :][: len(steps) - 1] = (steps[1:] - steps[:-1]) / 4
        self._scratch[shallow.INSIDE + GHOSTS :][: len(depth)] = 1
        acting = binary_erosion(still > THINNEST, np.ones((3, 3)), border_value=1) & dispersive
        layout.cells(self._fade)[0][acting] = 1 / (dispersion.FADE * still[acting])
        vectors = (np.flatnonzero(acting.any(axis=1)) + GHOSTS) // WIDTH
        self._columns = (int(vectors[0]) * WIDTH, int(vectors[-1] + 1) * WIDTH) if len(vectors) else None
        self._work = aligned(dispersion.PLANES * layout.plane), aligned(dispersion.SCRATCH)
        water = np.maximum(self.state[0] + still, 0)
        self._fastest = float((np.abs(self.state[1:]).max(axis=0) + np.sqrt(GRAVITY * water)).max())

    def march(self, duration: float) -> Iterator[tuple[float, float]]:
        """Yield the time and the length of the coming step, which is 0 at the end. A blow-up ends it early.

        Third-order Runge-Kutta steps alternate with dispersive ones, in Strang's order.
        """
        now, earlier, runaway = 0.0, 0.0, _RUNAWAY * self._fastest
        state, stage = self._state, self._stage
        while now < duration and self._fastest <= runaway:
            step = min(_COURANT * self._cell / max(self._fastest, 1e-6), duration - now)
            yield now, step
            self._disperse((earlier + step) / 2)
            for source, target, weight in ((state, stage, 1.0), (stage, stage, 1 / 4), (stage, state, 2 / 3)):
                sizes = (weight, step / self._cell, step * self._friction)
                self._fastest = shallow.stage(state, source, target, self._depth, self._scratch, self._layout, *sizes)
            now, earlier = duration if step == duration - now else now + step, step
        self._disperse(earlier / 2)
        yield now, 0.0

    def _disperse(self, duration: float) -> None:
        if self._columns:
            fixed = (self._depth, self._fade, self._scratch, *self._work, self._layout, self._columns)
            dispersion.disperse(self._state, *fixed, self._cell, duration)
