"""Brings indices to scatter's shape, checked, and values to the type that scatter takes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmask._arguments import Operand, Shape, index_dtype, kind_of, surely_at_least, widened
from jaxmask._primitives.coordinates import MAX_DEPTH, count_invalid, out_of_range
from jaxmask._primitives.guard import guard
from jaxmask._primitives.keys import keyed
from jaxmask._primitives.places import Places

# Up to this many are compared sooner than a kernel is called.
_FEW_COORDINATES = 32

_ON_BOOLS = {"set": "set", "add": "max", "max": "max", "multiply": "min", "min": "min"}


def as_coordinates(name: str, indices: jax.Array, lengths: Shape) -> jax.Array:
    """int32, or int64 if the indices or an axis need it."""
    return widened(indices, max([np.dtype(np.int32), *(index_dtype(name, n) for n in lengths)]))


def surely_in_range(indices: Operand, length: int) -> bool:
    """Whether the dtype proves it, or a look at indices that are still on the host."""
    if isinstance(indices, np.ndarray) and indices.size > 0:
        low, high = int(indices.min()), int(indices.max())
    else:
        low, high = _limits(indices.dtype)
    return indices.size == 0 or (
        surely_at_least(length, -low) and surely_at_least(length, high + 1)
    )


@functools.cache
def _limits(dtype: Any) -> tuple[int, int]:
    return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)


def failures(
    name: str,
    coordinates: jax.Array,
    lengths: Shape,
    implementation: Any = None,
    where: jax.Array | None = None,
    alone: bool = False,
) -> jax.Array:
    """Counts or flags of the coordinates `[B..., M, C, D]` that are out of range."""
    is_few = surely_at_least(_FEW_COORDINATES, coordinates.size)
    if where is None and not is_few and len(lengths) <= MAX_DEPTH:
        dtype = index_dtype(name, coordinates.size)
        options = {"lengths": lengths, "dtype": dtype, "implementation": implementation}
        return count_invalid(coordinates, alone=alone, **options)[0]
    flags = out_of_range(coordinates, lengths)
    return flags if where is None else flags & where[..., None]


def check_range(
    name: str,
    arrays: Sequence[jax.Array],
    lengths: Shape,
    axes: Shape,
    implementation: Any,
    where: jax.Array | None = None,
) -> jax.Array:
    """A guard on coordinates `[B..., M, C, D]` for these axes: one array, or one for each axis."""
    if len(arrays) == 1:
        counts = failures(name, arrays[0], lengths, implementation, where)
    else:
        pairs = zip(arrays, lengths, strict=True)
        each = [failures(name, array, (n,), implementation, where).ravel() for array, n in pairs]
        counts = lax.concatenate([own.astype(max(a.dtype for a in each)) for own in each], 0)
    ranges = " and ".join(
        f"[-{n}, {n}) for axis {axis}" for axis, n in zip(axes, lengths, strict=True)
    )
    message = (
        f"{name}: {{count}} of the indices are out of range. They must be in {ranges}; "
        'mode="drop" skips the others.'
    )
    return guard(counts, message, error=IndexError)


def checked_places(
    name: str,
    shape: Shape,
    coordinates: jax.Array,
    *,
    mode: str,
    implementation: Any,
    where: jax.Array | None = None,
    deterministic: bool = True,
) -> Places:
    """`coordinates[B..., M, C, D]` address the D axes of `shape` that follow the batch."""
    first, depth = coordinates.ndim - 3, coordinates.shape[-1]
    if depth > MAX_DEPTH:
        raise ValueError(f"{name}: at most {MAX_DEPTH} axes can be indexed at once; got {depth}.")
    lengths, axes = shape[first : first + depth], tuple(range(first, first + depth))
    coordinates = as_coordinates(name, coordinates, lengths)
    passed: jax.Array | bool = True
    if mode == "raise":
        passed = check_range(name, [coordinates], lengths, axes, implementation, where)
    if where is not None:
        coordinates = jnp.where(where[..., None], coordinates, np.iinfo(coordinates.dtype).min)
    return Places(coordinates, shape[first:], implementation, passed, deterministic)


def check_reduction(name: str, dtype: Any, reduce: str) -> None:
    kind = kind_of(dtype)
    if (kind == "b" and reduce not in _ON_BOOLS) or (kind == "c" and reduce in ("max", "min")):
        raise TypeError(f"{name}: {reduce} is not defined on {dtype}. Convert x first.")


def reduce_into(
    x: jax.Array, places: Places, updates: jax.Array, reduce: str, include_self: bool = True
) -> jax.Array:
    """`Places.write` for any dtype."""
    updates = updates.astype(x.dtype)
    if x.dtype == bool:
        return places.write(x, updates, _ON_BOOLS[reduce], include_self)
    if reduce != "set" and kind_of(x.dtype) == "f":
        return places.write(keyed(x), keyed(updates), reduce, include_self).astype(x.dtype)
    return places.write(x, updates, reduce, include_self)
