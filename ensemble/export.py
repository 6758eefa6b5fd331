"""Writing a prediction to the file that a user names."""

import json
import tempfile
from pathlib import Path

import xarray as xr

from shoal.ensemble.claim import claim
from shoal.physics.errors import ShoalError


def check_destination(out: Path, source: Path) -> None:
    """An earlier prediction may be replaced; the input and any other folder may not."""
    if out.suffix.lower() not in (".nc", ".zarr", ".csv"):
        raise ShoalError(f"{out}: predictions cannot be written as '{out.suffix}': use .nc, .zarr or .csv")
    if source.resolve().is_relative_to(out.resolve()):
        raise ShoalError(f"{out} holds the input: choose another --out")
    if out.exists() and (out.is_dir() or out.suffix.lower() == ".zarr") and not _is_prediction(out):
        raise ShoalError(f"{out} exists and is not an earlier prediction: choose another --out")


def _is_prediction(folder: Path) -> bool:
    root = folder / "zarr.json"
    return root.is_file() and "shoal_model" in json.loads(root.read_bytes()).get("attributes", {})


def write_prediction(answer: xr.Dataset, out: Path) -> None:
    """The file appears whole or not at all."""
    with claim(out), tempfile.TemporaryDirectory(dir=out.parent, suffix=".partial") as scratch:
        draft = Path(scratch, "new")
        match out.suffix.lower():
            case ".nc":
                answer.to_netcdf(draft, engine="h5netcdf")
            case ".csv":
                answer.drop_dims(["x", "y"]).to_dataframe(["member", "time"]).to_csv(draft)
            case ".zarr":
                plain = {name: {"compressors": None} for name in answer.data_vars}
                answer.to_zarr(draft, consolidated=False, zarr_format=3, encoding=plain)
                if out.exists():
                    out.rename(Path(scratch, "old"))
        draft.replace(out)
