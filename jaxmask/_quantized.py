"""QuantizedArray, quantize and dequantize."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxmask import _arguments as arguments
from jaxmask._arguments import Operand, Shape, at_rank, is_traced, kind_of
from jaxmask._dispatch import compiled, like_first

_STORED = ("int8", "uint8", "int16", "int32", "int4")
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FIELDS = ("values", "scale", "zero_point")


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array)


@jax.tree_util.register_pytree_with_keys_class
class QuantizedArray:
    """Integers that stand for `(values - zero_point) * scale`. It is a pytree of those three.

    A parameter that is not a scalar is kept at the rank of `values`, so that it stays lined up
    when `vmap` or `scan` adds or removes a leading axis.

    Args:
        values: int8, uint8, int16, int32 or int4.
        scale: positive and finite, and kept as float32. A scalar (per tensor), or an array that
            broadcasts to `values` (per channel or token).
        zero_point: integers that the dtype of `values` can hold, kept as int32. It broadcasts too.

    Examples:
        >>> q = jm.QuantizedArray(jnp.array([[2, 4]], jnp.int8), jnp.array([0.5, 0.25]), 0)
        >>> q
        QuantizedArray(int8[1,2], scale=float32[1,2], zero_point=0)
        >>> jm.dequantize(q)
        Array([[1., 1.]], dtype=float32)
    """

    __slots__ = ("_leaves",)

    def __init__(self, values: Any, scale: Any, zero_point: Any) -> None:
        # Other leaves describe an array, as the axes for `vmap` or a sharding do.
        if _is_array(values) or isinstance(values, list):
            name = "QuantizedArray"
            values = arguments.as_array(name, "values", values)
            scale, zero_point = _as_parameters(name, scale, zero_point, values.shape, values.dtype)
            values = jnp.asarray(values) if isinstance(values, np.ndarray) else values
        self._leaves = values, scale, zero_point

    @property
    def values(self) -> jax.Array:
        return self._leaves[0]

    @property
    def scale(self) -> jax.Array:
        return self._lined_up(self._leaves[1])

    @property
    def zero_point(self) -> jax.Array:
        return self._lined_up(self._leaves[2])

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def dtype(self) -> np.dtype:
        """That of the stored integers."""
        return self.values.dtype

    def _lined_up(self, parameter: Any) -> Any:
        """Stacking gives a scalar leading axes; mapping over `values` alone leaves spare ones."""
        if not (_is_array(parameter) and _is_array(self.values)) or parameter.ndim in (
            0,
            self.ndim,
        ):
            return parameter
        spare = parameter.ndim - self.ndim
        if spare < 0:
            return parameter.reshape(parameter.shape + (1,) * -spare)
        if any(length != 1 for length in parameter.shape[:spare]):
            raise ValueError(
                f"QuantizedArray: a parameter of shape {parameter.shape} does not broadcast to "
                f"values of shape {self.shape}. Map over its axis too."
            )
        return parameter.reshape(parameter.shape[spare:])

    def with_values(self, values: jax.Array) -> Self:
        """Other integers with the same parameters, which are not checked again."""
        return self.tree_unflatten(
            None, (values, *(_ranked(p, values.ndim) for p in (self.scale, self.zero_point)))
        )

    def __repr__(self) -> str:
        def describe(leaf: Any, is_parameter: bool = True) -> str:
            if not hasattr(leaf, "dtype"):
                return repr(leaf)
            if is_parameter and leaf.shape == () and _is_array(leaf) and not is_traced(leaf):
                return str(leaf)
            return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"

        values, scale, zero_point = self._leaves
        parameters = f"scale={describe(scale)}, zero_point={describe(zero_point)}"
        return f"QuantizedArray({describe(values, False)}, {parameters})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        return list(zip(map(jax.tree_util.GetAttrKey, _FIELDS), self._leaves, strict=True)), None

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return self._leaves, None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        unchecked = object.__new__(cls)
        unchecked._leaves = tuple(leaves)
        return unchecked

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles name only the public class and its fields.
        return QuantizedArray, (self.values, self.scale, self.zero_point)


QuantizedArray.__module__ = "jaxmask"


def _ranked(parameter: Any, rank: int) -> Any:
    return parameter if parameter.ndim in (0, rank) else at_rank(parameter, rank)


def _as_parameters(
    name: str, scale: Any, zero_point: Any, shape: Shape, dtype: np.dtype
) -> tuple[Operand, Operand]:
    if type(scale) in (int, float) and type(zero_point) is int:  # checking outlasts a small call
        return _remembered_parameters(name, scale, zero_point, (), dtype)
    return _checked_parameters(name, scale, zero_point, shape, dtype)


def _checked_parameters(
    name: str, scale: Any, zero_point: Any, shape: Shape, dtype: np.dtype
) -> tuple[Operand, Operand]:
    if dtype.name not in _STORED:
        raise TypeError(
            f"{name}: the stored dtype must be one of {', '.join(_STORED)}; got {dtype}."
        )
    scale = arguments.as_array(name, "scale", scale)
    zero_point = arguments.as_array(name, "zero_point", zero_point)
    if kind_of(scale.dtype) not in "iuf" or kind_of(zero_point.dtype) not in "iu":
        raise TypeError(
            f"{name}: scale must be real and zero_point integers; got {scale.dtype} and "
            f"{zero_point.dtype}."
        )
    for label, parameter in (("scale", scale), ("zero_point", zero_point)):
        if not arguments.broadcasts_to(parameter.shape, shape):
            raise ValueError(
                f"{name}: {label} has shape {parameter.shape}, which does not broadcast to "
                f"{shape}. For one a row, keep an axis of length 1."
            )
    if not is_traced(scale):
        with np.errstate(over="ignore"):
            given = np.asarray(scale)
            # A subnormal scale has no reciprocal, and may be read as zero.
            good = (given.astype(np.float32) >= 2.0**-126) & np.isfinite(given.astype(np.float32))
        if not good.all():
            raise ValueError(
                f"{name}: scale must be positive and finite as a normal float32; got "
                f"{given[~good][0]}."
            )
    if not is_traced(zero_point):
        given, limits = np.asarray(zero_point), jnp.iinfo(dtype)
        if not (good := (given >= limits.min) & (given <= limits.max)).all():
            raise ValueError(
                f"{name}: zero_point must be in [{limits.min}, {limits.max}] for {dtype}; got "
                f"{given[~good][0]}."
            )
    converted = scale.astype(np.float32), zero_point.astype(np.int32)
    scale, zero_point = (_ranked(jnp.asarray(p) if p.ndim else p, len(shape)) for p in converted)
    return scale, zero_point


_remembered_parameters = functools.lru_cache(maxsize=256)(_checked_parameters)


def as_real_values(name: str, label: str, values: Any) -> Operand:
    """What is to be quantized."""
    if isinstance(values, QuantizedArray):
        raise TypeError(f"{name}: {label} must be real numbers. Pass `dequantize({label})`.")
    if isinstance(values, int | float):
        return np.array(np.inf * values if abs(values) > _FLOAT32_MAX else values, np.float32)
    array = arguments.as_array(name, label, values)
    if kind_of(array.dtype) == "c":
        raise TypeError(f"{name}: {array.dtype} cannot be quantized.")
    # JAX would wrap a wide NumPy integer around.
    is_wide = isinstance(array, np.ndarray) and array.dtype.kind in "iu"
    return array.astype(np.float32) if is_wide else array


def encode(x: jax.Array, scale: jax.Array, zero_point: jax.Array, dtype: Any) -> jax.Array:
    """The quantization rule. The operands broadcast."""
    rank, limits = max(x.ndim, scale.ndim, zero_point.ndim), jnp.iinfo(dtype)
    x, scale, zero_point = (at_rank(lax.stop_gradient(a), rank) for a in (x, scale, zero_point))
    # A traced scale is 0 for a token of zeros, and 0 * inf would be NaN.
    reciprocal = jnp.nan_to_num(1 / scale)
    # The select also keeps XLA from folding a constant scale into a factor that x already has.
    steps = jnp.round(jnp.where(jnp.isnan(x), 0, x.astype(np.float32)) * reciprocal)
    level = steps + zero_point.astype(np.float32)
    # float32 rounds the greatest int32 up, to a number that does not convert back.
    stored = jnp.clip(level, float(limits.min), float(min(limits.max, 2**31 - 128))).astype(dtype)
    if limits.bits < 32:
        return stored
    return jnp.where(jnp.isnan(x), zero_point, jnp.where(level >= 2.0**31, limits.max, stored))


def quantize(
    x: ArrayLike, scale: ArrayLike, zero_point: ArrayLike = 0, dtype: DTypeLike = jnp.int8
) -> QuantizedArray:
    """`clip(round_half_even(x * (1 / scale)) + zero_point)` in float32. NaN gives `zero_point`.

    Args:
        x: a real array.
        scale: a scalar, or an array that broadcasts to `x`.
        zero_point: likewise, of integers.
        dtype: int8, uint8, int16, int32 or int4.

    Raises:
        ValueError: if a concrete scale is not positive and finite, or a concrete zero point is
            out of `dtype`'s range.

    Examples:
        >>> jm.quantize(jnp.array([0.26, 99.0, jnp.nan]), 0.1, 1).values
        Array([  4, 127,   1], dtype=int8)
    """
    array, stored = as_real_values("quantize", "x", x), np.dtype(dtype)
    parameters = _as_parameters("quantize", scale, zero_point, array.shape, stored)
    values = _quantize(array, *parameters, dtype=stored)
    return QuantizedArray.tree_unflatten(None, (values, *parameters))


@compiled("quantize", like_first)
def _quantize(x: jax.Array, scale: jax.Array, zero_point: jax.Array, *, dtype: Any) -> jax.Array:
    return encode(x, scale, zero_point, dtype)


def dequantize(q: QuantizedArray) -> jax.Array:
    """`(values - zero_point) * scale`, as float32.

    Examples:
        >>> jm.dequantize(jm.quantize(jnp.array([0.3, 1.0]), 0.25))
        Array([0.25, 1.  ], dtype=float32)
    """
    if not isinstance(q, QuantizedArray):
        raise TypeError(f"dequantize: q must be a QuantizedArray; got {type(q).__name__}.")
    return _dequantize(q.values, q.scale, q.zero_point)


@compiled("dequantize", like_first)
def _dequantize(values: jax.Array, scale: jax.Array, zero_point: jax.Array) -> jax.Array:
    wide, zero_point = values.astype(np.int32), at_rank(zero_point, values.ndim)
    steps = (wide - zero_point).astype(np.float32)
    if values.dtype == np.int32:  # the difference can need 33 bits, but its size fits in 32
        size = (jnp.maximum(wide, zero_point) - jnp.minimum(wide, zero_point)).astype(np.uint32)
        steps = jnp.where(wide < zero_point, -size.astype(np.float32), size.astype(np.float32))
    return steps * at_rank(scale, values.ndim)
