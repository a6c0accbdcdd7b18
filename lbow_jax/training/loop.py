"""Trains a model in a work directory, from the start or from its checkpoint, and scores it."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from tqdm import tqdm

from lbow_jax.config import Config
from lbow_jax.data.bags import read_function_words
from lbow_jax.data.batches import Batches
from lbow_jax.data.datasets import Dataset, load_dataset
from lbow_jax.data.tokenizer import detokenize
from lbow_jax.data.vocabulary import PAD, SPECIALS, Vocabulary
from lbow_jax.evaluation.evaluator import Evaluator
from lbow_jax.nn.layers import Compute
from lbow_jax.nn.models import build_network
from lbow_jax.nn.seq2seq import Params, count_parameters
from lbow_jax.trained import Model
from lbow_jax.training import objectives, workdir
from lbow_jax.training.cluster import Cluster
from lbow_jax.training.monitor import DivergedError, Monitor
from lbow_jax.training.outcome import write_outcome
from lbow_jax.training.settings import RunConfig
from lbow_jax.training.step import Learner, Loss, TrainState, jitted_init_state
from lbow_jax.training.workdir import Best, Checkpoint
from semiring.files import InputError, PathLike

_log = logging.getLogger(__name__)
_SAMPLES = 8


class OutOfTimeError(Exception):
    """The deadline of `train` passed.

    The run has saved a checkpoint, and the same call goes on from it.
    """


def train(
    config: Config,
    folder: PathLike,
    *,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    progress: bool = False,
    deadline: float | None = None,
    evaluator: Evaluator | None = None,
) -> dict[str, Any]:
    """Trains a paraphraser, and returns the object of its `metrics.json`.

    `folder` gets the model, a checkpoint, the scores, the test outputs and a report.

    The development set picks the weights that are saved, and those alone are scored on the test
    set. Called again, it resumes; on a CPU it then ends with the weights of an unbroken run.

    It trains on all of `jax.devices()`. Of several processes each must make the same call, and all
    but the first get an empty result.

    Args:
        config: The run.
        folder: Its work directory.
        optimizer: Takes the place of clipping, Adam and the warm-up.
        loss: `loss(terms, params, batch)` is minimised, in place of the weighted sum of the model's
            named `terms`. Give it and the optimiser again to resume.
        progress: Whether to show progress bars.
        deadline: A `time.monotonic()` after which training stops with `OutOfTimeError`.
        evaluator: One for `config.data`, which saves several runs from each loading the data.
    """
    folder, cluster = Path(folder).expanduser(), Cluster(config.train)
    with contextlib.ExitStack() as held:
        with cluster.together():
            if cluster.leads:
                held.enter_context(workdir.claim(folder, config))
            origin = objectives.load_origin(config)
            if evaluator is None:
                dataset = load_dataset(config.data, origin.tokenizer if origin else None)
                evaluator = Evaluator(dataset, progress=progress)
            run = _Run(config, folder, cluster, evaluator, origin, optimizer, loss)
        run.fit(progress and cluster.leads, deadline)
        with cluster.together():
            return run.finish() if cluster.leads else {}


class _Run:
    """`checkpoint` is on the host. Only the leading process keeps it up to date."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        cluster: Cluster,
        evaluator: Evaluator,
        origin: Model | None,
        optimizer: optax.GradientTransformation | None,
        loss: Loss | None,
    ) -> None:
        self.config, self.folder, self.cluster, self.evaluator = config, folder, cluster, evaluator
        dataset, self.origin = evaluator.dataset, origin
        self.function_words = read_function_words(
            config.train.function_words, dataset.tokenizer, config.data.encoding
        )
        self.vocabulary = origin.vocabulary if origin else build_vocabulary(dataset, config)
        listed = repr(sorted(self.function_words)).encode()
        self.fingerprints = {
            "data": dataset.fingerprint,
            "vocabulary": self.vocabulary.fingerprint,
            "function words": hashlib.sha256(listed).hexdigest(),
            "initial weights": origin.fingerprint if origin else "",
            "optimiser": "given" if optimizer else "",
            "loss": "given" if loss else "",
        }
        if cluster.leads:
            workdir.record(folder, config, self.fingerprints)
        self.batches = Batches(
            dataset.train_tokens, self.vocabulary, self.function_words, config.model, config.train
        )
        compute = Compute.for_platform(jax.default_backend(), config.run.precision)
        network = build_network(config.model, len(self.vocabulary), compute)
        self.learner = Learner(network, config.train, optimizer, loss)
        self.checkpoint = self._first_checkpoint()

    def _first_checkpoint(self) -> Checkpoint:
        size = count_parameters(self.learner.network)
        _log.info("%s has %s parameters", self.config.model.model, f"{size:,}")
        template = jax.eval_shape(self.learner.init_state)
        if not self.cluster.leads:
            return Checkpoint(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), template))
        if checkpoint := workdir.load_checkpoint(self.folder, template):
            _log.info("Resuming %s from step %d", self.folder, checkpoint.state.step)
            return checkpoint
        frequencies = self.batches.word_frequencies()
        state = jitted_init_state(self.learner, frequencies)
        if self.origin:
            state = self.learner.state_from(self.origin.params, jax.random.wrap_key_data(state.key))
        return Checkpoint(_on_host(state))

    def fit(self, progress: bool, deadline: float | None) -> None:
        config, cluster = self.config, self.cluster
        cluster.check_same(repr((workdir.identity(config), config.run)), "settings")
        cluster.check_same(repr(self.fingerprints), "data")
        state = cluster.replicate(self.checkpoint.state)
        first_step = int(state.step)
        last_step = _last_step(config.run, self.batches.steps_per_epoch)
        if first_step >= last_step:
            return
        evaluate_every = config.train.evaluate_every or math.ceil(self.batches.steps_per_epoch)
        scalars = self.folder / "tensorboard" if cluster.leads else None
        monitor = Monitor(scalars, first_step, last_step, progress=progress)
        monitor.curves += self.checkpoint.curves
        advance = objectives.make_step(config, self.learner, cluster, self.evaluator, self.origin)
        with contextlib.closing(monitor):
            for step in range(first_step + 1, last_step + 1):
                own = self.batches.shard(step - 1, cluster.own_rows)
                state, losses = advance(state, own)
                pairs = int((own.targets[..., 0] != PAD).sum()) * cluster.processes
                monitor.add_step(step, losses, pairs)
                evaluates = step % evaluate_every == 0 or step == last_step
                late = deadline is not None and cluster.anyone(time.monotonic() > deadline)
                if evaluates or late or step % config.run.checkpoint_every == 0:
                    monitor.catch_up()
                    with cluster.together():
                        if cluster.leads:
                            self._save(_on_host(state), monitor, evaluates)
                if late:
                    raise OutOfTimeError(f"{self.folder} is at step {step:,} of {last_step:,}")

    def _save(self, state: TrainState, monitor: Monitor, evaluates: bool) -> None:
        step = int(state.step)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise DivergedError("weights", step)
        checkpoint = dataclasses.replace(self.checkpoint, state=state, curves=(*monitor.curves,))
        self.checkpoint = self._evaluate(checkpoint, step, monitor) if evaluates else checkpoint
        workdir.save_checkpoint(self.folder, self.checkpoint)
        if self.checkpoint.best and self.checkpoint.best.step == step:
            self._export(self.checkpoint.best)

    def _evaluate(self, checkpoint: Checkpoint, step: int, monitor: Monitor) -> Checkpoint:
        params = checkpoint.state.scored_params
        scores, outputs = self.evaluator.development_bleu(self._model(params, step))
        monitor.add_scalars("dev", scores, step)
        sources = (group[0] for group in self.evaluator.dataset.dev[:_SAMPLES])
        monitor.add_samples(zip(sources, map(detokenize, outputs), strict=False), step)
        with tqdm.external_write_mode():
            _log.info(
                "Step %d: development BLEU-2 %.2f, BLEU-4 %.2f, self-BLEU %.2f",
                *(step, scores["bleu2"], scores["bleu4"], scores["self_bleu"]),
            )
        best, score = checkpoint.best, scores[self.config.train.select_by]
        if best is None or score > best.score:
            best = Best(params, step, score)
        history = (*checkpoint.history, {"step": step, **scores})
        return dataclasses.replace(checkpoint, best=best, history=history)

    def _model(self, params: Params, step: int) -> Model:
        tokenizer, params = self.evaluator.dataset.tokenizer, jax.device_put(params)
        return Model(self.config, tokenizer, self.vocabulary, params, step, self.function_words)

    def _export(self, best: Best) -> Model:
        model = self._model(best.params, best.step)
        model.save(self.folder / workdir.MODEL)
        return model

    def finish(self) -> dict[str, Any]:
        best, step = self.checkpoint.best, self.checkpoint.state.step
        if best is None:
            raise InputError(f"{self.folder} is already at step {step}: raise --max_steps")
        return write_outcome(self.folder, self._export(best), self.checkpoint, self.evaluator)


def _on_host(state: TrainState) -> TrainState:
    # A copy, because the next step reuses the state's buffers.
    return jax.tree.map(np.array, state)


def build_vocabulary(dataset: Dataset, config: Config) -> Vocabulary:
    sentences = [tokens for group in dataset.train_tokens for tokens in group]
    vocabulary = Vocabulary.build(
        sentences, min_count=config.train.min_count, max_size=config.train.max_vocabulary
    )
    if len(vocabulary) == len(SPECIALS):
        raise InputError(
            f"no word occurs {config.train.min_count} times: add data or lower --min_count"
        )
    most_words = config.model.max_length - 1
    _log.info(
        "%s training, %s development and %s test groups; %s words in the vocabulary; "
        "%.1f%% of training sentences are cut to %d tokens (--max_length)",
        *(f"{len(part):,}" for part in (dataset.train, dataset.dev, dataset.test, vocabulary)),
        100 * sum(len(tokens) > most_words for tokens in sentences) / len(sentences),
        most_words,
    )
    return vocabulary


def _last_step(config: RunConfig, steps_per_epoch: float) -> int:
    limits = (config.max_steps, math.ceil(config.max_epochs * steps_per_epoch))
    return min(limit for limit in limits if limit)
