"""The steps of an index, each of which narrows the array that the one before selected.

Reading follows their chain. Writing updates the last selection, and then puts each one back.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from jaxmask._arguments import Shape, index_dtype, kind_of, merged, surely_at_least
from jaxmask._checked_places import as_coordinates, check_range, checked_places, reduce_into
from jaxmask._indexing.plan import ALL, Slice
from jaxmask._primitives.coordinates import row_shape
from jaxmask._rows import Fill, RowMask

# With a true in every this many entries, updating all of x in one pass beats taking those rows out
# and putting them back.
_DENSE = 3


class Step(Protocol):
    def read(self, x: jax.Array, fill: Fill = None) -> jax.Array:
        """The selection. `fill`, or zero, stands where there is no element."""

    def pick(self, parameter: jax.Array) -> jax.Array:
        """The same of an array that broadcasts to x, without broadcasting it."""

    def write(self, x: jax.Array, values: jax.Array, reduce: str) -> jax.Array:
        """`values` has the selection's rank, and broadcasts to it."""


def _combine(old: jax.Array, values: jax.Array, reduce: str) -> jax.Array:
    """One update for each element, by scatter's rules."""
    is_inexact = kind_of(old.dtype) in "fc"
    functions: dict[str, Callable[..., jax.Array]] = {
        "set": lambda _, new: new,
        "add": jnp.add,
        "subtract": jnp.subtract,
        "multiply": jnp.multiply,
        "divide": jnp.divide if is_inexact else lax.div,
        "min": jnp.minimum,
        "max": jnp.maximum,
    }
    return functions[reduce](*jnp.broadcast_arrays(old, values))


def _slice_axis(x: jax.Array, axis: int, part: Slice) -> jax.Array:
    """Uses no strided slice, whose gradient XLA gets wrong along a sharded axis."""
    if part == ALL:
        return x
    chosen = part.indices(x.shape[axis])
    if len(chosen) < 2 or chosen.step == 1:
        start = chosen.start if chosen else 0
        return lax.slice_in_dim(x, start, start + len(chosen), axis=axis)
    start, step = min(chosen[0], chosen[-1]), abs(chosen.step)
    edges = [(0, 0, 0)] * x.ndim
    edges[axis] = -start, start + len(chosen) * step - x.shape[axis], 0
    periods = lax.pad(x, jnp.zeros((), x.dtype), edges).reshape(
        *x.shape[:axis], len(chosen), step, *x.shape[axis + 1 :]
    )
    ascending = lax.index_in_dim(periods, 0, axis + 1, keepdims=False)
    return ascending if chosen.step > 0 else jnp.flip(ascending, axis)


class Slices:
    def __init__(self, slices: Sequence[Slice]) -> None:
        self._slices = tuple(slices)

    def read(self, x: jax.Array, fill: Fill = None) -> jax.Array:
        for axis, part in enumerate(self._slices):
            x = _slice_axis(x, axis, part)
        return x

    def pick(self, parameter: jax.Array) -> jax.Array:
        pairs = zip(self._slices, parameter.shape, strict=True)
        return Slices([ALL if length == 1 else part for part, length in pairs]).read(parameter)

    def write(self, x: jax.Array, values: jax.Array, reduce: str) -> jax.Array:
        new = _combine(self.read(x), values, reduce)
        if any(part.step not in (None, 1) for part in self._slices):
            return x.at[tuple(part.builtin() for part in self._slices)].set(new)
        # XLA makes `.at[]` a loop over elements, and this a copy of whole rows.
        pairs = zip(self._slices, x.shape, strict=True)
        starts = [0 if part.start is None else part.indices(n).start for part, n in pairs]
        return lax.dynamic_update_slice(x, new, starts)


def last_run(shape: Shape, axes: Sequence[Any]) -> range | None:
    """The elements of the last axis that is not taken whole, if they are an unbroken slice."""
    part, length = [pair for pair in zip(axes, shape, strict=True) if pair[0] != ALL][-1]
    run = part.indices(length) if isinstance(part, Slice) else None
    return run if run is not None and run.step == 1 and len(run) > 1 else None


class Lookup:
    """Integer arrays, through scatter and gather.

    Slices among them become coordinates too, but for a `last_run`, which narrows the rows.

    `mode` may also be "proven", for arrays that are known to be in range.
    """

    def __init__(
        self,
        name: str,
        shape: Shape,
        axes: Sequence[Any],
        arrays: Sequence[jax.Array],
        *,
        mode: str,
        implementation: Any,
    ) -> None:
        used = [i for i, part in enumerate(axes) if part != ALL]
        window = last_run(shape, axes)
        self._first, self._end = first, end = used[0], used[-1] + (window is None)
        block = jnp.broadcast_shapes(*(array.shape for array in arrays))
        sliced = [i for i in range(first, end) if isinstance(axes[i], Slice)]
        before = sum(i < next(j for j in used if j not in sliced) for i in sliced)

        lengths = shape[first:end]
        remaining = (as_coordinates(name, array, lengths) for array in arrays)
        parts, rank = [], len(sliced) + len(block)
        for i in range(first, end):
            if i in sliced:
                part = _positions(name, axes[i], shape[i])
                last = sliced.index(i) + (len(block) if sliced.index(i) >= before else 0)
            else:
                part, last = next(remaining), before + len(block) - 1
            parts.append(
                part.reshape((1,) * (last + 1 - part.ndim) + part.shape + (1,) * (rank - 1 - last))
            )
        self._span, coordinates = _stacked(parts, first)
        self._rest, self._trusted = row_shape(shape, end, window), mode != "drop"
        places = checked_places(
            name, shape, coordinates, mode="drop", implementation=implementation
        )
        self._places = dataclasses.replace(places, window=window)
        if mode == "raise":  # on the arrays alone, so that the count is one that the caller knows
            indexed = tuple(i for i in range(first, end) if i not in sliced)
            given = [parts[i - first] for i in indexed]
            is_spread = 0 not in block and len({array.shape for array in given}) > 1
            groups = [[array] for array in given] if is_spread else [given]
            passed = check_range(
                name,
                [_stacked(group, first)[1] for group in groups],
                tuple(shape[i] for i in indexed),
                indexed,
                implementation,
            )
            self._places = dataclasses.replace(self._places, passed=passed)

    def read(self, x: jax.Array, fill: Fill = None) -> jax.Array:
        places = self._places
        rows = places.read(x, self._trusted)
        if fill is not None and not self._trusted:
            rows = jnp.where(places.valid(), rows, fill.astype(x.dtype))
        return rows.reshape(x.shape[: self._first] + self._span + self._rest)

    def pick(self, parameter: jax.Array) -> jax.Array:
        if (window := self._places.window) is not None and parameter.shape[self._end] != 1:
            parameter = lax.slice_in_dim(parameter, window.start, window.stop, axis=self._end)
        batch, lengths = parameter.shape[: self._first], parameter.shape[self._first : self._end]
        rest = parameter.shape[self._end :]
        if all(length == 1 for length in lengths):
            return parameter.reshape(batch + (1,) * len(self._span) + rest)
        return self._places.shared_along(lengths).read(parameter).reshape(batch + self._span + rest)

    def write(self, x: jax.Array, values: jax.Array, reduce: str) -> jax.Array:
        return reduce_into(x, self._places, merged(values, self._span, self._rest), reduce)


def _stacked(parts: Sequence[jax.Array], batch_rank: int) -> tuple[Shape, jax.Array]:
    """The parts' broadcast shape, and the parts as coordinates that the whole batch shares."""
    dtype, span = max(part.dtype for part in parts), jnp.broadcast_shapes(*(p.shape for p in parts))
    shape = (*(1,) * batch_rank, math.prod(span), 1, 1)
    # Stacked last, so that XLA can take them apart again in a gather.
    flat = [jnp.broadcast_to(part.astype(dtype), span).reshape(shape) for part in parts]
    return span, lax.concatenate(flat, len(shape) - 1)


def _positions(name: str, part: Slice, length: int) -> jax.Array:
    if part == ALL:
        return lax.iota(index_dtype(name, length), length)
    chosen = part.indices(length)
    return chosen.start + chosen.step * lax.iota(index_dtype(name, length), len(chosen))


class Masked:
    """One mask, from axis `first` on, through compact and expand. Its axis gets length `size`."""

    def __init__(self, rows: RowMask, shape: Shape, first: int, size: int) -> None:
        self._rows, self._shape, self._size = rows, shape, size
        self._first, self._end = first, first + len(shape)

    def read(self, x: jax.Array, fill: Fill = None) -> jax.Array:
        batch, rest = x.shape[: self._first], x.shape[self._end :]
        flat = x.reshape(*batch, self._rows.flags.size, math.prod(rest))
        return self._rows.select(flat, self._size, fill).reshape(*batch, self._size, *rest)

    def pick(self, parameter: jax.Array) -> jax.Array:
        batch, rest = parameter.shape[: self._first], parameter.shape[self._end :]
        if all(length == 1 for length in parameter.shape[self._first : self._end]):
            return parameter.reshape(*batch, 1, *rest)
        return self.read(jnp.broadcast_to(parameter, batch + self._shape + rest))

    def write(self, x: jax.Array, values: jax.Array, reduce: str) -> jax.Array:
        rest, rows = x.shape[self._end :], self._rows
        if reduce != "set" and surely_at_least(_DENSE * self._size, rows.flags.size):
            reached = rows.spread(jnp.ones((self._size, 1), bool), self._shape)
            spread = rows.spread(self._source(values, rest), self._shape + rest)
            return Filled(reached, self._first, x.ndim).write(x, spread, reduce)
        if reduce == "add":
            return rows.add(x, self._source(values, rest), self._shape)
        if reduce in ("multiply", "divide"):
            # What no true takes must not send a NaN back into the gradient.
            used = rows.filled(self._size).reshape(
                (1,) * self._first + (self._size,) + (1,) * len(rest)
            )
            values = jnp.where(used, values, jnp.ones((), x.dtype))
        if reduce != "set":
            values = _combine(self.read(x), values, reduce)
        return rows.place(x, self._source(values, rest))

    def _source(self, values: jax.Array, rest: Shape) -> jax.Array:
        batch = values.shape[: self._first]
        source = jnp.broadcast_to(values, (*batch, self._size, *rest))
        return source.reshape(*batch, self._size, math.prod(rest))


class Filled:
    """A mask with one value for all its trues: a plain select. Its selection is all of x."""

    def __init__(self, mask: jax.Array, first: int, rank: int) -> None:
        self._mask = mask.reshape((1,) * first + mask.shape + (1,) * (rank - first - mask.ndim))

    def read(self, x: jax.Array, fill: Fill = None) -> jax.Array:
        return x

    def pick(self, parameter: jax.Array) -> jax.Array:
        return parameter

    def write(self, x: jax.Array, values: jax.Array, reduce: str) -> jax.Array:
        if reduce != "set":
            # An element that is not chosen must not send a NaN back into the gradient.
            old, values = (jnp.where(self._mask, a, jnp.ones((), x.dtype)) for a in (x, values))
            values = _combine(old, values, reduce)
        return jnp.where(self._mask, values, x)
