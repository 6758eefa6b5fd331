"""Where a validation's results lie in its store, and the residuals among them."""

import hashlib
import re
from pathlib import Path

import xarray as xr
from pydantic import TypeAdapter

from shoal.emulators.folder import Residuals
from shoal.physics.errors import ShoalError
from shoal.physics.model import Model


def slug(model: Model) -> str:
    """A name for a model's groups. Its hash keeps apart models of one name."""
    words = re.sub(r"[\W_]+", "_", model.name, flags=re.ASCII).strip("_")[-40:]
    return f"{words}_{hashlib.sha256(model.fingerprint.encode()).hexdigest()[:8]}"


def validated_residuals(store: Path, model: Model) -> Residuals:
    for group in sorted(store.glob(f"validation_*{slug(model)[-9:]}")):
        return TypeAdapter(Residuals).validate_python(xr.open_zarr(group, consolidated=False).attrs["residuals"])
    raise ShoalError(f"{store} holds no validation of {model.name} as it is now: run `shoal validate` into it")
