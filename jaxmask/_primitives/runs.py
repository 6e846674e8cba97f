"""Updates sorted by place, which is how jnp code sees duplicates, and the primitive preceding.

    preceding(coordinates[M, C, D], updates[M, R]) -> mantissas[M, R], exponents[M, R]

It gives each update the product of the earlier ones at its place, or 1 if its place is bad.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmask._arguments import Shape, is_static, surely_at_least
from jaxmask._primitives.coordinates import as_index, lengths_attribute
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.scaled import Scaled


class Runs:
    """The entries of an index, stably sorted, so that those of one place form a run.

    A scan stops at the longest run, unless its length is to be `fixed`. Reverse mode needs that,
    and so does a sharded batch, whose devices would otherwise have to agree on when to stop.
    """

    def __init__(self, index: Sequence[jax.Array], shape: Shape, fixed: bool) -> None:
        self._fixed = fixed
        dtype, self.size = index[0].dtype, index[0].size
        keys = list(index)
        if surely_at_least(np.iinfo(dtype).max, math.prod(n + 1 for n in shape[: len(index)])):
            keys = [index[0]]  # one key sorts faster
            for part, length in zip(index[1:], shape[1:], strict=False):
                keys = [keys[0] * jnp.asarray(length + 1, dtype) + part]
        self._position = position = lax.iota(dtype, self.size)
        *keys, self.order = lax.sort([*keys, position], is_stable=True, num_keys=len(keys))
        is_first = position == 0
        for key in keys:
            is_first |= key != jnp.roll(key, 1)
        self.is_last = jnp.roll(is_first, -1)
        self.ordinal = position - lax.cummax(jnp.where(is_first, position, 0))

    def sort(self, array: jax.Array) -> jax.Array:
        return array.at[self.order].get(mode="promise_in_bounds", unique_indices=True)

    def lengths(self) -> jax.Array:
        """Of each entry's run."""
        end = jnp.asarray(self.size, self.order.dtype)
        last = lax.cummin(jnp.where(self.is_last, self._position, end), reverse=True)
        return self.ordinal + last - self._position + 1

    def earlier(self, values: jax.Array, distance: Any, identity: Any) -> jax.Array:
        """The value this many entries back in the same run."""
        reaches = (self.ordinal >= distance)[:, None]
        return jnp.where(
            reaches, jnp.roll(values, distance, 0), jnp.asarray(identity, values.dtype)
        )

    def scan(self, combine: Callable[[Any, Any], Any], values: Any, identity: Any) -> Any:
        """Running totals within each run, of a pytree of sorted [entries, columns] arrays."""

        def step(i: jax.Array, totals: Any) -> Any:
            distance = 1 << i.astype(self.ordinal.dtype)
            before = jax.tree.map(lambda t, e: self.earlier(t, distance, e), totals, identity)
            return combine(before, totals)

        if self._fixed:
            steps = (self.size - 1).bit_length() if is_static(self.size) else 31
            return lax.scan(lambda totals, i: (step(i, totals), None), values, jnp.arange(steps))[0]
        needed = 8 * self.ordinal.dtype.itemsize - lax.clz(jnp.max(self.ordinal))
        return lax.fori_loop(jnp.zeros_like(needed), needed, step, values)


def _preceding_jnp(coordinates: jax.Array, updates: jax.Array, *, lengths: Shape) -> list[Any]:
    if updates.size == 0:
        return [updates, jnp.zeros_like(updates, np.int32)]
    shape = (*lengths, updates.shape[1])
    index = as_index(coordinates, shape)
    runs, rows = Runs(index, shape, fixed=True), updates.reshape(index[0].size, -1)
    rows = jnp.where((index[0] < lengths[0])[:, None], rows, jnp.ones((), rows.dtype))
    factors = Scaled.of(runs.earlier(runs.sort(rows), 1, 1))
    return [
        jnp.zeros_like(part).at[runs.order].set(part, unique_indices=True).reshape(updates.shape)
        for part in runs.scan(Scaled.times, factors, Scaled(1, 0))
    ]


preceding = Operator(
    "preceding",
    batch_rank=lambda coordinates, updates, **_: updates.ndim - 2,
    results=lambda coordinates, updates, **_: [
        (updates.shape, updates.dtype),
        (updates.shape, np.dtype(np.int32)),
    ],
    jnp_lowering=_preceding_jnp,
    attributes=lambda *_, lengths: lengths_attribute(lengths),
    separable=0,
)
preceding.differentiate_as_jnp()
