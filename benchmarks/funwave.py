"""The levee case as input for FUNWAVE-TVD, and its gauge read back."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from shoal.physics.levee import Levee

SETTINGS = """
    TITLE=levee PX=1 PY=1 DX=0.2 DY=0.2 Mglob=250 Nglob=250 TOTAL_TIME=20.0 RESULT_FOLDER=./ DEPTH_TYPE=DATA INI_UVZ=T
    NumberStations=4 PLOT_INTV_STATION=0.0001 PLOT_INTV=100.0 SCREEN_INTV=100.0 Cd=0.0 CFL=0.5 FroudeCap=3.0
    MinDepth=0.001 MinDepthFrc=0.001 DISPERSION=T VISCOSITY_BREAKING=F SHOW_BREAKING=F
"""


def run_funwave(program, a, n):
    """d*, and the seconds that it took. The whole basin is run, as a wall along its middle changes d*."""
    problem = Levee()
    first, (crossings,) = problem.crossings({"a": np.array([a]), "n": np.array([n])})
    water = ~problem.solid(first, crossings).T
    planes = dict(zip(("ETA", "U", "V"), problem.wave()[:, None] * water, strict=True))
    planes |= {"DEPTH": problem.depth() + 0 * water, "OBSTACLE": water}
    planes["STATIONS"] = [(i, j) for i in (200, 201) for j in (125, 126)]
    with tempfile.TemporaryDirectory() as folder:
        for name, values in planes.items():
            np.savetxt(Path(folder, name), values, "%.12g")
        settings = [*SETTINGS.split(), *(f"{name}_FILE={name}" for name in planes)]
        Path(folder, "input.txt").write_text("".join(setting.replace("=", " = ") + "\n" for setting in settings))
        began = time.perf_counter()
        subprocess.run(Path(program).resolve(), cwd=folder, stdout=subprocess.DEVNULL, check=True)
        took = time.perf_counter() - began
        clock, surface = np.mean([np.loadtxt(path)[:, :2] for path in Path(folder).glob("sta_*")], axis=0).T
    # The files are padded after the last step before the end time.
    last = np.argmax(np.diff(clock) <= 0)
    end = np.polyval(np.polyfit(clock[last - 1 : last + 1], surface[last - 1 : last + 1], 1), 20)
    return 0.5 + max(surface[: last + 1].max(), end), took
