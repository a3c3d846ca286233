"""The settings, grouped by topic. `Config` inherits all groups; a component takes only its own."""
