"""What plain xarray reads from a store or a prediction, in a form that JSON can pin."""

import hashlib
import json

import xarray as xr


def digest(values):
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:12]


def contents(path):
    """For each group, the hash of its attributes, and each variable's dimensions and the hash of its values."""
    options = {"engine": "zarr", "consolidated": False} if path.suffix == ".zarr" else {}
    with xr.open_datatree(path, **options) as tree:
        return {
            node.path: {
                "attributes": digest(node.attrs),
                "variables": {
                    name: f"({', '.join(variable.dims)}) {digest(variable.values.tolist())}"
                    for name, variable in sorted(node.variables.items())
                },
            }
            for node in tree.subtree
        }
