"""The quantization rule. ffi/common/quantize.h is the same rule for the kernels.

    quantize(x[1], reciprocal[1], zero_point[1]) -> [1]

`x` and the scale's `reciprocal` are float32. Every axis of the data is a batch axis. The last one
is there because XLA does not partition a call that has no other.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmask._arguments import at_rank
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.kernel_call import shares_outer_axes_only
from jaxmask._primitives.setting import Setting

# The CPU kernel starts afresh where a parameter's pattern does. Shorter runs do not pay for that.
_LONG_RUN = 64
# In the middle of a program or a loop, XLA's own code is faster on fewer elements.
_WORTH_A_CALL = 4096


def encode(
    x: jax.Array, scale: jax.Array, zero_point: jax.Array, dtype: Any, implementation: Any
) -> jax.Array:
    """The stored integers. The operands broadcast."""
    rank = max(x.ndim, scale.ndim, zero_point.ndim)
    x, scale, zero_point = (at_rank(lax.stop_gradient(a), rank) for a in (x, scale, zero_point))
    zero_point = zero_point.astype(np.int32)  # a pytree's leaves may have been converted
    if jnp.iinfo(dtype).bits < 32:  # a traced one is not checked, and the kernels need this bound
        zero_point = jnp.clip(zero_point, -(2**21), 2**21)
    [reciprocal] = _reciprocal(scale.astype(np.float32), implementation=None)
    # A traced scale is 0 for a token of zeros, and 0 * inf would be NaN.
    operands = x.astype(np.float32), jnp.nan_to_num(reciprocal), zero_point
    [stored] = _quantize(
        *(a.reshape(*a.shape, 1) for a in operands),
        dtype=np.dtype(dtype),
        implementation=implementation,
    )
    return stored.reshape(stored.shape[:-1])


@functools.lru_cache(maxsize=1024)
def encode_on_host(x: float, scale: float, zero_point: int, dtype: Any) -> np.ndarray:
    """`encode` of scalars. Handing the three to a program takes as long as a small call."""
    with np.errstate(all="ignore"):
        x = 0 if abs(np.float32(x)) < 2.0**-126 else x  # as XLA takes a subnormal on a CPU
        reciprocal = np.nan_to_num(np.float32(1) / np.float32(scale))
        return np.asarray(
            _stored(np.float32(x), reciprocal, np.int32(zero_point), dtype, np), dtype
        )


def rounded_reciprocal(scale: jax.Array, estimate: jax.Array) -> jax.Array:
    """The float32 nearest to 1 / scale, given an `estimate` within a few steps of it."""
    bits, guess = (lax.bitcast_convert_type(a, np.int32) for a in (scale, estimate))
    guess = jnp.maximum(guess, 0x800000)  # in case it was flushed to zero
    # The result's mantissa, with its leading bit, is 2^47 / divisor.
    divisor, exponent = bits & 0x7FFFFF | 0x800000, 252 - (bits >> 23) << 23
    # The remainder is small, so it is right although the product wraps around.
    remainder = -((guess - exponent) * divisor)
    steps = lax.div(2 * remainder + 17 * divisor, 2 * divisor) - 8
    is_plain = (scale >= 2.0**-126) & (scale <= 2.0**126)
    return jnp.where(is_plain, lax.bitcast_convert_type(guess + steps, np.float32), estimate)


def _reciprocal_jnp(scale: jax.Array, *, setting: Setting) -> list[jax.Array]:
    """XLA's division on a GPU can be two steps off, which would change some stored integers."""
    is_exact = setting.platform == "cpu" and not setting.exported
    return [1 / scale if is_exact else rounded_reciprocal(scale, 1 / scale)]


_reciprocal = Operator(
    "reciprocal",
    batch_rank=lambda scale, **_: scale.ndim,
    results=lambda scale: [((), scale.dtype)],
    jnp_lowering=_reciprocal_jnp,
    kernel="none",
)


def _stored(x: Any, reciprocal: Any, zero_point: Any, dtype: Any, xp: Any) -> Any:
    limits = jnp.iinfo(dtype)
    # The select also keeps XLA from folding a constant scale into a factor that x already has.
    level = xp.round(xp.where(xp.isnan(x), 0, x) * reciprocal) + zero_point.astype(np.float32)
    # float32 rounds the greatest int32 up, to a number that does not convert back.
    stored = xp.clip(level, float(limits.min), float(min(limits.max, 2**31 - 128))).astype(dtype)
    if limits.bits == 32:
        stored = xp.where(xp.isnan(x), zero_point, xp.where(level >= 2.0**31, limits.max, stored))
    return stored


def _quantize_jnp(*operands: jax.Array, dtype: Any) -> list[jax.Array]:
    x, reciprocal, zero_point = (operand.reshape(()) for operand in operands)
    return [_stored(x, reciprocal, zero_point, dtype, jnp).reshape(1)]


def _has_long_runs(own: Any, shape: Any) -> bool:
    pairs = [(mine, length) for mine, length in zip(own, shape, strict=True) if length != 1]
    run: list[int] = []
    for mine, length in reversed(pairs):
        if (mine == 1) != (pairs[-1][0] == 1):
            return math.prod(run) >= _LONG_RUN and shares_outer_axes_only(own, shape)
        run.append(length)
    return True


def _prefers_kernel(setting: Setting, x: Any, *parameters: Any, **_: Any) -> bool:
    """Only for an `x` that is in memory anyway. On a GPU, XLA's loop runs at the memory's speed."""
    shape = jnp.broadcast_shapes(x.shape, *(p.shape for p in parameters))
    if setting.platform != "cpu" or setting.partitioned:
        return False
    # XLA would fuse a scalar into the loop that it fills, and work it out for each element there.
    return math.prod(shape) == 1 or (
        setting.origin != "fused"
        and x.shape == shape
        and x.size >= (_LONG_RUN if setting.origin == "kept" else _WORTH_A_CALL)
        and all(_has_long_runs(p.shape, shape) for p in parameters)
    )


_quantize = Operator(
    "quantize",
    batch_rank=lambda x, *_, **__: x.ndim - 1,
    results=lambda *_, dtype: [((1,), dtype)],
    jnp_lowering=_quantize_jnp,
    prefers_kernel=_prefers_kernel,
)
