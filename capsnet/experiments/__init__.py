"""Sweeps over settings, seeds and folds, and comparisons of finished runs."""
