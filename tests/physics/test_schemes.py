import numpy as np
import pytest
import torch

import shoal
from shoal.physics.burgers import Burgers
from shoal.physics.heat import Heat
from shoal.physics.schemes import Derivatives, Scheme
from support import cole_hopf


def mode(problem):
    """A wave that fits the boundary, its x-derivative, and its eigenvalue under the Laplacian."""
    x, y = np.meshgrid(*[problem.coordinates(())["x"]] * 2, indexing="ij")
    k, m = (2 * np.pi, 4 * np.pi) if problem.periodic else (3 * np.pi, 2 * np.pi)
    return np.sin(k * x) * np.sin(m * y), k * np.cos(k * x) * np.sin(m * y), -(k**2 + m**2)


@pytest.mark.parametrize("boundary", ["periodic", "dirichlet"])
@pytest.mark.parametrize(("space", "order"), [("sobel", 2), ("central", 2), ("high_order", 6)])
def test_order_in_space(space, order, boundary):
    def errors(cells):
        problem = Heat(grid=cells - (boundary == "dirichlet"), boundary=boundary)
        wave, slope, eigenvalue = mode(problem)
        derivatives, q = Derivatives(space, 1 / cells, problem.periodic), torch.from_numpy(wave)
        found = (derivatives.along(q, 0), derivatives.along(q.T, 1).T, derivatives.laplacian(q))
        return np.array(
            [abs(a.numpy() - b).max() for a, b in zip(found, (slope, slope, eigenvalue * wave), strict=True)]
        )

    np.testing.assert_allclose(np.log2(errors(32) / errors(64)), order, atol=0.1)


@pytest.mark.parametrize(("theta", "order"), [(0, 1), (0.5, 2), (0.8, 1), (1, 1)])
def test_order_in_time_against_cole_hopf(theta, order):
    initial, exact = cole_hopf([0, 0.04], 0.02, grid=32, steepness=0.25)

    def error(steps):
        q = torch.from_numpy(initial)
        for _ in range(steps):
            q = Scheme("high_order", theta).advance(Burgers(0.02, 32), q, 0.04 / steps)
        return abs(q.numpy() - exact).max()

    assert np.log2(error(4) / error(8)) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("theta", [0, 0.5, 1])
def test_the_residual_vanishes_on_the_schemes_own_steps(theta):
    problem, scheme = Heat(grid=16, source=2, source_width=0.1), Scheme("central", theta)
    q = torch.from_numpy(np.random.default_rng(0).random((1, 1, 16, 16)))
    path = torch.stack([q, scheme.advance(problem, q, 0.1)], dim=1)
    torch.testing.assert_close(scheme.changes(problem, path, 0.1), path.diff(dim=1), atol=1e-9, rtol=0)


@pytest.mark.parametrize("boundary", ["periodic", "dirichlet"])
@pytest.mark.parametrize("grid", [32, 33])
def test_the_heat_solver_decays_a_mode_exactly(boundary, grid):
    solver = shoal.load("heat/solver", grid=grid, boundary=boundary, diffusivity=0.01)
    wave, _, eigenvalue = mode(solver.model.problem)
    expected = [wave * np.exp(0.01 * eigenvalue * time) for time in (0, 0.3, 2)]
    np.testing.assert_allclose(solver.predict(wave[np.newaxis], [0, 0.3, 2])["u"][0], expected, atol=2e-7)


def test_the_heat_solver_spreads_a_hill_as_a_gaussian():
    hill = Heat().bump(np.array([0.5]), np.array([0.45]), 0.05)
    width = (0.05**2 + 2 * 0.0003) ** 0.5
    expected = (0.05 / width) ** 2 * Heat().bump(np.array([0.5]), np.array([0.45]), width)
    np.testing.assert_allclose(shoal.load("heat/solver").predict(hill, [1])["u"][0], expected, atol=2e-7)


def test_a_source_heats_a_periodic_square_and_reaches_a_steady_state_between_walls():
    cold = np.zeros((1, 63, 63))
    periodic = shoal.load("heat/solver", grid=63, boundary="periodic", source=2).predict(cold, [0.5])
    np.testing.assert_allclose(periodic["u"], 1, rtol=1e-6)
    # The centre value of −Δu = 1 on the unit square, from its double sine series.
    steady = shoal.load("heat/solver", grid=63, diffusivity=1, source=1).predict(cold, [50])
    assert steady["peak"].item() == pytest.approx(0.0736714, rel=1e-3)
