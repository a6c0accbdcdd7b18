"""Exact, differentiable inference on acyclic hypergraphs.

>>> import semiring as sr
>>> graph = sr.Hypergraph.from_edges(heads=[0, 0, 1], tails=[[], [], [0, 0]])
>>> sr.count(graph), sr.marginals(graph, [0.0, 0.0, 0.0]).tolist()
(4, [1.0, 1.0, 1.0])
"""

import lazy_loader

# The names are listed in __init__.pyi. Each loads on first use, so nothing waits for JAX early.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
