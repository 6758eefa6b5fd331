"""The Zarr store: its layout, identity and locks. It knows nothing of studies."""
