"""Simulators that run outside Python, one member at a time: programs with input decks."""
