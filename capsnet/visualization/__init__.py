"""Image grids, plots and text dumps."""
