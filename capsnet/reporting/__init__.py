"""A run's report: figures, tables and one HTML page. `evaluation` computes what it shows."""
