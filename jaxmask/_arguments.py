"""Checks and conversions that public functions apply to their arguments."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import InconclusiveDimensionOperation

# What a jitted body may be handed. NumPy arrays stay as they are, which saves a dispatch.
Operand = Any

type Shape = tuple[int, ...]

_GENERALITY = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_ARRAYS = np.ndarray, jax.Array
_INT32_MAX = np.iinfo(np.int32).max


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_static(length: Any) -> bool:
    """False for the symbolic lengths of `jax.export`."""
    return not jax.export.is_symbolic_dim(length)


def surely_at_least(length: Any, other: Any) -> bool:
    try:
        return bool(length >= other)
    except InconclusiveDimensionOperation:
        return False


@functools.cache
def kind_of(dtype: Any) -> str:
    """NumPy's letter for a dtype, also for JAX's narrow types; "?" for what is not a number."""
    kinds = {"b": np.bool_, "i": np.signedinteger, "u": np.unsignedinteger, "f": np.floating}
    kinds["c"] = np.complexfloating
    return next((kind for kind, base in kinds.items() if jnp.issubdtype(dtype, base)), "?")


def computed_in(dtype: Any) -> np.dtype:
    """float32 for narrower floats, and otherwise the same type."""
    return np.dtype(np.float32 if kind_of(dtype) == "f" and dtype.itemsize < 4 else dtype)


def as_array(name: str, label: str, value: Any) -> Operand:
    array = value
    if not isinstance(value, _ARRAYS):
        has_tracer = isinstance(value, list | tuple) and any(map(is_traced, jax.tree.leaves(value)))
        array = jnp.asarray(value) if has_tracer else np.asarray(value)
    if kind_of(array.dtype) == "?":
        raise TypeError(
            f"{name}: {label} must be an array of numbers; got {type(value).__name__} "
            f"with dtype {array.dtype}."
        )
    return array


def as_mask(name: str, value: Any, label: str = "mask") -> Operand:
    mask = as_array(name, label, value)
    kind = kind_of(mask.dtype)
    if kind not in "biu":
        raise TypeError(
            f"{name}: {label} must be bool or integer; got {mask.dtype}. Compare it first: "
            f"`{label} != 0`, or `{label} < 0` for the blocked places of an additive mask."
        )
    # JAX would cut a 64-bit NumPy mask to 32 bits, and 2**32 would become false.
    return mask != 0 if kind != "b" and isinstance(mask, np.ndarray) else mask


def as_int(name: str, label: str, value: Any) -> int:
    if type(value) is int or not is_static(value):
        return value
    if isinstance(value, bool) or is_traced(value) or not hasattr(value, "__index__"):
        raise TypeError(
            f"{name}: {label} must be a Python int, known when the function is traced; "
            f"got {value!r}."
        )
    return operator.index(value)


def as_axis(name: str, axis: Any, rank: int) -> int:
    axis = as_int(name, "axis", axis)
    if not -rank <= axis < rank:
        raise ValueError(
            f"{name}: axis {axis} is out of range for an array of rank {rank}. It must be in "
            f"[{-rank}, {rank})."
        )
    return axis % rank


def as_integers(name: str, label: str, value: Any) -> Operand:
    if isinstance(value, list | tuple) and any(map(is_traced, jax.tree.leaves(value))):
        value = jax.tree.map(functools.partial(as_integers, name, label), value)
    array = as_array(name, label, value)
    if isinstance(value, list | tuple) and array.size == 0:
        return array.astype(np.int32)
    if kind_of(array.dtype) not in "iu":
        raise TypeError(f"{name}: {label} must be integers; got {array.dtype}.")
    if isinstance(array, np.ndarray) and array.itemsize == 8 and not x64_enabled():
        # JAX would wrap these around, and a bad value could become a good one.
        low = 0 if array.dtype.kind == "u" else -_INT32_MAX - 1
        return np.asarray(array.clip(low, _INT32_MAX), np.int32)
    return array


def widened(integers: jax.Array, dtype: Any) -> jax.Array:
    """The same integers as a signed type at least as wide as `dtype`, saturating."""
    wide = np.dtype(f"int{8 * max(integers.dtype.itemsize, np.dtype(dtype).itemsize)}")
    if kind_of(integers.dtype) == "u" and integers.dtype.itemsize == wide.itemsize:
        integers = jnp.minimum(integers, np.array(np.iinfo(wide).max, integers.dtype))
    return integers.astype(wide)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, wanted) for own, wanted in pairs)


def at_rank(array: jax.Array, rank: int) -> jax.Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def merged(array: jax.Array, *groups: Sequence[int]) -> jax.Array:
    """Makes one axis of each group of trailing axes, given the lengths that they broadcast to.

    A group whose axes all have size 1 is not broadcast.
    """
    start = array.ndim - sum(map(len, groups))
    spread = flat = array.shape[:start]
    for group in groups:
        own = array.shape[start : (start := start + len(group))]
        own = own if all(length == 1 for length in own) else tuple(group)
        spread, flat = spread + own, (*flat, math.prod(own))
    return jnp.broadcast_to(array, spread).reshape(flat)


def as_size(name: str, value: Any, label: str = "size") -> int:
    size = as_int(name, label, value)
    if is_static(size) and size < 0:
        raise ValueError(f"{name}: {label} must not be negative; got {size}.")
    return size


def as_scalar_fill(name: str, value: Any, dtype: Any) -> Operand:
    fill = as_fill(name, "fill_value", value, dtype)
    if fill.ndim > 0:
        raise ValueError(f"{name}: fill_value must be a scalar; got shape {fill.shape}.")
    return fill


def as_fill(name: str, label: str, value: Any, dtype: Any, same_kind: bool = False) -> Operand:
    """A value to be stored as `dtype`. A concrete scalar that does not fit is refused.

    With `same_kind`, so is an array of fractions for integers, or of numbers for bools.
    """
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if not isinstance(value, int | float | complex):
        array = as_array(name, label, value)
        if array.dtype == dtype:
            return array
        if array.ndim > 0 or is_traced(array):
            own, wanted = (_GENERALITY[kind_of(d)] for d in (array.dtype, dtype))
            if own > wanted and array.size > 0 and (same_kind or kind_of(array.dtype) == "c"):
                raise TypeError(
                    f"{name}: {label} has dtype {array.dtype}, which {dtype} cannot hold. Convert "
                    f"it first, as in `{label}.astype(x.dtype)`."
                )
            if not isinstance(array, np.ndarray):
                return array
            if array is not value and array.size > 0 and own == wanted == 1:  # a list of ints
                for extreme in (array.min(), array.max()):
                    as_fill(name, label, int(extreme), dtype)
            with np.errstate(all="ignore"):  # here, before JAX cuts it to 32 bits
                return array.astype(dtype)
        value = array.item()
    return _checked_scalar(name, label, value, repr(value), dtype)


@functools.lru_cache(maxsize=1024)
def _checked_scalar(name: str, label: str, value: Any, text: str, dtype: Any) -> np.ndarray:
    """`text` is in the cache key because 0.0 == -0.0."""
    kind = kind_of(dtype)
    if kind in "fc":
        low, high = float(jnp.finfo(dtype).min), float(jnp.finfo(dtype).max)
        fits = _float_holds(value.real, dtype) and _float_holds(value.imag or 1, dtype)
    else:
        low, high = (0, 1) if kind == "b" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
        fits = low <= value.real <= high and value.real == int(value.real)
    if not fits or (value.imag != 0 and kind != "c"):
        numbers = "numbers" if kind in "fc" else "whole numbers"
        raise ValueError(
            f"{name}: {label} {text} does not fit in {dtype}, which holds {numbers} from {low} to "
            f"{high}. Pass a value in that range, or use a wider dtype."
        )
    number = value if kind == "c" else float(value.real) if kind == "f" else int(value.real)
    return np.array(number).astype(dtype)


def _float_holds(value: float, dtype: Any) -> bool:
    """Rounding is fine. Turning a number into an infinity, a NaN or the type's limit is not."""
    info = jnp.finfo(dtype)
    if value != value or abs(value) == np.inf:
        stored = float(np.array(value).astype(info.dtype))
        return stored == value or (stored != stored and value != value)
    # Compared before converting, since some narrow types saturate.
    half_step = float(info.eps) * 2.0 ** (info.maxexp - 2)
    if abs(value) - int(float(info.max)) >= half_step:
        return False
    return bool(np.isfinite(np.array(float(value)).astype(info.dtype)))


def broadcast_shapes(name: str, **arrays: Operand) -> Shape:
    try:
        return jnp.broadcast_shapes(*(array.shape for array in arrays.values()))
    except (TypeError, ValueError):
        listed = ", ".join(f"{label} {array.shape}" for label, array in arrays.items())
        raise ValueError(f"{name}: the shapes do not broadcast: {listed}.") from None


def x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(np.int64) == np.int64


def index_dtype(name: str, largest: int) -> np.dtype:
    """int32, or int64 if that cannot hold `largest`."""
    if not is_static(largest) or largest <= _INT32_MAX:
        return np.dtype(np.int32)
    if not x64_enabled():
        raise ValueError(
            f"{name}: {largest} positions cannot be indexed with 32-bit integers. Turn on "
            "`jax_enable_x64`, or work on smaller pieces."
        )
    return np.dtype(np.int64)
