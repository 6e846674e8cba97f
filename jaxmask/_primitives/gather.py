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
    Window,
    in_range,
    row_attributes,
    row_shape,
    rows_at,
    with_columns,
    wrapped,
)
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.setting import Setting

# XLA shares a loop among threads once its operands hold this much.
_SHARED_LOOP_BYTES = 512 << 10

# Fewer words do not repay the loss of fusion, and XLA's threads catch up on more.
_WORDS = range(1 << 13, 1 << 18)
_PREFETCHED_BYTES = 4 << 20  # must equal kPrefetchedBytes in ffi/cpu/gather.cc
_MANY_ENTRIES = 64  # and this kManyEntries


def read_rows(x: jax.Array, index: Index, window: Window) -> jax.Array:
    rows = rows_at(x, index, window).get(mode="clip", wrap_negative_indices=False)
    return rows.reshape(index[0].size, math.prod(rows.shape[1:]))


def _result_shape(x: Any, coordinates: Any, window: Window) -> tuple[int, int]:
    count, _, depth = coordinates.shape
    return count, math.prod(row_shape(x.shape, depth, window))


def _gather_jnp(
    x: jax.Array, coordinates: jax.Array, passed: jax.Array, *, window: Window, trusted: bool
) -> list[jax.Array]:
    shape, depth = _result_shape(x, coordinates, window), coordinates.shape[-1]
    if x.size == 0:
        return [jnp.broadcast_to(~passed, shape).astype(x.dtype)]
    parts = wrapped(coordinates, x.shape[:depth], passed)
    rows = read_rows(x, with_columns(parts, x.shape), window)
    if not trusted:
        rows = jnp.where(in_range(parts, x.shape).ravel()[:, None], rows, jnp.zeros((), x.dtype))
    return [rows.reshape(shape)]


def _prefers_kernel(
    setting: Setting, x: Any, coordinates: Any, passed: Any, *, window: Window, **_: Any
) -> bool:
    """XLA's gather fuses with its neighbours, and is the better one but for two cases on a CPU.

    The kernel reads single words faster, and prefetches them. And XLA wakes the other threads if
    `x` is large, however little it reads of it.
    """
    rank, (count, columns, depth) = passed.ndim, coordinates.shape[-3:]
    if setting.platform != "cpu" or setting.origin == "fused" or setting.partitioned:
        return False
    rows = math.prod(map(max, x.shape[:rank], coordinates.shape[:rank])) * count
    row_bytes = math.prod(row_shape(x.shape, rank + depth, window)) * x.dtype.itemsize
    are_words = row_bytes in (1, 2, 4, 8) and columns == 1 and window is None
    if are_words and count >= _MANY_ENTRIES and rows >= _WORDS.start:
        return rows in _WORDS or math.prod(x.shape[rank:]) * x.dtype.itemsize > _PREFETCHED_BYTES
    work = rows * (row_bytes + 16 * columns)
    is_slice = coordinates.size == depth  # which XLA never shares
    return not is_slice and 4 * work <= _SHARED_LOOP_BYTES <= x.size * x.dtype.itemsize


gather = Operator(
    "gather",
    batch_rank=lambda x, coordinates, passed, **_: passed.ndim,
    results=lambda x, c, _, *, window, **__: [(_result_shape(x, c, window), x.dtype)],
    jnp_lowering=_gather_jnp,
    attributes=lambda x, c, passed, *, window, **_: row_attributes(
        x.shape[passed.ndim :], c.shape[-1], window
    ),
    prefers_kernel=_prefers_kernel,
    separable=1,
    kernel="optional",
)
