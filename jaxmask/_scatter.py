"""scatter, scatter_nd, scatter_along_axis and count_invalid_indices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxmask import _arguments as arguments
from jaxmask._arguments import Shape, at_rank, merged
from jaxmask._checked_places import (
    as_coordinates,
    check_reduction,
    checked_places,
    failures,
    reduce_into,
    surely_in_range,
)
from jaxmask._dispatch import compiled, like_first, replicated
from jaxmask._options import Implementation, Mode, check_choice, proven
from jaxmask._primitives.reductions import REDUCTIONS, Reduction

_WITH_IDENTITY = ("add", "multiply", "max", "min", "mean")


def scatter(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    *,
    axis: int = 0,
    reduce: Reduction = "set",
    include_self: bool = True,
    where: ArrayLike | None = None,
    deterministic: bool = True,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """Updates the slices of `x` at `indices` along one axis, like `torch.index_add`.

    Duplicates act as if applied one by one in row-major order, so the last `"set"` wins. Floats of
    16 and 8 bits accumulate in float32 and are rounded once. Integers wrap.

    Args:
        x: the array to update. If it is donated or a loop's carry, it is updated in place.
        indices: integers of any shape. A negative one wraps once.
        updates: broadcasts to `x.shape[:axis] + indices.shape + x.shape[axis + 1:]`.
        axis: the axis that `indices` address.
        reduce: with z the element and u the update: `"set"`, `"add"`, `"subtract"` (z - u),
            `"multiply"`, `"divide"` (z / u), `"reverse_subtract"` (u - z), `"reverse_divide"`
            (u / z), `"max"`, `"min"` or `"mean"`.
        include_self: False leaves `x` out wherever an update lands. For add, multiply, max, min
            and mean.
        where: broadcasts to `indices`. Where it is false, an update is neither applied nor checked.
        deterministic: False lets a GPU add floats with atomics, in any order.
        mode: with `"drop"`, updates whose index is out of range are skipped.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        An array of `x`'s shape and dtype.

    Raises:
        IndexError: if an index is out of range.

    Examples:
        >>> jm.scatter(jnp.zeros(3), jnp.array([0, 2, 0]), jnp.array([1.0, 2, 3]), reduce="add")
        Array([4., 0., 2.], dtype=float32)
    """
    options = reduce, include_self, deterministic, mode, implementation
    return _call("scatter", _scatter, x, indices, updates, where, axis, *options)


def scatter_nd(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    *,
    reduce: Reduction = "set",
    include_self: bool = True,
    where: ArrayLike | None = None,
    deterministic: bool = True,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """Updates `x` at places that several coordinates give, like `tf.tensor_scatter_nd_update`.

    The other arguments are those of `scatter`.

    Args:
        indices: integers whose last axis, of length d, addresses the first d axes of `x`. Each
            coordinate is checked against its own axis.
        updates: broadcasts to `indices.shape[:-1] + x.shape[d:]`.
        where: broadcasts to `indices.shape[:-1]`.

    Examples:
        >>> jm.scatter_nd(jnp.zeros((2, 2), int), jnp.array([[0, 1], [1, 0]]), jnp.array([7, 8]))
        Array([[0, 7],
               [8, 0]], dtype=int32)
    """
    if isinstance(indices, Sequence) and len(indices) == 0:
        raise ValueError(
            "scatter_nd: an empty list would be one place with no coordinates, which is all of x. "
            "For no updates, pass an array of shape (0, d)."
        )
    options = reduce, include_self, deterministic, mode, implementation
    return _call("scatter_nd", _scatter_nd, x, indices, updates, where, ..., *options)


def scatter_along_axis(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    axis: int,
    *,
    reduce: Reduction = "set",
    include_self: bool = True,
    where: ArrayLike | None = None,
    deterministic: bool = True,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """Sends each update to its own place along one axis, like `torch.scatter_reduce`.

    For `axis=0` and two axes, `updates[i, j]` goes to `x[indices[i, j], j]`. The other arguments
    are those of `scatter`.

    Args:
        indices: integers of `x`'s rank. They may be shorter than `x` on the other axes; an axis of
            length 1 is not broadcast.
        updates: at least as long as `indices` on every axis, or broadcasts to it.

    Examples:
        >>> jm.scatter_along_axis(jnp.zeros((2, 3), int), jnp.array([[2], [0]]), 1, axis=1)
        Array([[0, 0, 1],
               [1, 0, 0]], dtype=int32)
    """
    options = reduce, include_self, deterministic, mode, implementation
    name = "scatter_along_axis"
    return _call(name, _scatter_along_axis, x, indices, updates, where, axis, *options)


def _call(
    name: str,
    body: Callable[..., jax.Array],
    x: Any,
    indices: Any,
    updates: Any,
    where: Any,
    axis: Any,
    reduce: str,
    include_self: bool,
    deterministic: bool,
    mode: Mode | None,
    implementation: Implementation | None,
) -> jax.Array:
    """`axis` is `...` if the last axis of `indices` holds coordinates."""
    x, indices = arguments.as_array(name, "x", x), arguments.as_integers(name, "indices", indices)
    check_choice(name, "reduce", reduce, REDUCTIONS)
    if not include_self and reduce not in _WITH_IDENTITY:
        raise ValueError(
            f"{name}: include_self=False needs reduce to be one of {', '.join(_WITH_IDENTITY)}; "
            f"got {reduce!r}."
        )
    if axis is ...:
        axis, shortest = 0, min(filter(arguments.is_static, x.shape), default=0)
    else:
        axis = arguments.as_axis(name, axis, max(x.ndim, 1))
        shortest = x.shape[axis] if x.ndim else 1
    is_proven = arguments.is_static(x.size) and surely_in_range(indices, shortest)
    return body(
        x,
        indices,
        arguments.as_fill(name, "updates", updates, x.dtype, same_kind=True),
        None if where is None else arguments.as_mask(name, where, "where"),
        axis=axis,
        how=(reduce, bool(include_self), bool(deterministic)),
        mode=proven(name, mode) if is_proven else mode,
        implementation=implementation,
    )


def _fitted(name: str, label: str, array: jax.Array, shape: Shape) -> jax.Array:
    if not arguments.broadcasts_to(array.shape, shape):
        raise ValueError(
            f"{name}: {label} has shape {array.shape}, which does not broadcast to {shape}."
        )
    return at_rank(array, len(shape))


def _apply(
    name: str, x: jax.Array, coordinates: jax.Array, updates: jax.Array, how: Any, **options: Any
) -> jax.Array:
    reduce, include_self, deterministic = how
    check_reduction(name, x.dtype, reduce)
    places = checked_places(name, x.shape, coordinates, deterministic=deterministic, **options)
    return reduce_into(x, places, updates, reduce, include_self)


def _scatter_slices(
    name: str,
    x: jax.Array,
    indices: jax.Array,
    updates: Any,
    where: Any,
    first: int,
    **options: Any,
) -> jax.Array:
    """The last axis of `indices` addresses the axes of `x` from `first` on."""
    *positions, depth = indices.shape
    count, shared, rest = math.prod(positions), (1,) * first, x.shape[first + depth :]
    updates = _fitted(name, "updates", updates, (*x.shape[:first], *positions, *rest))
    if where is not None:
        where = jnp.broadcast_to(_fitted(name, "where", where, indices.shape[:-1]), positions)
        where = where.astype(bool).reshape(*shared, count, 1)
    coordinates = indices.reshape(*shared, count, 1, depth)
    return _apply(name, x, coordinates, merged(updates, positions, rest), where=where, **options)


@compiled("scatter", like_first)
def _scatter(
    x: Any,
    indices: Any,
    updates: Any,
    where: Any,
    *,
    axis: int,
    how: Any,
    mode: Any,
    implementation: Any,
) -> jax.Array:
    options = {"how": how, "mode": mode, "implementation": implementation}
    out = _scatter_slices(
        "scatter", jnp.atleast_1d(x), indices[..., None], updates, where, axis, **options
    )
    return out.reshape(x.shape)


@compiled("scatter_nd", like_first)
def _scatter_nd(
    x: Any,
    indices: Any,
    updates: Any,
    where: Any,
    *,
    axis: int,
    how: Any,
    mode: Any,
    implementation: Any,
) -> jax.Array:
    name, options = "scatter_nd", {"how": how, "mode": mode, "implementation": implementation}
    if _depth(name, indices, x.shape) > 0:
        return _scatter_slices(name, x, indices, updates, where, axis, **options)
    zeros = jnp.zeros((*indices.shape[:-1], 1), jnp.int32)
    return _scatter_slices(name, x[None], zeros, updates, where, axis, **options)[0]


def _depth(name: str, indices: jax.Array, shape: Shape) -> int:
    if indices.ndim == 0 or indices.shape[-1] > len(shape):
        raise ValueError(
            f"{name}: the last axis of indices holds the coordinates, at most {len(shape)} for "
            f"shape {shape}; got indices of shape {indices.shape}."
        )
    return indices.shape[-1]


@compiled("scatter_along_axis", like_first)
def _scatter_along_axis(
    x: Any,
    indices: Any,
    updates: Any,
    where: Any,
    *,
    axis: int,
    how: Any,
    mode: Any,
    implementation: Any,
) -> jax.Array:
    name, result_shape = "scatter_along_axis", x.shape
    others = [i for i in range(min(x.ndim, indices.ndim)) if i != axis]
    fits = all(arguments.surely_at_least(x.shape[i], indices.shape[i]) for i in others)
    if indices.ndim != x.ndim or not fits:
        raise ValueError(
            f"{name}: indices must have x's rank, and be no longer than x except on axis {axis}; "
            f"got indices of shape {indices.shape} for x of shape {x.shape}."
        )
    if updates.ndim == indices.ndim:
        updates = lax.slice(
            updates, (0,) * x.ndim, list(map(jax.core.min_dim, updates.shape, indices.shape))
        )
    x, indices = jnp.atleast_1d(x, indices)
    shape = indices.shape
    updates = _fitted(name, "updates", updates, shape)
    if where is not None:
        where = jnp.broadcast_to(_fitted(name, "where", where, shape), shape).astype(bool)

    # An axis on which `indices` is short needs coordinates of its own, as do those up to it.
    addressed = [axis, *(i for i in others if shape[i] != x.shape[i])]
    first, end = min(addressed), max(addressed) + 1
    flat = (*shape[:first], math.prod(shape[first:end]), math.prod(shape[end:]))
    own = as_coordinates(name, indices, x.shape[first:end])
    parts = [
        own if i == axis else lax.broadcasted_iota(own.dtype, shape, i) for i in range(first, end)
    ]
    out = _apply(
        name,
        x,
        jnp.stack(parts, -1).reshape(*flat, end - first),
        merged(updates, shape[first:end], shape[end:]),
        how,
        where=None if where is None else where.reshape(flat),
        mode=mode,
        implementation=implementation,
    )
    return out.reshape(result_shape)


def count_invalid_indices(
    indices: ArrayLike, shape: Sequence[int], *, axis: int | None = None
) -> jax.Array:
    """The number of entries of `indices` that are outside `[-n, n)`, for an axis of length n.

    Use it with `mode="drop"` to log bad indices without stopping.

    Args:
        indices: integers.
        shape: the shape of the indexed array.
        axis: the axis that all of `indices` address. With None they are `scatter_nd`'s, and each
            coordinate is counted against its own axis.

    Returns:
        An integer scalar.

    Examples:
        >>> jm.count_invalid_indices(jnp.array([0, 3, -4, -3]), (3, 5), axis=0)
        Array(2, dtype=int32)
    """
    name = "count_invalid_indices"
    array = arguments.as_integers(name, "indices", indices)
    if not isinstance(shape, Sequence):
        raise TypeError(f"{name}: shape must be a sequence of lengths; got {shape!r}.")
    lengths = tuple(arguments.as_size(name, length, "a length in shape") for length in shape)
    if axis is None:
        return _count_invalid(array, lengths=lengths[: _depth(name, array, lengths)])
    return _count_invalid(array, lengths=(lengths[arguments.as_axis(name, axis, len(lengths))],))


@compiled("count_invalid_indices", replicated)
def _count_invalid(indices: jax.Array, *, lengths: Shape) -> jax.Array:
    name = "count_invalid_indices"
    shape = indices.shape if len(lengths) == 1 else indices.shape[:-1]
    first, *rest = shape or (1,)
    coordinates = indices.reshape(first, math.prod(rest), len(lengths))
    invalid = failures(name, as_coordinates(name, coordinates, lengths), lengths, alone=True)
    return jnp.sum(invalid, dtype=arguments.index_dtype(name, indices.size))
