"""Values that a file marks as missing, which become NaN."""

from typing import Any

import numpy as np
import xarray as xr

# What NetCDF leaves in a value that was never written, if its variable has no _FillValue: NC_FILL_* of netcdf.h.
FLOAT_FILL = 9.969209968386869e36
_INTEGER_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset"}


def decoded(array: xr.DataArray) -> xr.DataArray:
    """Unpacked by the CF conventions, and masked by the two that xarray leaves out: default fills and valid ranges."""
    if array.dtype.kind not in "fiu":
        return array
    if array.attrs.keys() & _UNDECODED:
        alone = xr.Dataset({"values": array.variable.to_base_variable()})
        variable = xr.decode_cf(alone, decode_times=False, decode_timedelta=False)["values"].variable
        array = xr.DataArray(variable, array.coords, name=array.name)
        array.encoding = variable.encoding
    attributes, encoding, values = array.attrs, array.encoding, array.values
    stored = np.dtype(encoding.get("dtype", array.dtype))
    packed = values
    if encoding.keys() & {"scale_factor", "add_offset"}:
        packed = (values.astype(float) - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1)
        packed = np.rint(packed) if stored.kind in "iu" else packed
    missing = np.zeros(values.shape, bool)
    if packed is not values and stored.kind == "f":
        missing |= np.isclose(packed, FLOAT_FILL)
    # Zero is the fill of every HDF5 or Zarr array that sets none, and so marks nothing.
    if fill := encoding.get("fill_value"):
        missing |= np.isclose(packed, fill) if packed is not values and stored.kind == "f" else packed == fill
    # Only what came from a file has a stored type. A plain HDF5 file, whose dimensions have no names, has no fill.
    netcdf = "dtype" in encoding and not any(str(dim).startswith("phony_dim") for dim in array.dims)
    if netcdf and stored.kind in "iu" and encoding.get("_FillValue") is None:
        missing |= packed == _INTEGER_FILLS[stored.str[1:]]
    ends: Any = attributes.get("valid_range", (attributes.get("valid_min"), attributes.get("valid_max")))
    for end, beyond in zip(np.ravel(ends), (np.less, np.greater), strict=False):
        if isinstance(end, int | float | np.number):
            # CF wants the range in packed units. One of floats, for packed integers, can only be in unpacked ones.
            unpacked = stored.kind in "iu" and np.asarray(end).dtype.kind == "f"
            compared = values if unpacked else packed
            missing |= beyond(compared, compared.dtype.type(end) if compared.dtype.kind == "f" else end)
    return array.copy(data=np.where(missing, np.nan, values)) if missing.any() else array


def unmasked(values: Any) -> np.ndarray:
    """As a plain array, with NaN where it, or an array in a list, was masked. Raises ValueError if it is ragged."""
    if isinstance(values, list | tuple) and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
        values = np.ma.stack(values)
    if fill := getattr(values, "fillvalue", 0):  # an open HDF5 dataset
        values = np.ma.masked_equal(values[...], fill)
    if np.ma.is_masked(values) and values.dtype.kind in "fiu":
        return np.asarray(values.astype(float).filled(np.nan))
    return np.asarray(values)
