"""Evaluating models: the catalogue, the guard, workers, and the stored evaluation."""
