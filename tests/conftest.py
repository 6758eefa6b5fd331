import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture
def study():
    """A study of several shards that takes a fraction of a second."""
    return {
        "model": "burgers/stencil",
        "members": 150,
        "times": [0.1, 0.2],
        "exceedance": {"u": [0.5]},
        "correct_with": "none",
    }


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr("shoal.ensemble.running.plan.Plan.shard_size", lambda plan: 32)


@pytest.fixture
def recipe():
    return {
        "equation": "burgers",
        "problem": {"viscosity": 0.01, "grid": 32},
        "vary": {"viscosity": [0.01, 0.02]},
        "inputs": [{"distribution": "fourier", "modes": 2}],
        "network": {"kind": "stencil", "pairs": 4},
        "step": 0.05,
        "horizon": 0.2,
        "loss": {"kind": "teacher", "pool": 8, "reuse": 3},
        "unroll": [1, 2],
        "steps": 4,
        "batch": 3,
        "learning_rate": 0.03,
        "validate_every": 2,
        "validation_members": 4,
        "covers": {"members": 4},
    }


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
