"""masked_scatter, masked_select, nonzero and masked_fill."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

import jaxmask as jm
from benchmarks.workload import Workload, flags, values


def scatter_by_cumsum(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
    rows = x.reshape(mask.size, -1)
    ranks = jnp.cumsum(mask.ravel()) - 1
    taken = jnp.take(source.reshape(-1, rows.shape[1]), ranks, 0, mode="clip")
    return jnp.where(mask.reshape(-1, 1), taken, rows).reshape(x.shape)


def positions(mask: jax.Array, size: int) -> jax.Array:
    """A tighter `jnp.flatnonzero`."""
    places = jnp.where(mask.ravel(), jnp.cumsum(mask.ravel()) - 1, size)
    return jnp.full(size, mask.size).at[places].set(jnp.arange(mask.size), mode="drop")


def scatter_by_positions(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
    rows = x.reshape(mask.size, -1)
    source = source.reshape(-1, rows.shape[1])
    return rows.at[positions(mask, len(source))].set(source, mode="drop").reshape(x.shape)


def select_by_cumsum(x: jax.Array, mask: jax.Array, size: int) -> jax.Array:
    rows = x.reshape(mask.size, -1)
    places = jnp.where(mask.ravel(), jnp.cumsum(mask.ravel()) - 1, size)
    return jnp.zeros((size, rows.shape[1]), x.dtype).at[places].set(rows, mode="drop").ravel()


def _masked_rows(
    rng: Generator, rows: int, width: int, dtype: str, density: float, run: int
) -> tuple[np.ndarray, np.ndarray, int]:
    x = values(rng, (rows,) if width == 1 else (rows, width), dtype)
    mask = flags(rng, (rows,) if width == 1 else (rows, 1), density, run)
    mask.flat[0] = True
    return x, mask, int(mask.sum())


def masked_scatter(
    rng: Generator,
    rows: int,
    width: int = 1,
    dtype: str = "float32",
    density: float = 0.5,
    run: int = 1,
) -> Workload:
    x, mask, trues = _masked_rows(rng, rows, width, dtype, density, run)
    source = values(rng, (trues, *x.shape[1:]), dtype)

    def numpy(x: np.ndarray, mask: np.ndarray, source: np.ndarray) -> np.ndarray:
        out = x.copy()
        out[np.flatnonzero(mask)] = source
        return out

    def torch(x: Any, mask: Any, source: Any) -> Any:
        if width == 1:
            return x.masked_scatter(mask, source)
        return x.index_put((mask[:, 0],), source)

    return Workload(
        [x, mask, source],
        jm.masked_scatter,
        [scatter_by_cumsum, scatter_by_positions],
        2 * x.nbytes + mask.nbytes + (source.nbytes if width < 16 else 0),
        numpy,
        torch,
        differentiable=2,
    )


def scatter_under_many_masks(rng: Generator, masks: int, length: int) -> Workload:
    x, mask, source = values(rng, length), flags(rng, (masks, length)), values(rng, length)
    return Workload(
        [x, mask, source],
        jax.vmap(jm.masked_scatter, (None, 0, None)),
        [jax.vmap(scatter_by_cumsum, (None, 0, None))],
        5 * mask.size,
        lambda x, mask, source: np.where(mask, source[np.cumsum(mask, 1) - 1], x),
        lambda x, mask, source: source[mask.cumsum(1) - 1].where(mask, x),
    )


def scatter_gradient(rng: Generator, length: int) -> Workload:
    x, mask, source = masked_scatter(rng, length).arguments

    def pull_back(scatter: Any) -> Any:
        return lambda g, mask, source: jax.vjp(lambda s: scatter(g, mask, s), source)[1](g)[0]

    return Workload(
        [x, mask, source],
        pull_back(jm.masked_scatter),
        [pull_back(scatter_by_cumsum), pull_back(scatter_by_positions)],
        x.nbytes + mask.nbytes + source.nbytes,
    )


def token_merge(rng: Generator, batch: int, tokens: int, width: int, images: int) -> Workload:
    x, source = values(rng, (batch, tokens, width)), values(rng, (images, width))
    mask = np.zeros((batch, tokens, 1), bool)
    mask[:, 7 : 7 + images // batch] = True

    def assign(x: Any, mask: Any, source: Any) -> Any:
        x[mask[..., 0]] = source
        return x

    return Workload(
        [x, mask, source],
        jm.masked_scatter,
        [scatter_by_positions],
        2 * source.nbytes,
        assign,
        assign,
        in_place=True,
    )


def masked_select(
    rng: Generator,
    rows: int,
    width: int = 1,
    dtype: str = "float32",
    density: float = 0.5,
    run: int = 1,
) -> Workload:
    x, mask, trues = _masked_rows(rng, rows, width, dtype, density, run)
    packed_bytes = trues * width * x.itemsize
    return Workload(
        [x, mask],
        lambda x, mask: jm.masked_select(x, mask, size=trues * width),
        [
            lambda x, mask: select_by_cumsum(x, mask, trues),
            lambda x, mask: x[positions(mask, trues)].ravel(),
        ],
        mask.nbytes + packed_bytes + (x.nbytes if width < 16 else packed_bytes),
        lambda x, mask: np.compress(mask.ravel(), x, 0).ravel(),
        lambda x, mask: x.masked_select(mask) if width == 1 else x[mask[:, 0]].ravel(),
    )


def nonzero(rng: Generator, shape: Any, density: float = 0.5, run: int = 1) -> Workload:
    mask = flags(rng, shape, density, run)
    mask.flat[0] = True
    size = int(mask.sum())
    return Workload(
        [mask],
        lambda mask: jm.nonzero(mask, size=size),
        [lambda mask: jnp.unravel_index(positions(mask, size), mask.shape)],
        mask.nbytes + 4 * size * mask.ndim,
        np.nonzero,
        lambda mask: mask.nonzero(as_tuple=True),
        differentiable=None,
    )


def masked_fill(
    rng: Generator, shape: Any, mask_shape: Any, dtype: str = "float32", density: float = 0.5
) -> Workload:
    x, mask = values(rng, shape, dtype), flags(rng, mask_shape, density)
    return Workload(
        [x, mask],
        lambda x, mask: jm.masked_fill(x, mask, 3),
        [lambda x, mask: jnp.where(mask, 3, x)],
        2 * x.nbytes + mask.nbytes,
        lambda x, mask: np.where(mask, x.dtype.type(3), x),
        lambda x, mask: x.masked_fill(mask, 3),
    )
