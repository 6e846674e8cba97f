"""gather, which is the transpose of a scatter that adds.

    gather(x[shape], coordinates[M, C, D], passed[]) -> [M, R]

The operands are scatter's. A bad place gives zeros, or with `trusted` anything at all.
scatter_derivatives.py has the rules for differentiation.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxmask._primitives.coordinates import (
    Index,
    in_range,
    lengths_attribute,
    with_columns,
    wrapped,
)
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.setting import Setting

# XLA shares a loop among threads once its operands hold this much.
_SHARED_LOOP_BYTES = 512 << 10


def read_rows(x: jax.Array, index: Index) -> jax.Array:
    rows = x.at[index].get(mode="clip", wrap_negative_indices=False)
    return rows.reshape(index[0].size, math.prod(x.shape[len(index) :]))


def _gather_jnp(
    x: jax.Array, coordinates: jax.Array, passed: jax.Array, *, trusted: bool
) -> list[jax.Array]:
    count, _, depth = coordinates.shape
    shape = count, math.prod(x.shape[depth:])
    if x.size == 0:
        return [jnp.broadcast_to(~passed, shape).astype(x.dtype)]
    parts = wrapped(coordinates, x.shape[:depth], passed)
    rows = read_rows(x, with_columns(parts, x.shape))
    if not trusted:
        rows = jnp.where(in_range(parts, x.shape).ravel()[:, None], rows, jnp.zeros((), x.dtype))
    return [rows.reshape(shape)]


def _prefers_kernel(setting: Setting, x: Any, coordinates: Any, passed: Any, **_: Any) -> bool:
    """XLA's gather fuses with its neighbours, and is the better one but for this case.

    On a CPU it wakes the other threads if `x` is large, however little it reads of it.
    """
    rank, (count, columns, depth) = passed.ndim, coordinates.shape[-3:]
    if setting.platform != "cpu" or setting.origin == "fused" or setting.partitioned:
        return False
    rows = math.prod(map(max, x.shape[:rank], coordinates.shape[:rank])) * count
    row_bytes = math.prod(x.shape[rank + depth :]) * x.dtype.itemsize
    work = rows * (row_bytes + 16 * columns)
    is_slice = coordinates.size == depth  # which XLA never shares
    return not is_slice and 4 * work <= _SHARED_LOOP_BYTES <= x.size * x.dtype.itemsize


gather = Operator(
    "gather",
    batch_rank=lambda x, coordinates, passed, **_: passed.ndim,
    results=lambda x, c, _, **__: [((c.shape[0], math.prod(x.shape[c.shape[2] :])), x.dtype)],
    jnp_lowering=_gather_jnp,
    attributes=lambda x, c, passed, **_: lengths_attribute(x.shape[passed.ndim :][: c.shape[-1]]),
    prefers_kernel=_prefers_kernel,
    separable=1,
    kernel="optional",
)
