"""Runs a layer on only the real tokens of a padded batch."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask as jm
from examples.compare import compare

BUDGET = 4096  # real tokens in a batch, at most


def layer(tokens: jax.Array, weights: jax.Array) -> jax.Array:
    return jax.nn.relu(tokens @ weights)


def unpadded(hidden: jax.Array, is_real: jax.Array, weights: jax.Array) -> jax.Array:
    tokens = jm.at(hidden)[is_real].get(size=BUDGET)  # raises if they do not fit
    return jm.at(hidden)[is_real].set(layer(tokens, weights), mode="drop")


def plain_unpadded(hidden: jax.Array, is_real: jax.Array, weights: jax.Array) -> jax.Array:
    places = jnp.nonzero(is_real, size=BUDGET, fill_value=is_real.shape)
    return hidden.at[places].set(layer(hidden[places], weights), mode="drop")


def main() -> None:
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((32, 512, 128), np.float32)
    is_real = np.arange(512) < rng.integers(1, 200, (32, 1))
    weights = rng.standard_normal((128, 128), np.float32) / 10
    compare("Unpad, a layer, and pad", unpadded, plain_unpadded, hidden, is_real, weights)


if __name__ == "__main__":
    main()
