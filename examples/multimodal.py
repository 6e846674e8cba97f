"""Trains a small Flax NNX model that merges image patches into text and predicts each token."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jaxmask as jm
from examples.compare import compare

VOCABULARY, WIDTH, PATCH = 4096, 64, 48
IMAGE_TOKEN, IGNORED = 0, -100

type Merge = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
type Loss = Callable[[jax.Array, jax.Array], jax.Array]


def merge(text: jax.Array, is_image: jax.Array, images: jax.Array) -> jax.Array:
    """Raises if the batch has more or fewer image tokens than patches."""
    return jm.at(text)[is_image].set(images)


def token_losses(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jm.sparse_softmax_cross_entropy(logits, labels, ignore_index=IGNORED)


def plain_merge(text: jax.Array, is_image: jax.Array, images: jax.Array) -> jax.Array:
    return text.at[jnp.nonzero(is_image, size=len(images))].set(images)


def plain_losses(logits: jax.Array, labels: jax.Array) -> jax.Array:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
    return jnp.where(labels == IGNORED, 0, losses)


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.project = nnx.Linear(PATCH, WIDTH, rngs=rngs)
        self.head = nnx.Linear(WIDTH, VOCABULARY, rngs=rngs)

    def __call__(self, tokens: jax.Array, patches: jax.Array, merge: Merge) -> jax.Array:
        hidden = merge(self.embed(tokens), tokens == IMAGE_TOKEN, self.project(patches))
        return self.head(nnx.gelu(hidden + hidden.mean(1, keepdims=True)))


def main() -> None:
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, VOCABULARY, (8, 128), np.int32)
    tokens[np.arange(128) < rng.integers(0, 40, (8, 1))] = IMAGE_TOKEN
    patches = rng.standard_normal((np.sum(tokens == IMAGE_TOKEN), PATCH), np.float32)
    batch = tokens, patches, np.where(tokens == IMAGE_TOKEN, IGNORED, tokens)

    graph, weights = nnx.split(Model(nnx.Rngs(0)))
    optimizer = optax.sgd(1.0, momentum=0.9)

    def train(merge: Merge, losses: Loss, weights: Any, state: Any, batch: Any) -> Any:
        tokens, patches, labels = batch

        def mean_loss(weights: Any) -> jax.Array:
            logits = nnx.merge(graph, weights)(tokens, patches, merge)
            return losses(logits, labels).mean(where=labels != IGNORED)

        loss, gradients = jax.value_and_grad(mean_loss)(weights)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    step, state = jax.jit(functools.partial(train, merge, token_losses)), optimizer.init(weights)
    plain_step = functools.partial(train, plain_merge, plain_losses)
    compare("A training step", step, plain_step, weights, state, batch)

    history = []
    for _ in range(30):
        weights, state, loss = step(weights, state, batch)
        history.append(float(loss))
    np.testing.assert_array_less(history[-1], history[0])
    print(f"In {len(history)} steps the loss went from {history[0]:.2f} to {history[-1]:.2f}.")


if __name__ == "__main__":
    main()
