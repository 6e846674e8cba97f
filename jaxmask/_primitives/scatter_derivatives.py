"""The derivatives of scatter and gather. Importing this module registers them.

The reductions that are linear are their own JVP, and have a transpose. The others weigh each
update's tangent, and add it to what becomes of x's.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxmask._arguments import Shape, computed_in
from jaxmask._primitives.coordinates import Window
from jaxmask._primitives.factory import aval_of
from jaxmask._primitives.gather import gather
from jaxmask._primitives.guard import after
from jaxmask._primitives.places import Places
from jaxmask._primitives.reductions import EXTREMES, PRODUCTS
from jaxmask._primitives.runs import preceding
from jaxmask._primitives.scaled import Scaled
from jaxmask._primitives.scatter import scatter


@gather.def_jvp
def _gather_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    return gather(*primals, **params), gather(tangents[0], *primals[1:], **params)


@gather.def_transpose
def _gather_transpose(
    cotangents: Sequence[Any],
    x: Any,
    coordinates: Any,
    passed: Any,
    *,
    window: Window,
    implementation: Any,
    **_: Any,
) -> list[Any]:
    shape = x.aval.shape[coordinates.ndim - 3 :]
    places = Places(coordinates, shape, implementation, passed, window=window)
    return [places.write(None, cotangents[0], "set" if places.count == 1 else "add"), None, None]


def _places(
    coordinates: jax.Array,
    passed: jax.Array,
    *,
    shape: Shape,
    window: Window,
    implementation: Any,
    deterministic: bool,
    **_: Any,
) -> Places:
    return Places(coordinates, shape, implementation, passed, deterministic, window)


@scatter.def_jvp
def _scatter_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    (x, coordinates, updates, passed), (x_dot, _, u_dot, _) = primals, tangents
    reduce, include_self = params["reduce"], params["include_self"]
    places = _places(coordinates, passed, **params)
    [out] = scatter(*primals, **params)
    if reduce not in PRODUCTS + EXTREMES:
        x_dot = None if isinstance(x_dot, ad.Zero) else x_dot
        out_dot = places.write(x_dot, ad.instantiate_zeros(u_dot), reduce, include_self)
    else:
        updates = jnp.broadcast_to(updates, (*updates.shape[:-2], places.count, places.width))
        wide = [
            None if isinstance(array, ad.Zero) else array.astype(computed_in(out.dtype))
            for array in (x, updates, out, x_dot, u_dot)
        ]
        rule: Any = _extreme_jvp if reduce in EXTREMES else _product_jvp
        out_dot = rule(places, *wide, reduce, include_self).astype(out.dtype)
    # The tangent lacks the batch axes that only `x` has.
    return [out], [jnp.broadcast_to(out_dot, out.shape)]


def _only(chosen: jax.Array, array: jax.Array, otherwise: int = 0) -> jax.Array:
    return jnp.where(chosen, array, jnp.asarray(otherwise, array.dtype))


def _extreme_jvp(
    places: Places, x: Any, u: Any, out: Any, x_dot: Any, u_dot: Any, _: str, include_self: bool
) -> jax.Array:
    """The mean tangent of all that tie for the result."""
    u_ties = (u == places.read(out)) | jnp.isnan(u)
    ties = places.write(None, u_ties.astype(jnp.int32), "add")
    x_ties = (x == out) | jnp.isnan(x) | (ties == 0) if include_self else ties == 0
    total: Any = None if x_dot is None else _only(x_ties, x_dot)
    if u_dot is not None:
        total = places.write(total, _only(u_ties, u_dot), "add")
    return total / (ties + x_ties.astype(ties.dtype)).astype(out.dtype)


def _preceding(places: Places, factors: jax.Array) -> Scaled:
    operands = places.coordinates, factors
    return Scaled(
        *preceding(*operands, lengths=places.lengths, implementation=places.implementation)
    )


def _following(places: Places, factors: jax.Array) -> Scaled:
    backward = dataclasses.replace(places, coordinates=jnp.flip(places.coordinates, -3))
    return Scaled(*(jnp.flip(part, -2) for part in _preceding(backward, jnp.flip(factors, -2))))


def _signs(places: Places, dtype: Any) -> jax.Array:
    """[B..., M, C]: -1 for an update that an odd number of others follow, and otherwise 1."""
    minus_ones = jnp.full_like(places.coordinates, -1, jnp.float32, places.coordinates.shape[:-1])
    return _following(places, minus_ones).value().astype(dtype)


def _product_jvp(
    places: Places,
    x: Any,
    u: Any,
    out: Any,
    x_dot: Any,
    u_dot: Any,
    reduce: str,
    include_self: bool,
) -> jax.Array:
    """Nothing that may be zero is divided by, and a dropped update may be anything."""
    u = _only(places.valid(), u, 1)
    earlier = _preceding(places, u)  # left out of the program where it is not used
    if x_dot is not None and reduce == "reverse_divide":
        hits = places.hits()
        slope = jnp.where(hits % 2 == 1, -out, out) / _only(hits > 0, x, 1)
        x_dot *= _only(hits > 0, slope, 1)
    elif x_dot is not None and include_self:
        # The last update of a place has the whole product, and is the one that a `set` keeps.
        product = earlier.times(Scaled.of(u))
        factor = product if reduce == "multiply" else Scaled(1, 0).over(product)
        x_dot *= places.write(jnp.ones_like(x), factor.value(), "set")
    elif x_dot is not None:
        x_dot = places.clear(x_dot)
    if u_dot is None:
        return x_dot

    if reduce == "multiply":
        others = earlier.times(_following(places, u))
        slope = (others.times(Scaled.of(places.read(x))) if include_self else others).value()
    elif reduce == "divide":
        slope = -places.read(out) / u
    else:
        # Every update but the last is a divisor in the next step.
        is_last = places.is_last()
        divisors = _only(~is_last, u, 1)
        rest = places.read(places.write(x, divisors, reduce))
        slope = jnp.where(is_last, rest, _signs(places, u.dtype) * places.read(out) / divisors)
    return places.write(x_dot, slope * u_dot, "add")


@scatter.def_transpose
def _scatter_transpose(
    cotangents: Sequence[Any], x: Any, coordinates: Any, updates: Any, passed: Any, **params: Any
) -> list[Any]:
    reduce, include_self = params["reduce"], params["include_self"]
    places, [cotangent] = _places(coordinates, passed, **params), cotangents
    wants_x = ad.is_undefined_primal(x) and aval_of(x).size != 0
    if reduce in PRODUCTS + EXTREMES:
        if ad.is_undefined_primal(updates) or reduce not in ("multiply", "divide"):
            raise ValueError(f"jaxmask: a scatter with reduce={reduce!r} is not linear.")
        return [places.write(cotangent, updates, reduce), None, None, None]

    if reduce == "mean":
        wide = computed_in(cotangent.dtype)
        counts = jnp.maximum(places.hits() + int(include_self), 1).astype(wide)
        cotangent = (cotangent.astype(wide) / counts).astype(cotangent.dtype)
    x_bar = u_bar = None
    if wants_x and reduce == "reverse_subtract":
        x_bar = places.write(cotangent, jnp.zeros((), cotangent.dtype), reduce)
    elif wants_x:
        kept = include_self and reduce != "set"
        x_bar = after(passed.all(), cotangent) if kept else places.clear(cotangent)
    if ad.is_undefined_primal(updates):
        u_bar = places.read(cotangent)
        if reduce == "set":
            u_bar = _only(places.is_last(), u_bar)
        elif reduce == "subtract":
            u_bar = -u_bar
        elif reduce == "reverse_subtract":
            u_bar *= _signs(places, u_bar.dtype)
    return [x_bar, None, u_bar, None]
