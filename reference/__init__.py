"""Solvers: the teachers, fall-backs and baselines of the emulators."""
