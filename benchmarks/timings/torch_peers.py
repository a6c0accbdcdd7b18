"""torch-struct on the tensors of the distributions' benchmark. Each gives a batch's log Z."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch_struct


def chain(emissions: Any, transitions: Any, lengths: Any) -> Any:
    potentials = emissions[:, 1:, :, None] + transitions.T
    potentials[:, 0] += emissions[:, 0, None]
    return torch_struct.LinearChain().sum(potentials, lengths)


def pcfg(roots: Any, rules: Any, emissions: Any, lengths: Any) -> Any:
    shared = (each.expand(len(lengths), *each.shape) for each in (rules, roots))
    return torch_struct.CKY().sum((emissions, *shared), lengths)


def cky(spans: Any, lengths: Any) -> Any:
    return torch_struct.CKY_CRF().sum(spans, lengths)


def eisner(arcs: Any, lengths: Any) -> Any:
    trees = torch_struct.DepTree()
    trees.multiroot = False
    return trees.sum(arcs, lengths)


def value_and_gradient(
    log_z: Callable[..., Any], scores: Sequence[np.ndarray], lengths: np.ndarray, platform: str
) -> Callable[[], Any] | None:
    """A call to time, or None if PyTorch cannot use the kind of device that JAX does."""
    if platform != "cpu" and not torch.cuda.is_available():
        return None
    device = "cpu" if platform == "cpu" else "cuda"
    tensors = [torch.tensor(each, device=device, requires_grad=True) for each in scores]
    sizes = torch.tensor(lengths, dtype=torch.long, device=device)

    def call() -> Any:
        total = log_z(*tensors, sizes).sum()
        gradients = torch.autograd.grad(total, tensors)
        return total.item(), gradients  # Reading the total waits for the device.

    return call
