import numpy as np
import pytest

import shoal
from shoal.physics.measures import relative_error
from shoal.reference.burgers_kernel import integrate
from support import TIMES, cole_hopf, frames, states


@pytest.mark.parametrize(("viscosity", "grid"), [(0.005, 64), (0.002, 64), (0.02, 50), (0.1, 128)])
def test_matches_cole_hopf(viscosity, grid):
    exact = cole_hopf([0, *TIMES], viscosity, grid)
    answer = shoal.load("burgers/solver", viscosity=viscosity, grid=grid).predict(exact[0], TIMES)
    assert relative_error(frames(answer)[0], exact[1:]).mean() < 1e-3


def error_of_kernel(grid, steps):
    exact = cole_hopf([0, 0.1], 0.02, grid, steepness=1)
    return relative_error(integrate(exact[0].astype(np.float32), np.zeros(2), 0.02, 0.0, 0.1, steps), exact[1])


def test_is_sixth_order_in_space():
    assert np.log2(error_of_kernel(48, 400) / error_of_kernel(96, 400)) > 5.3


def test_is_third_order_in_time():
    initial = states(1, grid=32, modes=1)[0]
    coarse, fine, finest = (integrate(initial, np.zeros(2), 0.02, 0.0, 0.05, steps) for steps in (6, 12, 96))
    assert np.log2(relative_error(coarse, finest) / relative_error(fine, finest)) == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("coefficients", ["normal", "uniform"])
def test_default_grid_is_converged_on_random_states(coefficients):
    initial = states(16, seed=5, coefficients=coefficients)
    default, fine = (frames(shoal.load("burgers/solver", refinement=r).predict(initial)) for r in (1, 2))
    assert 0 < relative_error(default, fine).mean() < 1e-3


@pytest.mark.parametrize("refinement", [1, 0.4])
def test_hard_states_stay_bounded_even_from_too_coarse_a_grid(refinement):
    step = np.zeros((1, 2, 64, 64))
    step[0, 0, :32] = 2
    noise = np.random.default_rng(0).normal(size=step.shape)
    initial = np.concatenate([step, noise, 2 * states(2), states(2, modes=12)])
    answer = shoal.load("burgers/solver", refinement=refinement).predict(initial, [0.1, 0.5])
    assert (answer["status"] == 0).all()
    assert (abs(frames(answer)[:, -1]).max(axis=(1, 2, 3)) <= 1.05 * abs(initial).max(axis=(1, 2, 3))).all()


def test_damping_helps_a_grid_that_is_too_coarse():
    initial, times = states(2, seed=3), [0.1, 0.2]
    true, plain, damped = (
        frames(shoal.load("burgers/solver", viscosity=0.001, **settings).predict(initial, times))
        for settings in ({"refinement": 0.7}, {"refinement": 0.3}, {"refinement": 0.3, "damping": 1})
    )
    assert relative_error(damped, true).mean() < 0.9 * relative_error(plain, true).mean()


def test_a_state_past_the_largest_grid_is_refused():
    with pytest.raises(shoal.ShoalError, match="over the limit of 2048²"):
        shoal.load("burgers/solver", viscosity=1e-5).predict(states(1))
