"""QuantizedArray, quantize and dequantize."""

import functools
import itertools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxmask import _arguments as arguments
from jaxmask._arguments import Operand, Shape, at_rank, is_traced, kind_of
from jaxmask._dispatch import compiled, like_first
from jaxmask._options import Implementation
from jaxmask._primitives.quantize import encode, encode_on_host

_STORED = ("int8", "uint8", "int16", "int32", "int4")
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FIELDS = ("values", "scale", "zero_point")


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array)


@jax.tree_util.register_pytree_with_keys_class
class QuantizedArray:
    """Integers that stand for `(values - zero_point) * scale`. It is a pytree of those three.

    As leaves, the parameters have the rank of `values`, so that they stay lined up when `vmap` or
    `scan` adds or removes an axis. The attribute of a per-tensor one is a scalar.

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
        if not (_is_array(parameter) and _is_array(self.values)):
            return parameter
        if parameter.shape == (1,) * parameter.ndim:
            return parameter.reshape(())
        if parameter.ndim == self.ndim:
            return parameter
        # A transform has added or removed an axis of `values` alone. Which one must be plain.
        lengths = [length for length in parameter.shape if length != 1]
        fits = [
            axes
            for axes in itertools.combinations(range(self.ndim), len(lengths))
            if [self.shape[axis] for axis in axes] == lengths
        ]
        if len(fits) > 1:
            own = [axis for axis, length in enumerate(parameter.shape) if length != 1]
            low, high = sorted((0, self.ndim - parameter.ndim))
            fits = [
                f for f in fits if all(low <= a - b <= high for a, b in zip(f, own, strict=True))
            ]
        if len(fits) != 1:
            raise ValueError(
                f"QuantizedArray: cannot tell which axes of values {self.shape} a parameter of "
                f"shape {parameter.shape} belongs to. Broadcast it along the mapped axis, and map "
                "over it too."
            )
        return parameter.reshape([n if axis in fits[0] else 1 for axis, n in enumerate(self.shape)])

    def with_values(self, values: jax.Array) -> Self:
        """Other integers with the same parameters, which are not checked again."""
        parameters = self._leaves[1:]
        if values.ndim != self.ndim:
            parameters = at_rank(self.scale, values.ndim), at_rank(self.zero_point, values.ndim)
        return self.tree_unflatten(None, (values, *parameters))

    def __repr__(self) -> str:
        def describe(leaf: Any, is_parameter: bool = True) -> str:
            if not hasattr(leaf, "dtype"):
                return repr(leaf)
            if is_parameter and _is_array(leaf) and leaf.size == 1 and not is_traced(leaf):
                return str(leaf.reshape(()))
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


def _as_parameters(
    name: str, scale: Any, zero_point: Any, shape: Shape, dtype: np.dtype
) -> tuple[Operand, Operand]:
    if type(scale) in (int, float) and type(zero_point) is int:  # checking outlasts a small call
        return _remembered_parameters(name, scale, zero_point, (1,) * len(shape), dtype)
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
        given = np.asarray(scale).astype(np.float64)
        # XLA may take a subnormal as zero, so neither the scale nor its reciprocal can be one.
        if not (good := (given >= 2.0**-126) & (given <= 2.0**126)).all():
            raise ValueError(
                f"{name}: scale must be positive and finite, from 2**-126 to 2**126; got "
                f"{given[~good][0]}."
            )
    if not is_traced(zero_point):
        given, limits = np.asarray(zero_point), jnp.iinfo(dtype)
        if not (good := (given >= limits.min) & (given <= limits.max)).all():
            raise ValueError(
                f"{name}: zero_point must be in [{limits.min}, {limits.max}] for {dtype}; got "
                f"{given[~good][0]}."
            )
    return _as_leaf(scale, np.float32, len(shape)), _as_leaf(zero_point, np.int32, len(shape))


def _as_leaf(parameter: Operand, dtype: Any, rank: int) -> Operand:
    leaf: Any = at_rank(parameter.astype(dtype), rank)
    if not isinstance(leaf, np.ndarray) or leaf.shape != (1,) * rank:
        return jnp.asarray(leaf)
    # A scalar stays on the host, where it can be shared and no donation deletes it.
    return np.broadcast_to(leaf, leaf.shape)  # read-only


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


def stored_constant(q: QuantizedArray, value: Operand) -> Operand | None:
    """What `value` is stored as, if it and the parameters are scalars on the host."""
    (values, scale, zero_point), _ = q.tree_flatten()
    if value.ndim == 0 and all(
        isinstance(part, np.ndarray) and part.size == 1 for part in (value, scale, zero_point)
    ):
        return encode_on_host(value.item(), scale.item(), zero_point.item(), values.dtype)
    return None


def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = jnp.int8,
    *,
    implementation: Implementation | None = None,
) -> QuantizedArray:
    """`clip(round_half_even(x * (1 / scale)) + zero_point)` in float32. NaN gives `zero_point`.

    Args:
        x: a real array.
        scale: a scalar, or an array that broadcasts to `x`.
        zero_point: likewise, of integers.
        dtype: int8, uint8, int16, int32 or int4.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Raises:
        ValueError: if a concrete scale is not positive and finite, or a concrete zero point is
            out of `dtype`'s range.

    Examples:
        >>> jm.quantize(jnp.array([0.26, 99.0, jnp.nan]), 0.1, 1).values
        Array([  4, 127,   1], dtype=int8)
    """
    array, stored = as_real_values("quantize", "x", x), np.dtype(dtype)
    parameters = _as_parameters("quantize", scale, zero_point, array.shape, stored)
    values = _quantize(array, *parameters, dtype=stored, implementation=implementation)
    return QuantizedArray.tree_unflatten(None, (values, *parameters))


@compiled("quantize", like_first)
def _quantize(
    x: jax.Array, scale: jax.Array, zero_point: jax.Array, *, dtype: Any, implementation: Any
) -> jax.Array:
    return encode(x, scale, zero_point, dtype, implementation)


def dequantize(q: QuantizedArray) -> jax.Array:
    """`(values - zero_point) * scale`, as float32.

    Examples:
        >>> jm.dequantize(jm.quantize(jnp.array([0.3, 1.0]), 0.25))
        Array([0.25, 1.  ], dtype=float32)
    """
    if not isinstance(q, QuantizedArray):
        raise TypeError(f"dequantize: q must be a QuantizedArray; got {type(q).__name__}.")
    return _dequantize(q)


@compiled("dequantize", lambda q: like_first(q.values))
def _dequantize(q: QuantizedArray) -> jax.Array:
    values, scale, zero_point = q.values, at_rank(q.scale, q.ndim), at_rank(q.zero_point, q.ndim)
    if values.dtype != np.int32:
        return (values.astype(np.float32) - zero_point.astype(np.float32)) * scale
    # The difference can need 33 bits, but its size fits in 32.
    size = (jnp.maximum(values, zero_point) - jnp.minimum(values, zero_point)).astype(np.uint32)
    return jnp.where(values < zero_point, -size.astype(np.float32), size.astype(np.float32)) * scale
