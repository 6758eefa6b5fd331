"""Writing a prediction to the file that a user names."""

import itertools
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.ensemble.io.tables import Table, write_table
from shoal.ensemble.store.lock import lock_output
from shoal.ensemble.store.store import escape_names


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


def write_prediction(answer: xr.Dataset, out: Path, given: Any = None, spread: bool = False) -> None:
    """The file appears whole or not at all. If the inputs were `given` as a table, its columns come first.

    With `spread`, a CSV file has a column for each value of an array. Otherwise it has only the single quantities.
    """
    if isinstance(given, Table) and out.suffix.lower() != ".csv":
        columns = _carried(given, answer)
        answer = answer.assign_coords(
            {re.sub(r"[/\\]|^\W|^$", "_", str(n)): ("member", c.to_numpy()) for n, c in columns.items()}
        )
    with lock_output(out), tempfile.TemporaryDirectory(dir=out.parent, suffix=".partial") as scratch:
        draft = Path(scratch, "new")
        match out.suffix.lower():
            case ".nc":
                escape_names(answer).to_netcdf(draft, engine="h5netcdf")
            case ".csv":
                write_table(_quantities(answer, given, spread), draft)
            case ".zarr":
                answer = escape_names(answer)
                plain = {name: {"compressors": None} for name in answer.data_vars}
                answer.to_zarr(draft, consolidated=False, zarr_format=3, encoding=plain)
                if out.exists():
                    out.rename(Path(scratch, "old"))
        draft.replace(out)


def _carried(given: Table, answer: xr.Dataset) -> pd.DataFrame:
    """The table's own columns. One that is named like an output, or like an earlier one, gets `_given` added."""
    names: list[str] = []
    for name in given.cells.columns:
        while name in (*answer.variables, *answer.dims, *names):
            name += "_given"
        names.append(name)
    return given.cells.set_axis(names, axis=1).reset_index(drop=True)


def array_names(answer: xr.Dataset) -> list[str]:
    """The outputs that are more than one number for a member at a time."""
    return [str(name) for name, values in answer.items() if not set(values.dims) <= {"member", "time"}]


def _quantities(answer: xr.Dataset, given: Any, spread: bool) -> pd.DataFrame:
    """A row for each member, or for each member and time."""
    arrays = array_names(answer)
    single = answer[[name for name in answer if name not in arrays]]
    if spread and any("time" in answer[name].dims for name in arrays):
        single = single.assign_coords(time=answer["time"])
    rows = {dim: single.sizes[dim] for dim in ("member", "time") if dim in single.dims}
    table = single.to_dataframe(list(rows)).reset_index()
    for name in arrays if spread else ():
        dims = [dim for dim in answer[name].dims if dim not in rows]
        values = answer[name].variable.set_dims(rows | dict(answer[name].sizes)).transpose(*rows, *dims).values
        places = itertools.product(*([f"{dim}={label}" for label in answer[dim].to_index()] for dim in dims))
        columns = [f"{name}[{' '.join(place)}]" for place in places]
        table = pd.concat([table, pd.DataFrame(values.reshape(len(table), -1), columns=columns)], axis=1)
    if not isinstance(given, Table):
        return table
    return pd.concat([_carried(given, answer).iloc[table.pop("member")].reset_index(drop=True), table], axis=1)


def write_ranking(table: pd.DataFrame, out: Path) -> None:
    if out.suffix.lower() != ".csv":
        raise ShoalError(f"{out}: a ranking cannot be written as '{out.suffix}': use .csv")
    with lock_output(out):
        if out.is_dir() or (out.exists() and b"_mean_low" not in out.read_bytes()[:100_000]):
            raise ShoalError(f"{out} exists and is not an earlier ranking: choose another --out")
        write_table(table, out)
