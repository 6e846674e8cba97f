"""take_labels and the sparse loss."""

from typing import Any

import jax
import jax.numpy as jnp
from numpy.random import Generator

import jaxmask as jm
from benchmarks.workload import Function, Workload, values
from benchmarks.workloads.scatter import indices


def pick(scores: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.take_along_axis(scores, labels[..., None], -1)[..., 0]


def loss_by_gather(logits: jax.Array, labels: jax.Array) -> jax.Array:
    wide = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    return (jax.nn.logsumexp(wide, -1) - pick(wide, labels)).astype(logits.dtype)


def loss_by_comparison(logits: jax.Array, labels: jax.Array) -> jax.Array:
    wide = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    picked = jnp.where(jnp.arange(logits.shape[-1]) == labels[..., None], wide, 0).sum(-1)
    return (jax.nn.logsumexp(wide, -1) - picked).astype(logits.dtype)


def _torch_loss(logits: Any, labels: Any) -> Any:
    from torch.nn.functional import cross_entropy

    return cross_entropy(logits, labels.long(), reduction="none")


def take_labels(rng: Generator, rows: int, classes: int, dtype: str = "float32") -> Workload:
    scores, labels = values(rng, (rows, classes), dtype), indices(rng, classes, rows)
    return Workload([scores, labels], jm.take_labels, [pick], 72 * rows)


def cross_entropy(rng: Generator, rows: int, classes: int, dtype: str = "float32") -> Workload:
    logits, labels = take_labels(rng, rows, classes, dtype).arguments
    return Workload(
        [logits, labels],
        jm.sparse_softmax_cross_entropy,
        [loss_by_gather, loss_by_comparison],
        logits.nbytes,
        torch=_torch_loss,
        tolerance=1e-5 if logits.itemsize >= 4 else 3e-2,
    )


def cross_entropy_gradient(
    rng: Generator, rows: int, classes: int, dtype: str = "float32"
) -> Workload:
    forward = cross_entropy(rng, rows, classes, dtype)

    def gradient(loss: Function) -> Function:
        return jax.grad(lambda logits, labels: loss(logits, labels).mean())

    def torch(logits: Any, labels: Any) -> Any:
        logits = logits.detach().requires_grad_()
        _torch_loss(logits, labels).mean().backward()
        return logits.grad

    return Workload(
        forward.arguments,
        gradient(forward.ours),
        list(map(gradient, forward.plain_jax)),
        2 * forward.moved_bytes,
        torch=torch,
        tolerance=forward.tolerance,
    )
