"""A finished study as one HTML page."""
