"""A message-passing layer and its gradient, with a sum, a maximum and a median of neighbours."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask as jm
from examples.compare import compare

NODES, DEGREE, WIDTH = 2000, 16, 32


def aggregate(h: jax.Array, neighbours: jax.Array, is_edge: jax.Array) -> jax.Array:
    """Each node lists up to DEGREE neighbours. It sends to them, and takes their median."""
    sent = jm.scatter(jnp.zeros_like(h), neighbours, h[:, None], reduce="add", where=is_edge)
    most = jm.scatter(h, neighbours, h[:, None], reduce="max", where=is_edge)
    return sent + most + jm.median(jm.at(h)[neighbours].get(), 1, where=is_edge[..., None])


def plain_aggregate(h: jax.Array, neighbours: jax.Array, is_edge: jax.Array) -> jax.Array:
    targets = jnp.where(is_edge, neighbours, NODES)
    sent = jnp.zeros_like(h).at[targets].add(h[:, None], mode="drop")
    most = h.at[targets].max(h[:, None], mode="drop")
    ordered = jnp.sort(jnp.where(is_edge[..., None], h[neighbours], jnp.inf), 1)
    middle = (is_edge.sum(1)[:, None, None] - 1) // 2
    return sent + most + jnp.take_along_axis(ordered, middle, 1)[:, 0]


def with_gradient(layer: Callable[..., jax.Array]) -> Callable[..., tuple[jax.Array, jax.Array]]:
    return jax.value_and_grad(lambda *arguments: jnp.tanh(layer(*arguments)).mean(1).sum())


def main() -> None:
    rng = np.random.default_rng(0)
    h = rng.standard_normal((NODES, WIDTH), np.float32)
    neighbours = rng.integers(NODES, size=(NODES, DEGREE))
    is_edge = np.arange(DEGREE) <= rng.integers(DEGREE, size=(NODES, 1))
    programs = with_gradient(aggregate), with_gradient(plain_aggregate)
    compare("Message passing", *programs, h, neighbours, is_edge)


if __name__ == "__main__":
    main()
