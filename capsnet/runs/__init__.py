"""The run directory: naming, metadata, checkpoints, results and config resolution."""
