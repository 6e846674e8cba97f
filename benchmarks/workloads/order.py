"""Order statistics. NumPy's fast path is `np.partition` with a single rank."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

import jaxmask as jm
from benchmarks.contenders import on_gpu
from benchmarks.workload import Function, Workload, flags, values


def _data(rng: Generator, shape: Any, dtype: str, pattern: str) -> np.ndarray:
    x = values(rng, shape, dtype)
    if pattern == "five values":
        return x.flat[rng.integers(5, size=shape)]
    if pattern == "periodic":
        return x.flat[np.arange(x.size) % 1024].reshape(shape)
    if pattern == "equal":
        return np.zeros_like(x)
    return np.sort(x) if pattern == "sorted" else x


def _sorting(x: np.ndarray, idiom: Function) -> list[Function]:
    """XLA's CPU sort takes seconds on a large input, and is never the fastest peer."""
    return [idiom] if x.size <= 2**20 or on_gpu() else []


def _kth(x: np.ndarray, rank: int, axis: int) -> np.ndarray:
    if x.dtype == jnp.bfloat16:  # NumPy has no fast path for it
        x = x.astype(np.float32)
    return np.partition(x, rank, axis).take(rank, axis)


def median(
    rng: Generator, shape: Any, axis: int = -1, dtype: str = "float32", pattern: str = "random"
) -> Workload:
    x = _data(rng, shape, dtype, pattern)
    rank = (x.shape[axis] - 1) // 2
    return Workload(
        [x],
        lambda x: jm.median(x, axis),
        _sorting(x, lambda x: jnp.sort(x, axis, stable=False).take(rank, axis)),
        x.nbytes,
        lambda x: _kth(x, rank, axis),
        lambda x: x.median() if x.ndim == 1 else x.median(axis).values,
    )


def masked_median(
    rng: Generator, rows: int, length: int, skip_nan: bool = False, density: float = 0.5
) -> Workload:
    """The absent elements are given by `where`, or as NaN."""
    x, where = values(rng, (rows, length)), flags(rng, (rows, length), density)
    where[:, 0] = True

    def by_sorting(xp: Any, x: Any, where: Any) -> Any:
        ranks = (where.sum(1, keepdims=True) - 1) // 2
        return xp.take_along_axis(xp.sort(xp.where(where, x, np.nan), 1), ranks, 1)[:, 0]

    def numpy(x: np.ndarray, where: np.ndarray) -> np.ndarray:
        if length < 4096:
            return by_sorting(np, x, where)
        present = map(np.compress, where, x)
        return np.array([_kth(row, (len(row) - 1) // 2, 0) for row in present])

    if skip_nan:
        return Workload(
            [np.where(where, x, np.nan)],
            lambda x: jm.nanmedian(x, 1),
            _sorting(x, lambda x: by_sorting(jnp, x, x == x)),
            x.nbytes,
            lambda x: numpy(x, x == x),
            lambda x: x.nanmedian(1).values,
        )
    return Workload(
        [x, where],
        lambda x, where: jm.median(x, 1, where=where),
        _sorting(x, lambda x, where: by_sorting(jnp, x, where)),
        x.nbytes + where.nbytes,
        numpy,
        lambda x, where: x.where(where, np.nan).nanmedian(1).values,
    )


def _distinct(rng: Generator, shape: Any, pattern: str = "random") -> np.ndarray:
    """No ties in a row, since the peers break them in any way."""
    row = np.arange(shape[-1], dtype=np.float32) - shape[-1] // 3
    x = np.broadcast_to(row, shape)
    return x.copy() if pattern == "sorted" else rng.permuted(x, axis=-1)


def kthvalue(rng: Generator, shape: Any, share: float = 0.3) -> Workload:
    x, k = _distinct(rng, shape), math.ceil(share * shape[-1])

    def with_values(xp: Any, x: Any, order: Any) -> Any:
        return xp.take_along_axis(x, order[..., k - 1 : k], -1)[..., 0], order[..., k - 1]

    return Workload(
        [x],
        lambda x: jm.kthvalue(x, k),
        _sorting(x, lambda x: with_values(jnp, x, jnp.argsort(x))),
        x.nbytes,
        lambda x: with_values(np, x, np.argpartition(x, k - 1)),
        lambda x: x.kthvalue(k),
    )


def quantile(rng: Generator, shape: Any, count: int) -> Workload:
    x, q = values(rng, shape), np.linspace(0.05, 0.95, count)
    position = q * (x.shape[-1] - 1)
    lower, upper = np.floor(position).astype(int), np.ceil(position).astype(int)

    def numpy(x: np.ndarray) -> np.ndarray:
        ordered = np.sort(x)  # SIMD, unlike np.partition with several ranks
        low, high = ordered[..., lower], ordered[..., upper]
        return np.moveaxis(low + (high - low) * (position - lower), -1, 0)

    return Workload(
        [x],
        lambda x: jm.quantile(x, q, -1),
        _sorting(x, lambda x: jnp.quantile(x, q, -1)),
        x.nbytes,
        numpy,
        # JAX rounds the position to float32, which shows in the gradient of a long row.
        tolerance=max(1e-3, x.shape[-1] * 2**-27),
    )


def nanquantile(rng: Generator, shape: Any) -> Workload:
    [x] = masked_median(rng, shape[0], shape[1], skip_nan=True).arguments
    plain_jax = _sorting(x, lambda x: jnp.nanquantile(x, 0.25, -1))
    return Workload([x], lambda x: jm.nanquantile(x, 0.25, -1), plain_jax, x.nbytes, tolerance=1e-4)


def topk(rng: Generator, shape: Any, k: int, pattern: str = "random") -> Workload:
    x = _distinct(rng, shape, pattern)

    def numpy(x: np.ndarray) -> Any:
        best = np.argpartition(x, -k)[..., -k:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, -1)), -1)
        return np.take_along_axis(x, best, -1), best

    return Workload(
        [x],
        lambda x: jm.topk(x, k),
        [lambda x: tuple(jax.lax.top_k(x, k))],
        x.nbytes,
        numpy,
        lambda x: x.topk(k),
    )


def topk_mask(rng: Generator, shape: Any, k: int) -> Workload:
    x = _distinct(rng, shape)
    return Workload(
        [x],
        lambda x: jm.topk_mask(x, k),
        [lambda x: x >= jax.lax.top_k(x, k)[0].min(-1, keepdims=True)],
        x.nbytes + x.size,
        lambda x: x >= _kth(x, -k, -1)[..., None],
        lambda x: x >= x.topk(k).values[..., -1:],
        differentiable=None,
    )
