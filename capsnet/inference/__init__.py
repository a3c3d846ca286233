"""Inference with a trained model: saved runs, predictors, ensembles and the packed format."""
