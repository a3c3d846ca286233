"""Scripts for maintainers. Run them as `python -m utils.NAME`."""
