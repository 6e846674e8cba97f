"""Decodes with an int8 cache of keys that has a scale for each token."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask as jm
from examples.compare import compare

BATCH, LENGTH, WIDTH = 4, 1024, 128


def scale_of(key: jax.Array) -> jax.Array:
    return abs(key).max(-1, keepdims=True) / 127


def step(cache: jm.QuantizedArray, item: Any) -> tuple[jm.QuantizedArray, jax.Array]:
    positions, key, query = item
    index = np.arange(BATCH), positions  # each sequence is at a position of its own
    cache = jm.QuantizedArray(cache.values, jm.at(cache.scale)[index].set(scale_of(key)), 0)
    cache = jm.at(cache)[index].set(key)
    return cache, attend(cache.values, cache.scale, query)


def plain_step(cache: Any, item: Any) -> tuple[Any, jax.Array]:
    (values, scales), (positions, key, query) = cache, item
    index, scale = (np.arange(BATCH), positions), scale_of(key)
    stored = jnp.clip(jnp.round(key * (1 / scale)), -128, 127).astype(jnp.int8)
    cache = values.at[index].set(stored), scales.at[index].set(scale)
    return cache, attend(cache[0], cache[1], query)


def attend(keys: jax.Array, scales: jax.Array, query: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.einsum("btw,bw->bt", keys.astype(float), query) * scales[..., 0])


def decode(step: Callable[..., Any], cache: Any, items: Any) -> jax.Array:
    return jax.lax.scan(step, cache, items)[1]


def main() -> None:
    rng = np.random.default_rng(0)
    keys, queries = rng.standard_normal((2, 64, BATCH, WIDTH), np.float32) / 4
    items = np.arange(64)[:, None] + rng.integers(0, 900, BATCH), keys, queries
    values, scales = jnp.zeros((BATCH, LENGTH, WIDTH), jnp.int8), jnp.ones((BATCH, LENGTH, 1))
    ours = functools.partial(decode, step, jm.QuantizedArray(values, scales, 0))
    compare("64 steps", ours, functools.partial(decode, plain_step, (values, scales)), items)


if __name__ == "__main__":
    main()
