"""Capsule networks: faithful to the papers, and fast.

>>> metrics = capsnet.train(capsnet.Config(dataset="fashion-mnist", epoch=2))
>>> scores = capsnet.load("fashion-mnist-capsnet").predict(images)
"""

import lazy_loader

from capsnet.backend.startup import configure_environment

configure_environment()

# The public names are listed in __init__.pyi, and imported on first use so that `--help` is fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
