"""Studies: their description, the run loop, the store and its statistics."""
