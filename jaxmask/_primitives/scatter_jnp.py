"""The jnp lowering of scatter.

XLA's scatter applies duplicates in any order, so it is used as it is only where the order cannot
show. Otherwise each place's updates are reduced first, and one of them writes the result.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmask._arguments import Shape, computed_in, kind_of, surely_at_least, widened
from jaxmask._primitives.coordinates import Index, Window, as_index, row_shape, rows_at
from jaxmask._primitives.gather import read_rows
from jaxmask._primitives.reductions import EXTREMES, PRODUCTS, identity
from jaxmask._primitives.runs import Runs
from jaxmask._primitives.scaled import Scaled
from jaxmask._primitives.setting import Setting

# Up to this many updates, comparing all pairs finds the last of each place sooner than a sort.
_FEW_UPDATES = 128

_DROP: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def scatter_jnp(
    x: jax.Array,
    coordinates: jax.Array,
    updates: jax.Array,
    passed: jax.Array,
    *,
    shape: Shape,
    window: Window,
    setting: Setting,
    **how: Any,
) -> list[jax.Array]:
    x = jnp.zeros(shape, x.dtype) if x.size == 0 else x
    if x.size == 0 or coordinates.shape[0] == 0:
        return [jnp.where(passed, x, jnp.zeros((), x.dtype))]
    index = as_index(jnp.where(passed, coordinates, 0), shape)
    rows = jnp.broadcast_to(updates, (coordinates.shape[0], updates.shape[1]))
    rows = rows.reshape(index[0].size, *row_shape(shape, len(index), window))
    how |= {"is_lone": coordinates.shape[0] == 1, "fixed": setting.partitioned}
    scatter = _portable_scatter if setting.exported else _scatter
    return [scatter(x, index, rows, shape, window=window, **how)]


def _portable_scatter(
    x: jax.Array, index: Index, rows: jax.Array, shape: Shape, *, window: Window, **how: Any
) -> jax.Array:
    """IREE scatters only whole rows, and does not drop a write that is out of range."""
    if window is not None:
        before, part, after = jnp.split(x, [window.start, window.stop], len(index))
        part = _portable_scatter(part, index, rows, part.shape, window=None, **how)
        return jnp.concatenate([before, part, after], len(index))
    spared = jnp.concatenate([x, jnp.zeros_like(x[:1])])
    return _scatter(spared, index, rows, shape, window=None, **how)[:-1]


def _scatter(
    x: jax.Array,
    index: Index,
    rows: jax.Array,
    shape: Shape,
    *,
    window: Window,
    reduce: str,
    include_self: bool,
    deterministic: bool,
    is_lone: bool,
    fixed: bool,
) -> jax.Array:
    def write(index: Index, rows: jax.Array, chosen: jax.Array) -> jax.Array:
        first = jnp.where(chosen, index[0], jnp.asarray(shape[0], index[0].dtype))
        return rows_at(x, (first, *index[1:]), window).set(rows, **_DROP)

    is_exact = kind_of(x.dtype) in "iu"
    may_regroup = is_exact or is_lone or (not deterministic and computed_in(x.dtype) == x.dtype)
    if (
        reduce in EXTREMES
        or (may_regroup and reduce in ("add", "subtract"))
        or (is_exact and reduce == "multiply")
    ):
        if not include_self:
            x = x.at[index].set(identity(reduce, x.dtype), **_DROP)
        return getattr(rows_at(x, index, window), reduce)(rows, **_DROP)
    if is_exact and reduce in PRODUCTS:
        return _divide_one_by_one(x, index, window, rows, reverse=reduce == "reverse_divide")

    if reduce == "set" and is_lone:
        return rows_at(x, index, window).set(rows, **_DROP)
    if reduce == "set" and surely_at_least(_FEW_UPDATES, index[0].size):
        same = jnp.stack([part[:, None] == part[None, :] for part in index]).all(0)
        return write(index, rows, ~jnp.triu(same, 1).any(1))
    runs = Runs(index, shape, fixed)
    index, rows = tuple(map(runs.sort, index)), runs.sort(rows)
    if reduce != "set":
        old = read_rows(x, index, window).astype(computed_in(x.dtype))
        flat = rows.reshape(old.shape).astype(old.dtype)
        new = _reduce(runs, old if include_self else None, flat, reduce)
        rows = new.astype(x.dtype).reshape(rows.shape)
    return write(index, rows, runs.is_last)


def _divide_one_by_one(
    x: jax.Array, index: Index, window: Window, rows: jax.Array, reverse: bool
) -> jax.Array:
    def step(x: jax.Array, entry: Any) -> tuple[jax.Array, None]:
        place, row = entry
        old = rows_at(x, place, window).get(mode="clip", wrap_negative_indices=False)
        return rows_at(x, place, window).set(
            lax.div(row, old) if reverse else lax.div(old, row), **_DROP
        ), None

    return lax.scan(step, x, (index, rows))[0]


def _reduce(runs: Runs, old: jax.Array | None, rows: jax.Array, reduce: str) -> jax.Array:
    """The result of each run, at its last entry."""
    # With T the updates' total under alternating signs, a reverse form gives T - z after an odd
    # number of updates and z - T after an even one. Division is the same with exponents.
    flipped = (runs.ordinal % 2 == 1)[:, None] & reduce.startswith("reverse")
    if reduce == "mean":
        return _mean(runs, old, rows)
    if old is None:
        old = jnp.full_like(rows, identity(reduce, rows.dtype))
    if reduce not in PRODUCTS:
        total = runs.scan(jnp.add, jnp.where(flipped, -rows, rows), identity("add", rows.dtype))
        if reduce == "reverse_subtract":
            return jnp.where(flipped, old - total, total - old)
        return old + total if reduce == "add" else old - total

    factors, z = Scaled.of(rows), Scaled.of(old)
    factors = Scaled(
        jnp.where(flipped, 1 / factors.mantissa, factors.mantissa),
        jnp.where(flipped, -factors.exponent, factors.exponent),
    )
    product = runs.scan(Scaled.times, factors, Scaled(1, 0))
    if reduce == "reverse_divide":
        return jnp.where(flipped, z.over(product).value(), product.over(z).value())
    return (z.times(product) if reduce == "multiply" else z.over(product)).value()


def _mean(runs: Runs, old: jax.Array | None, rows: jax.Array) -> jax.Array:
    count = (runs.lengths() + int(old is not None))[:, None]
    if kind_of(rows.dtype) not in "iu":
        total = runs.scan(jnp.add, rows, identity("add", rows.dtype))
        return (total if old is None else old + total) / count.astype(rows.dtype)

    # Summing quotients and remainders apart is exact, with no type wider than the elements'.
    def split(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = values if values.dtype.itemsize >= 4 else widened(values, "int32")
        return jnp.divmod(values, count.astype(values.dtype))

    def add(a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
        room = count.astype(a[1].dtype) - a[1]
        carry = b[1] >= room
        return a[0] + b[0] + carry.astype(a[0].dtype), jnp.where(carry, b[1] - room, a[1] + b[1])

    total = runs.scan(add, split(rows), (0, 0))
    return (total if old is None else add(split(old), total))[0]
