"""What the samplers share: the checks on a run's length, and the diagnostic of convergence."""

import operator
from typing import Any

from semiring.files import InputError

MAX_R_HAT = 1.05


def check_run(chains: int, length: int, burn_in: int, name: str) -> None:
    for label, value, least in ("chains", chains, 1), (name, length, 4), ("burn_in", burn_in, 0):
        if operator.index(value) < least:
            raise InputError(f"{label} must be at least {least}, not {value}")


def r_hat(between: Any, within: Any, length: int) -> Any:
    """Gelman and Rubin's ratio, from the variance of half-chains' means and their mean variance.

    Each half has `length` samples, and its variance has that divisor. A quantity that never moves
    has 1 if all the halves agree on it, and inf otherwise. Takes NumPy or JAX arrays.
    """
    module = within.__array_namespace__()
    ratio = (1 + between / module.where(within > 0, within, 1)) * (length - 1) / length
    return module.where(within > 0, module.sqrt(ratio), module.where(between > 0, module.inf, 1))
