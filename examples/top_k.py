"""Top-k with a traced k: sampling with a k for each request, and magnitude pruning."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask as jm
from examples.compare import compare

LARGEST_K = 100  # only plain JAX needs a bound


def sample(key: jax.Array, logits: jax.Array, k: jax.Array) -> jax.Array:
    return jax.random.categorical(key, jm.masked_fill(logits, ~jm.topk_mask(logits, k), -jnp.inf))


def plain_sample(key: jax.Array, logits: jax.Array, k: jax.Array) -> jax.Array:
    cut = jnp.take_along_axis(jax.lax.top_k(logits, LARGEST_K)[0], k[:, None] - 1, 1)
    return jax.random.categorical(key, jnp.where(logits >= cut, logits, -jnp.inf))


def kept(weights: jax.Array, sparsity: jax.Array) -> jax.Array:
    return jnp.round((1 - sparsity) * weights.size).astype(jnp.int32)


def prune(weights: jax.Array, sparsity: jax.Array) -> jax.Array:
    return jnp.where(jm.topk_mask(abs(weights), kept(weights, sparsity), axis=None), weights, 0)


def plain_prune(weights: jax.Array, sparsity: jax.Array) -> jax.Array:
    """Unlike `prune`, it keeps too many if there are ties at the cut."""
    cut = jnp.sort(abs(weights).ravel(), stable=False)[-kept(weights, sparsity)]
    return jnp.where(abs(weights) >= cut, weights, 0)


def main() -> None:
    rng = np.random.default_rng(0)
    logits, k = rng.standard_normal((16, 50_000), np.float32), rng.integers(1, LARGEST_K, 16)
    compare("Sampling", sample, plain_sample, jax.random.key(0), logits, k)
    compare("Pruning", prune, plain_prune, rng.standard_normal((512, 512), np.float32), 0.9)


if __name__ == "__main__":
    main()
