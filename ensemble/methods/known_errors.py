"""Where a validation's results lie in its store, and the known errors that a study may take from them."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import xarray as xr
from pydantic import TypeAdapter

from shoal.core.errors import ShoalError
from shoal.core.model import Model
from shoal.core.problem import settings_of
from shoal.core.residuals import Residuals
from shoal.ensemble.running.catalogue import SOLVERS
from shoal.ensemble.running.reuse import changed_files
from shoal.physics.rollout import SAME_TIME


def slug(model: Model) -> str:
    """A name for a model's groups. Its hash keeps apart models of one name."""
    words = re.sub(r"[\W_]+", "_", model.name, flags=re.ASCII).strip("_")[-40:]
    return f"{words}_{hashlib.sha256(model.fingerprint.encode()).hexdigest()[:8]}"


def validated_residuals(path: Path, model: Model, solver: Model, times: Sequence[float]) -> Residuals:
    """They must be of `model` as it is now, on its problem and times, and against `solver` or one of its kind."""

    def refusal(cause: str) -> ShoalError:
        return ShoalError(f"{path} {cause}: run `shoal validate` with --study into a new store")

    for group in sorted(path.glob(f"validation_*{slug(model)[-9:]}")):
        root, facts = (xr.open_zarr(place, consolidated=False).attrs for place in (path, group))
        held, asked = root["study"]["problem"], settings_of(model.problem)
        if held != asked and not model.user_code:  # a function's constants are in its fingerprint
            raise refusal(f"validates {model.name} on another problem ({held} there, {asked} here)")
        if times and times[-1] > root["study"]["times"][-1] + SAME_TIME:
            raise refusal(f"validates {model.name} up to t = {root['study']['times'][-1]:g} only")
        if not root["model_hash"].startswith(solver.fingerprint) and facts["against"] not in SOLVERS:
            raise refusal(f"validates {model.name} against another model than {solver.name} as it is now")
        for owner, members in ((model, facts["prediction"]), (solver, "members")):
            for name in changed_files(path, members, owner):
                raise refusal(f"holds no validation of {model.name} as it is now ({name} has changed)")
        return TypeAdapter(Residuals).validate_python(facts["residuals"])
    raise refusal(f"holds no validation of {model.name} as it is now")
