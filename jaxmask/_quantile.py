"""median, quantile, and their forms that skip NaN."""

import functools
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jaxmask import _arguments as arguments
from jaxmask import _quantile_position as positions
from jaxmask._arguments import at_rank, kind_of
from jaxmask._dispatch import compiled
from jaxmask._interpolation import interpolate
from jaxmask._options import Implementation, Mode, check_choice, proven, resolve_mode
from jaxmask._primitives.guard import after, guard
from jaxmask._ranking import Axes, Ranking, Selection, as_axes, as_real, as_where, reduced_spec

Method = Literal["linear", "lower", "higher", "midpoint", "nearest"]
type Axis = int | tuple[int, ...] | None

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")
_INTERPOLATING = ("linear", "midpoint")
_REMEMBERED_Q = 1024  # entries; converting takes longer than a small call, so it is cached
_BAD_Q = 'q must be between 0 and 1; got {}. mode="drop" gives NaN instead.'


@overload
def median(
    x: ArrayLike,
    axis: Axis = ...,
    *,
    method: Method = ...,
    where: ArrayLike | None = ...,
    keepdims: bool = ...,
    return_index: Literal[False] = ...,
    mode: Mode | None = ...,
    implementation: Implementation | None = ...,
) -> jax.Array: ...
@overload
def median(
    x: ArrayLike,
    axis: Axis = ...,
    *,
    method: Method = ...,
    where: ArrayLike | None = ...,
    keepdims: bool = ...,
    return_index: Literal[True],
    mode: Mode | None = ...,
    implementation: Implementation | None = ...,
) -> Selection: ...
def median(
    x: ArrayLike,
    axis: Axis = None,
    *,
    method: Method = "lower",
    where: ArrayLike | None = None,
    keepdims: bool = False,
    return_index: bool = False,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array | Selection:
    """The lower middle element, as in PyTorch; `method="linear"` gives NumPy's mean of the two.

    A row with a NaN gives its first NaN, and a row with no elements gives NaN.

    Args:
        x: a real array.
        axis: the axis or axes to reduce. None reduces all.
        method: what to do with two middle elements; see `quantile`.
        where: broadcasts to `x`. Elements where it is false take no rank.
        keepdims: keep the reduced axes, with length 1.
        return_index: also return the element's index, which is flat if `axis` is None or a
            tuple. Not for the methods that interpolate.
        mode: with `"drop"`, a row of integers that `where` leaves empty gives 0.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        The medians, or `(values, indices)`. They have `x`'s dtype, except that interpolated
        integers are floats.

    Raises:
        ValueError: if a row has no elements and the result is an integer.

    Examples:
        >>> x = jnp.array([4.0, 1.0, 3.0, 2.0])
        >>> jm.median(x), jm.median(x, method="linear")
        (Array(2., dtype=float32), Array(2.5, dtype=float32))
    """
    return _call(
        "median", x, None, axis, method, where, keepdims, return_index, mode, implementation
    )


@overload
def nanmedian(
    x: ArrayLike,
    axis: Axis = ...,
    *,
    method: Method = ...,
    where: ArrayLike | None = ...,
    keepdims: bool = ...,
    return_index: Literal[False] = ...,
    mode: Mode | None = ...,
    implementation: Implementation | None = ...,
) -> jax.Array: ...
@overload
def nanmedian(
    x: ArrayLike,
    axis: Axis = ...,
    *,
    method: Method = ...,
    where: ArrayLike | None = ...,
    keepdims: bool = ...,
    return_index: Literal[True],
    mode: Mode | None = ...,
    implementation: Implementation | None = ...,
) -> Selection: ...
def nanmedian(
    x: ArrayLike,
    axis: Axis = None,
    *,
    method: Method = "lower",
    where: ArrayLike | None = None,
    keepdims: bool = False,
    return_index: bool = False,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array | Selection:
    """The lower middle element of those that are not NaN; `method="linear"` gives NumPy's result.

    The arguments are those of `median`.

    Examples:
        >>> jm.nanmedian(jnp.array([jnp.nan, 3.0, 1.0, 2.0]))
        Array(2., dtype=float32)
    """
    return _call(
        "nanmedian", x, None, axis, method, where, keepdims, return_index, mode, implementation
    )


def quantile(
    x: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: Method = "linear",
    where: ArrayLike | None = None,
    keepdims: bool = False,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """The q-th quantiles, as in NumPy, without sorting.

    A row with a NaN, or with no elements, gives NaN.

    Args:
        x: a real array.
        q: a scalar or a vector in [0, 1]. It may be traced. If it is traced or narrower than
            float64, a position within its rounding error of a whole or half rank counts as
            that rank: float32 0.7 of 11 values is rank 7.
        axis: the axis or axes to reduce. None reduces all.
        method: for a position between two elements: `"linear"` interpolates, `"midpoint"` takes
            their mean, and `"lower"`, `"higher"` and `"nearest"` pick one.
        where: broadcasts to `x`. Elements where it is false take no rank.
        keepdims: keep the reduced axes, with length 1.
        mode: with `"drop"`, a `q` out of range gives NaN. Integer results get 0 instead, also
            where a row is empty.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        An array whose shape is `q`'s and then the reduced one. It has `x`'s dtype, except that
        interpolated integers are floats.

    Raises:
        ValueError: if `q` is out of range, or a row has no elements and the result is an integer.

    Examples:
        >>> jm.quantile(jnp.array([0.0, 10.0, 20.0]), jnp.array([0.25, 1.0]))
        Array([ 5., 20.], dtype=float32)
    """
    given = _as_q("quantile", q, mode)
    return _call("quantile", x, given, axis, method, where, keepdims, False, mode, implementation)


def nanquantile(
    x: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: Method = "linear",
    where: ArrayLike | None = None,
    keepdims: bool = False,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> jax.Array:
    """The q-th quantiles of the elements that are not NaN. The arguments are those of `quantile`.

    Examples:
        >>> jm.nanquantile(jnp.array([0.0, jnp.nan, 10.0]), 0.25)
        Array(2.5, dtype=float32)
    """
    given = _as_q("nanquantile", q, mode)
    return _call(
        "nanquantile", x, given, axis, method, where, keepdims, False, mode, implementation
    )


def _as_q(name: str, q: Any, mode: Mode | None) -> tuple[Any, Any]:
    """(q, None) if it is traced. A concrete one is checked here, and becomes (None, its digits)."""
    q = arguments.as_array(name, "q", q)
    if q.ndim > 1 or kind_of(q.dtype) == "c":
        raise ValueError(f"{name}: q must be a real scalar or vector; got {q.dtype} {q.shape}.")
    if arguments.is_traced(q):
        return q, None
    q = np.asarray(q)
    convert = _remembered_digits if q.size <= _REMEMBERED_Q else _remembered_digits.__wrapped__
    digits, bad = convert(q.tobytes(), q.dtype, q.shape)
    if bad.size > 0 and resolve_mode(name, mode) == "raise":
        raise ValueError(f"{name}: {_BAD_Q.format(bad[0])}")
    return None, digits


@functools.lru_cache(maxsize=256)
def _remembered_digits(data: bytes, dtype: Any, shape: Any) -> tuple[np.ndarray, np.ndarray]:
    """The digits of a concrete `q`, and its entries that are out of range."""
    q = np.frombuffer(data, dtype).reshape(shape)
    exact = q.astype(np.float64)
    valid = (exact >= 0) & (exact <= 1)
    exact = np.where(valid, exact, 0)
    is_narrow = kind_of(dtype) == "f" and dtype != np.float64
    slack = positions.rounding_error(exact, dtype, np) if is_narrow else 0 * exact
    return positions.digits_of(exact, np.where(valid, slack, np.nan), np), q[~valid]


def _call(
    name: str,
    x: Any,
    q: tuple[Any, Any] | None,
    axis: Axis,
    method: Method,
    where: Any,
    keepdims: bool,
    return_index: bool,
    mode: Mode | None,
    implementation: Implementation | None,
) -> Any:
    array = as_real(name, x)
    check_choice(name, "method", method, _METHODS)
    if return_index and method in _INTERPOLATING:
        raise ValueError(
            f"{name}: method={method!r} does not pick one element, so there is no index to "
            "return. Use 'lower', 'higher' or 'nearest'."
        )
    traced_q, digits = q or (None, None)
    may_be_empty = where is not None and kind_of(array.dtype) != "f"
    return _quantile(
        array,
        traced_q,
        digits,
        as_where(name, where),
        name=name,
        axes=as_axes(name, axis, array.ndim),
        method=method,
        keepdims=bool(keepdims),
        return_index=bool(return_index),
        mode=mode if may_be_empty or traced_q is not None else proven(name, mode),
        implementation=implementation,
    )


def _q_shape(q: Any, digits: Any) -> tuple[int, ...]:
    return q.shape if q is not None else () if digits is None else digits.shape[1:]


def _out_spec(x: jax.Array, q: Any, digits: Any, where: Any, **options: Any) -> PartitionSpec:
    return PartitionSpec(*(None,) * len(_q_shape(q, digits)), *reduced_spec(x, **options))


@compiled(None, _out_spec)
def _quantile(
    x: jax.Array,
    q: jax.Array | None,
    digits: jax.Array | None,
    where: jax.Array | None,
    *,
    name: str,
    axes: Axes,
    method: str,
    keepdims: bool,
    return_index: bool,
    mode: Any,
    implementation: Any,
) -> Any:
    """A median if neither `q` nor `digits` is given."""
    rows, slots = Ranking(name, x, where, axes, implementation), _q_shape(q, digits)
    skip_nan, is_float = name.startswith("nan"), kind_of(x.dtype) == "f"
    dtype = x.dtype if is_float else jax.dtypes.canonicalize_dtype(float)
    wide = np.dtype(np.float64 if dtype == np.float64 else np.float32)

    last = rows.count(skip_nan) - 1
    valid = last >= 0
    if not is_float and method not in _INTERPOLATING:
        valid = _require_elements(rows, valid, mode)
    if q is not None:
        digits = _digits_of_traced(name, q, mode)
    if digits is None:
        place = positions.middle(last, wide)
    else:
        digits = digits.reshape(len(digits), *(1,) * rows.batch_rank, *(slots or (1,)), 1)
        place = positions.position(digits, last, wide)
        valid &= ~jnp.isnan(digits[-1])

    def select(*steps: Any) -> Selection:
        ranks = [jnp.where(valid, place.lower + s.astype(last.dtype), -1) for s in steps]
        # Neighbours side by side, where the CUDA kernel finds them in one search.
        paired = lax.collapse(jnp.stack(ranks, -2), -3, -1)
        return rows.select(paired, propagate_nan=not skip_nan)

    stay = jnp.zeros_like(place.whole)
    if method not in _INTERPOLATING:
        found = select({"lower": stay, "higher": ~place.whole, "nearest": place.rounds_up}[method])
        found = Selection(*(rows.restore(part, keepdims, slots) for part in found))
        return found if return_index else found.values

    both = select(stay, ~place.whole).values.astype(wide)
    # No strided slice, whose gradient XLA gets wrong along a sharded axis.
    pairs = both.reshape(*both.shape[:-2], both.shape[-2] // 2, 2, both.shape[-1])
    lower, upper = pairs[..., 0, :], pairs[..., 1, :]
    weight = place.weight if method == "linear" else jnp.where(place.whole, 0, wide.type(0.5))
    if q is not None and method == "linear" and kind_of(q.dtype) == "f":
        # Zero, but with the derivative of the position.
        change = at_rank((q - lax.stop_gradient(q)).astype(wide)[..., None], weight.ndim)
        weight += jnp.where(valid, change, 0) * last.astype(wide)
    result = interpolate(lower, upper, jnp.broadcast_to(weight, lower.shape))
    return rows.restore(jnp.where(valid, result, np.nan).astype(dtype), keepdims, slots)


def _require_elements(rows: Ranking, has_elements: jax.Array, mode: Mode) -> jax.Array:
    message = (
        f"{rows.name}: a row has no elements, and {rows.dtype} has no NaN to show it. Convert x "
        "to a float"
    )
    if rows.length == 0 and 0 not in rows.kept_shape:
        raise ValueError(f"{message}.")
    if mode == "drop" or not rows.has_where:
        return has_elements
    return after(guard(~has_elements, f'{message}, or pass mode="drop" to get 0.'), has_elements)


def _digits_of_traced(name: str, q: jax.Array, mode: Mode) -> jax.Array:
    """A `q` out of range gets NaN as its slack."""
    exact = lax.stop_gradient(q).astype(np.float64 if q.dtype == np.float64 else np.float32)
    valid = (exact >= 0) & (exact <= 1)
    if mode == "raise":
        valid = after(guard(~valid, f"{name}: {_BAD_Q}", exact), valid)
    exact = jnp.where(valid, exact, 0)
    slack = positions.rounding_error(
        exact, q.dtype if kind_of(q.dtype) == "f" else exact.dtype, jnp
    )
    return positions.digits_of(exact, jnp.where(valid, slack, np.nan), jnp)
