"""Conditional likelihood, summed over the latent derivations of the right strings."""

import jax
import numpy as np

from semiring.core.quantities import log_partition
from semiring.forests.forest import Weights
from semiring.training.batch import Batch
from semiring.training.corpus import Corpus, Tuned
from semiring.training.optimizers import Minimizer, Prior, lbfgs
from semiring.training.oracles import correct_derivations


def mean_log_loss(weights: jax.Array, batch: Batch, correct: Batch) -> jax.Array:
    """The mean over sentences of log Z - log Z(correct). One with no derivation counts 0."""
    total, own = (log_partition(each.graph, each.scores(weights)) for each in (batch, correct))
    return batch.mean(total - own)


def crf(
    corpus: Corpus,
    weights: Weights,
    *,
    l2: float | np.ndarray = 1.0,
    minimizer: Minimizer | None = None,
    jobs: int = 1,
    progress: bool = False,
) -> Tuned:
    """Maximises the log probability of `correct_derivations`, with `minimum_risk`'s penalty.

    >>> from semiring import Forest
    >>> pets = Forest.from_edges([(0, [], "cat", {"cat": 1}), (0, [], "dog")])
    >>> corpus = Corpus([pets] * 3, [[["cat"]], [["cat"]], [["dog"]]])
    >>> round(crf(corpus, {}, l2=0).weights["cat"], 2)  # log 2
    0.69
    """
    start = corpus.vector(weights)
    correct = correct_derivations(corpus, start, jobs=jobs, progress=progress)
    arguments = Batch.of(corpus), Batch.of(correct), Prior.of(start, l2, len(corpus))
    label = "CRF" if progress else None
    return Tuned.of_steps(
        corpus, *(minimizer or lbfgs()).minimize(_penalised, start, *arguments, label=label)
    )


def _penalised(weights: jax.Array, batch: Batch, correct: Batch, prior: Prior) -> jax.Array:
    return mean_log_loss(weights, batch, correct) + prior.penalty(weights)
