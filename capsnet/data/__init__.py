"""Datasets: discovery, readers, splits and the input pipeline. It does not depend on models."""

import lazy_loader

# The public names are listed in __init__.pyi. Only the pipeline imports a framework.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
