"""The flood level in the files of FUNWAVE-TVD's four stations around the gauge."""

import numpy as np


def d_star(folder):
    clock, surface = np.mean([np.loadtxt(path)[:, :2] for path in folder.glob("sta_*")], axis=0).T
    # The files are padded after the last step before the end time.
    last = np.argmax(np.diff(clock) <= 0)
    end = np.polyval(np.polyfit(clock[last - 1 : last + 1], surface[last - 1 : last + 1], 1), 20)
    return 0.5 + max(surface[: last + 1].max(), end)
