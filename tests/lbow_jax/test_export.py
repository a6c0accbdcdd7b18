import jax
import numpy as np
import pytest

from lbow_jax.config import make_config
from lbow_jax.nn.layers import Compute
from lbow_jax.nn.models import build_network
from lbow_jax.search.constraints import stack_automata
from lbow_jax.search.loop import Query, search
from lbow_jax.search.settings import SearchConfig
from lbow_jax.training.step import Learner, jitted_step
from tests.lbow_jax.toys import automaton, random_batch


@pytest.mark.parametrize(
    ("settings", "decoder"),
    [
        ({"model": "lbow_topk", "copy_from_bag": True, "bag_embedding": True}, "beam"),
        ({"model": "lbow_gumbel", "copy_from_source": True}, "sample"),
        ({"model": "bow_hard"}, "greedy"),
        ({"model": "vae"}, "beam"),
        ({"model": "lbow_transformer", "layers": 1, "neighbours": 1}, "beam"),
    ],
)
def test_training_and_search_lower_for_accelerators_at_the_papers_size(settings, decoder):
    config = make_config("paper", {"dataset": "mscoco", **settings})
    network = build_network(config.model, 11_000, Compute.for_platform("gpu"))
    learner = Learner(network, config.train)
    state = jax.eval_shape(learner.init_state)
    batch = random_batch(network, sources=config.train.batch_size, targets=1)
    query = Query(batch.source[:32], np.zeros((32, 2), np.uint32))
    if config.model.copy_from_bag:
        query = query._replace(automata=stack_automata([automaton([(7,)], [], 11_000)] * 32))
    width = 1 if decoder == "greedy" else 5
    compiled = jax.jit(search, static_argnums=(0, 1, 2, 3))
    for function, arguments in (
        (jitted_step, (learner, state, batch, None)),
        (compiled, (network, SearchConfig(decoder), width, True, state.params, query)),
    ):
        exported = jax.export.export(function, platforms=("cuda", "tpu"))(*arguments)
        assert exported.platforms == ("cuda", "tpu")
        assert "bf16" in exported.mlir_module()
