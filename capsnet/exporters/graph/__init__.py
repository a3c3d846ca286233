"""Rewriting a model as a graph of standard layers and ops, which runs without capsnet."""
