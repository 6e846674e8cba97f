"""The sparse loss of one row, its derivative along a tangent, and the transpose of that.

    cross_entropy(logits[V], label[])                    -> []
    cross_entropy_slope(logits[V], label[], tangent[V])  -> []
    cross_entropy_gradient(logits[V], label[], weight[]) -> [V]

A label outside [0, V) gives exact zeros. The derivatives compute the softmax afresh, so nothing but
the logits is kept for the backward pass, and a gradient alone does not run the loss.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmask._arguments import computed_in
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.setting import Setting

# The CUDA kernel gives a long row one block, so it takes this many of each to fill a GPU.
_GPU_ROWS, _GPU_CLASSES = 1024, 8192


def _prepare(logits: jax.Array, label: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether the row counts, its logits less their maximum, and where the label is."""
    counts = (label >= 0) & (label < jnp.asarray(logits.size, label.dtype))
    wide = jnp.where(counts, logits.astype(computed_in(logits.dtype)), 0)
    shifted = wide - lax.stop_gradient(jnp.max(wide, initial=-jnp.inf))
    # A comparison, unlike a gather, fuses and leaves the classes sharded.
    return counts, shifted, lax.iota(label.dtype, logits.size) == label


def _loss_jnp(logits: jax.Array, label: jax.Array) -> list[jax.Array]:
    counts, shifted, is_label = _prepare(logits, label)
    loss = jnp.log(jnp.exp(shifted).sum()) - jnp.where(is_label, shifted, 0).sum()
    return [jnp.where(counts, loss, 0).astype(logits.dtype)]


def _weighted_residual(logits: jax.Array, label: jax.Array, weights: jax.Array) -> jax.Array:
    counts, shifted, is_label = _prepare(logits, label)
    terms = jnp.exp(shifted)
    softmax = terms / terms.sum()
    residual = jnp.where(is_label, softmax - 1, softmax)
    return jnp.where(counts, residual * weights.astype(residual.dtype), 0)


def _prefers_kernel(setting: Setting, logits: Any, *_: Any) -> bool:
    """On a GPU the kernel saves a pass, but XLA's fusions are level on narrow floats."""
    return setting.platform == "cpu" or (
        setting.origin != "fused"
        and logits.dtype == jnp.float32
        and logits.shape[-1] >= _GPU_CLASSES
        and logits.size >= _GPU_ROWS * logits.shape[-1]
    )


def _operator(name: str, **rules: Any) -> Operator:
    return Operator(
        name,
        batch_rank=lambda logits, label, *_: label.ndim,
        prefers_kernel=_prefers_kernel,
        **rules,
    )


cross_entropy = _operator(
    "cross_entropy", results=lambda logits, label: [((), logits.dtype)], jnp_lowering=_loss_jnp
)
_slope = _operator(
    "cross_entropy_slope",
    results=lambda logits, *_: [((), logits.dtype)],
    jnp_lowering=lambda logits, *rest: [
        _weighted_residual(logits, *rest).sum().astype(logits.dtype)
    ],
    kernel="none",
)
_gradient = _operator(
    "cross_entropy_gradient",
    results=lambda logits, *_: [(logits.shape, logits.dtype)],
    jnp_lowering=lambda logits, *rest: [_weighted_residual(logits, *rest).astype(logits.dtype)],
)
_slope.differentiate_as_jnp()
_gradient.differentiate_as_jnp()


@cross_entropy.def_jvp
def _cross_entropy_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    return cross_entropy(*primals, **params), _slope(*primals, tangents[0], **params)


@_slope.def_transpose
def _slope_transpose(cotangents: Any, logits: Any, label: Any, _: Any, **params: Any) -> list[Any]:
    return [None, None, *_gradient(logits, label, cotangents[0], **params)]


@_gradient.def_transpose
def _gradient_transpose(cotangents: Any, logits: Any, label: Any, _: Any, **params: Any) -> Any:
    return [None, None, *_slope(logits, label, cotangents[0], **params)]
