"""scatter and gather with their operands filled in: one set of places, used several times."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxmask._arguments import Shape, at_rank, index_dtype
from jaxmask._options import Implementation
from jaxmask._primitives.coordinates import Window, in_range, row_shape, wrapped
from jaxmask._primitives.factory import shared_zeros
from jaxmask._primitives.gather import gather
from jaxmask._primitives.scatter import scatter


@dataclasses.dataclass(frozen=True)
class Places:
    coordinates: jax.Array  # [B..., M, C, D]
    shape: Shape  # of one batch item of the addressed array
    implementation: Implementation | None
    passed: jax.Array | bool = True
    deterministic: bool = True
    window: Window = None

    @property
    def batch_rank(self) -> int:
        return self.coordinates.ndim - 3

    @property
    def count(self) -> int:
        return self.coordinates.shape[-3]

    @property
    def lengths(self) -> Shape:
        return self.shape[: self.coordinates.shape[-1]]

    @property
    def width(self) -> int:
        return math.prod(row_shape(self.shape, len(self.lengths), self.window))

    def _passed(self) -> jax.Array:
        return at_rank(jnp.asarray(self.passed), self.batch_rank)

    def valid(self) -> jax.Array:
        """[B..., M, C]"""
        return in_range(wrapped(self.coordinates, self.lengths), self.lengths)

    def shared_along(self, lengths: Shape) -> Self:
        """The same places in an array whose addressed axes have these lengths: their own, or 1.

        Its rows are read whole.
        """
        is_own = at_rank(jnp.array([length != 1 for length in lengths]), self.coordinates.ndim)
        return dataclasses.replace(
            self, coordinates=jnp.where(is_own, self.coordinates, 0), window=None
        )

    def read(self, x: jax.Array, trusted: bool = False) -> jax.Array:
        """`trusted` promises that every place is good, or that a check is about to fail."""
        return gather(
            x,
            self.coordinates,
            self._passed(),
            window=self.window,
            trusted=trusted,
            implementation=self.implementation,
        )[0]

    def write(
        self, x: jax.Array | None, updates: jax.Array, reduce: str, include_self: bool = True
    ) -> jax.Array:
        """None stands for zeros. `updates` broadcasts to [B..., M, R]."""
        updates = at_rank(updates, self.batch_rank + 2)
        is_one_row = updates.shape[-2] == 1 and self.coordinates.shape[-2] == 1
        rows = 1 if is_one_row else self.count
        return scatter(
            shared_zeros(self.batch_rank, (0,), updates.dtype) if x is None else x,
            self.coordinates,
            jnp.broadcast_to(updates, (*updates.shape[:-2], rows, self.width)),
            self._passed(),
            shape=self.shape,
            window=self.window,
            reduce=reduce,
            include_self=include_self,
            deterministic=self.deterministic,
            implementation=self.implementation,
        )[0]

    def clear(self, x: jax.Array) -> jax.Array:
        return self.write(x, jnp.zeros((), x.dtype), "set")

    def table(self) -> Self:
        """The same places in an array that has one element for each, and broadcasts to `shape`."""
        if self.coordinates.shape[-2] != 1:
            return self
        ones = (1,) * (len(self.shape) - len(self.lengths))
        return dataclasses.replace(self, shape=self.lengths + ones, window=None)

    def hits(self) -> jax.Array:
        """The number of updates at each place, as a `table`."""
        return self.table().write(None, jnp.ones((), index_dtype("scatter", self.count)), "add")

    def is_last(self) -> jax.Array:
        """[B..., M, C]: whether an update is valid, and the last at its place."""
        if self.count == 1:
            return self.valid()
        numbers = lax.iota(index_dtype("scatter", self.count), self.count)[:, None] + 1
        table = self.table()
        return table.read(table.write(None, numbers, "set")) == at_rank(
            numbers, self.batch_rank + 2
        )
