"""The Boussinesq scheme against exact answers."""

import numpy as np
import pytest

from shoal.physics.levee import GRAVITY
from shoal.reference.boussinesq.basin import Basin


def flume(cell, depth, surface, velocity, **options):
    """A basin four cells wide, in which nothing varies along y."""
    state = np.stack([surface, velocity, 0 * velocity])[:, :, None] + np.zeros(4)
    return Basin(cell, depth, np.zeros(state.shape[1:], bool), state, **options)


def finish(basin, duration):
    *_, (reached, _) = basin.march(duration)
    assert reached == duration
    return basin.state


def test_a_lake_stays_at_rest_around_islands_and_walls():
    x = np.arange(70) * 0.2
    solid = np.random.default_rng(0).random((70, 37)) < 0.05
    basin = Basin(0.2, 0.2 + 0.35 * np.sin(x) - 0.01 * x, solid, np.zeros((3, 70, 37)))
    before = basin.state.copy()
    assert (before[0] > 0).any()
    assert np.abs(finish(basin, 10.0) - before).max() < 1e-10


def test_mass_is_conserved_while_a_beach_floods_and_drains():
    x, y = np.meshgrid(np.arange(90) * 0.1, np.arange(50) * 0.1, indexing="ij")
    depth, hump = np.minimum(0.4, (6 - x[:, 0]) / 8), 0.15 * np.exp(-((x - 2) ** 2) - (y - 2) ** 2)
    solid = np.abs(x - y - 1.5) + (y > 2) < 0.11
    basin = Basin(0.1, depth, solid, np.stack([hump, 0 * x, 0 * x]))

    def water():
        return np.where(solid, 0, basin.state[0] + depth[:, None])

    start, wet = water().sum(), [(water() > 1e-3).sum() for _ in basin.march(12.0)]
    assert max(wet) > wet[0] + 50
    assert water().sum() == pytest.approx(start, rel=1e-6)
    assert water().min() > -1e-4


@pytest.mark.parametrize("waves", [(2, 0), (0, 2), (2, 2)])
@pytest.mark.parametrize("dispersive", [True, False])
def test_linear_waves_have_the_boussinesq_phase_speed(waves, dispersive):
    """A standing wave at kh = 1. Without dispersion it is 15% too fast."""
    cells, alpha = 96, 0.531**2 / 2 - 0.531
    side = np.pi * np.hypot(*waves)
    x = np.pi * (np.arange(cells) + 0.5) / cells
    mode = np.outer(np.cos(waves[0] * x), np.cos(waves[1] * x))
    state = np.stack([1e-3 * mode, 0 * mode, 0 * mode])
    basin = Basin(side / cells, np.ones(cells), np.zeros(mode.shape, bool), state, dispersive=dispersive)
    time, amplitude = np.array([(now, (basin.state[0] * mode).sum()) for now, _ in basin.march(12.0)]).T
    flips = np.flatnonzero(np.diff(np.sign(amplitude)))
    zeros = time[flips] - amplitude[flips] * np.diff(time)[flips] / np.diff(amplitude)[flips]
    speed = np.pi / np.diff(zeros).mean()
    exact = np.sqrt(GRAVITY * (1 - (alpha + 1 / 3)) / (1 - alpha))
    assert (abs(speed / exact - 1) < (0.005 if all(waves) else 0.001)) == dispersive
    assert np.abs(amplitude[time > 9]).max() == pytest.approx(amplitude[0], rel=0.01)


@pytest.mark.parametrize("dispersive", [True, False])
def test_a_solitary_wave_keeps_its_shape(dispersive):
    """Serre's wave of height 0.1 h travels 60 depths. Without dispersion it becomes a bore."""
    height, x = 0.1, (np.arange(1000) + 0.5) * 0.1
    speed, sharpness = np.sqrt(GRAVITY * (1 + height)), np.sqrt(3 * height / (4 + 4 * height))

    def wave(crest):
        return height / np.cosh(sharpness * (x - crest)) ** 2

    water = 1 + wave(20)
    mean = speed * (1 - 1 / water)
    carried = mean - np.gradient(water**3 * np.gradient(mean, x), x) / (3 * water)
    surface = finish(flume(0.1, 1 + 0 * x, wave(20), carried, dispersive=dispersive), 60 / speed)[0, :, 0]
    assert (np.linalg.norm(surface - wave(80)) < 0.03 * np.linalg.norm(wave(80))) == dispersive


def test_a_steep_crest_stays_straight_on_a_fine_grid():
    x = (np.arange(1200) + 0.5) * 0.04
    wave = 0.4 / np.cosh(0.46 * (x - 12)) ** 2
    basin = flume(0.04, 1 + 0 * x, wave, 3 * wave)
    basin.state[0] += np.random.default_rng(0).normal(0, 1e-5, (1200, 4))
    assert np.ptp(finish(basin, 5.0)[0], axis=1).max() < 1e-4


def test_run_up_is_that_of_the_analytic_beach():
    """Synolakis (1987): R = 2.831 √(cot β) H^(5/4) for a solitary wave in shallow water, in units of the depth."""
    height, slope, cell = 0.019, 19.85, 0.04
    x = 90 - (np.arange(2400) + 0.5) * cell
    gamma = np.sqrt(0.75 * height)
    wave = height / np.cosh(gamma * (x - slope - np.arccosh(20**0.5) / gamma)) ** 2
    depth = np.minimum(x / slope, 1)
    basin = flume(cell, depth, wave, wave * GRAVITY**0.5, dispersive=False)
    surface = basin.state[0, :, 0]
    run_up = max(surface[surface + depth > 2e-4][-1] for _ in basin.march(60 / GRAVITY**0.5))
    assert run_up == pytest.approx(2.831 * slope**0.5 * height**1.25, rel=0.05)


def test_a_dam_breaks_onto_dry_land_as_ritter_found():
    x = (np.arange(1000) + 0.5) * 0.02 - 10
    celerity = (GRAVITY * 0.5) ** 0.5
    water = finish(flume(0.02, 0 * x, 0.5 * (x < 0), 0 * x), 1.5)[0, :, 0]
    exact = np.clip(2 * celerity - x / 1.5, 0, 3 * celerity) ** 2 / (9 * GRAVITY)
    assert np.abs(water - exact)[x < 2].max() < 0.005


def test_friction_slows_a_uniform_stream():
    """du/dt = −C u² / h, until the walls' waves reach the middle."""
    x = np.zeros(400)
    speed = finish(flume(0.1, x + 0.1, x, x + 0.3, friction=0.05), 5.0)[1, 200, 0]
    assert speed == pytest.approx(1 / (1 / 0.3 + 0.05 * 5 / 0.1), rel=0.005)
