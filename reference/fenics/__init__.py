"""Finite-element reference solves on FEniCSx: the model, the launch of its ranks, and what the ranks run."""
