"""Quanvex: hybrid quantum-classical classifiers for medical images, measured against classical controls.

The public names are listed in `__init__.pyi`. Each loads on first use, so importing the package does not load PyTorch.
"""

import lazy_loader

__version__ = "0.8.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
