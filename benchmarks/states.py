"""Kinds of initial state that people type in, for `survey.py`.

A kind maps the (x, y) nodes, a whole wavenumber `k`, a width `w` and a random generator to the fields (u, v).
The stencil's error estimate was tuned on `TUNING`. `FINAL` is for measuring it, and nothing may be tuned on that.
"""

import zlib

import numpy as np
from numpy import cos, exp, hypot, pi, sign, sin, tanh
from scipy.ndimage import gaussian_filter


def wave(x, k=1):
    return sin(2 * pi * k * x)


def radius(x, y):
    return hypot(x - 0.5, y - 0.5)


def bump(x, y, w):
    return exp(-((radius(x, y) / w) ** 2))


def swirl(x, y, profile):
    return (0.5 - y) * profile, (x - 0.5) * profile


def blocks(x, count, random):
    cell = np.arange(len(x)) * count // len(x)
    return random.uniform(-1, 1, (2, count, count))[:, cell[:, None], cell]


TUNING = {
    "sine waves": lambda x, y, k, w, r: (wave(x, k), wave(y, k)),
    "plane wave": lambda x, y, k, w, r: (wave(x, k), 0 * x),
    "shear wave": lambda x, y, k, w, r: (wave(y, k), 0 * x),
    "diagonal wave": lambda x, y, k, w, r: (wave(x + y, k),) * 2,
    "carried ripple": lambda x, y, k, w, r: (wave(y), 0.5 * wave(x, 2 * k)),
    "Taylor-Green": lambda x, y, k, w, r: (wave(x, k) * cos(2 * pi * k * y), -cos(2 * pi * k * x) * wave(y, k)),
    "square hat": lambda x, y, k, w, r: ((abs(x - 0.4) < w) & (abs(y - 0.4) < w),) * 2,
    "step": lambda x, y, k, w, r: (x < 0.3 + w, 0 * x),
    "shear step": lambda x, y, k, w, r: (sign(y - 0.499), 0.1 * wave(x, k)),
    "checkerboard": lambda x, y, k, w, r: (sign(wave(x + 1e-3, k) * wave(y + 1e-3, k)),) * 2,
    "sawtooth": lambda x, y, k, w, r: (k * x % 1 - 0.5, k * y % 1 - 0.5),
    "Gaussian": lambda x, y, k, w, r: (bump(x, y, w),) * 2,
    "cone": lambda x, y, k, w, r: (np.maximum(1 - radius(x, y) / w, 0), 0 * x),
    "Gaussian vortex": lambda x, y, k, w, r: swirl(x, y, bump(x, y, w)),
    "sink": lambda x, y, k, w, r: ((0.5 - x) * bump(x, y, w), (0.5 - y) * bump(x, y, w)),
    "jet": lambda x, y, k, w, r: (exp(-(((y - 0.5) / w) ** 2)), 0.05 * wave(x, k)),
    "oblique front": lambda x, y, k, w, r: (tanh(wave(x + 2 * y) / w), -tanh(wave(x + 2 * y) / w)),
    "white noise": lambda x, y, k, w, r: r.uniform(-1, 1, (2, *x.shape)),
    "smoothed noise": lambda x, y, k, w, r: [
        gaussian_filter(r.normal(size=x.shape), 12 * w, mode="wrap") for _ in "uv"
    ],
    "noisy wave": lambda x, y, k, w, r: wave(x, k) + r.normal(0, w / 2, (2, *x.shape)),
    "crossed waves": lambda x, y, k, w, r: (wave(y, k), wave(x, k)),
    "product of sines": lambda x, y, k, w, r: (wave(x, k) * wave(y, k),) * 2,
    "half sine": lambda x, y, k, w, r: (sin(pi * x) * sin(pi * y), sin(pi * k * x) * sin(pi * y)),
    "two tones": lambda x, y, k, w, r: (wave(x) + 0.5 * wave(x, k + 3), cos(2 * pi * x) + 0.5 * wave(y, k + 2)),
    "wave packet": lambda x, y, k, w, r: (wave(x, k + 3) * bump(x, y, 2 * w), 0 * x),
    "chirp": lambda x, y, k, w, r: (wave(x * x, k), wave(x * y, k)),
    "triangle wave": lambda x, y, k, w, r: (abs(k * x % 1 - 0.5) - 0.25, abs(k * y % 1 - 0.5) - 0.25),
    "square wave": lambda x, y, k, w, r: (sign(wave(x + 1e-3, k)), sign(wave(x + 1e-3, k))),
    "disc": lambda x, y, k, w, r: (radius(x, y) < w, -0.5 * (radius(x, y) < w)),
    "four quadrants": lambda x, y, k, w, r: blocks(x, 2, r),
    "random blocks": lambda x, y, k, w, r: blocks(x, k + 3, r),
    "ramp": lambda x, y, k, w, r: (x + y, x - y),
    "spike": lambda x, y, k, w, r: (radius(x, y) == radius(x, y).min(), 0 * x),
    "ring": lambda x, y, k, w, r: (exp(-(((radius(x, y) - 0.25) / (w / 2)) ** 2)),) * 2,
    "colliding bumps": lambda x, y, k, w, r: (bump(x + 0.2, y, w) - bump(x - 0.2, y, w), bump(x, y + 0.2, w)),
    "Rankine vortex": lambda x, y, k, w, r: swirl(x, y, 1 / np.maximum(radius(x, y), w) ** 2),
    "vortex pair": lambda x, y, k, w, r: np.subtract(
        swirl(x, y + 0.1, bump(x, y + 0.1, w)), swirl(x, y - 0.1, bump(x, y - 0.1, w))
    ),
    "double shear layer": lambda x, y, k, w, r: (tanh((0.25 - abs(y - 0.5)) * 5 / w), 0.05 * wave(x)),
    "salt and pepper": lambda x, y, k, w, r: r.random((2, *x.shape)) < w / 3,
    "red noise": lambda x, y, k, w, r: r.normal(size=(2, *x.shape)).cumsum(1).cumsum(2),
    "cosine cells": lambda x, y, k, w, r: (cos(2 * pi * k * x) + wave(y, k), wave(x, k) - cos(2 * pi * k * y)),
    "unequal crossed waves": lambda x, y, k, w, r: (wave(y, k + 1), 0.5 * wave(x, k)),
    "skew shear": lambda x, y, k, w, r: (wave(x + y, k), -wave(x - y, k)),
    "cubed sine": lambda x, y, k, w, r: (wave(x, k) ** 3, wave(x + y, k) ** 3),
    "rectified wave": lambda x, y, k, w, r: (abs(wave(y, k)), abs(wave(x, k))),
    "ripples": lambda x, y, k, w, r: (wave(radius(x, y), k + 1) * bump(x, y, 0.3),) * 2,
    "diamond": lambda x, y, k, w, r: (abs(x - 0.5) + abs(y - 0.5) < w, 0 * x),
    "cross": lambda x, y, k, w, r: (abs(y - 0.5) < w / 2, abs(x - 0.5) < w / 2),
    "solid rotation": lambda x, y, k, w, r: swirl(x, y, radius(x, y) < w + 0.1),
    "staircase": lambda x, y, k, w, r: (np.floor(4 * x), np.floor(3 * y)),
}
FINAL = {
    "Cole-Hopf cells": lambda x, y, k, w, r: (
        np.array([cos(2 * pi * k * x) * wave(y, k), wave(x, k) * cos(2 * pi * k * y)])
        / (1 + 2 * w + wave(x, k) * wave(y, k))
    ),
    "exponential of a sine": lambda x, y, k, w, r: (exp(2 * wave(x, k)), exp(wave(x + y))),
    "three plane waves": lambda x, y, k, w, r: (wave(x, k) + wave(x + y) + wave(y - 2 * x), wave(y + 0.2, k + 1)),
    "modulated wave": lambda x, y, k, w, r: (wave(x + w * wave(y), k), wave(y + w * wave(x), k)),
    "clipped sine": lambda x, y, k, w, r: np.clip([wave(x, k), wave(x - y, k)], -2 * w, 2 * w),
    "N-wave": lambda x, y, k, w, r: ((x - 0.5) * exp(-(((x - 0.5) / w) ** 2)), 0 * x),
    "soliton": lambda x, y, k, w, r: (np.cosh((x - 0.3) * 2 / w) ** -2, 0.5 * np.cosh((y - 0.6) * 2 / w) ** -2),
    "parabolic channel": lambda x, y, k, w, r: (4 * y * (1 - y), w * wave(x, k) * sin(pi * y)),
    "pyramid": lambda x, y, k, w, r: (np.maximum(w + 0.1 - np.maximum(abs(x - 0.5), abs(y - 0.5)), 0),) * 2,
    "Mexican hat": lambda x, y, k, w, r: ((1 - 2 * (radius(x, y) / w) ** 2) * bump(x, y, w), bump(x, y, w)),
    "triangular patch": lambda x, y, k, w, r: np.multiply.outer([1, 0.3], (x > 0.2) & (y > 0.2) & (x + y < 0.7 + w)),
    "opposed slabs": lambda x, y, k, w, r: (sign(0.5 - x) * (abs(x - 0.5) < 0.3) * (abs(y - 0.5) < w), 0 * x),
    "diagonal stripes": lambda x, y, k, w, r: (wave(x + y + 1e-3, k) > 0, wave(x - y + 1e-3) > 0),
    "lid": lambda x, y, k, w, r: (y > 1 - w, 0 * x),
    "explosion": lambda x, y, k, w, r: np.array([x - 0.5, y - 0.5]) * (radius(x, y) < w) / (radius(x, y) + 0.01),
    "spiral": lambda x, y, k, w, r: swirl(
        x, y, bump(x, y, 0.25) * sin(np.arctan2(y - 0.5, x - 0.5) + radius(x, y) / w * 4)
    ),
    "cat's eyes": lambda x, y, k, w, r: (
        np.array([np.sinh(2 * wave(y)), 0.8 * wave(x, k)]) / (np.cosh(2 * wave(y)) + 0.8 * cos(2 * pi * k * x))
    ),
    "scattered bumps": lambda x, y, k, w, r: sum(
        r.normal(size=(2, 1, 1)) * bump(x + dx, y + dy, w / 2) for dx, dy in r.uniform(-0.35, 0.35, (k + 3, 2))
    ),
    "thresholded noise": lambda x, y, k, w, r: [
        gaussian_filter(r.normal(size=x.shape), 25 * w, mode="wrap") > 0 for _ in "uv"
    ],
    "streaky noise": lambda x, y, k, w, r: gaussian_filter(r.normal(size=(2, *x.shape)), (0, 1.5, 40 * w), mode="wrap"),
}


def draw(kinds, name, count, grid, seed=0):
    """(member, 2, x, y) states of peak 0.1 to 2.4. A third of them ride on a uniform flow of up to 1."""
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    x, y = np.meshgrid(*[np.arange(grid) / grid] * 2, indexing="ij")
    states = np.empty((count, 2, grid, grid), np.float32)
    for state in states:
        k, width = random.choice([1, 1, 2, 2, 3, 4, 6, 8]), random.uniform(0.04, 0.3)
        fields = np.array(kinds[name](x, y, k, width, random), float)
        peak = random.choice([0.1, 0.3, 0.5, 1, 1, 1.5, 2, 2.4])
        state[:] = peak * fields / abs(fields).max() + random.uniform(-1, 1, (2, 1, 1)) * (random.random() < 1 / 3)
    return states
