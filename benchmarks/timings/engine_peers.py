"""Batches of chains and CKY charts, beside torch-struct on the same tensors."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import torch_struct

import semiring as sr
from benchmarks.timings.engine_timing import best_times

HEADERS = ["structure", "quantity", "engine ms", "torch-struct ms", "speed-up"]


def rows(*, quick: bool) -> Iterator[list[Any]]:
    """Times log Z and marginals, from score tensors to result tensors."""
    batch, rng = (2 if quick else 16), np.random.default_rng(0)
    for length, states in [(4, 3)] if quick else [(50, 8), (100, 32)]:
        chain = sr.LinearChain(length, states)
        # Both take potentials as [position, new state, old state].
        yield from _compare(
            f"{batch} chains, length {length}, {states} states",
            lambda x, chain=chain: sr.log_partition(chain.graph, chain.scores(0.0, x.mT)),  # type: ignore[misc]
            torch_struct.LinearChain(),
            rng.normal(size=(batch, length - 1, states, states)),
            quick,
        )
    for length, labels in [] if quick else [(20, 8), (50, 32)]:
        chart = sr.SpanChart(length, labels)
        yield from _compare(
            f"{batch} charts, length {length}, {labels} labels",
            lambda x, chart=chart: sr.log_partition(chart.graph, chart.scores(x)),  # type: ignore[misc]
            torch_struct.CKY_CRF(),
            rng.normal(size=(batch, length, length, labels)),
            quick,
        )


def _compare(
    name: str, log_z: Callable[[Any], Any], peer: Any, potentials: np.ndarray, quick: bool
) -> Iterator[list[Any]]:
    ours, theirs = jax.numpy.asarray(potentials, "float32"), torch.tensor(potentials).float()
    for quantity, function, rival in [
        ("log Z", log_z, torch.no_grad()(peer.sum)),
        ("marginals", jax.grad(log_z), functools.partial(_peer_marginals, peer)),
    ]:
        calls = (
            functools.partial(jax.jit(jax.vmap(function)), ours),
            functools.partial(rival, theirs),
        )
        np.testing.assert_allclose(calls[0](), calls[1]().numpy(), rtol=1e-3, atol=1e-3)
        engine, other = best_times(calls, quick=quick)
        yield [name, quantity, 1e3 * engine, 1e3 * other, other / engine]


def _peer_marginals(peer: Any, potentials: Any) -> Any:
    """A plain gradient; the peer's own method also builds a graph for second derivatives."""
    potentials = potentials.detach().requires_grad_()
    return torch.autograd.grad(peer.sum(potentials).sum(), potentials)[0]
