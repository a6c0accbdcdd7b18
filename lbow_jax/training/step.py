"""The training state, and the pure function that advances it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from lbow_jax.data.batches import Batch
from lbow_jax.nn.network import Losses, Network, Noise, Params, init_params, with_word_biases
from lbow_jax.training.settings import TrainConfig

_SOURCE_AXES = (0, 2, 2)  # Of the fields of `Noise`.


class TrainState(NamedTuple):
    """All that the next step depends on. `step` is also the position in the data."""

    step: Array
    key: Array  # Raw key data, which can be saved like any array.
    params: Params
    optimizer: Any
    average: Params | None

    @property
    def step_key(self) -> Array:
        return jax.random.fold_in(jax.random.wrap_key_data(self.key), self.step)

    @property
    def scored_params(self) -> Params:
        return self.params if self.average is None else self.average


def _adam(config: TrainConfig) -> optax.GradientTransformation:
    return optax.scale_by_adam(config.adam_beta1, config.adam_beta2, config.adam_epsilon)


def init_state(
    network: Network, config: TrainConfig, frequencies: tuple[Array, Array] | None = None
) -> TrainState:
    """`frequencies` are those of `Batches.word_frequencies`, for `config.frequency_bias`."""
    params_key, noise_key = jax.random.split(jax.random.key(config.seed))
    params = init_params(network, params_key)
    if config.frequency_bias and frequencies is not None:
        params = with_word_biases(params, *map(jnp.log, frequencies))
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        key=jax.random.key_data(noise_key),
        params=params,
        optimizer=_adam(config).init(params),
        average=jax.tree.map(jnp.copy, params) if config.average_decay else None,
    )


def penalised(config: TrainConfig, losses: Losses) -> Array:
    """What likelihood training minimises."""
    return losses.words + (config.bag_loss_weight * losses.bag + config.beta * losses.divergence)


def _gradients(
    network: Network,
    config: TrainConfig,
    params: Params,
    batch: Batch,
    noise: Noise,
    divisors: Losses,
) -> tuple[Params, Losses]:
    """This part of a batch's share of the gradients and of the mean losses."""

    def objective(params: Params) -> tuple[Array, Losses]:
        sums = network.apply({"params": params}, batch, noise, method=Network.summed_losses)
        losses = jax.tree.map(jnp.divide, sums, divisors)
        return penalised(config, losses), losses

    return jax.grad(objective, has_aux=True)(params)


def _summed_over(mesh: Mesh, function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `_gradients` on each device's rows, and adds up the results.

    Left to itself the compiler would gather the batch on every device, because the wide layers
    pack their rows.
    """
    whole, rows = PartitionSpec(), PartitionSpec(mesh.axis_names)
    by_source = Noise._make(PartitionSpec(*[None] * axis, mesh.axis_names) for axis in _SOURCE_AXES)
    return jax.shard_map(
        lambda *arguments: jax.lax.psum(function(*arguments), mesh.axis_names),
        mesh=mesh,
        in_specs=(whole, rows, by_source, whole),
        out_specs=whole,
        check_vma=False,
    )


def _pad_noise(noise: Noise, rows: int) -> Noise:
    def pad(x: Array, axis: int) -> Array:
        return jnp.pad(x, [(0, rows - size if i == axis else 0) for i, size in enumerate(x.shape)])

    return Noise(*map(pad, noise, _SOURCE_AXES))


def train_step(
    network: Network, config: TrainConfig, state: TrainState, batch: Batch, mesh: Mesh | None = None
) -> tuple[TrainState, Losses]:
    """One Adam update. Compile it with all but `state` and `batch` static, and the state donated.

    With a mesh, the batch's rows are split over its devices. Rows past `config.batch_size` are then
    padding, and the result is that of one device but for rounding.
    """
    key = state.step_key
    differentiate: Any = functools.partial(_gradients, network, config)
    rows = len(batch.source)
    if mesh is None:
        noise = Noise.draw(network.config, key, rows, batch)
    else:
        noise = _pad_noise(Noise.draw(network.config, key, config.batch_size, batch), rows)
        differentiate = _summed_over(mesh, differentiate)
    gradients, losses = differentiate(state.params, batch, noise, Losses.divisors(batch))
    return apply_gradients(config, state, gradients), losses


def apply_gradients(config: TrainConfig, state: TrainState, gradients: Params) -> TrainState:
    if config.clip_norm:
        gradients, _ = optax.clip_by_global_norm(config.clip_norm).update(gradients, ())
    directions, optimizer = _adam(config).update(gradients, state.optimizer)
    step = state.step + 1
    rate = config.learning_rate * jnp.minimum(1, step / max(config.warmup_steps, 1))
    params = optax.tree.add_scale(state.params, -rate, directions)
    average = state.average
    if average is not None:
        # The window is about a tenth of the run so far, so that early weights are soon forgotten.
        decay = jnp.minimum(config.average_decay, step / (step + 10))
        average = optax.incremental_update(params, average, 1 - decay)
    return TrainState(step, state.key, params, optimizer, average)


jitted_train_step = jax.jit(train_step, static_argnums=(0, 1, 4), donate_argnums=2)
jitted_init_state = jax.jit(init_state, static_argnums=(0, 1))
