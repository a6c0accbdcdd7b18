"""The latent of a variational autoencoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from lbow_jax.nn.layers import Affine
from lbow_jax.nn.roles import Context, Hints, Inferred, Latent, Shared, Start
from lbow_jax.nn.settings import ModelConfig

_VARIANCE_FLOOR = 1e-6


class Gaussian(Latent):
    """Starts the decoder from a draw around the mean state. Its loss is the KL `divergence`."""

    config: ModelConfig
    memories = ()
    varies = True

    @nn.compact
    def __call__(self, context: Context, hints: Hints, shared: Shared) -> Inferred:
        (states, real, _), width = context.memories["source"], self.config.width
        pooled = jnp.where(real[..., None], states, 0).sum(axis=1) / real.sum(axis=1)[:, None]
        moments = Affine(width, 2 * width, self.config.init_scale, name="gaussian")
        mean, scale = jnp.split(moments(pooled, shared.compute), 2, axis=1)
        z = mean + scale * jax.vmap(lambda key: jax.random.normal(key, (width,)))(hints.keys)
        variance = scale**2 + _VARIANCE_FLOOR
        divergence = 0.5 * (mean**2 + variance - 1 - jnp.log(variance)).sum(axis=1)
        return Inferred(Context({}, Start(z[:, None], z[:, None])), {"divergence": divergence})
