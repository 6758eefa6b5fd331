"""The names of users' variables: those that are taken, and how a store spells the rest."""

from collections.abc import Sequence

from shoal.core.errors import ShoalError

# Names that a store or a prediction uses for itself.
RESERVED = frozenset({"member", "status", "design", "variant", "quantile", "input", "reason"})


# A store's names are those of folders.
_ESCAPES = {"/": "%2F", "\\": "%5C"}


def stored_name(name: str) -> str:
    """The name under which Zarr and NetCDF hold a variable: `speed (m%2Fs)` for `speed (m/s)`."""
    return name.translate(str.maketrans(_ESCAPES))


def given_name(name: object) -> str:
    """The inverse of `stored_name`."""
    text = str(name)
    for sign, escape in _ESCAPES.items():
        text = text.replace(escape, sign)
    return text


def check_names(owner: str, names: Sequence[str]) -> None:
    """Of the inputs and outputs of a function or a table."""
    for name in names:
        if name in RESERVED or name == "zarr.json" or names.count(name) > 1:
            raise ShoalError(f"{owner} uses the name '{name}', which is taken: rename it")
        if not name.strip(". ") or name.startswith("__") or name.endswith(".partial") or not name.isprintable():
            raise ShoalError(f"{owner} uses the name {name!r}, which a store cannot hold: rename it")
