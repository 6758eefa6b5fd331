import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.physics.levee import Levee
from shoal.reference.boussinesq.basin import Basin

COARSE = {"grid": 100}


def solve(inputs, times=None, **settings):
    return shoal.load("levee/solver", **settings).predict(inputs, times)


def test_d_star_is_that_of_funwave_and_of_the_shipped_table():
    """The values are those of FUNWAVE-TVD (Shi et al. 2012, commit f6c17e0) on the same grid, and the whole basin.

    At (10, 1) two bores meet at the gauge in a jet two cells wide. A wall along the middle would put d* 5 mm too high.
    """
    pairs = {"a": [10, -10, 5, -5, 10, 10], "n": [1, 1, 1, 2, 2, 6]}
    answer = solve(pairs)
    assert answer["d_star"][0].item() == pytest.approx(0.55138, abs=2.5e-3)
    np.testing.assert_allclose(answer["d_star"][1:], [0.52870, 0.536648, 0.537084, 0.520377, 0.516101], atol=7e-4)
    assert answer["peak_at_end"].values.tolist() == [0, 0, 1, 1, 0, 0]
    np.testing.assert_allclose(answer["gauge"].max("gauge_time"), answer["d_star"], atol=3e-4)
    table = pd.read_csv(Levee.table).set_index(["a", "n"])
    assert len(table) == 12_006
    np.testing.assert_allclose(
        answer["d_star"], table.loc[list(zip(*pairs.values(), strict=True)), "d_star"], atol=5e-6
    )


@pytest.mark.parametrize(
    ("a", "n", "settings"),
    [
        (10, 1, {}),
        (-10, 1, COARSE),
        (0, 2, COARSE | {"gauge_y": 31.3, "wave_height": 0.1}),
        (6.4, 3, COARSE | {"gauge_x": 33, "gauge_y": 12, "water_level": 0.6, "wave_width": 2}),
        (-7.7, 5, COARSE | {"gauge_y": 25.2, "friction": 0.002, "dispersion": False}),
        (4, 1, {"grid": 64, "levee_from": 20, "levee_to": 30, "bed": ((0, 0),), "wave_height": -0.08}),
        (10, 1, COARSE | {"wave_height": 0.4}),
    ],
)
def test_a_symmetric_levee_gives_the_answer_of_the_whole_basin(a, n, settings):
    from scipy.interpolate import RegularGridInterpolator

    problem = Levee(**settings)
    first, (crossings,) = problem.crossings({"a": np.array([a]), "n": np.array([n])})
    solid, bed, axis = problem.solid(first, crossings), -problem.depth()[:, None], problem.coordinates(())["x"]
    assert np.array_equal(solid, solid[:, ::-1])
    start = problem.wave()[:, :, None] + np.zeros(problem.grid)
    whole = Basin(problem.cell, problem.depth(), solid, start, problem.friction, problem.dispersion)

    def level():
        return problem.water_level + np.where(solid, bed, np.maximum(whole.state[0], bed))

    gauge = problem.gauge_x, problem.gauge_y
    d_star = max(RegularGridInterpolator((axis, axis), level())(gauge) for _ in whole.march(20))
    answer = solve({"a": a, "n": n}, [20], **settings)
    assert answer["d_star"].item() == pytest.approx(d_star, abs=5e-6)
    np.testing.assert_allclose(answer["level"][0, 0], level(), atol=2e-5)


def test_d_star_does_not_jump_where_a_levee_ceases_to_be_symmetric():
    """These two differ by two cells on one flank. With `levee_x` on a cell's edge, an end would move as well."""
    problem, pairs = Levee(levee_x=25.1), {"a": np.array([9.8, 9.8]), "n": np.array([1, 1.0001])}
    first, crossings = problem.crossings(pairs)
    solids = [problem.solid(first, crossed) for crossed in crossings]
    assert [np.array_equal(solid, solid[:, ::-1]) for solid in solids] == [True, False]
    assert np.ptp(solve(pairs, levee_x=25.1)["d_star"].values) < 3e-4


def test_the_levee_covers_the_cells_of_its_line():
    problem = Levee()
    first, (straight, wavy) = problem.crossings({"a": np.array([0, 10]), "n": np.array([1, 6])})
    assert np.argwhere(problem.solid(first, straight)).tolist() == [[125, j] for j in range(50, 200)]
    solid = problem.solid(first, wavy)[:, 50:200]
    assert (solid[:, 1:] & solid[:, :-1]).any(axis=0).all()
    assert np.flatnonzero(solid.any(axis=1))[[0, -1]].tolist() == [75, 174]


def test_nothing_leaks_through_the_most_winding_levee():
    """Across the whole basin, with a wave that starts on one side of it."""
    settings = {"levee_from": 0, "levee_to": 50, "wave_x": 4, "wave_width": 0.7, "bed": [[0, 0]], "duration": 12}
    level = solve({"a": 10, "n": 6}, [12], **settings)["level"][0, 0]
    behind = level["x"] > 25.3 + 10 * np.sin(6 * np.pi * level["y"] / 50)
    assert abs(level.where(behind & (level > 0)) - 0.5).max() < 1e-7
    assert abs(level.where(~behind & (level > 0) & (level["x"] > 20)) - 0.5).max() > 2e-3


def test_even_levees_and_their_mirror_images_give_one_answer():
    answer = solve({"a": [7.3, -7.3, 7.3, -7.3], "n": [4, 4, 3, 3]}, [9], **COARSE)
    np.testing.assert_allclose(answer["level"][0], answer["level"][1, :, :, ::-1], atol=2e-5)
    assert abs(answer["d_star"][0] - answer["d_star"][1]) < 1e-5 < 1e-3 < abs(answer["d_star"][2] - answer["d_star"][3])


def test_a_line_is_the_levee_that_it_traces():
    sine = 25 + 6.05 * np.sin(3 * np.pi * np.linspace(0, 1, 60))
    assert solve(sine, **COARSE)["d_star"].item() == pytest.approx(
        solve({"a": 6.05, "n": 3}, **COARSE)["d_star"].item(), abs=2e-4
    )
    assert solve({"line": [25, 25]}, **COARSE)["d_star"] == solve({"a": 0, "n": 1}, **COARSE)["d_star"]


def test_snapshots_hold_the_gauge_and_change_nothing():
    plain, shown = (solve({"a": 3, "n": 1}, times, gauge_x=20, gauge_y=30, **COARSE) for times in (None, [0, 4.5, 20]))
    assert "level" not in plain
    assert plain["d_star"] == shown["d_star"]
    around = shown["level"].sel(x=slice(19.6, 20.4), y=slice(29.6, 30.4)).mean(["x", "y"])
    np.testing.assert_allclose(around, shown["gauge"].sel(gauge_time=[0, 4.5, 20]), atol=1e-6)


def test_settings_act_as_they_should():
    def d_star(**settings):
        return solve({"a": 0, "n": 1}, **COARSE, **settings)["d_star"].item()

    assert d_star(wave_height=0) == pytest.approx(0.5, abs=1e-8)
    assert d_star(wave_height=0.03) < d_star() < d_star(wave_height=0.07)
    assert d_star(bed=[[26, 0], [36, 0.8]]) == pytest.approx(0.8)
    assert d_star(water_level=0.6) > 0.62
    mixed = solve({"a": 0, "n": 1, "wave_height": [0.07, 0.03]}, **COARSE)["d_star"]
    assert mixed.values.tolist() == [d_star(wave_height=0.07), d_star(wave_height=0.03)]


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ({"a": [1, 30], "n": 1}, {}, "member 1: its levee leaves the basin"),
        ({"a": 1, "n": 400}, {}, "too short for the grid"),
        ({"a": 0, "n": 1}, {"gauge_x": 25.1}, "covers the gauge"),
        ({"a": 1}, {}, "lacks 'n'"),
        ({"a": [1, 2], "n": [1, 2, 3]}, {}, "differ in their numbers of members"),
        ({"a": 1, "n": 1, "line": [25, 25]}, {}, "give one of them"),
        ({"a": 1, "n": 1, "grid": 50}, {}, "cannot differ between members"),
        ([[5.0, 3.0]], {}, "give a and n by name"),
        ({"a": 1, "n": 1}, {"water_level": -1}, "above the bed"),
        ({"a": 1, "n": 1}, {"bed": [[3, 0], [2, 1]]}, "in the order of x"),
    ],
)
def test_bad_input_is_named(inputs, settings, message):
    with pytest.raises(shoal.ShoalError, match=message):
        solve(inputs, **settings)
