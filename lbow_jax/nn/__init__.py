"""Flax modules: the three roles of a model, and our own parts for each."""

import lazy_loader

# The names are listed in __init__.pyi. Each loads on first use, so nothing waits for JAX early.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
