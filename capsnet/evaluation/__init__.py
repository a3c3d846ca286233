"""Metrics, routing statistics and attacks on a trained model. It computes numbers, never plots."""
