"""Prints the marginals of a UAI model, in the MAR layout.

    python -m experiments.infer --model=FILE.uai --evidence=FILE.uai.evid --method=bp

log10 Z, and whether an approximation converged, go to standard error. If it did not, its
last estimate is still printed, and the exit status is 1.
"""

import contextlib
import logging
import math
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from absl import flags

from experiments.support import cli
from semiring.files import InputError

FLAGS, define = cli.new_flags()
define.string("model", None, "A MARKOV or BAYES model.", required=True)
define.string("evidence", None, "A count, then variable-state pairs.")
define.choice(
    "method",
    "exact",
    ["exact", "bp", "gibbs"],
    "Variable elimination, belief propagation or Gibbs sampling.",
)
define.integer("max_edges", 2**24, "exact: refuse a larger hypergraph.", 1)
define.number("damping", 0.5, "bp: the share of each old message to keep.")
define.integer("max_iterations", 1000, "bp: when to give up.", 0, 2**30)
define.number("tolerance", None, "bp: the change to stop at. Default: 1e-8, or 1e-4 in float32.", 0)
define.integer("chains", 16, "gibbs: independent chains.", 2)
define.integer("sweeps", 2000, "gibbs: samples from each chain.", 4, 2**29)
define.integer("burn_in", 500, "gibbs: sweeps to discard first.", 0, 2**29)
define.integer("seed", 0, "gibbs: the random seed.", 0, 2**32 - 1)

_METHOD_FLAGS = {
    "exact": ["max_edges"],
    "bp": ["damping", "max_iterations", "tolerance"],
    "gibbs": ["chains", "sweeps", "burn_in"],  # Scripts pass one --seed to every method.
}
_MANY_SHAPES = 100

_logger = logging.getLogger(__name__)


@cli.command(FLAGS, __doc__)
def main() -> None:
    for method, names in _METHOD_FLAGS.items():
        for name in names:
            if FLAGS[name].present and method != FLAGS.method:
                raise flags.Error(f"--{name} has no effect without --method={method}")

    import jax

    from semiring.formats.uai import format_marginals, read_uai
    from semiring.graphical import loops

    graph = read_uai(FLAGS.model, FLAGS.evidence)
    if FLAGS.evidence is None and os.path.exists(f"{FLAGS.model}.evid"):
        _logger.info("using no evidence; to use %s.evid, name it with --evidence", FLAGS.model)
    # float64 is slow on most accelerators, and absent from some.
    precision = jax.enable_x64() if loops.on_cpu() else contextlib.nullcontext()
    with precision, _ending_on_interrupt():
        run = {"exact": _exact, "bp": _propagate, "gibbs": _sample}[FLAGS.method]
        marginals, failure = run(graph)
    print(format_marginals(graph, marginals))
    if failure:
        raise InputError(failure)


@contextlib.contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """A compiled loop cannot be stopped, and Python would wait for it before it exits."""
    with contextlib.ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield


def _exact(graph: Any) -> tuple[Any, str | None]:
    """Each method gives its marginals, and why they cannot be trusted if it has not converged."""
    from semiring import graphical

    try:
        posterior = graphical.exact(graph, max_edges=FLAGS.max_edges)
    except graphical.TooWideError as error:
        raise InputError(
            f"{FLAGS.model}: {error}; use --method=bp or --method=gibbs, or a larger --max_edges"
        ) from None
    _logger.info("log10 Z = %.6f", _log10(posterior.log_partition))
    return posterior.marginals, None


def _propagate(graph: Any) -> tuple[Any, str | None]:
    from semiring import graphical

    if len(graph.factors) > _MANY_SHAPES:
        _logger.info("tables of %d shapes will take minutes to compile", len(graph.factors))
    beliefs = graphical.sum_product(
        graph, damping=FLAGS.damping, max_iterations=FLAGS.max_iterations, tolerance=FLAGS.tolerance
    )
    _logger.info("Bethe estimate of log10 Z = %.6f", _log10(beliefs.log_partition))
    if beliefs.converged:
        _logger.info("converged in %d iterations", beliefs.iterations)
        return beliefs.marginals, None
    return beliefs.marginals, (
        f"belief propagation has not converged after {beliefs.iterations} iterations (residual "
        f"{beliefs.residual:.2g}), so the marginals may be far off; try a larger --damping or "
        "--max_iterations"
    )


def _sample(graph: Any) -> tuple[Any, str | None]:
    import jax

    from semiring import graphical

    key = jax.random.key(FLAGS.seed)
    samples = graphical.gibbs(
        key, graph, chains=FLAGS.chains, sweeps=FLAGS.sweeps, burn_in=FLAGS.burn_in
    )
    samples = jax.device_get(samples)
    if not samples.valid.any():
        _log10(graphical.sum_product(graph).log_partition)  # It may prove that there is none.
        raise InputError(
            f"{FLAGS.model}: no chain found an assignment of positive weight. The evidence or the "
            "model may be impossible; try a larger --burn_in, or --method=exact"
        )
    _logger.info(
        "%d of %d chains valid; largest R-hat %.3g, largest standard error %.2g",
        *(samples.valid.sum(), FLAGS.chains, samples.r_hat.max(), samples.standard_errors.max()),
    )
    if samples.converged:
        return samples.marginals, None
    return samples.marginals, (
        "sampling has not converged, so the marginals may be far off; try more --sweeps, or "
        "another --method if zeros in the tables trap the chains"
    )


def _log10(log_z: Any) -> float:
    """log10 Z, unless Z = 0, when there are no marginals to print."""
    if log_z > -math.inf:
        return float(log_z) / math.log(10)
    if FLAGS.evidence:
        raise InputError(
            f"the evidence in {FLAGS.evidence} is impossible: {FLAGS.model} gives weight 0 to "
            "every assignment that agrees with it"
        )
    raise InputError(f"{FLAGS.model} gives weight 0 to every assignment")


if __name__ == "__main__":
    main()
