"""The only framework-specific code: compilation, gradients, devices and process groups."""
