"""Opening users' files of arrays: NumPy's, NetCDF, HDF5 and Zarr."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shoal.core.errors import ShoalError
from shoal.core.names import given_name
from shoal.ensemble.io.variables import LARGEST_INPUT

SUFFIXES = (".npy", ".npz", ".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".zarr")

# A unit of time on an input, such as "days", must not turn its numbers into dates.
_AS_NUMBERS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


def open_arrays(path: Path) -> np.ndarray | Mapping[str, Any]:
    """The one array of a file that gives it no name, or else its variables, which are read when they are used."""
    import h5py

    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if suffix == ".npz":
            return _unpack(path)
        if path.is_dir():
            return _zarr(path)
        if h5py.is_hdf5(path):
            groups = xr.open_groups(path, engine="h5netcdf", phony_dims="sort", **_AS_NUMBERS)
            # xarray tells a Zarr array's own fill value under this key, and leaves out that of HDF5.
            with h5py.File(path) as file:
                for place, group in groups.items():
                    for name, variable in group.variables.items():
                        variable.encoding["fill_value"] = getattr(file[place].get(name), "fillvalue", 0)
            return _by_name(groups)
        return _by_name({"": xr.open_dataset(path, engine="scipy", **_AS_NUMBERS)})
    except (ValueError, TypeError, KeyError, IndexError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ShoalError(f"{path} is not a readable {suffix} file ({cause:.100}): save it again") from None


def _unpack(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > LARGEST_INPUT:
            raise ShoalError(f"{path} unpacks to over 8 GB: split it")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return arrays["arr_0"] if list(arrays) == ["arr_0"] else dict(arrays)
    except MemoryError:
        raise ShoalError(f"{path} declares an array that is too large for memory: split it") from None


def _zarr(path: Path) -> Mapping[str, Any]:
    """Of a study's store, the members."""
    groups = xr.open_groups(path, engine="zarr", chunks=None, consolidated=False, **_AS_NUMBERS)
    if "shoal_format" not in groups["/"].attrs:
        return _by_name(groups)
    if not groups["/"].attrs.get("complete"):
        raise ShoalError(f"{path} is not finished: run its study again, which resumes it")
    if "design" in groups["/members"].dims:
        raise ShoalError(f"{path} crosses members with designs: give a study without them")
    return _by_name({"": groups["/members"]})


def _by_name(groups: Mapping[str, xr.Dataset]) -> dict[str, xr.DataArray]:
    """The variables of all groups of a file, by their own names, or by their paths where several share a name."""
    found = [(path, given_name(name), group[name]) for path, group in groups.items() for name in group.variables]
    counts = Counter(name for _, name, _ in found)
    return {name if counts[name] == 1 else f"{path}/{name}".lstrip("/"): array for path, name, array in found}
