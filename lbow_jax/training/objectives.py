"""The step that each objective takes."""

from collections.abc import Callable

from lbow_jax.config import Config
from lbow_jax.data.batches import Batch
from lbow_jax.data.codec import Codec
from lbow_jax.evaluation.evaluator import UNAIDED, Evaluator, generate_for
from lbow_jax.trained import Model
from lbow_jax.training.cluster import Cluster
from lbow_jax.training.settings import Objective
from lbow_jax.training.step import Learner, Scalars, TrainState, jitted_step
from semiring.forests.linear_bleu import LinearBleu

Step = Callable[[TrainState, Batch], tuple[TrainState, Scalars]]

_CALIBRATION_SENTENCES = 1000


def make_step(
    config: Config,
    learner: Learner,
    cluster: Cluster,
    evaluator: Evaluator,
    origin: Model | None,
    codec: Codec,
) -> Step:
    """A function from a state and this process's rows of a batch to the next state and losses."""
    if config.train.objective is Objective.LIKELIHOOD or origin is None:
        return lambda state, rows: jitted_step(learner, state, cluster.spread(rows), cluster.mesh)
    from lbow_jax.training.risk import RiskObjective

    # Linear BLEU is a first-order expansion, here around the starting model's precisions.
    groups = evaluator.tokens("dev")[:_CALIBRATION_SENTENCES]
    outputs = [own.outputs[0] for own in generate_for(origin, groups, UNAIDED)]
    gain = LinearBleu.estimate(outputs, [group[1:] for group in groups])
    return RiskObjective(learner, config.risk, gain, codec.decode if origin.pieces else None).step
