"""Sort keys in jnp. ffi/common/keys.h is the same rule for the kernels."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmask._arguments import Shape, kind_of

# The floats made of a sign and a magnitude, with the NaNs above every number.
_KEYED_FLOATS = {"float16", "bfloat16", "float32", "float64"}
_KEYED_FLOATS |= {"float8_e5m2", "float8_e4m3fn", "float8_e4m3", "float8_e3m4"}


def keyed(x: jax.Array) -> jax.Array:
    """`x` in a dtype that has keys and holds the same values."""
    if kind_of(x.dtype) == "f":
        return x if x.dtype.name in _KEYED_FLOATS else x.astype(np.float32)
    return x.astype(np.int8) if x.dtype == bool or jax.dtypes.itemsize_bits(x.dtype) < 8 else x


def bits_dtype(dtype: Any) -> np.dtype:
    return np.dtype(f"uint{8 * dtype.itemsize}")


def greatest_float(dtype: Any) -> np.ndarray:
    """Infinity, if the type has it."""
    infinity = np.array(np.inf).astype(dtype)
    return infinity if np.isinf(infinity) else np.array(jnp.finfo(dtype).max, dtype)


@functools.cache
def top_bits(dtype: Any) -> int:
    """The bit pattern of a float type's greatest number, and 0 for other types."""
    return int(greatest_float(dtype).view(bits_dtype(dtype))) if kind_of(dtype) == "f" else 0


def sort_keys(x: jax.Array, largest: bool) -> jax.Array:
    """Unsigned integers that compare as `x` ranks: NaN last, -0.0 as 0.0, subnormals distinct."""
    keys = lax.bitcast_convert_type(x, bits_dtype(x.dtype))
    constant = functools.partial(np.array, dtype=keys.dtype)
    sign = constant(1 << 8 * x.dtype.itemsize - 1)
    if top := top_bits(x.dtype):
        size = keys & ~sign
        signed = jnp.where(keys >= sign, sign - size, sign + size)
        keys = jnp.where(size > constant(top), sign + constant(top + 1), signed)
    elif kind_of(x.dtype) == "i":
        keys ^= sign
    return ~keys if largest else keys


def flat_positions(shape: Shape, axes: range | tuple[int, ...], dtype: Any) -> jax.Array:
    """Each element's row-major position along `axes`. Unlike a reshape, it keeps them sharded."""
    positions = jnp.zeros(shape, dtype)
    for i, axis in enumerate(axes):
        stride = jnp.asarray(math.prod(shape[later] for later in axes[i + 1 :]), dtype)
        positions += lax.broadcasted_iota(dtype, shape, axis) * stride
    return positions
