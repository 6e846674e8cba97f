"""Brings an array and its axes to select's shape, and results back."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxmask import _arguments as arguments
from jaxmask._arguments import Operand, Shape, at_rank, kind_of
from jaxmask._dispatch import spec_of
from jaxmask._primitives.factory import shared_zeros
from jaxmask._primitives.keys import keyed
from jaxmask._primitives.select import mark, select, tally

type Axes = tuple[int, ...]


class Selection(NamedTuple):
    """Selected elements, and where along the axis they are."""

    values: jax.Array
    indices: jax.Array


def as_real(name: str, x: Any) -> Operand:
    array = arguments.as_array(name, "x", x)
    if kind_of(array.dtype) == "c":
        raise TypeError(f"{name}: {array.dtype} has no order. Rank `abs(x)` or `x.real` instead.")
    return array


def as_where(name: str, where: Any) -> Operand | None:
    return None if where is None else arguments.as_mask(name, where, "where")


def as_axes(name: str, axis: Any, rank: int) -> Axes:
    """Sorted. A 0-d array accepts axis 0 or -1, and has no axes."""
    if axis is None:
        return tuple(range(rank))
    given = axis if isinstance(axis, tuple | list) else (axis,)
    axes = sorted(arguments.as_axis(name, one, max(rank, 1)) for one in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}: axis {axis} names an axis twice.")
    return tuple(axes[:rank])


def reduced_spec(x: jax.Array, *_: Any, axes: Axes, keepdims: bool, **__: Any) -> PartitionSpec:
    spec = [
        (None if i in axes else s) for i, s in enumerate(spec_of(x)) if keepdims or i not in axes
    ]
    return PartitionSpec(*spec)


class Ranking:
    """An array seen as rows along `axes`. What there is one of for each row has shape [B..., 1, R].

    The other axes before the last of `axes` are the batch B, and those after it the columns R, so
    adjacent axes need no transpose.
    """

    def __init__(
        self, name: str, x: jax.Array, where: jax.Array | None, axes: Axes, implementation: Any
    ) -> None:
        self.name, self.dtype, self.axes = name, x.dtype, axes
        self._shape, self._implementation = x.shape, implementation
        self._first_column = axes[-1] + 1 if axes else x.ndim
        self._batch_axes = [i for i in range(self._first_column) if i not in axes]
        self.length = math.prod(x.shape[i] for i in axes)
        self.kept_shape = tuple(n for i, n in enumerate(x.shape) if i not in axes)
        self.index_dtype = arguments.index_dtype(name, self.length)
        self.batch_rank = len(self._batch_axes)
        self.is_trailing = axes == tuple(range(self.batch_rank, x.ndim))
        self._x = self._arrange(keyed(x))
        self.has_where = where is not None
        if where is None:
            self._where = shared_zeros(self.batch_rank, (0,), bool)
        elif arguments.broadcasts_to(where.shape, x.shape):
            self._where = self._arrange(at_rank(where.astype(bool), x.ndim))
        else:
            raise ValueError(
                f"{name}: where has shape {where.shape}, which does not broadcast to x's {x.shape}."
            )

    def _arrange(self, array: jax.Array) -> jax.Array:
        """To [B..., N..., R]. A batch axis of size 1 stays shared."""
        columns = range(self._first_column, array.ndim)
        array = array.transpose(*self._batch_axes, *self.axes, *columns)
        batch, row = array.shape[: self.batch_rank], tuple(self._shape[i] for i in self.axes)
        array = jnp.broadcast_to(array, batch + row + self._shape[self._first_column :])
        return array.reshape(*batch, *(row or (1,)), math.prod(self._shape[self._first_column :]))

    def per_row(self, label: str, array: jax.Array) -> jax.Array:
        """From a shape that broadcasts to `kept_shape`. Axes of size 1 stay shared if they can."""
        if not arguments.broadcasts_to(array.shape, self.kept_shape):
            raise ValueError(
                f"{self.name}: {label} has shape {array.shape}, which does not broadcast to "
                f"{self.kept_shape}, the shape of x without the axis."
            )
        array = at_rank(array, len(self.kept_shape))
        batch = array.shape[: self.batch_rank]
        if all(n == 1 for n in array.shape[self.batch_rank :]):
            return array.reshape(*batch, 1, 1)
        array = jnp.broadcast_to(array, batch + self.kept_shape[self.batch_rank :])
        return array.reshape(*batch, 1, self._x.shape[-1])

    def count(self, skip_nan: bool = False) -> jax.Array:
        """The number of elements that have a rank in each row."""
        skip_nan &= kind_of(self.dtype) == "f"
        if self.length == 0 or not (skip_nan or self.has_where):
            return self.per_row("", jnp.asarray(self.length, self.index_dtype))
        [counts] = tally(
            lax.stop_gradient(self._x) if skip_nan else self._where,
            self._where,
            core_rank=self._x.ndim - self.batch_rank,
            dtype=self.index_dtype,
            implementation=self._implementation,
        )
        return counts[..., None, :]

    def select(
        self,
        ranks: jax.Array,
        *,
        largest: bool = False,
        propagate_nan: bool = False,
        leading: bool = False,
    ) -> Selection:
        """The elements at `ranks[B..., K, R or 1]`, which must be -1 where there is none."""
        x, where = self._x, self._where
        if self.length == 0:
            x = jnp.zeros((*x.shape[: self.batch_rank], 1, x.shape[-1]), x.dtype)
            where, ranks = shared_zeros(self.batch_rank, (0,), bool), jnp.minimum(ranks, -1)
        values, indices = select(
            x,
            where,
            at_rank(ranks.astype(self.index_dtype), self.batch_rank + 2),
            largest=largest,
            propagate_nan=propagate_nan and kind_of(self.dtype) == "f",
            leading=leading,
            index_dtype=self.index_dtype,
            implementation=self._implementation,
        )
        return Selection(values.astype(self.dtype), indices * (0 if self.length == 0 else 1))

    def mark(self, cut: Selection, largest: bool) -> jax.Array:
        """The elements up to one that `select` found, in x's shape. The axes must be trailing."""
        # The very operands of `select`: XLA would compute x again for another shape.
        operands = self._x, self._where, *(part[..., 0, 0] for part in cut)
        [marks] = mark(*operands, largest=largest, implementation=self._implementation)
        return marks.reshape(self._shape)

    def restore(self, result: jax.Array, keepdims: bool, slots: Shape = ()) -> jax.Array:
        """From [B..., K, R] to `slots` and then x's other axes."""
        kept = tuple(1 if i in self.axes else n for i, n in enumerate(self._shape))
        return jnp.moveaxis(result, -2, 0).reshape(slots + (kept if keepdims else self.kept_shape))
