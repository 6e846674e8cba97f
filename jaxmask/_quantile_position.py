"""Where a quantile falls among a row's ranks.

The position q * (count - 1) is computed exactly, in integers, because float32 cannot tell ranks
beyond 2^24 apart and float64 may be off or missing. It is then snapped to a whole or half rank if
it is within rounding error of one. For a float64 `q` that gives NumPy's float64 position.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_DIGIT_BITS = 16
_BASE = 1 << _DIGIT_BITS
_DIGITS = 6  # 96 bits hold every float64 from 2^-43 up


class Position(NamedTuple):
    lower: jax.Array  # the rank at or before it
    weight: jax.Array  # how far past that rank it is; 0 only if `whole`
    whole: jax.Array
    rounds_up: jax.Array  # to the nearest rank, with a half going to the even one


def digits_of(q: Any, slack: Any, xp: Any) -> Any:
    """[_DIGITS + 1, ...] floats: the base-65536 digits of a `q` in [0, 1], and then `slack`."""
    digits = []
    for i in range(_DIGITS):
        q = q * _BASE
        # The last digit rounds up, so that a tiny q is not zero.
        digits.append(xp.floor(q) if i < _DIGITS - 1 else xp.ceil(q))
        q = q - digits[-1]
    return xp.stack([*digits, slack]).astype(np.float32)


def rounding_error(q: Any, dtype: Any, xp: Any) -> Any:
    """Half the spacing of `dtype` at `q`. The ends, 0 and 1, are taken as exact."""
    half_step = xp.ldexp(xp.full_like(q, float(jnp.finfo(dtype).eps) / 4), xp.frexp(q)[1])
    return xp.where((q > 0) & (q < 1), half_step, 0)


def _power_of_two(exponent: jax.Array) -> jax.Array:
    """From its bits, since `jnp.ldexp` calls a slow `pow`."""
    return lax.bitcast_convert_type((exponent + 127) << 23, np.float32)


def middle(last: jax.Array, dtype: Any) -> Position:
    """The position of q = 0.5 among the ranks 0 to `last`."""
    return Position(last >> 1, (last & 1).astype(dtype) / 2, last & 1 == 0, last & 3 == 3)


def position(digits: jax.Array, last: jax.Array, dtype: Any) -> Position:
    """The position of q, given as `digits_of` it, among the ranks 0 to `last`."""
    word = np.dtype(f"uint{8 * last.dtype.itemsize}")
    high, low = last.astype(word) >> _DIGIT_BITS, last.astype(word) & _BASE - 1
    carry = jnp.zeros((), word)
    fraction: list[jax.Array] = []
    for i in reversed(range(_DIGITS)):
        digit = digits[i].astype(word)
        product = digit * low + (carry & _BASE - 1)
        fraction.insert(0, product & _BASE - 1)
        carry = digit * high + (carry >> _DIGIT_BITS) + (product >> _DIGIT_BITS)
    floor = carry.astype(last.dtype)

    # The signed distance to the nearest half. Horner's rule is exact while the digits cancel.
    halves = (fraction[0] + _BASE // 4) >> _DIGIT_BITS - 1
    distance = fraction[0].astype(dtype) - halves.astype(dtype) * (_BASE // 2)
    for digit in fraction[1:]:
        distance = distance * _BASE + digit.astype(dtype)
    distance *= float(_BASE) ** -_DIGITS

    # Half the spacing of float64 at the product, or q's own error if that is more.
    magnitude = (8 * word.itemsize - lax.clz(carry)).astype(np.int32)
    magnitude = jnp.where((floor == 0) & (fraction[0] < _BASE // 2), -1, magnitude)
    spacing = _power_of_two(magnitude - 54).astype(dtype)
    spacing = jnp.where((floor == 0) & (halves == 0), 0, spacing)
    snaps = abs(distance) <= jnp.maximum(spacing, digits[-1].astype(dtype) * last.astype(dtype))

    whole = snaps & (halves != 1)
    past_half = (halves == 2) | ((halves == 1) & jnp.where(snaps, floor & 1 == 1, distance > 0))
    return Position(
        lower=floor + (whole & (halves == 2)).astype(floor.dtype),
        weight=jnp.where(whole, 0, halves.astype(dtype) / 2 + jnp.where(snaps, 0, distance)),
        whole=whole,
        rounds_up=past_half & ~whole,
    )
