"""The settings of a run: their schema, validation and presets."""
