"""How the kernels hold a basin in memory.

A plane is flat, with x along its rows, and `GHOSTS` mirror cells beyond each wall. A state is three planes:
the surface above still water, and the velocity along x and y. The depth is a plane of its own, in which solid
cells and ghosts are a bed far above the water: nothing crosses their faces, and they push back with the pressure alone.
The exception is the row of ghosts beyond a plane of symmetry, which has the bed of the row that it mirrors.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from shoal.physics.kernels.simd import WIDTH

GHOSTS = 3
SOLID = -1000.0
# The distance between scratch rows, twice the widest grid. As a constant it costs no registers, and this one keeps
# them apart in the cache.
PITCH = 4096 + 17 * WIDTH
# Water is taken to be at least this deep where a velocity is found from a momentum.
THINNEST = 0.001

# Kernels allocate nothing, and are spared the counting of references to their arrays.
kernel = njit(cache=True, nogil=True, _nrt=False)
formula = njit(inline="always")


class Layout(NamedTuple):
    columns: int
    rows: int
    width: int
    plane: int

    @classmethod
    def of(cls, columns: int, rows: int) -> "Layout":
        """Rows are padded to whole vectors, and planes to whole blocks of rows with room to read past the end."""
        width = -(-(columns + 2 * GHOSTS) // WIDTH) * WIDTH
        return cls(columns, rows, width, width * (rows + 2 * GHOSTS + WIDTH) + 5 * WIDTH)

    def cells(self, memory: np.ndarray) -> np.ndarray:
        """The (plane, x, y) view of flat planes, without the ghosts."""
        planes = memory.reshape(-1, self.plane)[:, GHOSTS * self.width : (GHOSTS + self.rows) * self.width]
        return planes.reshape(-1, self.rows, self.width)[:, :, GHOSTS : GHOSTS + self.columns].transpose(0, 2, 1)


@kernel
def reflect(state: np.ndarray, layout: Layout) -> None:
    """Fill the ghosts, from which the cells along the walls take their slopes."""
    columns, rows, width, plane = layout
    for variable in range(3):
        along_x, along_y = np.float32(-1 if variable == 1 else 1), np.float32(-1 if variable == 2 else 1)
        for row in range(GHOSTS, GHOSTS + rows):
            first = variable * plane + row * width + GHOSTS
            for k in range(GHOSTS):
                state[np.uintp(first - 1 - k)] = along_x * state[np.uintp(first + k)]
                state[np.uintp(first + columns + k)] = along_x * state[np.uintp(first + columns - 1 - k)]
        first = variable * plane + GHOSTS * width
        for k in range(GHOSTS):
            for ghost, mirror in ((-1 - k, k), (rows + k, rows - 1 - k)):
                for at in range(first, first + width):
                    state[np.uintp(at + ghost * width)] = along_y * state[np.uintp(at + mirror * width)]
