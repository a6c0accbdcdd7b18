"""What the samplers share: the checks on a run's length, and the diagnostic of convergence."""

from typing import Any

from semiring.core.checks import check_size

MAX_R_HAT = 1.05


def check_run(chains: int, length: int, burn_in: int, name: str) -> None:
    check_size(chains, "chains")
    check_size(length, name, 4)
    check_size(burn_in, "burn_in", 0)


def r_hat(between: Any, within: Any, length: int) -> Any:
    """Gelman and Rubin's ratio, from the variance of half-chains' means and their mean variance.

    Each half has `length` samples, and its variance has that divisor. A quantity that never moves
    has 1 if all the halves agree on it, and inf otherwise. Takes NumPy or JAX arrays.
    """
    module = within.__array_namespace__()
    ratio = (1 + between / module.where(within > 0, within, 1)) * (length - 1) / length
    return module.where(within > 0, module.sqrt(ratio), module.where(between > 0, module.inf, 1))
