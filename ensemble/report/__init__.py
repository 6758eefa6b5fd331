"""A finished store as tables, pictures and an HTML page."""
