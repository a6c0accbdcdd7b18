"""Runs the training method that `tune`'s flags choose, on one corpus or on one for each round."""

import functools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from absl import flags

if TYPE_CHECKING:
    from semiring.forests.linear_bleu import LinearBleu
    from semiring.training.corpus import Corpus, Tuned

_logger = logging.getLogger(__name__)

_SMOOTH = ("l2", "optimizer", "max_steps", "learning_rate")
# The flags that matter to each method alone.
METHODS = {
    "mert": ("restarts", "fixed", "seed", "plot", "plot_feature"),
    "risk": (*_SMOOTH, "plot", "plot_feature"),
    "annealed_risk": (*_SMOOTH, "temperature", "cooling", "plot"),
    "crf": _SMOOTH,
    "perceptron": ("learning_rate", "epochs", "seed"),
    "mira": ("learning_rate", "epochs", "seed"),
}


class Training:
    """A trainer that adds the losses which its method needs.

    Linear BLEU's constants and the word reward are chosen on the first corpus, and then kept.

    Attributes:
      with_losses: the last corpus, with its losses if it needed any.
    """

    def __init__(self, values: flags.FlagValues) -> None:
        self._flags = values
        self._bleu: LinearBleu | None = None
        self._reward = values.word_reward
        self.with_losses: Corpus | None = None

    def __call__(self, corpus: "Corpus", start: dict[str, float]) -> "Tuned":
        from semiring.training.nbest import train_on_n_best

        values, training = self._flags, corpus
        self.with_losses = None  # Its memory is needed for the next.
        if corpus.has_references and (values.method != "mert" or values.plot):
            training = self._add_losses(corpus, start)
        self.with_losses = training
        if values.n_best:
            running = self._given("jobs", "progress")
            return train_on_n_best(self._trainer(), training, start, n=values.n_best, **running)
        return self._trainer()(corpus if values.method == "mert" else training, start)

    def _add_losses(self, corpus: "Corpus", start: dict[str, float]) -> "Corpus":
        from semiring.forests.linear_bleu import LinearBleu
        from semiring.training.losses import with_bleu_losses, with_word_reward
        from semiring.training.risk import choose_word_reward

        bleu, constants = self._bleu, self._given("precision", "ratio")
        if bleu is None:
            if len(constants) < 2:
                estimated = LinearBleu.estimate(corpus.decode(start), corpus.references)
                constants = vars(estimated) | constants
            bleu = LinearBleu(**constants)
        options = self._given("max_edges", "jobs", "progress")
        split = with_bleu_losses(corpus, start, constants=bleu, **options)
        if self._reward is None:
            self._reward = choose_word_reward(split, start, progress=self._flags.progress)
        if self._bleu is None:
            _logger.info(
                "linear BLEU: --precision=%.4f --ratio=%.4f --word_reward=%g",
                bleu.precision, bleu.ratio, self._reward,
            )  # fmt: skip
        self._bleu = bleu
        return with_word_reward(split, self._reward)

    def _trainer(self) -> Callable[..., "Tuned"]:
        from semiring.training import crf, mert, online, optimizers, risk

        values = self._flags
        options: dict[str, Any] = {"progress": values.progress}
        if values.method == "mert":
            options |= self._given("restarts", "fixed", "seed", "jobs")
            return functools.partial(mert.mert, **options)
        if values.method == "perceptron":
            options |= self._given("learning_rate", "epochs", "seed", "jobs")
            return functools.partial(online.perceptron, **options)
        if values.method == "mira":
            if values.learning_rate is not None:
                options["max_step"] = values.learning_rate
            return functools.partial(online.mira, **options, **self._given("epochs", "seed"))
        minimizer = getattr(optimizers, values.optimizer)(
            **self._given("learning_rate", "max_steps")
        )
        options |= {"l2": values.l2, "minimizer": minimizer}
        if values.method == "crf":
            return functools.partial(crf.crf, jobs=values.jobs, **options)
        if values.method == "risk":
            return functools.partial(risk.minimum_risk, **options)
        schedule = risk.Annealing(values.temperature, values.cooling)
        return functools.partial(risk.annealed_risk, schedule=schedule, **options)

    def _given(self, *names: str) -> dict[str, Any]:
        values = {name: self._flags[name].value for name in names}
        return {name: value for name, value in values.items() if value is not None}
