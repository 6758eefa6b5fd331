"""Equations, their discrete schemes, and the building blocks of fast kernels."""
