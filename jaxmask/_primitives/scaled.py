"""Numbers with a wide exponent, in jnp. ffi/common/scaled.h is the same for the kernels."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxmask._arguments import kind_of


class Scaled(NamedTuple):
    """mantissa * 2**exponent. A product of these stays in range, however it is grouped."""

    mantissa: Any
    exponent: Any

    @classmethod
    def of(cls, value: jax.Array, exponent: Any = 0) -> Self:
        own = jnp.frexp(lax.stop_gradient(jnp.maximum(abs(value.real), abs(value.imag))))[1]
        # Saturates far beyond any float's range, rather than wrapping.
        return cls(_shifted(value, -own), jnp.clip(exponent + own, -(2**29), 2**29))

    def times(self, other: Self) -> Self:
        return self.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def over(self, other: Self) -> Self:
        return self.of(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def value(self) -> jax.Array:
        return _shifted(self.mantissa, self.exponent)


def _shifted(value: jax.Array, bits: jax.Array) -> jax.Array:
    """`value * 2**bits`, by three exact factors, since one could be out of range."""
    if kind_of(value.dtype) == "c":
        return lax.complex(_shifted(value.real, bits), _shifted(value.imag, bits))
    info, word = jnp.finfo(value.dtype), f"int{8 * value.dtype.itemsize}"
    for _ in range(3):
        part = jnp.clip(bits, info.minexp, info.maxexp - 1)
        power = (part + info.maxexp - 1).astype(word) << info.nmant
        value, bits = value * lax.bitcast_convert_type(power, value.dtype), bits - part
    return value
