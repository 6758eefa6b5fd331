"""Users' tables and arrays, read by their names, units and coordinates."""
