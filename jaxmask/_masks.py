"""masked_fill, masked_scatter, masked_select and nonzero."""

import math
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxmask import _arguments as arguments
from jaxmask._dispatch import compiled, like_broadcast, replicated
from jaxmask._options import Implementation, Mode, proven
from jaxmask._primitives.masks import locate
from jaxmask._primitives.quantize import encode
from jaxmask._quantized import QuantizedArray, as_real_values, stored_constant
from jaxmask._rows import Constant, RowMask, as_constant, as_padding, concrete_count


@overload
def masked_fill(x: QuantizedArray, mask: ArrayLike, value: ArrayLike) -> QuantizedArray: ...
@overload
def masked_fill(x: ArrayLike, mask: ArrayLike, value: ArrayLike) -> jax.Array: ...
def masked_fill(x: Any, mask: ArrayLike, value: ArrayLike) -> Any:
    """Replaces the elements of `x` where `mask` is true with `value`.

    This is a plain select, so XLA fuses it into its neighbours.

    Args:
        x: the array to fill. A `QuantizedArray` quantizes `value` with its own parameters.
        mask: bool or integer. It and `x` broadcast against each other.
        value: a scalar, or an array that broadcasts too. It is converted to `x`'s dtype.

    Returns:
        An array of the broadcast shape, with `x`'s dtype.

    Raises:
        ValueError: if `value` is a concrete scalar that `x`'s dtype cannot hold.

    Examples:
        >>> jm.masked_fill(jnp.arange(3.0), jnp.array([True, False, True]), -jnp.inf)
        Array([-inf,   1., -inf], dtype=float32)
    """
    name = "masked_fill"
    if isinstance(x, QuantizedArray):
        real, flags = as_real_values(name, "value", value), arguments.as_mask(name, mask)
        if (stored := stored_constant(x, real)) is not None:
            return x.with_values(_masked_fill(x.values, flags, stored))
        return x.with_values(_masked_fill_quantized(x, flags, real))
    array = arguments.as_array(name, "x", x)
    value = arguments.as_fill(name, "value", value, array.dtype)
    return _masked_fill(array, arguments.as_mask(name, mask), value)


@compiled("masked_fill", like_broadcast)
def _masked_fill(x: jax.Array, mask: jax.Array, value: jax.Array) -> jax.Array:
    arguments.broadcast_shapes("masked_fill", x=x, mask=mask, value=value)
    return lax.select(*jnp.broadcast_arrays(mask.astype(bool), value.astype(x.dtype), x))


@compiled("masked_fill", lambda x, *rest: like_broadcast(x.values, *rest))
def _masked_fill_quantized(x: QuantizedArray, mask: jax.Array, value: jax.Array) -> jax.Array:
    arguments.broadcast_shapes("masked_fill", x=x, mask=mask, value=value)
    return _masked_fill(x.values, mask, encode(value, x.scale, x.zero_point, x.dtype, None))


def masked_scatter(
    x: ArrayLike,
    mask: ArrayLike,
    source: ArrayLike,
    *,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """Fills the true places of `mask`, in row-major order, with consecutive elements of `source`.

    A mask whose trailing axes have size 1, such as `is_image[..., None]`, moves whole rows.

    Args:
        x: gives the elements where `mask` is false.
        mask: bool or integer. It and `x` broadcast against each other.
        source: of `x`'s dtype and any shape. A surplus is ignored.
        mode: with `"drop"`, the true places that `source` does not reach keep `x`.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        An array of the broadcast shape, with `x`'s dtype.

    Raises:
        ValueError: if `source` has fewer elements than the mask selects.

    Examples:
        >>> jm.masked_scatter(jnp.zeros(4, int), jnp.array([0, 1, 0, 1]), jnp.array([7, 8]))
        Array([0, 7, 0, 8], dtype=int32)
    """
    name = "masked_scatter"
    return _masked_scatter(
        arguments.as_array(name, "x", x),
        arguments.as_mask(name, mask),
        arguments.as_array(name, "source", source),
        mode=mode,
        implementation=implementation,
    )


@compiled("masked_scatter", lambda x, mask, source, **_: like_broadcast(x, mask))
def _masked_scatter(
    x: jax.Array, mask: jax.Array, source: jax.Array, *, mode: Any, implementation: Any
) -> jax.Array:
    name = "masked_scatter"
    if source.dtype != x.dtype:
        raise TypeError(
            f"{name}: source has dtype {source.dtype} and x has {x.dtype}. Convert one of them, "
            "as in `source.astype(x.dtype)`."
        )
    shape = arguments.broadcast_shapes(name, x=x, mask=mask)
    rows = RowMask.broadcast(name, mask, shape, source.size, implementation)
    if mode == "raise":
        complaint = f"source has only {source.size}. Pass a longer source"
        rows = rows.at_most(source.size, complaint)
    return rows.place(jnp.broadcast_to(x, shape), rows.split(source))


def masked_select(
    x: ArrayLike,
    mask: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """The elements of `x` where `mask` is true, in row-major order.

    Args:
        x: the array to select from.
        mask: bool or integer. It and `x` broadcast against each other.
        size: the result's length. None gives the exact length, and needs a concrete mask.
        fill_value: a scalar that pads the result.
        mode: with `"drop"`, only the first `size` elements are kept.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        A flat array with `x`'s dtype.

    Raises:
        ValueError: if the mask selects more than `size` elements.

    Examples:
        >>> x = jnp.array([3, -1, 4])
        >>> jm.masked_select(x, x > 0, size=3, fill_value=9)
        Array([3, 4, 9], dtype=int32)
    """
    name = "masked_select"
    array, flags = arguments.as_array(name, "x", x), arguments.as_mask(name, mask)
    fill = arguments.as_scalar_fill(name, fill_value, array.dtype)
    if size is None:
        shape = arguments.broadcast_shapes(name, x=array, mask=flags)
        size = concrete_count(name, flags) * (math.prod(shape) // max(flags.size, 1))
        fill, mode = None, proven(name, mode)
    return _masked_select(
        array,
        flags,
        as_padding(fill),
        size=arguments.as_size(name, size),
        mode=mode,
        implementation=implementation,
    )


@compiled("masked_select", replicated)
def _masked_select(
    x: jax.Array, mask: jax.Array, fill: Any, *, size: int, mode: Any, implementation: Any
) -> jax.Array:
    name = "masked_select"
    shape = arguments.broadcast_shapes(name, x=x, mask=mask)
    rows = RowMask.broadcast(name, mask, shape, size, implementation)
    if mode == "raise":
        rows = rows.at_most(size, f"size is {size}. Pass a larger size")
    flat = rows.split(jnp.broadcast_to(x, shape))
    return rows.select(flat, size // rows.width, fill).reshape(size)


def nonzero(
    mask: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | tuple[ArrayLike, ...] | None = None,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> tuple[jax.Array, ...]:
    """The indices of the true places of `mask`, in row-major order.

    Args:
        mask: bool or integer. A 0-d mask counts as one of shape `(1,)`.
        size: the length of each result. None gives the exact length, and needs a concrete mask.
        fill_value: pads the results: one integer, or one for each axis. The default is each
            axis's length, which cannot be mistaken for an element.
        mode: with `"drop"`, only the first `size` places are kept.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        One index array for each axis of `mask`.

    Raises:
        ValueError: if the mask has more than `size` true places.

    Examples:
        >>> jm.nonzero(jnp.array([[0, 1], [1, 0]]), size=3)
        (Array([0, 1, 2], dtype=int32), Array([1, 0, 2], dtype=int32))
    """
    name = "nonzero"
    flags = arguments.as_mask(name, mask)
    shape = flags.shape or (1,)
    fills = None
    if fill_value is not None:
        given = fill_value if isinstance(fill_value, tuple | list) else (fill_value,) * len(shape)
        if len(given) != len(shape):
            raise ValueError(
                f"{name}: fill_value has {len(given)} entries for a mask of shape {flags.shape}. "
                "Pass one for each axis, or a single integer."
            )
        dtype = max(arguments.index_dtype(name, length) for length in shape)
        fills = [arguments.as_scalar_fill(name, fill, dtype) for fill in given]
        if len(shape) == 1:  # where the kernel's own padding is the result's
            fills = [as_constant(fills[0])]
    if size is None:
        size, mode = concrete_count(name, flags), proven(name, mode)
    size = arguments.as_size(name, size)
    return _nonzero(flags, fills, size=size, mode=mode, implementation=implementation)


@compiled("nonzero", replicated)
def _nonzero(
    mask: jax.Array, fills: Any, *, size: int, mode: Any, implementation: Any
) -> tuple[jax.Array, ...]:
    name, shape = "nonzero", mask.shape or (1,)
    rows = RowMask.of(name, mask, 1, implementation)
    if mode == "raise":
        rows = rows.at_most(size, f"size is {size}. Pass a larger size")
    options = {"size": size, "implementation": implementation}
    if len(shape) == 1 and (fills is None or isinstance(fills[0], Constant)):
        padding = None if fills is None else fills[0].astype(np.int64).item()
        return tuple(locate(rows.flags, rows.ends, padding=padding, **options))
    [flat] = locate(rows.flags, rows.ends, **options)

    def constant(length: int) -> jax.Array:
        return jnp.asarray(length, flat.dtype)

    found = flat < constant(mask.size)
    dtype = max(arguments.index_dtype(name, length) for length in shape)
    indices = []
    for axis, length in enumerate(shape):
        stride, period = (jax.core.max_dim(n, 1) for n in (math.prod(shape[axis + 1 :]), length))
        index = lax.rem(lax.div(flat, constant(stride)), constant(period))
        fill = constant(length) if fills is None else fills[axis]
        indices.append(jnp.where(found, index.astype(dtype), fill.astype(dtype)))
    return tuple(indices)
