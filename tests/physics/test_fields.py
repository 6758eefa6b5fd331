import numpy as np
import pytest

from shoal.physics.burgers import Burgers
from shoal.physics.measures import describe, relative_error
from shoal.physics.periodic import bounds, resample, roughness
from shoal.physics.random_fields import FourierStates, PerturbedState
from shoal.physics.rollout import rollout
from support import states


def wave(n, kx, ky):
    x, y = np.meshgrid(np.arange(n) / n, np.arange(n) / n, indexing="ij")
    return np.sin(2 * np.pi * (kx * x + ky * y) + 0.4)[np.newaxis].astype(np.float32)


@pytest.mark.parametrize("coefficients", ["normal", "uniform"])
def test_states_follow_their_formula(coefficients):
    distribution = FourierStates(64, coefficients)
    draws = distribution.draw(np.random.default_rng(1), 2)
    a, b = draws[1, 0, :-1].reshape(2, 9, 9)
    x, k = np.arange(64) / 64, np.arange(-4, 5)
    phase = 2 * np.pi * (np.multiply.outer(k, x)[:, None, :, None] + np.multiply.outer(k, x)[None, :, None, :])
    w = np.tensordot(a, np.sin(phase)) + np.tensordot(b, np.cos(phase))
    np.testing.assert_allclose(distribution.realise(draws)[1, 0], 2 * w / abs(w).max() + draws[1, 0, -1], atol=3e-6)
    assert (draws[..., :-1].min() >= 0) == (coefficients == "uniform")


def test_every_grid_samples_the_same_function():
    np.testing.assert_allclose(states(3, grid=96)[..., ::3, ::3], states(3)[..., ::2, ::2], atol=3e-6)


def test_a_perturbation_peaks_at_its_scale():
    base = states(1)[0]
    distribution = PerturbedState(base, FourierStates(64, amplitude=0.1, offset=0))
    members = distribution.realise(distribution.draw(np.random.default_rng(0), 5))
    np.testing.assert_allclose(abs(members - base).max(axis=(2, 3)), 0.1, atol=1e-6)


@pytest.mark.parametrize(("source", "target"), [(32, 48), (33, 64), (64, 17), (21, 35), (64, 32), (32, 32)])
def test_resampling_is_exact_for_resolved_waves(source, target):
    for low_pass in (False, True):
        np.testing.assert_allclose(
            resample(wave(source, 3, -5), target, low_pass=low_pass), wave(target, 3, -5), atol=2e-6
        )


def test_low_pass_drops_what_would_alias():
    np.testing.assert_allclose(resample(wave(64, 30, 0), 32, low_pass=True), 0, atol=2e-6)
    np.testing.assert_allclose(resample(wave(64, 30, 0), 48), wave(48, 30, 0), atol=5e-6)


@pytest.mark.parametrize("n", [16, 50, 64])
def test_measures_of_a_single_wave(n):
    assert roughness(wave(n, 5, 0)) == pytest.approx((2 * np.sin(5 * np.pi / n)) ** 6, rel=1e-3)
    assert describe(wave(n, 0, 5)[np.newaxis] + 3, n)["wavenumber"] == pytest.approx(5, rel=1e-3)
    assert roughness(np.full((2, n, n), 0.7, np.float32)) == 0
    state = states(1, grid=n)[0]
    np.testing.assert_array_equal(bounds(state), [state.min(axis=(1, 2)), state.max(axis=(1, 2))])


def test_quantities_and_error():
    fields = states(6, grid=18).reshape(2, 3, 2, 18, 18)
    outputs, squares = Burgers(grid=18).observe(fields), np.square(fields, dtype=float).sum(axis=2)
    np.testing.assert_allclose(outputs["energy"], squares.mean(axis=(2, 3)) / 2, rtol=1e-6)
    np.testing.assert_allclose(outputs["peak_speed"], squares.max(axis=(2, 3)) ** 0.5, rtol=1e-6)
    np.testing.assert_allclose(relative_error(1.25 * fields, fields), 0.25, rtol=1e-6)


def test_times_between_strides_branch_off_the_trajectory():
    paths = list(rollout((), [0, 0.05, 0.1 + 0.2, 0.34], 0.1, lambda path, dt: (*path, round(dt, 9))))
    assert paths == [(), (0.05,), (0.1, 0.1, 0.1), (0.1, 0.1, 0.1, 0.04)]
