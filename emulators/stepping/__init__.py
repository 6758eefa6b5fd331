"""Emulators that step a field in time."""
