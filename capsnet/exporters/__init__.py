"""Exporting a classifier: the formats, the graph that they share, and their verification."""
