"""What a run starts from, and the step that its objective takes."""

import dataclasses
from collections.abc import Callable

from lbow_jax.config import Config
from lbow_jax.data.batches import Batch
from lbow_jax.evaluation.evaluator import UNAIDED, Evaluator, generate_for
from lbow_jax.trained import Model
from lbow_jax.training.cluster import Cluster
from lbow_jax.training.settings import Objective
from lbow_jax.training.step import Learner, Scalars, TrainState, jitted_step
from semiring.files import InputError
from semiring.forests.linear_bleu import LinearBleu

Step = Callable[[TrainState, Batch], tuple[TrainState, Scalars]]

_CALIBRATION_SENTENCES = 1000


def load_origin(config: Config) -> Model | None:
    """The model of `init_from`, which must have the run's architecture."""
    if not config.train.init_from:
        return None
    origin = Model.load(config.train.init_from)
    theirs = vars(dataclasses.replace(origin.config.model, dropout=config.model.dropout))
    for name, value in vars(config.model).items():
        if theirs[name] != value:
            raise InputError(
                f"--{name} is {value}, but {config.train.init_from} was trained with {theirs[name]}"
            )
    return origin


def make_step(
    config: Config, learner: Learner, cluster: Cluster, evaluator: Evaluator, origin: Model | None
) -> Step:
    """A function from a state and this process's rows of a batch to the next state and losses."""
    if config.train.objective is Objective.LIKELIHOOD or origin is None:
        return lambda state, rows: jitted_step(learner, state, cluster.spread(rows), cluster.mesh)
    from lbow_jax.training.risk import RiskObjective

    # Linear BLEU is a first-order expansion, here around the starting model's precisions.
    groups = evaluator.tokens("dev")[:_CALIBRATION_SENTENCES]
    outputs = [own.outputs[0] for own in generate_for(origin, groups, UNAIDED)]
    gain = LinearBleu.estimate(outputs, [group[1:] for group in groups])
    return RiskObjective(learner, config.risk, gain).step
