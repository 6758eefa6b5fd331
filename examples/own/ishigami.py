"""A model of your own: a keyword array for each input in, a dict of arrays out."""

import numpy as np


def model(x1, x2, x3, a=7.0, b=0.1):
    return {"y": np.sin(x1) * (1 + b * x3**4) + a * np.sin(x2) ** 2}


def rough(x1, x2, x3, a=7.0, b=0.1):
    """A cheaper stand-in, which an audit by `model` corrects."""
    return {"y": (x1 - x1**3 / 6.5 + x1**5 / 190) * (1 + b * x3**4) + 0.95 * a * np.sin(x2) ** 2}
