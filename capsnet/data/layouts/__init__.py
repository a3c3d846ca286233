"""Inferring splits, classes and groups from directories, file names, manifests and array keys."""
