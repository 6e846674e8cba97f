"""What scatter's coordinates mean, and count_invalid, which counts those that are out of range.

    count_invalid(coordinates[M, C, D]) -> []

Each of M updates has D coordinates, for the first D axes of an array. The other axes make a row of
R elements. C is 1, or R if each column of an update goes its own way. A negative coordinate wraps
once.

If C is 1, a `window` can narrow the next axis to a range, and the rows with it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmask._arguments import Shape, at_rank
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.keys import bits_dtype
from jaxmask._primitives.setting import Setting

MAX_DEPTH = 16  # must equal kMaxDepth in ffi/common/scatter.h
# The kernel is slow on shorter items if many have bad coordinates, which a check does not expect.
_LONG_ITEM = 512

type Index = tuple[jax.Array, ...]
type Window = range | None


def row_shape(shape: Shape, depth: int, window: Window) -> Shape:
    return shape[depth:] if window is None else (len(window), *shape[depth + 1 :])


def rows_at(x: jax.Array, index: Index, window: Window) -> Any:
    return x.at[index] if window is None else x.at[*index, window.start : window.stop]


def out_of_range(coordinates: jax.Array, lengths: Shape) -> jax.Array:
    """For each coordinate. The last axis runs over `lengths`."""
    limits = jnp.array(lengths[0] if len(lengths) == 1 else lengths, coordinates.dtype)
    limits = at_rank(limits, coordinates.ndim)
    return (coordinates < -limits) | (coordinates >= limits)


def wrapped(coordinates: jax.Array, lengths: Shape, passed: Any = True) -> list[jax.Array]:
    """One array for each axis. They depend on `passed`, at no cost for each entry."""
    parts = [coordinates[..., axis] for axis in range(len(lengths))]
    limits = [jnp.where(passed, jnp.asarray(n, coordinates.dtype), 0) for n in lengths]
    return [jnp.where(own < 0, own + n, own) for own, n in zip(parts, limits, strict=True)]


def is_below(integers: jax.Array, length: int) -> jax.Array:
    """Whether they are in [0, length). As unsigned, negative ones are large."""
    unsigned = bits_dtype(integers.dtype)
    return lax.bitcast_convert_type(integers, unsigned) < jnp.asarray(length, unsigned)


def in_range(parts: Sequence[jax.Array], lengths: Shape) -> jax.Array:
    """For each whole place, once `wrapped`. XLA fuses this, and would store a reduction."""
    return functools.reduce(jnp.logical_and, map(is_below, parts, lengths))


def with_columns(parts: Sequence[jax.Array], shape: Shape) -> Index:
    """From one item's coordinates, each [M, C], to an index for `.at[]` with M * C entries."""
    index = list(parts)
    if parts[0].shape[1] != 1:
        column = lax.broadcasted_iota(parts[0].dtype, parts[0].shape, 1)
        for axis in range(len(parts), len(shape)):
            index.append(column // math.prod(shape[axis + 1 :]) % shape[axis])
    return tuple(part.ravel() for part in index)


def as_index(coordinates: jax.Array, shape: Shape) -> Index:
    """The same with nothing negative, and the place just past the first axis for a bad one."""
    parts = wrapped(coordinates, shape[: coordinates.shape[-1]])
    valid, past_end = in_range(parts, shape), jnp.asarray(shape[0], coordinates.dtype)
    parts = [jnp.where(valid, own, 0 if axis else past_end) for axis, own in enumerate(parts)]
    return with_columns(parts, shape)


def lengths_attribute(lengths: Shape) -> dict[str, Any]:
    return {"lengths": np.array(lengths, np.int64)}


def row_attributes(shape: Shape, depth: int, window: Window) -> dict[str, Any]:
    start = 0 if window is None else window.start * math.prod(shape[depth + 1 :])
    return {**lengths_attribute(shape[:depth]), "start": np.int64(start)}


def _count_invalid_jnp(
    coordinates: jax.Array, *, lengths: Shape, dtype: Any, **_: Any
) -> list[jax.Array]:
    return [jnp.sum(out_of_range(coordinates, lengths), dtype=dtype)]


def _prefers_kernel(setting: Setting, coordinates: Any, *, alone: bool, **_: Any) -> bool:
    """XLA's GPU reductions run at the memory's speed, and fuse with what makes the indices.

    If it is `alone` in reading them, the kernel is not worth storing or gathering them for.
    """
    is_short = math.prod(coordinates.shape[-3:]) < _LONG_ITEM
    wastes = setting.origin == "fused" or setting.partitioned or is_short
    return setting.platform == "cpu" and not (alone and wastes)


count_invalid = Operator(
    "count_invalid",
    batch_rank=lambda coordinates, **_: coordinates.ndim - 3,
    results=lambda coordinates, *, dtype, **_: [((), dtype)],
    jnp_lowering=_count_invalid_jnp,
    attributes=lambda coordinates, *, lengths, **_: lengths_attribute(lengths),
    prefers_kernel=_prefers_kernel,
    separable=0,
)
