"""Hierarchical translation: from parallel text to forests."""

import lazy_loader

# The names are listed in __init__.pyi. Each loads on first use, so nothing waits for JAX early.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
