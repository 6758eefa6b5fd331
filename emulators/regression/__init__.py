"""Emulators that are fitted to a table of inputs and results: SciNet."""
