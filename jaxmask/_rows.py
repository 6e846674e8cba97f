"""Brings a mask to the primitives' shape: one flag for each row of the data."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmask._arguments import (
    Operand,
    Shape,
    at_rank,
    index_dtype,
    is_traced,
    kind_of,
    surely_at_least,
)
from jaxmask._options import Implementation
from jaxmask._primitives.accumulate import accumulate
from jaxmask._primitives.factory import shared_zeros
from jaxmask._primitives.guard import after, guard
from jaxmask._primitives.masks import compact, count, expand


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Constant:
    """A scalar that becomes part of the program, so that a kernel can pad with it."""

    bits: bytes
    dtype: np.dtype

    def astype(self, dtype: Any) -> np.ndarray:
        return np.frombuffer(self.bits, self.dtype).reshape(()).astype(dtype)


type Fill = jax.Array | Constant | None  # None is zero


def as_constant(scalar: Operand) -> jax.Array | Constant:
    return Constant(scalar.tobytes(), scalar.dtype) if isinstance(scalar, np.ndarray) else scalar


def as_padding(scalar: Operand | None, for_kernel: bool = True) -> Fill:
    """Each `Constant` compiles anew, so one is made only where a kernel may use it."""
    if scalar is None or (isinstance(scalar, np.ndarray) and not any(scalar.tobytes())):
        return None
    return as_constant(scalar) if for_kernel else scalar


@dataclasses.dataclass(frozen=True)
class RowMask:
    """A flat, counted mask, each of whose entries stands for `width` adjacent elements."""

    name: str  # the public function, for errors
    flags: jax.Array
    ends: jax.Array
    width: int
    implementation: Implementation | None

    @classmethod
    def of(cls, name: str, mask: jax.Array, width: int, implementation: Any) -> Self:
        flags = mask.astype(bool).reshape(mask.size)
        [ends] = count(flags, dtype=index_dtype(name, mask.size), implementation=implementation)
        return cls(name, flags, ends, width, implementation)

    @classmethod
    def broadcast(
        cls, name: str, mask: jax.Array, shape: Shape, packed_size: int, implementation: Any
    ) -> Self:
        """Broadcasts `mask` to `shape`, except along trailing axes, which become the rows.

        Rows must also divide `packed_size`, the number of elements on the packed side.
        """
        mask = at_rank(mask, len(shape))
        split, width = len(shape), 1
        while split > 0 and mask.shape[split - 1] == 1:
            wider = width * shape[split - 1]
            if wider == 0 or packed_size % wider != 0:
                break
            split, width = split - 1, wider
        flags = jnp.broadcast_to(mask, shape[:split] + mask.shape[split:])
        return cls.of(name, flags, width, implementation)

    @property
    def trues(self) -> jax.Array:
        return self.ends[-1]

    def after(self, passed: jax.Array) -> Self:
        return dataclasses.replace(self, ends=after(passed, self.ends))

    def at_most(self, elements: int, complaint: str, unit: str = "elements") -> Self:
        """The same mask, checked to select no more than this many elements."""
        total = self.flags.size * self.width
        if surely_at_least(elements, total):
            return self
        if surely_at_least(total, 2**31):
            selected, unit = self.trues, f"rows of {self.width} {unit}"
        else:
            selected = self.trues * self.width
        message = f'{self.name}: the mask selects {{}} {unit}, but {complaint}, or mode="drop".'
        return self.after(guard(self.trues > elements // self.width, message, selected))

    def exactly(self, rows: int, message: str) -> Self:
        """The same mask, checked to have this many trues. `message` has a `{}` for their number."""
        return self.after(
            guard(self.trues != jnp.asarray(rows, self.ends.dtype), message, self.trues)
        )

    def split(self, array: jax.Array) -> jax.Array:
        return array.reshape(array.size // self.width, self.width)

    def filled(self, size: int) -> jax.Array:
        """Which of `size` packed rows belong to a true."""
        return lax.iota(self.ends.dtype, size) < self.trues

    def _shared_by(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        return at_rank(self.flags, rows.ndim - 1), at_rank(self.ends, rows.ndim - 1)

    def place(self, x: jax.Array, source: jax.Array) -> jax.Array:
        """`x[B..., ...]`, with consecutive rows of `source[B..., M, R]` as its true rows."""
        return self._expand(x, source, x.shape[source.ndim - 2 :])

    def add(self, x: jax.Array, source: jax.Array, lengths: Shape) -> jax.Array:
        """`place`, but the rows are added. The mask runs over axes of these lengths."""
        operands = x, *self._shared_by(source), source
        return accumulate(*operands, lengths=lengths, implementation=self.implementation)[0]

    def spread(self, source: jax.Array, shape: Shape) -> jax.Array:
        """`place` into zeros, whose axes after the batch have this shape."""
        return self._expand(shared_zeros(source.ndim - 2, (0,), source.dtype), source, shape)

    def _expand(self, x: jax.Array, source: jax.Array, shape: Shape) -> jax.Array:
        operands = x, *self._shared_by(source), source
        return expand(*operands, shape=shape, implementation=self.implementation)[0]

    def select(self, x: jax.Array, size: int, fill: Fill) -> jax.Array:
        """The true rows of `x[B..., N, R]`, padded to `size` with `fill`."""
        options: dict[str, Any] = {"size": size, "width": x.shape[-1]}
        if isinstance(fill, Constant) and x.shape[-1] == 1 and kind_of(x.dtype) != "c":
            options["padding"], fill = fill.astype(x.dtype).tobytes(), None
        [out] = compact(x, *self._shared_by(x), **options, implementation=self.implementation)
        if fill is None:
            return out
        return jnp.where(at_rank(self.filled(size)[:, None], out.ndim), out, fill.astype(x.dtype))


def concrete_count(name: str, mask: Operand) -> int:
    if is_traced(mask):
        raise TypeError(
            f"{name}: the result's length depends on the mask's values, which are not known "
            "under jit or vmap. Pass size=, an upper bound on that length."
        )
    if isinstance(mask, np.ndarray) or [d.platform for d in mask.devices()] == ["cpu"]:
        return int(np.count_nonzero(np.asarray(mask)))
    with jax.ensure_compile_time_eval():
        return int(jnp.sum(mask.astype(bool), dtype=index_dtype(name, mask.size)))
