"""Inputs, designs, correction, tolerances, the budget and sensitivity, through whole studies."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scipy import stats

import shoal
from shoal.ensemble.methods.study import load_study
from support import ROOT, UNIT, Interrupt, files, interrupt_at, states

OWN = ROOT / "examples" / "own"


def costing(seconds):
    return lambda function: setattr(function, "cost", seconds) or function


@costing(1e-6)
def echo(**inputs):
    return {f"seen_{name}": values for name, values in inputs.items()}


@costing(1e-6)
def biased(x):
    return {"q": x + 0.1 + 0.01 * np.sin(9 * x)}


@costing(0.05)
def exact(x):
    return {"q": x}


def drawn(study, members=None):
    draws = load_study({"model": echo} | study).draws
    return next(draws.inputs(members or range(draws.count), draws.count))


@pytest.mark.parametrize("design", ["random", "lhs", "sobol"])
def test_distributions_are_those_named(design):
    expected = {
        "uniform": ({"low": -1, "high": 3}, stats.uniform(-1, 4)),
        "normal": ({"mean": 2, "std": 3}, stats.norm(2, 3)),
        "truncated_normal": ({"mean": 1, "std": 2, "low": 0, "high": 5}, stats.truncnorm(-0.5, 2, 1, 2)),
        "lognormal": ({"median": 3, "sigma": 0.5}, stats.lognorm(0.5, scale=3)),
        "beta": ({"a": 2, "b": 5, "scale": 2}, stats.beta(2, 5, scale=2)),
    }
    inputs = {name: {"distribution": name, **keys} for name, (keys, _) in expected.items()}
    inputs |= {"c": {"distribution": "choice", "values": [1, 5], "weights": [3, 1]}, "k": 2.5}
    members = drawn({"inputs": inputs | {"p": {"distribution": "poisson", "mu": 4}}, "members": 4000, "design": design})
    for name, (_, distribution) in expected.items():
        assert stats.kstest(members[name], distribution.cdf).statistic < (0.03 if design == "random" else 0.004), name
    assert (members["c"].dtype, members["p"].dtype, set(members["k"])) == (np.int64, np.int64, {2.5})
    assert [members["c"].mean(), members["p"].mean()] == pytest.approx([2, 4], abs=0.1)
    assert abs(np.corrcoef(members["uniform"], members["normal"])[0, 1]) < 0.05


@given(st.sampled_from(["random", "lhs", "sobol"]), st.integers(0, 600), st.integers(1, 99))
def test_a_member_depends_on_its_index_alone_in_every_design(design, start, count):
    study = {"inputs": {"x": UNIT, "y": UNIT}, "members": 700, "design": design}
    part = drawn(study | {"inputs": {"y": UNIT, "x": UNIT}}, range(start, start + count))
    np.testing.assert_array_equal(part["y"], drawn(study)["y"][start : start + count])


@pytest.mark.parametrize("design", ["lhs", "sobol"])
def test_random_fields_keep_their_distribution_in_a_design(design):
    def sample(design):
        return drawn({"model": "burgers/solver", "problem": {"grid": 16}, "members": 512, "design": design})["initial"]

    for measure in (lambda q: q[:, 1].mean(axis=(1, 2)), lambda q: q[:, 0].std(axis=(1, 2))):
        assert stats.ks_2samp(measure(sample(design)), measure(sample("random"))).pvalue > 0.01


def test_grids_cross_given_members_and_the_store_holds_what_was_evaluated(tmp_path):
    inputs = {"g": {"distribution": "grid", "low": 0, "high": 0.3, "step": 0.1}, "i": [2**53 + 1, 7], "v": np.eye(2)}
    members = shoal.run({"model": echo, "inputs": inputs}, tmp_path / "study.zarr")["members"]
    assert members["g"].values.tolist() == [0, 0, 0.1, 0.1, 0.2, 0.2, 0.3, 0.3]
    assert members["i"].values.tolist() == [2**53 + 1, 7] * 4
    np.testing.assert_array_equal(members["v"], members["seen_v"])


def test_given_states_and_an_uncertain_viscosity_are_those_solved(tmp_path):
    np.save(tmp_path / "states.npy", states(3))
    study = {"model": "burgers/stencil", "inputs": {"initial": tmp_path / "states.npy"}, "times": 0.2, "members": 6}
    study |= {"problem": {"viscosity": {"distribution": "choice", "values": [0.006, 0.02]}}, "correct_with": "none"}
    members = shoal.run(study, tmp_path / "study.zarr")["members"].to_dataset()
    assert set(members["status"].values) == {0, 1}
    for index in range(6):
        member, viscosity = members.isel(member=index), members["viscosity"][index].item()
        model = shoal.load("burgers/stencil" if viscosity < 0.01 else "burgers/solver", viscosity=viscosity)
        xr.testing.assert_equal(model.predict(states(3)[index % 3], 0.2)["u"][0], member["u"])


def test_designs_share_their_random_numbers_and_are_ranked(tmp_path):
    (tmp_path / "designs.csv").write_text("name;centre;gain\n=low;1,5;1\nwide;1;4\nhigh;3;1\n")

    def model(centre, gain, x):
        return {"q": centre + gain * x}

    study = {
        "model": model,
        "designs": tmp_path / "designs.csv",
        "inputs": {"x": UNIT},
        "members": 1024,
        "design": "sobol",
    }
    study |= {"offsets": {"centre": {"distribution": "normal", "std": 0.01}}, "sensitivity": {"members": 256}}
    tree = shoal.run(study | {"correct_with": model, "exceedance": {"q": 3.5}}, tmp_path / "study.zarr")
    np.testing.assert_allclose(tree["members/q"][:, 2] - tree["members/q"][:, 0], 1.5)
    np.testing.assert_allclose(tree["members/centre"].std("member"), 0.01, rtol=0.05)
    np.testing.assert_allclose(tree["statistics/q_mean"], [2, 3, 3.5], atol=1e-3)
    np.testing.assert_allclose(tree["statistics/q_exceedance"][0], [0, 0.375, 0.5], atol=0.01)
    assert tree["statistics/q_sobol_total"].dims == ("input", "design")
    assert shoal.rank(tree)["name"].tolist() == ["=low", "wide", "high"]
    assert shoal.rank(tree, "q_q0.95", descending=True)[["rank", "name"]].to_numpy().tolist() == [
        [1, "wide"],
        [2, "high"],
        [3, "=low"],
    ]


def test_correction_is_the_default_and_removes_the_bias(tmp_path):
    study = {"model": "heat/fno", "members": 32, "times": [0.1], "exceedance": {"u": 0.5, "peak": 0.99}}
    tree = shoal.run(study, tmp_path / "study.zarr")
    statistics, audit = tree["statistics"], tree["audit"].to_dataset()
    true = shoal.load("heat/solver").predict(audit["initial"], [0.1])
    np.testing.assert_allclose(audit["u"] - audit["u_error"], true["u"], atol=1e-6)
    np.testing.assert_allclose(statistics["u_mean_raw"], tree["members/u"].mean("member"), atol=1e-6)
    solved = shoal.load("heat/solver").predict(tree["members/initial"], [0.1])["u"]
    for name, exact in (
        ("mean", solved.mean("member")),
        ("std", solved.std("member", ddof=1)),
        ("quantile", solved.quantile([0.05, 0.5, 0.95], "member")),
    ):
        left, raw = (np.abs(statistics[f"u_{name}{end}"].values - exact.values).mean() for end in ("", "_raw"))
        assert left < 0.9 * raw, name
    assert not np.isin(audit["initial"][:, 0, 32, 32], tree["members/initial"][:, 0, 32, 32]).any()
    assert statistics.attrs["intervals_cover"].endswith("relative to heat/solver")
    for name in ("u", "peak"):
        low, best, high = (statistics[f"{name}_exceedance{end}"] for end in ("_low", "", "_high"))
        assert ((low >= 0) & (low <= best) & (best <= high) & (high <= 1) & (low < high)).all()


@pytest.fixture
def corrected():
    return {"model": biased, "inputs": {"x": UNIT}, "members": 2000, "exceedance": {"q": 0.9}, "correct_with": exact}


@pytest.mark.parametrize("stage", ["audit", "boundary", "sensitivity"])
def test_every_stage_resumes_to_the_same_bytes(corrected, stage, tmp_path):
    corrected["sensitivity"] = {"members": 64}
    shoal.run(corrected, tmp_path / "whole.zarr", workers=0)
    with pytest.raises(Interrupt):
        shoal.run(corrected, tmp_path / "resumed.zarr", workers=0, progress=interrupt_at(stage, 8))
    shoal.run(corrected, tmp_path / "resumed.zarr", workers=0)
    assert files(tmp_path / "resumed.zarr") == files(tmp_path / "whole.zarr")


def test_intervals_follow_the_confidence_and_audits_are_never_thrown_away(corrected, tmp_path):
    def width(**change):
        statistics = shoal.run(corrected | change, tmp_path / "study.zarr", workers=0)["statistics"]
        return (statistics["q_mean_high"] - statistics["q_mean_low"]).item()

    usual, audit = width(), files(tmp_path / "study.zarr" / "audit")
    assert width(confidence=0.5) / usual == pytest.approx(0.6745 / 1.96, rel=0.01)
    assert width(correct_with=lambda x: {"q": 2 * x}) > usual
    assert width() == usual
    assert files(tmp_path / "study.zarr" / "audit") == audit
    assert len(list((tmp_path / "study.zarr").glob("audit_*"))) == 1


def test_the_solver_runs_alone_where_that_is_cheaper(tmp_path):
    notes, study = [], {"model": "heat/fno", "times": [0.1], "tolerance": {"average_mean": 1e-3}}
    tree = shoal.run(study, tmp_path / "study.zarr", progress=lambda progress: notes.append(progress.note))
    assert tree.attrs["study"]["model"] == "heat/solver"
    assert "audit" not in tree
    assert any("alone is cheaper" in note for note in notes)
    assert shoal.run(study, tmp_path / "study.zarr").attrs == tree.attrs


def test_the_budget_stops_a_study_before_it_begins(tmp_path):
    notes = []
    study = {"model": "levee/scinet", "members": 100_000, "inputs": {"a": {"distribution": "normal", "std": 6}}}
    with pytest.raises(
        shoal.ShoalError, match=r"outside the emulator's range.*10 minutes: narrow the inputs.*solver_budget"
    ):
        shoal.run(study, tmp_path / "study.zarr", progress=lambda progress: notes.append(progress.note))
    assert notes[0].startswith("Expected solver runs: 9,")
    assert not (tmp_path / "study.zarr").exists()


def test_the_budget_also_stops_members_that_fail_unforeseen(corrected, tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.ensemble.running.plan.Plan.shard_size", lambda plan: 100)
    study = corrected | {
        "model": lambda x: {"q": np.where(x < 0.5, x, np.nan)},
        "solver_budget": "30 s",
        "exceedance": {},
    }
    with pytest.raises(shoal.ShoalError, match="over the solver_budget of 30 s"):
        shoal.run(study, tmp_path / "study.zarr", workers=0)
    tree = shoal.run(study | {"solver_budget": 5}, tmp_path / "study.zarr", workers=0)
    np.testing.assert_array_equal(tree["members/status"], tree["members/x"] >= 0.5)
    np.testing.assert_array_equal(tree["members/q"], tree["members/x"])


def test_the_example_function_is_corrected_to_ishigami(tmp_path):
    statistics = shoal.run(OWN / "ishigami.yaml", tmp_path / "study.zarr")["statistics"]
    assert statistics["y_mean_raw"] < statistics["y_mean_low"] < 3.5 < statistics["y_mean_high"]


@pytest.mark.parametrize("failing", [False, True])
def test_sobol_indices_are_ishigamis(failing, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OWN)
    from ishigami import model

    def fragile(x1, x2, x3):
        if failing and (np.sin(1e4 * (x1 + x2 + x3)) > 0.9999).any():
            raise ValueError
        return {"y": 1e-9 * model(x1, x2, x3)["y"] + 1e-6}

    study = YAML(typ="safe").load(OWN / "ishigami.yaml") | {"model": fragile, "correct_with": "none", "members": 4096}
    tree = shoal.run(study, tmp_path / "study.zarr")
    statistics = tree["statistics"]
    assert (tree["sensitivity/status"] == 2).any() == failing
    assert statistics.attrs["members"] + statistics.attrs["members_failed"] == 4096
    for order, true in (("first", [0.3139, 0.4424, 0]), ("total", [0.5576, 0.4424, 0.2437])):
        low, best, high = (
            statistics[f"y_sobol_{order}{end}"].sel(input=["x1", "x2", "x3"]) for end in ("_low", "", "_high")
        )
        np.testing.assert_allclose(best, true, atol=0.02)
        assert ((low <= best) & (best < high) & (high - low < 0.06)).all()


def test_a_random_field_is_one_input_of_a_fields_indices(tmp_path):
    """Heat is linear, so the state and the source share each point's variance in a known ratio."""
    inputs = {"initial": {"distribution": "noise"}, "source": UNIT}
    study = {
        "model": "heat/solver",
        "problem": {"grid": 16, "boundary": "periodic", "diffusivity": 1e-9},
        "inputs": inputs,
    }
    study |= {"members": 8, "times": [0.5], "sensitivity": {"members": 1024}}
    indices = shoal.run(study, tmp_path / "study.zarr")["statistics/u_sobol_total"]
    assert indices.dims == ("input", "time", "x", "y")
    np.testing.assert_allclose(indices.mean(["time", "x", "y"]).sel(input=["initial", "source"]), [0.8, 0.2], atol=0.02)


def test_a_users_equation_trains_an_emulator_that_a_study_corrects(tmp_path):
    model = shoal.train(OWN / "allen_cahn.yaml", tmp_path / "model", workers=0)
    assert model.model.card.error < 0.03
    shutil.copy(OWN / "allen_cahn.py", tmp_path)
    solver = shoal.load("allen_cahn:rate/solver", grid=16, diffusivity=0.005)
    uniform = solver.predict(np.full((1, 16, 16), 0.2), [1.0])["u"]
    np.testing.assert_allclose(uniform, 0.2 * np.e / np.sqrt(1 + 0.04 * (np.e**2 - 1)), rtol=1e-4)
    study = {
        "model": "model",
        "members": 32,
        "inputs": {"initial": YAML(typ="safe").load(OWN / "allen_cahn.yaml")["inputs"][0]},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    facts = shoal.run(tmp_path / "study.yaml", tmp_path / "study.zarr")["statistics"].attrs
    assert facts["intervals_cover"].endswith("allen_cahn:rate/solver")
    assert facts["members_rerouted"] < 8
    assert 0 < facts["relative_errors"]["u"] < 0.03

    named = study | {"model": str(tmp_path / "model"), "correct_with": "allen_cahn:rate/solver"}
    assert shoal.run(named, tmp_path / "named.zarr")["statistics"].attrs["relative_errors"] == facts["relative_errors"]
    results = shoal.validate(named["model"], named["correct_with"], tmp_path / "check.zarr", study=study, members=4)
    assert 0 < results["error"].item() < 0.03


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {"a": {"distribution": "gauss"}}}, "no distribution 'gauss'"),
        ({"inputs": {"a": {"distribution": "gamma"}}}, "give valid a, loc, scale"),
        ({"inputs": {"a": {"distribution": "uniform", "low": 2, "high": 1}}}, "low below high"),
        ({"inputs": {"a": {"distribution": "normal", "sigma": 2}}}, "unknown key 'sigma'"),
        ({"inputs": {"wave_hight": 1}}, "did you mean 'wave_height'"),
        ({"inputs": {"a": [1, 2, 3]}}, "a multiple of 3"),
        ({"inputs": {"a": [1, 2], "n": [1, 2, 3]}}, "differ in their numbers"),
        ({"inputs": {"a": UNIT}, "designs": {"a": [1, 2]}}, "under offsets"),
        ({"offsets": {"a": UNIT}}, "table of designs has no 'a'"),
        ({"designs": {"a": [1, 2]}}, "'n' is missing: add it, there or to the table"),
        ({"designs": {"a": [1, 2], "n": [1, 1], "name": ["one"]}}, "give each as many"),
        ({"inputs": {"duration": UNIT}}, "put it under problem"),
        ({"tolerance": {"d_star_mean": 1e-4}}, "drop it or 'members'"),
        ({"tolerance": {"d_star": 1e-4}, "members": None}, "did you mean 'd_star_mean'"),
        ({"members": None}, "'members' is missing"),
        ({"correct_with": "burgers/solver"}, "solves burgers, not levee"),
        ({"times": [1]}, "no snapshots"),
        ({"design": "lhs", "members": 10**8}, "use 'design: sobol'"),
        ({"model": "no_such_module:f"}, "cannot be imported"),
        ({"model": exact, "inputs": {"z": UNIT}}, "give it under inputs|use one of x"),
        ({"model": lambda x: x, "inputs": {"x": UNIT}}, "return a dict"),
        ({"model": lambda x: {"q": 1.0}, "inputs": {"x": UNIT}}, "a row for each member"),
        ({"model": lambda x: {"status": x}, "inputs": {"x": UNIT}}, "which is taken"),
        ({"model": lambda x: 1 / 0, "inputs": {"x": UNIT}}, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_study_is_named(change, message, tmp_path):
    with pytest.raises(shoal.ShoalError, match=message):
        shoal.run({"model": "levee/scinet", "members": 10} | change, tmp_path / "study.zarr")
    assert not list(tmp_path.iterdir())


def test_arrays_of_outputs_are_listed_cell_by_cell(tmp_path):
    study = {
        "model": lambda x: {"q": np.outer(x, [1, 2]), "long": np.outer(x, range(20))},
        "inputs": {"x": UNIT},
        "members": 64,
    }
    table = shoal.rank(shoal.run(study, tmp_path / "study.zarr"))
    assert table["q[1]_mean"].item() == 2 * table["q[0]_mean"].item()
    assert not table.filter(like="long").size
    shoal.report(tmp_path / "study.zarr", tmp_path / "report.html")
    assert "Fan charts" in (tmp_path / "report.html").read_text()


def test_a_report_is_self_contained_and_its_text_is_text(tmp_path):
    from html.parser import HTMLParser

    evil = "<script>$\\bad{$"
    pd.DataFrame({evil: [evil, "b"], "a": [1, 2], "n": [3, 3]}).to_csv(tmp_path / "designs.csv", index=False)
    study = {"model": "levee/scinet", "designs": tmp_path / "designs.csv", "offsets": {"a": UNIT}, "members": 64}
    study |= {
        "correct_with": {"members": 8},
        "sensitivity": {"members": 64},
        "exceedance": {"d_star": 0.535},
    }
    shoal.run(study, tmp_path / "study.zarr")
    shoal.report(tmp_path / "study.zarr", tmp_path / "report.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert "script" not in dict(tags)
    assert all(value.startswith(("data:", "#")) for _, keys in tags for key, value in keys if key in ("src", "href"))
    assert any(text.startswith(f"{evil} {evil}") for text in texts)
    titles = [
        "Answers",
        "Distributions",
        "Convergence",
        "Sensitivity",
        "Emulator error",
        "What else moves d_star",
        "Provenance",
    ]
    assert [text for text in texts if text in titles] == titles * 2
